{{- /*
A dry run of a pod's creation takes the right to create pods, which RBAC cannot narrow. This policy does, and the right
is granted only together with it.
*/}}
{{- if and .Values.rbac.create (include "trimtab.rehearses" .) }}
{{- $name := printf "%s-dry-runs" (include "trimtab.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - {apiGroups: [""], apiVersions: [v1], resources: [pods], operations: [CREATE]}
  matchConditions:
  - name: by-trimtab
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "trimtab.serviceAccount" . }}'
  validations:
  - {expression: request.dryRun == true, message: trimtab may create pods only in dry runs}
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
