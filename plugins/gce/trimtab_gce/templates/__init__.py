"""The node that a MIG would launch next, from its instance template."""
