"""Caches that watches keep current."""
