"""Carrying out removals."""
