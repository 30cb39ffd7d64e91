# Recorded by `make generate`. What is released here must keep working.
omnipipe_adapter_info:
  adapter: any
  commit: any
  entry: any
  message: any
  reason: any
  state: any
omnipipe_api_keys: {}
omnipipe_call_head_starts_total:
  result: used|dropped
omnipipe_call_response_delay_seconds:
  le: 0.001|0.0025|0.005|0.01|0.025|0.05|0.1|0.25|0.5|1|2.5|5|10|30|60|120|300|600
omnipipe_call_responses_total:
  status: completed|incomplete|cancelled|failed
omnipipe_calls_open: {}
omnipipe_calls_total:
  reason: hung_up|refused|idle|too_long|unread|drained|failed
omnipipe_desired_replicas:
  namespace: any
  pipeline: any
  tier: any
omnipipe_download_bytes:
  state: done|total
omnipipe_embedding_cache_bytes:
  state: pinned|evictable
omnipipe_embedding_cache_lookups_total:
  result: hit|miss
omnipipe_engine_queued_tokens: {}
omnipipe_engine_requests:
  state: running|queued
omnipipe_inter_token_seconds:
  le: 0.001|0.0025|0.005|0.01|0.025|0.05|0.1|0.25|0.5|1|2.5|5|10
omnipipe_key_media_seconds_total:
  key: any
  kind: video|audio
omnipipe_key_requests_total:
  key: any
  outcome: ok|client_error|overloaded|server_error|cancelled
omnipipe_key_tokens_total:
  key: any
  kind: input|output
omnipipe_kv_usage_ratio: {}
omnipipe_load:
  tier: any
omnipipe_max_replicas:
  namespace: any
  pipeline: any
  tier: any
omnipipe_media_total:
  kind: image|video|audio
omnipipe_model_info:
  commit: any
  digest: any
  family: any
  fingerprint: any
  model: any
  tier: any
  version: any
omnipipe_model_requests_total:
  model: any
  outcome: ok|client_error|overloaded|server_error|cancelled
omnipipe_model_tokens_total:
  kind: input|output
  model: any
omnipipe_operator_leader: {}
omnipipe_operator_load_reads_total:
  result: ok|error
omnipipe_operator_queue_depth: {}
omnipipe_operator_reconcile_duration_seconds:
  le: 0.001|0.005|0.025|0.1|0.25|1|2.5|10|30
omnipipe_operator_reconciles_total:
  result: ok|error
omnipipe_operator_scaling_decisions_total:
  direction: up|down
  tier: preprocessor|thinker
omnipipe_operator_writes_total:
  kind: ConfigMap|Deployment|Event|HTTPRoute|Job|NetworkPolicy|OmniPipeline|PodDisruptionBudget|Secret|Service
omnipipe_pipeline_condition:
  condition: any
  namespace: any
  pipeline: any
omnipipe_probe_cache_lookups_total:
  result: hit|miss
omnipipe_queue_bytes: {}
omnipipe_ready_replicas:
  namespace: any
  pipeline: any
  tier: any
omnipipe_request_duration_seconds:
  le: 0.001|0.0025|0.005|0.01|0.025|0.05|0.1|0.25|0.5|1|2.5|5|10|30|60|120|300|600
omnipipe_requests_in_flight:
  state: preparing|waiting|generating
omnipipe_requests_received_total: {}
omnipipe_requests_total:
  outcome: ok|client_error|overloaded|server_error|cancelled
omnipipe_source_bytes_total:
  kind: image|video|audio
omnipipe_stage_seconds:
  le: 0.001|0.0025|0.005|0.01|0.025|0.05|0.1|0.25|0.5|1|2.5|5|10|30|60|120|300|600
  stage: fetch|probe|plan|wait|decode|transfer|towers|prefill
omnipipe_start_phase_seconds:
  phase: imports|download|talker|encoders|engine|warm_up
omnipipe_start_wait_seconds:
  namespace: any
  phase: weights_job|scheduling|image
  pipeline: any
omnipipe_thinker_offers_total:
  result: accepted|busy|refused
omnipipe_thinker_requests: {}
omnipipe_thinker_retries_total:
  reason: busy|broken|mismatch
omnipipe_thinkers: {}
omnipipe_time_to_first_audio_seconds:
  le: 0.001|0.0025|0.005|0.01|0.025|0.05|0.1|0.25|0.5|1|2.5|5|10|30|60|120|300|600
omnipipe_time_to_first_token_seconds:
  le: 0.001|0.0025|0.005|0.01|0.025|0.05|0.1|0.25|0.5|1|2.5|5|10|30|60|120|300|600
omnipipe_tokens_total:
  kind: text|image|video|audio|output
omnipipe_tower_tokens_total:
  kind: image|video|audio
omnipipe_wire_bytes_total:
  kind: image|video|audio
omnipipe_worker_deaths_total: {}
omnipipe_workers:
  state: idle|busy
