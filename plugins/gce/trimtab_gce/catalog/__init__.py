"""Compute Engine's machine types and prices, usable with no SDK and no network."""
