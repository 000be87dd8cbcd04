"""Where the cluster would come to rest: as it is set up, with each opportunity, and without each obstacle."""
