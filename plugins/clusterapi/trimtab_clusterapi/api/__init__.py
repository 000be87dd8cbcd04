"""Calls to the management cluster, and Cluster API's objects as it holds them."""
