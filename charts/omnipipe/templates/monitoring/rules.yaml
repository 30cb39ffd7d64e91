{{- $values := .Values.monitoring.rules }}
{{- if include "omnipipe.monitoring.wanted" (dict "root" . "kind" "PrometheusRule" "enabled" $values.enabled) }}
{{- $text := .Files.Get "monitoring/alerts.yaml" | replace "FIRST_TOKEN_SECONDS" (toString $values.firstTokenSeconds) }}
{{- $rules := list }}
{{- $unknown := $values.disabled | default list }}
{{- range $rule := (fromYaml $text).rules }}
  {{- if has $rule.alert $unknown }}
    {{- $unknown = without $unknown $rule.alert }}
  {{- else }}
    {{- range $name, $value := $values.alertLabels }}{{ $_ := set $rule.labels $name (toString $value) }}{{ end }}
    {{- $rules = append $rules $rule }}
  {{- end }}
{{- end }}
{{- with $unknown }}
  {{- fail (printf "monitoring.rules.disabled names %s, which is no alert of this chart" (first .)) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "omnipipe.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "omnipipe.monitoring.labels" (dict "root" . "extra" $values.labels) | nindent 4 }}
spec:
  groups:
    - name: omnipipe
      rules: {{- toYaml $rules | nindent 8 }}
{{- end }}
