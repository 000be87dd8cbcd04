{{- $admits := include "trimtab.admits" . }}
{{- $secret := and $admits (.Values.admission).secretName -}}
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "trimtab.metadata" . | nindent 2 }}
spec:
  # A dry run elects no leader, so a second replica would report everything twice.
  replicas: {{ ternary (min 1 .Values.replicas) .Values.replicas .Values.dryRun }}
  selector:
    matchLabels: {{- include "trimtab.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "trimtab.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations: {{- toYaml .Values.podAnnotations | nindent 8 }}
    spec:
      serviceAccountName: {{ include "trimtab.serviceAccount" . }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      # Service links would put TRIMTAB_ variables in the environment, where flags are read from.
      enableServiceLinks: false
      # On SIGTERM the leader lifts its holds and undoes its drains.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
      - name: trimtab
        image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
        imagePullPolicy: {{ .Values.image.pullPolicy }}
        args: {{- include "trimtab.args" . | nindent 8 }}
        env:
        - {name: CAPI_GROUP, value: {{ .Values.clusterAPI.group | quote }}}
        {{- with .Values.env }}{{ toYaml . | nindent 8 }}{{ end }}
        ports:
        - {name: http, containerPort: 8085}
        {{- if $admits }}
        # The one port besides 443 that a private GKE control plane may reach by default.
        - {name: webhook, containerPort: 10250}
        {{- if semverCompare ">=1.30.0-0" .Capabilities.KubeVersion.Version }}
        # So that it leaves the webhook's Service before it stops answering.
        lifecycle: {preStop: {sleep: {seconds: 5}}}
        {{- end }}
        {{- end }}
        startupProbe:
          httpGet: {path: /health-check, port: http}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 60
        livenessProbe:
          httpGet: {path: /health-check, port: http}
          timeoutSeconds: 10
        readinessProbe:
          {{- if $admits }}
          # It listens once its caches are full and its certificate is published.
          tcpSocket: {port: webhook}
          periodSeconds: 2
          {{- else }}
          httpGet: {path: /health-check, port: http}
          {{- end }}
          timeoutSeconds: 10
        resources: {{- toYaml .Values.resources | nindent 10 }}
        terminationMessagePolicy: FallbackToLogsOnError
        securityContext:
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
        volumeMounts:
        # The whole folder: a subPath would never see an update.
        - {name: config, mountPath: /etc/trimtab, readOnly: true}
        - {name: tmp, mountPath: /tmp}
        {{- if $secret }}
        - {name: tls, mountPath: /etc/trimtab-tls, readOnly: true}
        {{- end }}
        {{- with .Values.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
      - name: config
        configMap: {name: {{ include "trimtab.name" . }}}
      # The Kubernetes client unpacks a kubeconfig's certificates here. In memory, it keeps no node from being drained.
      - name: tmp
        emptyDir: {medium: Memory, sizeLimit: 16Mi}
      {{- if $secret }}
      - name: tls
        secret: {secretName: {{ $secret | quote }}}
      {{- end }}
      {{- with .Values.volumes }}{{ toYaml . | nindent 6 }}{{ end }}
      imagePullSecrets: {{- toYaml .Values.imagePullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - weight: 100
            podAffinityTerm:
              topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "trimtab.selector" . | nindent 18 }}
        {{- end }}
