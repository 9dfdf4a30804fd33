{{/* Each takes (list $ ROLE). A value may be missing, as `helm upgrade --reuse-values` gives no new default. */}}
{{- define "tidepack.placement" -}}
{{- $ := first . -}}
{{- if and (eq ($.Values.dnsPolicy | default "") "Default") (not $.Values.redis.external.url) }}
{{- fail "dnsPolicy: Default cannot resolve the bundled Redis's Service. Set redis.external.url, or keep ClusterFirst." }}
{{- end -}}
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# Service links would add TIDEPACK_FLOWER_PORT and the like, which are also the names of settings.
enableServiceLinks: false
imagePullSecrets: {{ toJson $.Values.imagePullSecrets }}
dnsPolicy: {{ $.Values.dnsPolicy | default "ClusterFirst" }}
{{- with $.Values.dnsConfig }}
dnsConfig: {{ toJson . }}
{{- end }}
nodeSelector: {{ toJson $.Values.nodeSelector }}
tolerations: {{ include "tidepack.tolerations" . }}
affinity: {{ include "tidepack.affinity" . }}
topologySpreadConstraints: {{ include "tidepack.spread" . }}
{{- end }}

{{- define "tidepack.tolerations" -}}
{{- $values := (first .).Values.AsMap }}
{{- $all := $values.tolerations | default list }}
{{- range $key := list "node.kubernetes.io/not-ready" "node.kubernetes.io/unreachable" }}
{{- $given := false }}
{{- range $values.tolerations }}{{ $given = or $given (eq (.key | default "") $key) }}{{ end }}
{{- if not $given }}
{{- $all = append $all (dict "key" $key "operator" "Exists" "effect" "NoExecute" "tolerationSeconds" (dig "nodeFailureSeconds" 30 $values)) }}
{{- end }}
{{- end }}
{{- toJson $all }}
{{- end }}

{{- define "tidepack.affinity" -}}
{{- $values := (first .).Values }}
{{- $affinity := deepCopy ($values.affinity | default dict) }}
{{- $ours := deepCopy ($values.nodeAffinity | default dict) }}
{{- $theirs := $affinity.nodeAffinity | default dict }}
{{- /* Terms are alternatives, so both sets of rules hold only if each term of one is joined with each of the other. */}}
{{- $required := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $terms := list }}
{{- range $our := dig $required "nodeSelectorTerms" list $ours }}
{{- range $their := dig $required "nodeSelectorTerms" list $theirs }}
{{- $term := dict }}
{{- range $field := list "matchExpressions" "matchFields" }}
{{- with concat (dig $field list $our) (dig $field list $their) }}{{ $_ := set $term $field . }}{{ end }}
{{- end }}
{{- $terms = append $terms $term }}
{{- end }}
{{- end }}
{{- $nodes := merge $theirs $ours }}
{{- with $terms }}{{ $_ := set $nodes $required (dict "nodeSelectorTerms" .) }}{{ end }}
{{- $_ := set $affinity "nodeAffinity" $nodes }}
{{- if not (hasKey $affinity "podAntiAffinity") }}
{{- $own := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "tidepack.roleSelector" . | fromYaml)) }}
{{- $_ := set $affinity "podAntiAffinity" (dict "preferredDuringSchedulingIgnoredDuringExecution" (list (dict "weight" 100 "podAffinityTerm" $own))) }}
{{- end }}
{{- toJson $affinity }}
{{- end }}

{{- define "tidepack.spread" -}}
{{- $own := dict "matchLabels" (include "tidepack.roleSelector" . | fromYaml) }}
{{- $all := list }}
{{- range (first .).Values.topologySpreadConstraints }}
{{- $all = append $all (set (deepCopy .) "labelSelector" (.labelSelector | default $own)) }}
{{- end }}
{{- toJson $all }}
{{- end }}
