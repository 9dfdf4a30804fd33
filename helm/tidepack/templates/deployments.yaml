{{- $roles := dict "watcher" .Values.watcher "beat" .Values.beat }}
{{- range $queue, $worker := .Values.workers }}{{ $_ := set $roles $queue $worker }}{{ end }}
{{- if include "tidepack.small" . }}{{ $roles = dict "controller" (.Values.controller | default dict) }}{{ end }}
{{- if .Values.flower.enabled }}{{ $_ := set $roles "flower" .Values.flower }}{{ end }}
{{- range $role, $own := $roles }}
{{- $scaled := and (eq $role "pack") (ne $.Values.autoscaling.mode "none") }}
{{- $launches := has $role (list "launch" "controller") }}
{{- $account := ternary ($.Values.serviceAccount | default dict) dict $launches }}
{{- if dig "create" true $account }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tidepack.serviceAccount" (list $ $role) }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "tidepack.labels" $ | nindent 4 }}
    app.kubernetes.io/component: {{ $role }}
  annotations: {{ merge dict ($account.annotations | default dict) ((ternary $.Values.workers.launch $own $launches).serviceAccountAnnotations | default dict) | toJson }}
automountServiceAccountToken: {{ or $launches (eq $role "watcher") }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "tidepack.metadata" (list $ $role) | nindent 2 }}
spec:
  {{- if not $scaled }}
  replicas: {{ $own.replicas | default 1 }}
  {{- end }}
  selector:
    matchLabels: {{- include "tidepack.roleSelector" (list $ $role) | nindent 6 }}
  template:
    metadata:
      labels: {{ include "tidepack.podLabels" (list $ $role) }}
      {{- $checksum := include (print $.Template.BasePath "/settings.yaml") $ | sha256sum }}
      annotations: {{ merge (dict "checksum/settings" $checksum) $.Values.podAnnotations | toJson }}
    spec:
      serviceAccountName: {{ include "tidepack.serviceAccount" (list $ $role) }}
      priorityClassName: {{ include "tidepack.priorityClass" $ | quote }}
      terminationGracePeriodSeconds: 60
      {{- include "tidepack.placement" (list $ $role) | nindent 6 }}
      containers:
        - name: {{ $role }}
          {{- include "tidepack.image" $ | nindent 10 }}
          {{- if hasKey $.Values.workers $role }}
          command: [tidepack, worker, --queues, {{ $role }}{{ with $own.concurrency }}, --concurrency, {{ quote . }}{{ end }}]
          {{- else }}
          command: [tidepack, {{ $role }}]
          {{- end }}
          env:
            - {name: TIDEPACK_CONFIG, value: /etc/tidepack/settings.yaml}
            {{- with include "tidepack.redisSecret" $ }}
            - name: TIDEPACK_REDIS_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: redis-password}}
            - name: TIDEPACK_REDIS_SENTINEL_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ quote . }}, key: sentinel-password, optional: true}}
            {{- end }}
            {{- if eq $role "flower" }}
            - name: TIDEPACK_FLOWER_PASSWORD
              valueFrom: {secretKeyRef: {name: {{ include "tidepack.flowerSecret" $ | quote }}, key: flower-password}}
            {{- end }}
            {{- range $.Values.extraEnv }}
            - {{ toJson . }}
            {{- end }}
          {{- if eq $role "flower" }}
          ports: [{name: http, containerPort: {{ $.Values.settings.flowerPort }}}]
          readinessProbe: {httpGet: {path: /healthcheck, port: http}}
          livenessProbe: {httpGet: {path: /healthcheck, port: http}, initialDelaySeconds: 30, timeoutSeconds: 5}
          {{- else }}
          {{- if has $role (list "watcher" "controller") }}
          ports: [{name: metrics, containerPort: {{ $.Values.settings.metricsPort }}}]
          {{- end }}
          # A worker stops touching the file when its loop hangs, or when a task has run for five minutes.
          {{- $fresh := list "sh" "-c" "find /tmp/heartbeat -mmin -1 | grep -q ." | toJson }}
          readinessProbe: {exec: {command: {{ $fresh }}}, periodSeconds: 5, timeoutSeconds: 5}
          livenessProbe: {exec: {command: {{ $fresh }}}, initialDelaySeconds: 60, periodSeconds: 20, timeoutSeconds: 5}
          {{- end }}
          resources: {{ toJson ($own.resources | default dict) }}
          {{- include "tidepack.containerSecurity" $ | nindent 10 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/tidepack, readOnly: true}
            - {name: tmp, mountPath: /tmp}
            {{- if $.Values.redis.external.caSecret }}
            - {name: redis-ca, mountPath: /etc/redis-ca, readOnly: true}
            {{- end }}
            {{- range $.Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ include "tidepack.name" $ }}-settings}}
        - {name: tmp, emptyDir: {sizeLimit: 16Mi}}
        {{- with $.Values.redis.external.caSecret }}
        - {name: redis-ca, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- range $.Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- if or $scaled (gt (int $own.replicas) 1) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "tidepack.metadata" (list $ $role) | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "tidepack.roleSelector" (list $ $role) | nindent 6 }}
{{- end }}
{{- end }}
