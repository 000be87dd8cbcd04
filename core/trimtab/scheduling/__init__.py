"""What kube-scheduler would allow."""
