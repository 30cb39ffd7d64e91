{{- $values := .Values.monitoring.dashboards }}
{{- if $values.enabled }}
{{- range $path, $_ := .Files.Glob "monitoring/*.json" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "omnipipe.fullname" $ }}-dashboard-{{ base $path | trimPrefix "omnipipe-" | trimSuffix ".json" }}
  namespace: {{ $values.namespace | default $.Release.Namespace }}
  labels: {{- include "omnipipe.monitoring.labels" (dict "root" $ "extra" $values.labels) | nindent 4 }}
  {{- with $values.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
data:
  {{ base $path }}: {{ $.Files.Get $path | fromJson | toJson | quote }}
{{- end }}
{{- end }}
