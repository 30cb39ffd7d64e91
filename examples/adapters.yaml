# Each adapter is a model name in the API. Adding or removing one restarts no pod.
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://Qwen/Qwen3-Omni-30B-A3B-Instruct
    secretRef: {name: model-credentials}  # HF_TOKEN and AWS_*, for the adapters too
    adapters:
      - {name: support, source: hf://your-org/omni-support-lora}
      - {name: radiology, source: s3://your-bucket/adapters/radiology, version: "3"}
  thinker:
    gpus: 2
    maxAdapterRank: 32
