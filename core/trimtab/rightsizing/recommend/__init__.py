"""What `trimtab recommend` works out: advice for every workload or series, and what it would save."""
