# Qwen3-Omni with both tiers autoscaled, a shared cache of weights, and API keys. First:
#   kubectl create secret generic omni-keys --from-literal=team="$(openssl rand -hex 24)"
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: omni-weights
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 200Gi}
---
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://Qwen/Qwen3-Omni-30B-A3B-Instruct
    cacheClaim: omni-weights
    servedName: qwen3-omni
  runtimeVersion: 0.2.0  # upgrading the operator then restarts no GPU pod
  thinker:
    gpus: 2
    autoscaling: {minReplicas: 1, maxReplicas: 4, scaleDownDelay: 15m}
    resources:
      requests: {cpu: 8, memory: 48Gi}
  preprocessor:
    autoscaling: {minReplicas: 2, maxReplicas: 16}
    resources:
      limits: {cpu: 4, memory: 8Gi}
    pod:
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {omnipipe.dev/pipeline: omni, omnipipe.dev/tier: preprocessor}
  media:
    options: {videoFps: 2}
    limits: {maxSourceDuration: 30m}
  auth:
    apiKeySecretRef: {name: omni-keys}
