# Two pipelines for the LiteLLM proxy of config.yaml. Only the proxy has their key:
#   kubectl create secret generic omnipipe-keys --from-literal=litellm="$OMNIPIPE_API_KEY"
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://Qwen/Qwen3-Omni-30B-A3B-Instruct
    servedName: qwen3-omni
  auth:
    apiKeySecretRef: {name: omnipipe-keys}
---
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: vision
spec:
  model:
    source: hf://Qwen/Qwen3-VL-8B-Instruct
    servedName: qwen3-vl
  auth:
    apiKeySecretRef: {name: omnipipe-keys}
