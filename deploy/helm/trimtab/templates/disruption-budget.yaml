apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "trimtab.selector" . | nindent 6 }}
