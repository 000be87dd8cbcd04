"""Replacing and removing nodes to save money."""
