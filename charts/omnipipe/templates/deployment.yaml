apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "omnipipe.operator" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "omnipipe.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "omnipipe.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "omnipipe.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "omnipipe.serviceAccount" . }}
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      containers:
        - name: operator
          image: {{ printf "%s/omnipipe-operator:%s" .Values.image.registry (include "omnipipe.tag" .) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - --host=0.0.0.0
            - --registry={{ .Values.image.registry }}
            - --runtime-version={{ .Values.runtimeVersion | default (include "omnipipe.tag" .) }}
            - --image-tag={{ include "omnipipe.tag" . }}
            {{- /* Absent after `helm upgrade --reuse-values` from a chart that lacked it. */}}
            {{- if hasKey .Values "concurrentUpgrades" }}
            - --concurrent-upgrades={{ .Values.concurrentUpgrades }}
            {{- end }}
            - --lease-namespace={{ .Release.Namespace }}
            - --lease-name={{ include "omnipipe.operator" . }}
            - --log-level={{ .Values.logLevel }}
            {{- range .Values.watchNamespaces }}
            - --watch-namespaces={{ . }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 300
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "omnipipe.selectorLabels" . | nindent 14 }}
      {{- range $field := list "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- with index $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
{{- if gt (int .Values.replicas) 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ include "omnipipe.operator" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "omnipipe.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- include "omnipipe.selectorLabels" . | nindent 6 }}
{{- end }}
