"""Kubernetes at the edge: decoding objects and files, watch caches, writes and leases."""
