{{- /*
Helm takes a release's rights away before its pods have stopped, so a leader cannot always undo its own work. Where no
new leader follows, this Job does. With flags.kubeconfig, the rights are in another cluster and do not go.
*/}}
{{- if and .Values.rbac.create (not .Values.flags.kubeconfig) }}
{{- $name := printf "%s-cleanup" (include "trimtab.name" . | trunc 55 | trimSuffix "-") }}
{{- $hook := dict
  "helm.sh/hook" (ternary "post-upgrade,post-rollback,post-delete" "post-delete" .Values.dryRun)
  "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded"
}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations: {{- toYaml $hook | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  annotations: {{- toYaml $hook | nindent 4 }}
rules:
- {apiGroups: [""], resources: [nodes], verbs: [get, list, update]}
- {apiGroups: [""], resources: [pods], verbs: [list, update]}
- {{ include "trimtab.leasesRule" . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  annotations: {{- toYaml $hook | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
- {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  annotations:
    {{- toYaml $hook | nindent 4 }}
    helm.sh/hook-weight: "1"
spec:
  backoffLimit: 3
  activeDeadlineSeconds: 280
  template:
    metadata:
      # Not the Deployment's labels, or its Service and its budget would count this pod.
      labels:
        app.kubernetes.io/name: trimtab-cleanup
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      restartPolicy: Never
      serviceAccountName: {{ $name }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: cleanup
        image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args: [cleanup, "--leader-elect-resource-name={{ .Values.leaseName }}"]
        resources: {{- toYaml .Values.resources | nindent 10 }}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations:
      # The only node with room may be one that it is there to uncordon.
      - {key: node.kubernetes.io/unschedulable, operator: Exists}
      - {key: ToBeDeletedByClusterAutoscaler, operator: Exists}
      {{- with .Values.tolerations }}{{ toYaml . | nindent 6 }}{{ end }}
{{- end }}
