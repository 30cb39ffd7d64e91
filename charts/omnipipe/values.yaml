image:
  # Where all four images are: <registry>/omnipipe-operator, -preprocessor, -thinker, -thinker-cpu.
  registry: localhost
  # The operator's tag. Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent

# The tag of the tiers' images for pipelines with no spec.runtimeVersion. Default: the operator's.
# A change rolls those pipelines out; set it to upgrade the operator alone.
runtimeVersion: ""

# How many pipelines roll out at once when an upgrade changes their runtime. 0 holds them all.
concurrentUpgrades: 3

# For the operator's own image. A pipeline's are in its spec.<tier>.pod.imagePullSecrets.
imagePullSecrets: []

crds:
  # Set false to manage crds/omnipipelines.yaml yourself. An uninstall never removes the CRD.
  install: true

# The namespaces to serve, with a Role in each. Empty: all of them, with a ClusterRole.
watchNamespaces: []

rbac:
  create: true
  # Lets those with the admin, edit and view roles use OmniPipelines.
  aggregate: true
  # Lets the operator watch nodes, so that it replaces a tier's only pod before a drain evicts it.
  # null: on, unless watchNamespaces is set.
  nodes: null

serviceAccount:
  create: true
  # Default: the Deployment's name.
  name: ""
  annotations: {}

# One leads; the others stand by.
replicas: 2
logLevel: info

resources:
  requests: {cpu: 50m, memory: 128Mi}
  limits: {memory: 512Mi}

podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""

podSecurityContext:
  runAsNonRoot: true
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true

monitoring:
  podMonitor:
    # null: on when the cluster has the Prometheus Operator's CRD.
    enabled: null
    # kube-prometheus-stack selects monitors and rules by `release: <its release>`.
    labels: {}
    interval: 15s
  rules:
    enabled: null
    labels: {}
    # Added to every alert, for routing.
    alertLabels: {}
    # Names of alerts to leave out.
    disabled: []
    firstTokenSeconds: 10
  dashboards:
    enabled: true
    # What Grafana's sidecar looks for.
    labels: {grafana_dashboard: "1"}
    annotations: {}
    # Default: the release's.
    namespace: ""
