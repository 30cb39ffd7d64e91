# Two pipelines on one host name, through a Gateway API controller such as Traefik or Envoy Gateway:
#   https://models.corp.example/omni/v1 and https://models.corp.example/smol/v1
# To share one URL instead, replace each pathPrefix with `modelHeader: true`. Requests then name
# their model in the header X-Gateway-Model-Name.
# The Gateway's listener must allow routes from this namespace. `kubectl get omni -o wide` shows the URLs.
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://Qwen/Qwen3-Omni-30B-A3B-Instruct
    servedName: qwen3-omni
  auth:
    apiKeySecretRef: {name: omni-keys}  # never expose an open API
  expose:
    gateway: {name: public, namespace: gateways, sectionName: https}
    hostnames: [models.corp.example]
    pathPrefix: /omni
---
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: smol
spec:
  model:
    source: hf://HuggingFaceTB/SmolVLM2-256M-Video-Instruct
    servedName: smolvlm2
  thinker:
    gpus: 0
  auth:
    apiKeySecretRef: {name: omni-keys}
  expose:
    gateway: {name: public, namespace: gateways, sectionName: https}
    hostnames: [models.corp.example]
    pathPrefix: /smol
