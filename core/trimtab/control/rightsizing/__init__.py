"""The opt-in controllers for VerticalPodAutoscaler and ScalingPolicy objects."""
