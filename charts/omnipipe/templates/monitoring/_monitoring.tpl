{{/* Not empty if `enabled` is true, or is unset and the cluster has Prometheus Operator's `kind`. */}}
{{- define "omnipipe.monitoring.wanted" -}}
{{- $served := .root.Capabilities.APIVersions.Has (print "monitoring.coreos.com/v1/" .kind) -}}
{{- if or .enabled (and $served (kindIs "invalid" .enabled)) }}true{{ end -}}
{{- end }}

{{/* The chart's labels, with `extra` over them. */}}
{{- define "omnipipe.monitoring.labels" -}}
{{- $labels := include "omnipipe.labels" .root | fromYaml -}}
{{- range $name, $value := .extra }}{{ $_ := set $labels $name (toString $value) }}{{ end -}}
{{- toYaml $labels -}}
{{- end }}
