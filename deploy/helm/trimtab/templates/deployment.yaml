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
        startupProbe:
          httpGet: {path: /health-check, port: http}
          periodSeconds: 2
          timeoutSeconds: 5
          failureThreshold: 60
        livenessProbe:
          httpGet: {path: /health-check, port: http}
          timeoutSeconds: 10
        readinessProbe:
          httpGet: {path: /health-check, port: http}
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
        {{- with .Values.volumeMounts }}{{ toYaml . | nindent 8 }}{{ end }}
      volumes:
      - name: config
        configMap: {name: {{ include "trimtab.name" . }}}
      # The Kubernetes client unpacks a kubeconfig's certificates here. In memory, it keeps no node from being drained.
      - name: tmp
        emptyDir: {medium: Memory, sizeLimit: 16Mi}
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
