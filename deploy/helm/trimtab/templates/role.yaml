{{- if .Values.rbac.create }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "trimtab.name" . }}
  namespace: {{ .Values.stateNamespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
rules:
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [cluster-autoscaler-priority-expander]
  verbs: [list, watch]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ .Values.leaseName | quote }}]
  verbs: [get{{ if not .Values.dryRun }}, update{{ end }}]
{{- if not .Values.dryRun }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ .Values.statusConfigMapName | quote }}]
  verbs: [get, update, delete]
{{- if .Values.rightsizing.vpaAdmission }}
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [{{ include "trimtab.webhookName" . }}]
  verbs: [get, list, watch, update]
{{- end }}
# RBAC cannot limit `create` by name.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [""], resources: [configmaps], verbs: [create]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "trimtab.name" . }}
  namespace: {{ .Values.stateNamespace | quote }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ include "trimtab.name" . }}}
subjects:
- {kind: ServiceAccount, name: {{ include "trimtab.serviceAccount" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
