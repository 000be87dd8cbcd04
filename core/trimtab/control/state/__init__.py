"""What the loop knows beyond the cluster's objects."""
