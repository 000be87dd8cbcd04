"""Keeps the Auto Scaling groups current, and presents them as node groups."""
