"""The node that a group would launch next, from its annotations and its infrastructure template."""
