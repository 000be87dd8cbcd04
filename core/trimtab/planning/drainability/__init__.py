"""What keeps a pod from being evicted, or a node from being emptied."""
