"""Pure decisions: a snapshot, settings and a time go in, and a plan comes out."""
