apiVersion: v1
kind: Service
metadata: {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  # A replica that fails its health check is the one whose metrics matter most.
  publishNotReadyAddresses: true
  selector: {{- include "trimtab.selector" . | nindent 4 }}
  ports:
  - {name: http, port: 8085, targetPort: http}
{{- if .Values.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "trimtab.metadata" . | nindent 2 }}
  {{- with .Values.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {{- include "trimtab.selector" . | nindent 6 }}
  endpoints:
  - {port: http, path: /metrics}
{{- end }}
