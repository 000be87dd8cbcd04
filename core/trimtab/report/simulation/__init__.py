"""Simulated runs as text, JSON and HTML."""
