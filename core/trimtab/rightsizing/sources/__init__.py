"""Reading workloads and their usage."""
