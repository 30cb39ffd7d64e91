# Scales the thinkers of `omni`, to zero too. It must have no thinker.autoscaling of its own.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: omni
spec:
  scaleTargetRef: {apiVersion: omnipipe.dev/v1alpha1, kind: OmniPipeline, name: omni}
  minReplicaCount: 0
  maxReplicaCount: 4
  pollingInterval: 5
  cooldownPeriod: 1800
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Requests pile up while a thinker loads; do not order more for the same backlog.
        scaleUp:
          policies:
            - {type: Pods, value: 1, periodSeconds: 300}
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        query: sum(omnipipe_load{namespace="default", pipeline="omni", tier="thinker"})
        threshold: "0.7"
        ignoreNullValues: "false"  # load that cannot be read is not zero
    # A live call keeps one thinker, even while nobody speaks.
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring:9090
        query: clamp_max(sum(omnipipe_calls_open{namespace="default", pipeline="omni"}), 1)
        threshold: "1"
