{{- define "trimtab.name" -}}
{{ ternary .Release.Name (printf "%s-trimtab" .Release.Name) (contains "trimtab" .Release.Name) | trunc 63 | trimSuffix "-" }}
{{- end }}

{{- define "trimtab.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "trimtab.name" .) }}
{{- end }}

{{- define "trimtab.selector" -}}
app.kubernetes.io/name: trimtab
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "trimtab.labels" -}}
{{ include "trimtab.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "trimtab.metadata" -}}
name: {{ include "trimtab.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels: {{- include "trimtab.labels" . | nindent 2 }}
{{- end }}

{{- define "trimtab.leasesRule" -}}
{apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: {{ list "cluster-autoscaler" .Values.leaseName | uniq | toJson }}, verbs: [list]}
{{- end }}

{{- define "trimtab.webhookName" -}}
{{ include "trimtab.name" . }}-admission
{{- end }}

{{/* Not empty if the webhook is served. A dry run changes no pod. */}}
{{- define "trimtab.admits" -}}
{{ if and .Values.rightsizing.vpaAdmission (not .Values.dryRun) }}true{{ end }}
{{- end }}

{{/* Not empty if pods are created in dry runs. Before Kubernetes 1.30, no policy could keep that right to dry runs. */}}
{{- define "trimtab.rehearses" -}}
{{- $wanted := and (or .Values.rightsizing.vpaAdmission .Values.rightsizing.vpaUpdater) (not .Values.dryRun) -}}
{{ if and $wanted (semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version) }}true{{ end }}
{{- end }}

{{/* The roles and probes follow the chart's own values, so the flags behind those cannot be set another way. */}}
{{- define "trimtab.args" -}}
{{- $own := dict
  "address" ":8085"
  "config" "/etc/trimtab/config.yaml"
  "cloud-provider" .Values.cloudProvider
  "dry-run" .Values.dryRun
  "steer" .Values.steer
  "namespace" .Values.stateNamespace
  "leader-elect" true
  "leader-elect-resource-name" .Values.leaseName
  "status-config-map-name" .Values.statusConfigMapName
  "vpa-recommender" .Values.rightsizing.vpaRecommender
  "vpa-updater" .Values.rightsizing.vpaUpdater
  "scaling-policies" .Values.rightsizing.scalingPolicies
}}
{{- if .Values.rightsizing.vpaAdmission }}
{{- $_ := set $own "vpa-admission" true }}
{{- $_ := set $own "vpa-admission-address" ":10250" }}
{{- $_ := set $own "vpa-admission-name" (include "trimtab.webhookName" .) }}
{{- if (.Values.admission).secretName }}{{ $_ := set $own "vpa-admission-cert-dir" "/etc/trimtab-tls" }}{{ end }}
{{- end }}
{{- range keys .Values.flags (.Values.config.flags | default dict) }}
{{- if hasKey $own . }}
{{- fail (printf "the chart sets the flag %s itself: remove it from flags, and see values.yaml" .) }}
{{- end }}
{{- end -}}
- run
{{- range list $own .Values.flags }}
{{- range $name, $values := . }}
{{- range ternary $values (list $values) (kindIs "slice" $values) }}
- {{ printf "--%s=%s" $name (ternary . (toJson .) (kindIs "string" .)) | quote }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
