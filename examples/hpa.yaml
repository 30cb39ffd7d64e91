# Scales the thinkers of `omni`, which must have no thinker.autoscaling of its own.
# It needs an external-metrics adapter, such as prometheus-adapter, that serves omnipipe_load.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: omni
spec:
  scaleTargetRef: {apiVersion: omnipipe.dev/v1alpha1, kind: OmniPipeline, name: omni}
  minReplicas: 1
  maxReplicas: 4
  metrics:
    - type: External
      external:
        metric:
          name: omnipipe_load
          selector:
            matchLabels: {pipeline: omni, tier: thinker}
        # replicas = ceil(sum(load) / 0.7)
        target: {type: AverageValue, averageValue: 700m}
  behavior:
    # Requests pile up while a thinker loads; do not order more for the same backlog.
    scaleUp:
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
