"""The node that a group would launch next, from its launch template, its tags and EKS."""
