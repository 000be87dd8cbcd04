"""Finding nodes, old or new, for a set of pods."""
