"""Launching nodes, and getting pods onto them."""
