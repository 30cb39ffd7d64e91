{{/* Short enough for the suffixes that other objects add. */}}
{{- define "omnipipe.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-omnipipe" .Release.Name) (contains "omnipipe" .Release.Name) -}}
{{- $name | trunc 44 | trimSuffix "-" -}}
{{- end }}

{{- define "omnipipe.operator" -}}
{{ include "omnipipe.fullname" . }}-operator
{{- end }}

{{- define "omnipipe.selectorLabels" -}}
app.kubernetes.io/name: omnipipe-operator
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "omnipipe.labels" -}}
{{ include "omnipipe.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "omnipipe.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "omnipipe.operator" .) }}
{{- end }}

{{- define "omnipipe.tag" -}}
{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* What the operator may do wherever it serves pipelines. It cannot read a Secret. */}}
{{- define "omnipipe.rules" -}}
- apiGroups: [omnipipe.dev]
  resources: [omnipipelines]
  verbs: [list, watch]
- apiGroups: [omnipipe.dev]
  resources: [omnipipelines/status]
  verbs: [patch]
# Some clusters ask this of whoever sets blockOwnerDeletion. The operator adds no finalizer.
- apiGroups: [omnipipe.dev]
  resources: [omnipipelines/finalizers]
  verbs: [update]
- apiGroups: [apps]
  resources: [deployments]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [configmaps, services]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [gateway.networking.k8s.io]
  resources: [httproutes]
  verbs: [get, create, patch, delete]
- apiGroups: [gateway.networking.k8s.io]
  resources: [gateways]
  verbs: [get]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [get, list, watch, create, patch]
- apiGroups: [networking.k8s.io]
  resources: [networkpolicies]
  verbs: [get, list, watch, create, patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [persistentvolumeclaims]
  verbs: [get]
- apiGroups: [""]
  resources: [events]
  verbs: [list, create]
- apiGroups: [""]
  resources: [secrets]
  verbs: [create]
{{- end }}

{{/* "NAMESPACE/NAME" of another release that the CRD belongs to. Helm refuses to take it over. */}}
{{- define "omnipipe.otherOwnerOfCrd" -}}
{{- $crd := lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "omnipipelines.omnipipe.dev" -}}
{{- $notes := dig "metadata" "annotations" (dict) $crd -}}
{{- $owner := printf "%s/%s" (get $notes "meta.helm.sh/release-namespace") (get $notes "meta.helm.sh/release-name") -}}
{{- if not (has $owner (list "/" (printf "%s/%s" .Release.Namespace .Release.Name))) }}{{ $owner }}{{ end -}}
{{- end }}

{{- define "omnipipe.subjects" -}}
- kind: ServiceAccount
  name: {{ include "omnipipe.serviceAccount" . }}
  namespace: {{ .Release.Namespace | quote }}
{{- end }}
