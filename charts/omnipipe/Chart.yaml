apiVersion: v2
name: omnipipe
description: An operator that serves models that see, hear and speak
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
keywords: [inference, multimodal, gpu, operator, qwen3-omni, sglang]
annotations:
  artifacthub.io/license: Apache-2.0
