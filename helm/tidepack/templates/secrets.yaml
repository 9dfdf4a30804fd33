{{- /* Looked up first, so that an upgrade keeps them. Tools that only render templates should use existingSecret. */}}
{{- $stored := (lookup "v1" "Secret" .Release.Namespace (printf "%s-secrets" (include "tidepack.name" .))).data | default dict }}
apiVersion: v1
kind: Secret
metadata: {{- include "tidepack.metadata" (list . "secrets") | nindent 2 }}
data:
  {{- range list "redis-password" "flower-password" }}
  {{ . }}: {{ get $stored . | default (randAlphaNum 32 | b64enc) | quote }}
  {{- end }}
