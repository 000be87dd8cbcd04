"""The cluster as informers keep it current: one watch for each kind, whoever reads it."""
