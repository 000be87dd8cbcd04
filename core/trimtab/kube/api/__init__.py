"""Requests, lists, watches and the Lease."""
