"""Managed instance groups, and Compute Engine's catalog."""
