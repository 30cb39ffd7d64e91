# A small model on the CPU, read from the folder `smolvlm2` of the claim `models`.
# To download it instead, set source to hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct.
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: smol
spec:
  model:
    source: pvc://models/smolvlm2
    servedName: smolvlm2
  thinker:
    gpus: 0
