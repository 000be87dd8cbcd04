"""Flags, Cluster Autoscaler's flags and the config file."""
