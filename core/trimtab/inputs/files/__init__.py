"""From files to Kubernetes objects."""
