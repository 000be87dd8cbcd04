"""Auto Scaling groups, and EC2's catalog."""
