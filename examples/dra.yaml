# A GPU through Dynamic Resource Allocation, in place of nvidia.com/gpu. It needs Kubernetes 1.34
# and NVIDIA's DRA driver.
apiVersion: resource.k8s.io/v1
kind: ResourceClaimTemplate
metadata:
  name: one-gpu
spec:
  spec:
    devices:
      requests:
        - name: gpu
          exactly: {deviceClassName: gpu.nvidia.com}
---
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: hf://Qwen/Qwen3-Omni-30B-A3B-Instruct
  thinker:
    gpus: 1  # as many as the claim gives
    resources:
      claims:
        - {name: gpu, resourceClaimTemplateName: one-gpu}
