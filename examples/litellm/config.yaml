# One endpoint for the two pipelines of pipelines.yaml; a request's `model` chooses between them.
# Run `litellm --config config.yaml` in their namespace, with two variables:
#   OMNIPIPE_API_KEY    the key in the Secret omnipipe-keys
#   LITELLM_MASTER_KEY  the key that clients show to the proxy
model_list:
  - model_name: omni
    litellm_params:
      model: openai/qwen3-omni  # "openai/" and the pipeline's model.servedName
      api_base: http://omni:8000/v1
      api_key: os.environ/OMNIPIPE_API_KEY
  - model_name: vision
    litellm_params:
      model: openai/qwen3-vl
      api_base: http://vision:8000/v1
      api_key: os.environ/OMNIPIPE_API_KEY

router_settings:
  # A preprocessor already tries other thinkers, and its 429 asks the client to slow down.
  num_retries: 0

general_settings:
  master_key: os.environ/LITELLM_MASTER_KEY
