"""Keeps Cluster API's objects current, and presents them as node groups."""
