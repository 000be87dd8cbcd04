"""Groups that trimtab would make: which are weighed, and what limits them."""
