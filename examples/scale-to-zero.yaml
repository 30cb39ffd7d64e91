# For a cluster with one GPU: it is freed when idle, and a change needs no second one.
# Create the claim omni-weights first, as in qwen3-omni-production.yaml.
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://Qwen/Qwen3-Omni-30B-A3B-Instruct
    cacheClaim: omni-weights  # or every wake-up downloads the weights again
  thinker:
    autoscaling: {minReplicas: 0, maxReplicas: 1, scaleDownDelay: 30m}
  media:
    limits: {thinkerTimeout: 15m}  # how long a request may wait for the thinker to start
  rollout:
    maxSurge: 0
