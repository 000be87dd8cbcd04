"""What each group's next node will be."""
