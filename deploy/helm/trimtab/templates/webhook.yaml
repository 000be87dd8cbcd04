{{- if include "trimtab.admits" . }}
{{- $service := (.Values.admission).serviceName | default (printf "%s-webhook" (include "trimtab.name" . | trunc 55 | trimSuffix "-")) }}
# Unlike the Service for metrics, this one leaves out a replica that is not ready.
apiVersion: v1
kind: Service
metadata:
  name: {{ $service }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  selector: {{- include "trimtab.selector" . | nindent 4 }}
  ports:
  - {name: https, port: 443, targetPort: webhook}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: {{ include "trimtab.webhookName" . }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
  annotations: {{- toYaml (.Values.admission).annotations | nindent 4 }}
webhooks:
- name: sizes.trimtab.dev
  # trimtab fills in the caBundle.
  clientConfig:
    service: {name: {{ $service }}, namespace: {{ .Release.Namespace | quote }}, port: 443}
  admissionReviewVersions: [v1]
  sideEffects: None
  failurePolicy: Ignore
  # It is asked again if a later webhook adds a container, so a pod may wait for twice the timeout.
  reinvocationPolicy: IfNeeded
  timeoutSeconds: 1
  rules:
  - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  - {apiGroups: [autoscaling.k8s.io], apiVersions: [v1], resources: [verticalpodautoscalers], operations: [CREATE, UPDATE]}
  namespaceSelector: {{- toYaml (.Values.admission).namespaceSelector | nindent 4 }}
  # Its own pods never wait for it.
  objectSelector:
    matchExpressions:
    - {key: app.kubernetes.io/name, operator: NotIn, values: [trimtab, trimtab-cleanup]}
{{- end }}
