"""Buying capacity for demand."""
