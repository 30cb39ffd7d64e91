# A change of model goes to one of four thinkers, with about a quarter of the requests, and stays
# there. Remove canaryReplicas to finish the rollout, or revert the model to end the trial.
apiVersion: omnipipe.dev/v1alpha1
kind: OmniPipeline
metadata:
  name: omni
spec:
  model:
    source: s3://models/qwen3-omni-tuned
    version: step-5000
    servedName: qwen3-omni  # the same for both revisions, so that either takes any request
  thinker:
    replicas: 4
  rollout:
    canaryReplicas: 1
