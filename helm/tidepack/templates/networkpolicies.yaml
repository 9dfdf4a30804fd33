{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tidepack.metadata" (list . "closed") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "tidepack.selector" . | nindent 6 }}
  policyTypes: [Ingress]
{{- $ours := dict "podSelector" (dict "matchLabels" (include "tidepack.selector" . | fromYaml)) }}
{{- $open := dict "watcher" (list "metrics" .Values.networkPolicy.metricsFrom) "flower" (list "http" .Values.networkPolicy.flowerFrom) }}
{{- if not .Values.redis.external.url }}
{{- $keda := dict "namespaceSelector" (dict "matchLabels" (dict "kubernetes.io/metadata.name" .Values.autoscaling.keda.namespace)) }}
{{- $_ := set $open "redis" (list "redis" (ternary (list $ours $keda) (list $ours) (eq .Values.autoscaling.mode "keda"))) }}
---
# These roles need Redis and nothing else.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tidepack.metadata" (list . "redis-only") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "tidepack.selector" . | nindent 6 }}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [control, pack, disrupt, beat, flower, redis]}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - {to: [{{ toJson $ours }}], ports: [{port: {{ .Values.redis.port }}}]}
{{- end }}
{{- range $role, $rule := $open }}
{{- if last $rule }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "tidepack.metadata" (list $ $role) | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "tidepack.roleSelector" (list $ (include "tidepack.runBy" (list $ $role))) | nindent 6 }}
  policyTypes: [Ingress]
  ingress: [{from: {{ last $rule | toJson }}, ports: [{port: {{ first $rule }}}]}]
{{- end }}
{{- end }}
{{- end }}
