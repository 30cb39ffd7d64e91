# Qwen3-Omni in 4 bits on one 24 GB GPU, without speech. Very little memory is left over, so
# pictures, batches and the context are all small. The checkpoint is a third party's; one whose
# groups are smaller than 128 weights takes more memory.
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://Intel/Qwen3-Omni-30B-A3B-Instruct-int4-AutoRound
    contextLength: 8192
  thinker:
    engineArgs: [--chunked-prefill-size=512, --max-running-requests=8]
  media:
    options: {imageMaxPixels: 1048576}
