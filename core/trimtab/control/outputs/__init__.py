"""What operators watch: metrics, the health check, the status ConfigMap and events. None blocks the loop."""
