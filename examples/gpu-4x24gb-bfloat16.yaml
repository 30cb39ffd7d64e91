# Qwen3-Omni in bfloat16 on four 24 GB GPUs, without speech. The first GPU also holds the encoders,
# so smaller pictures leave more KV cache on all four.
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://Qwen/Qwen3-Omni-30B-A3B-Instruct
    contextLength: 32768
  thinker:
    gpus: 4
  media:
    options: {imageMaxPixels: 2097152}
