"""Keeps the managed instance groups current, and presents them as node groups."""
