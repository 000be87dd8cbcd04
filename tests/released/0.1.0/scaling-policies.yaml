apiVersion: trimtab.dev/v1alpha1
kind: ScalingPolicy
metadata: {name: cart, namespace: shop}
spec:
  targetRef: {apiVersion: apps/v1, kind: Deployment, name: cart}
  minReplicas: 2
  maxReplicas: 20
  targetMemoryUtilization: 75
  targetCPUUtilization: 60
  metrics:
  - type: Pods
    pods: {metric: {name: requests_per_second}, target: {type: AverageValue, averageValue: "100"}}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 120, policies: [{type: Percent, value: 10, periodSeconds: 60}]}
---
apiVersion: trimtab.dev/v1alpha1
kind: ScalingPolicy
metadata: {name: defaults, namespace: shop}
spec:
  targetRef: {apiVersion: apps/v1, kind: StatefulSet, name: db}
  maxReplicas: 3
