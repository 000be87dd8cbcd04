{{- if .Values.rbac.create }}
{{- $writes := not .Values.dryRun }}
{{- $forcesDrains := .Values.deleteInterruptedPods }}
{{- range .Values.config.disruption }}{{ if .terminationGracePeriod }}{{ $forcesDrains = true }}{{ end }}{{ end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "trimtab.name" . }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
rules:
# What the scheduler and a drain depend on.
- apiGroups: [""]
  resources: [pods, nodes, namespaces, replicationcontrollers, persistentvolumeclaims, persistentvolumes]
  verbs: [list, watch]
- {apiGroups: [apps], resources: [daemonsets, deployments, replicasets, statefulsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
- {apiGroups: [""], resources: [limitranges], verbs: [list, watch]}
- {apiGroups: [node.k8s.io], resources: [runtimeclasses], verbs: [list, watch]}
- apiGroups: [storage.k8s.io]
  resources: [storageclasses, csinodes, csidrivers, csistoragecapacities, volumeattachments]
  verbs: [list, watch]
- apiGroups: [resource.k8s.io]
  resources: [deviceclasses, devicetaintrules, resourceslices, resourceclaims, resourceclaimtemplates]
  verbs: [list, watch]
# ProvisioningRequests, CapacityBuffers and gangs, where the cluster has them.
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests, capacitybuffers], verbs: [list, watch]}
- {apiGroups: [""], resources: [podtemplates, resourcequotas], verbs: [list, watch]}
- apiGroups: [scheduling.k8s.io, scheduling.x-k8s.io, scheduling.volcano.sh]
  resources: [podgroups]
  verbs: [list, watch]
{{- if $writes }}
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests, capacitybuffers], verbs: [get]}
- {apiGroups: [autoscaling.x-k8s.io], resources: [provisioningrequests/status, capacitybuffers/status], verbs: [update]}
# Whether an autoscaler in another namespace scales the same groups.
- {{ include "trimtab.leasesRule" . }}
- {apiGroups: [""], resources: [configmaps], resourceNames: [cluster-autoscaler-status], verbs: [get]}
# Taints, cordons, drains and events.
- {apiGroups: [""], resources: [nodes], verbs: [get, update]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
# Starting a last replica's replacement before it is evicted.
- {apiGroups: [""], resources: [pods], verbs: [update]}
{{- if .Values.steer }}
# Steering.
- {apiGroups: [""], resources: [pods], verbs: [get]}
- {apiGroups: [""], resources: [pods/status], verbs: [update]}
{{- end }}
{{- if $forcesDrains }}
# An interruption's deadline, or a policy's terminationGracePeriod.
- {apiGroups: [""], resources: [pods], verbs: [delete]}
{{- end }}
{{- end }}

{{- with .Values.clusterAPI }}
{{- if and (eq $.Values.cloudProvider "clusterapi") .inThisCluster }}
# Cluster API.
- apiGroups: [{{ .group | quote }}]
  resources: [machinedeployments, machinesets, machinepools, machines]
  verbs: [get, list, watch]
{{- with .infrastructureGroups }}
- {apiGroups: {{ toJson . }}, resources: ["*"], verbs: [get, list, watch]}
{{- end }}
{{- if $writes }}
- {apiGroups: [{{ .group | quote }}], resources: [machines], verbs: [update]}
- apiGroups: [{{ .group | quote }}]
  resources: [machinedeployments/scale, machinesets/scale, machinepools/scale]
  verbs: [get, patch]
{{- end }}
{{- end }}
{{- end }}

{{- with .Values.rightsizing }}
{{- if or .vpaRecommender .vpaUpdater .vpaAdmission }}
# Right-sizing.
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [list, watch]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [vpa-admission-controller], verbs: [get]}
- {apiGroups: [batch], resources: [cronjobs], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
- {apiGroups: ["*"], resources: ["*/scale"], verbs: [get]}
- {apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [events], verbs: [list, watch]}
{{- end }}
{{- if .vpaRecommender }}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalercheckpoints], verbs: [list]}
{{- if $writes }}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalercheckpoints], verbs: [create, patch, delete]}
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers/status], verbs: [patch]}
# For the workloads that a label opts in.
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalers], verbs: [create, patch, delete]}
{{- end }}
{{- end }}
{{- if and .vpaUpdater $writes }}
- {apiGroups: [""], resources: [pods], verbs: [get]}
- {apiGroups: [""], resources: [pods/resize], verbs: [patch]}
{{- end }}
{{- if include "trimtab.rehearses" $ }}
# Only in dry runs: see dry-runs.yaml.
- {apiGroups: [""], resources: [pods], verbs: [create]}
{{- end }}
{{- if include "trimtab.admits" $ }}
# The webhook.
- {apiGroups: [autoscaling.k8s.io], resources: [verticalpodautoscalercheckpoints], verbs: [list, watch]}
- apiGroups: [admissionregistration.k8s.io]
  resources: [mutatingwebhookconfigurations]
  resourceNames: [{{ include "trimtab.webhookName" $ }}]
  verbs: [get, update]
{{- end }}
{{- if .scalingPolicies }}
# ScalingPolicies.
- {apiGroups: [trimtab.dev], resources: [scalingpolicies], verbs: [list, watch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list, watch]}
{{- if $writes }}
- {apiGroups: [trimtab.dev], resources: [scalingpolicies/status], verbs: [patch]}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [create, update]}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "trimtab.name" . }}
  labels: {{- include "trimtab.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ include "trimtab.name" . }}}
subjects:
- {kind: ServiceAccount, name: {{ include "trimtab.serviceAccount" . }}, namespace: {{ .Release.Namespace | quote }}}
{{- end }}
