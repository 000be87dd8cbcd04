"""Azure's machine sizes and prices. There is no provider: Cluster API scales Azure groups."""
