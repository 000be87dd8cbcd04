"""Requests from usage, and HPAs from ScalingPolicy objects."""
