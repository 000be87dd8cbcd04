"""Kubernetes' objects as frozen values, and the indexed view of them."""
