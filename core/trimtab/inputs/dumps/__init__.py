"""A cluster as a dump or a capture describes it."""
