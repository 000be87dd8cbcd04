"""Calls to Compute Engine, and its resources as it describes them."""
