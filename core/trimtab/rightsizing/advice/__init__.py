"""From estimates to safe requests and limits, and the pods to update. Pure."""
