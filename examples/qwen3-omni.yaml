# Qwen3-Omni on one GPU, at http://omni:8000/v1. It needs an 80 GB card.
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://Qwen/Qwen3-Omni-30B-A3B-Instruct
