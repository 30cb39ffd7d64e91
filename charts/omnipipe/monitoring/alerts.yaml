# templates/monitoring/rules.yaml fills in the limit on the first token and any extra labels.
rules:
  - alert: OmnipipeTierDown
    expr: |
      max by (namespace, pipeline, tier) (omnipipe_ready_replicas) == 0
      and max by (namespace, pipeline, tier) (omnipipe_desired_replicas) > 0
    for: 15m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} has no ready {{ $labels.tier }}"
      description: Requests wait or fail. `kubectl describe omnipipeline` gives the cause.

  - alert: OmnipipeServerErrors
    expr: |
      sum by (namespace, pipeline) (rate(omnipipe_requests_total{outcome="server_error"}[5m]))
      / sum by (namespace, pipeline) (rate(omnipipe_requests_total[5m])) > 0.05
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} fails {{ $value | humanizePercentage }} of its requests"
      description: Look for restarts in both tiers, and for the cause in the preprocessors' logs.

  # More replicas do not mend a mismatch of fingerprints, which has an alert of its own. Older
  # runtimes count its requests as overloaded, and every runtime counts waiting ones as load.
  - alert: OmnipipeOverloaded
    expr: |
      sum by (namespace, pipeline) (rate(omnipipe_requests_total{outcome="overloaded"}[5m]))
      / sum by (namespace, pipeline) (rate(omnipipe_requests_total[5m])) > 0.05
      unless on (namespace, pipeline) rate(omnipipe_thinker_retries_total{reason="mismatch"}[5m]) > 0
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} turns away {{ $value | humanizePercentage }} of its requests"
      description: Queues are full, or no thinker had room in time. Add replicas to the busier tier.

  # A failed response counts among the requests above. These calls made no request, or lost more.
  - alert: OmnipipeCallsLost
    expr: |
      sum by (namespace, pipeline) (rate(omnipipe_calls_total{reason=~"refused|failed"}[15m]))
      / sum by (namespace, pipeline) (rate(omnipipe_calls_total[15m])) > 0.05
    for: 20m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} refuses or breaks off {{ $value | humanizePercentage }} of its live calls"
      description: For refused calls, add preprocessors or raise spec.calls.maxCalls. The preprocessors' logs say why a call failed.

  - alert: OmnipipeSlowFirstToken
    expr: |
      histogram_quantile(
        0.95,
        sum by (namespace, pipeline, le) (rate(omnipipe_time_to_first_token_seconds_bucket[5m]))
      ) > FIRST_TOKEN_SECONDS
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} takes {{ $value | humanizeDuration }} to the first token (p95)"
      description: The pipeline's dashboard shows which stage takes the time.

  - alert: OmnipipeTierSaturated
    expr: |
      sum by (namespace, pipeline, tier) (avg_over_time(omnipipe_load[5m]))
      / (max by (namespace, pipeline, tier) (omnipipe_ready_replicas) > 0) > 1
      unless on (namespace, pipeline) rate(omnipipe_thinker_retries_total{reason="mismatch"}[5m]) > 0
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The {{ $labels.tier }}s of {{ $labels.namespace }}/{{ $labels.pipeline }} are at {{ $value | humanizePercentage }} of their capacity"
      description: Raise the tier's replicas or maxReplicas, or find why its new pods do not start.

  - alert: OmnipipeStalled
    expr: max by (namespace, pipeline) (omnipipe_pipeline_condition{condition="Stalled"}) == 1
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} is stalled"
      description: It cannot reach its spec. `kubectl describe omnipipeline` gives the cause.

  - alert: OmnipipeNotReady
    expr: |
      max by (namespace, pipeline) (omnipipe_pipeline_condition{condition="Ready"}) == 0
      unless max by (namespace, pipeline) (omnipipe_pipeline_condition{condition="Stalled"}) == 1
    for: 75m # a large model can take an hour to download and load
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} has not been ready for over an hour"
      description: A start or a rollout is taking long. The resource's status and the thinkers' logs show its progress.

  - alert: OmnipipeFingerprintsDiffer
    expr: |
      group by (namespace, pipeline) (
        count by (namespace, pipeline, revision) (
          group by (namespace, pipeline, revision, fingerprint) (omnipipe_model_info)
        ) > 1
        or count by (namespace, pipeline, revision) (
          group by (namespace, pipeline, revision, digest) (omnipipe_model_info{tier="thinker"})
        ) > 1
        or rate(omnipipe_thinker_retries_total{reason="mismatch"}[5m]) > 0
      )
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The pods of {{ $labels.namespace }}/{{ $labels.pipeline }} serve different checkpoints"
      description: More replicas will not help. If the model's files changed in place, change spec.model.version; otherwise give both tiers images of one version.

  - alert: OmnipipeNoApiKeys
    expr: min by (namespace, pipeline) (omnipipe_api_keys) == 0
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pipeline }} has no valid API key"
      description: Every request gets 401. Restore the Secret that spec.auth.apiKeySecretRef names.

  - alert: OmnipipeWorkersDying
    expr: sum by (namespace, pipeline) (increase(omnipipe_worker_deaths_total[15m])) > 3
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Decoding workers of {{ $labels.namespace }}/{{ $labels.pipeline }} keep dying"
      description: They run out of memory or time. The preprocessors' logs name the requests.

  - alert: OmnipipeMetricsMissing
    expr: |
      max by (namespace, pipeline, tier) (omnipipe_ready_replicas) > 0
      unless count by (namespace, pipeline, tier) (omnipipe_model_info)
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "Prometheus scrapes no {{ $labels.tier }} of {{ $labels.namespace }}/{{ $labels.pipeline }}"
      description: Alerts on this pipeline's traffic cannot fire. Check Prometheus's targets.

  - alert: OmnipipeOperatorDown
    expr: absent(omnipipe_operator_leader == 1)
    for: 5m
    labels: {severity: critical}
    annotations:
      summary: No omnipipe operator is leading
      description: Running pods go on serving, but nothing scales, rolls out or wakes from zero.

  - alert: OmnipipeReconcileErrors
    expr: sum(rate(omnipipe_operator_reconciles_total{result="error"}[10m])) > 0
    for: 20m
    labels: {severity: warning}
    annotations:
      summary: The omnipipe operator keeps failing to reconcile
      description: Its log names the pipeline and what the API server answered.

  - alert: OmnipipeLoadUnreadable
    expr: |
      sum(rate(omnipipe_operator_load_reads_total{result="error"}[5m]))
      / sum(rate(omnipipe_operator_load_reads_total[5m])) > 0.1
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The omnipipe operator fails {{ $value | humanizePercentage }} of its reads of pods' load"
      description: Autoscaling is partly blind. Let the operator reach the pods' metrics port.
