"""What applying manifests would do to a cluster."""
