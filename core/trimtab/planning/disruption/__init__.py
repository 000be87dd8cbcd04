"""Choosing nodes to remove or replace."""
