"""Calls to AWS, and Auto Scaling groups as it describes them."""
