# Qwen3-Omni in bfloat16 on one 80 GB GPU, with its whole context and without speech.
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://Qwen/Qwen3-Omni-30B-A3B-Instruct
    contextLength: 65536
