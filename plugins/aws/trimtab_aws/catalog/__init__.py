"""EC2's instance types and prices, usable with no SDK and no network."""
