"""Cheapest bin packing over arrays. Nothing here knows about Kubernetes."""
