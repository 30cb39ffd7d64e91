# A checkpoint in any S3-compatible store.
apiVersion: v1
kind: Secret
metadata:
  name: model-store
stringData:
  AWS_ACCESS_KEY_ID: replace-me
  AWS_SECRET_ACCESS_KEY: replace-me
  AWS_ENDPOINT_URL: https://s3.corp.example  # leave it out for AWS
---
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: tuned
spec:
  model:
    source: s3://models/qwen3-omni-tuned
    secretRef: {name: model-store}
    version: step-4000  # change it after writing new files to the same prefix
