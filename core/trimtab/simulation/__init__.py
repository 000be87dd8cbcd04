"""An in-memory cluster and cloud on a virtual clock."""
