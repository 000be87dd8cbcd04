{{- $capi := .Values.clusterAPI }}
{{- $provisions := or .Values.config.provisioning .Values.flags.provision (.Values.config.flags | default dict).provision }}
{{- $onClusterApi := and (eq .Values.cloudProvider "clusterapi") $capi.inThisCluster }}
{{- if and .Values.rbac.create (not .Values.dryRun) $onClusterApi (or $provisions $capi.madeGroups) }}
{{- $name := printf "%s-made-groups" (include "trimtab.name" .) }}
{{- $templates := list "awsmachinetemplates" "gcpmachinetemplates" | toJson }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
rules:
- {apiGroups: [{{ $capi.group | quote }}], resources: [machinedeployments], verbs: [create, update, delete]}
{{- with $capi.infrastructureGroups }}
- {apiGroups: {{ toJson . }}, resources: {{ $templates }}, verbs: [create, delete]}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ include "trimtab.serviceAccount" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- if semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version }}
---
# RBAC cannot limit a right by label.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  matchConstraints:
    resourceRules:
    - apiGroups: {{ prepend $capi.infrastructureGroups $capi.group | toJson }}
      apiVersions: ["*"]
      operations: [CREATE, UPDATE, DELETE]
      resources: [machinedeployments, awsmachinetemplates, gcpmachinetemplates]
  matchConditions:
  - name: by-trimtab
    expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:{{ include "trimtab.serviceAccount" . }}"
  validations:
  - expression: >-
      (request.operation == "CREATE" ? object : oldObject).metadata.?labels["trimtab.dev/made"].hasValue()
    message: trimtab may create, change and delete only what has the label trimtab.dev/made
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}
{{- end }}
