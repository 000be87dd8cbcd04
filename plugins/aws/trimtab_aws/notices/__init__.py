"""What AWS says is about to happen to an instance."""
