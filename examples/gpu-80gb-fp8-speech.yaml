# Qwen3-Omni in FP8 on one 80 GB GPU, with its whole context and with speech.
# Qwen publishes no FP8 checkpoint of this model. This one is a third party's.
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://marksverdhei/Qwen3-Omni-30B-A3B-FP8
  thinker:
    speech: true
