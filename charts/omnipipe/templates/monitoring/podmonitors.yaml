{{- $values := .Values.monitoring.podMonitor }}
{{- if include "omnipipe.monitoring.wanted" (dict "root" . "kind" "PodMonitor" "enabled" $values.enabled) }}
{{- $labels := include "omnipipe.monitoring.labels" (dict "root" . "extra" $values.labels) }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "omnipipe.fullname" . }}-pipelines
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  namespaceSelector:
    {{- with .Values.watchNamespaces }}
    matchNames: {{ toJson . }}
    {{- else }}
    any: true
    {{- end }}
  selector:
    matchLabels:
      app.kubernetes.io/managed-by: omnipipe-operator
      app.kubernetes.io/name: omnipipe
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $values.interval }}
      relabelings:
        - targetLabel: job
          replacement: omnipipe
        - targetLabel: pipeline
          sourceLabels: [__meta_kubernetes_pod_label_omnipipe_dev_pipeline]
        - targetLabel: revision
          sourceLabels: [__meta_kubernetes_pod_label_omnipipe_dev_revision]
        # Not `tier`, which would displace the label of that name on a preprocessor's thinker load.
        - targetLabel: component
          sourceLabels: [__meta_kubernetes_pod_label_omnipipe_dev_tier]
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "omnipipe.fullname" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "omnipipe.selectorLabels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      interval: {{ $values.interval }}
      # A series about a pipeline keeps the pipeline's namespace.
      honorLabels: true
      relabelings:
        - targetLabel: job
          replacement: omnipipe-operator
{{- end }}
