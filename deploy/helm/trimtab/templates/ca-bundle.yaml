{{- /*
Whoever may rewrite a webhook's rules or address is sent every Secret, and can change any object. RBAC cannot keep
trimtab's right to the caBundle, so this policy does.
*/}}
{{- if and .Values.rbac.create (include "trimtab.admits" .) (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}
{{- $name := printf "%s-ca-bundle" (include "trimtab.name" .) }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups: [admissionregistration.k8s.io]
      apiVersions: [v1]
      resources: [mutatingwebhookconfigurations]
      operations: [UPDATE]
  matchConditions:
  - name: by-trimtab
    expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ include "trimtab.serviceAccount" . }}'
  validations:
  {{- range list "name" "clientConfig.?service" "clientConfig.?url" "rules" "matchPolicy" "matchConditions" "namespaceSelector" "objectSelector" "failurePolicy" "timeoutSeconds" "reinvocationPolicy" "sideEffects" "admissionReviewVersions" }}
  - expression: object.webhooks.map(w, w.?{{ . }}) == oldObject.webhooks.map(w, w.?{{ . }})
    message: trimtab may change only a webhook's caBundle
  {{- end }}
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
