"""Frozen values: quantities, pods, nodes, groups, the snapshot, settings and the plan."""
