"""A cloud and its machines, simulated."""
