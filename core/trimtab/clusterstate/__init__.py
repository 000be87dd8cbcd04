"""Each node's state, each group's health, and the node that it would launch next. Pure."""
