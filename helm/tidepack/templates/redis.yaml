{{- if not .Values.redis.external.url }}
apiVersion: v1
kind: Service
metadata: {{- include "tidepack.metadata" (list . "redis") | nindent 2 }}
spec:
  selector: {{- include "tidepack.roleSelector" (list . "redis") | nindent 4 }}
  ports: [{name: redis, port: {{ .Values.redis.port }}, targetPort: redis}]
{{- /* A StatefulSet does not replace a pod whose node has stopped answering, so without a volume this is a Deployment. */}}
{{- $volume := include "tidepack.redisVolume" . }}
---
apiVersion: apps/v1
kind: {{ if $volume }}StatefulSet{{ else }}Deployment{{ end }}
metadata: {{- include "tidepack.metadata" (list . "redis") | nindent 2 }}
spec:
  {{- if $volume }}
  serviceName: {{ include "tidepack.name" . }}-redis
  {{- else }}
  strategy: {type: Recreate}  # two servers behind the Service would each get some of the workers
  {{- end }}
  replicas: 1
  selector:
    matchLabels: {{- include "tidepack.roleSelector" (list . "redis") | nindent 6 }}
  template:
    metadata:
      labels: {{ include "tidepack.podLabels" (list . "redis") }}
    spec:
      automountServiceAccountToken: false
      priorityClassName: {{ include "tidepack.priorityClass" . | quote }}
      {{- include "tidepack.placement" (list . "redis") | nindent 6 }}
      containers:
        - name: redis
          image: {{ .Values.redis.image | quote }}
          command: [redis-server]
          args:
            - --bind
            - {{ .Values.settings.listenAddress | quote }}
            - --port
            - {{ .Values.redis.port | quote }}
            - --requirepass
            - $(REDISCLI_AUTH)
            - --dir
            - /data
            - --save
            - {{ ternary "60 1" "" (not (empty $volume)) | quote }}
            # A full disk must not stop the autoscaler: the mirror is rebuilt after every restart anyway.
            - --stop-writes-on-bgsave-error
            - "no"
            - --maxmemory
            - {{ .Values.redis.maxmemory | quote }}
            - --maxmemory-policy
            - noeviction
            # Its housekeeping is most of what an idle Redis does.
            - --hz
            - "2"
          env:
            - name: REDISCLI_AUTH
              valueFrom: {secretKeyRef: {name: {{ include "tidepack.redisSecret" . | quote }}, key: redis-password}}
          ports: [{name: redis, containerPort: {{ .Values.redis.port }}}]
          readinessProbe:
            exec: {command: [sh, -c, "redis-cli -p {{ .Values.redis.port }} ping | grep -q PONG"]}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe: {tcpSocket: {port: redis}, initialDelaySeconds: 30}
          resources: {{ toJson .Values.redis.resources }}
          {{- include "tidepack.containerSecurity" . | nindent 10 }}
          volumeMounts: [{name: data, mountPath: /data}]
  {{- with .Values.redis.persistence }}
  {{- if not $volume }}
      volumes: [{name: data, emptyDir: {}}]
  {{- else }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources: {requests: {storage: {{ .size | quote }}}}
        {{- with .storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
  {{- end }}
{{- end }}
