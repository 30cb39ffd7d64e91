# Qwen3-Omni in bfloat16 with its whole context and with speech. The talker has the second GPU.
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://Qwen/Qwen3-Omni-30B-A3B-Instruct
  thinker:
    speech: true
    speechGpus: 1
