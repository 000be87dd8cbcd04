apiVersion: v1
kind: ConfigMap
metadata: {{- include "trimtab.metadata" . | nindent 2 }}
data:
  config.yaml: |
    apiVersion: trimtab.dev/v1alpha1
    kind: Config
    {{- with .Values.config }}{{ toYaml . | nindent 4 }}{{ end }}
