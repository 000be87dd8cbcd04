"""What containers have used, and the estimates made from it. Pure."""
