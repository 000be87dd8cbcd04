"""What users hand to trimtab: dumps, captures and manifests."""
