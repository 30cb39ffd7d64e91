# Recorded by `make generate`. What is released here must keep working.
exit codes:
  BAD_SETTINGS: 2
  MODEL_ACCESS_DENIED: 11
  MODEL_BROKEN: 13
  MODEL_CHANGED: 18
  MODEL_NOT_FOUND: 10
  MODEL_TOO_LARGE: 19
  MODEL_UNREACHABLE: 12
  NO_GPU: 17
  OTHER: 1
  OUT_OF_DISK: 16
  OUT_OF_MEMORY: 15
  UNSUPPORTED_ARCHITECTURE: 14
omnipipe:
  --version: option, default False
omnipipe ask:
  --api-key: option, $OMNIPIPE_API_KEY
  --audio-target-sr: option, $OMNIPIPE_AUDIO_TARGET_SR
  --detail: option, default auto
  --end: option
  --image-max-pixels: option, $OMNIPIPE_IMAGE_MAX_PIXELS
  --image-min-pixels: option, $OMNIPIPE_IMAGE_MIN_PIXELS
  --max-speech-frames: option
  --max-tokens: option
  --speak: option
  --start: option
  --system: option
  --temperature: option, default 0.0
  --url: option, $OMNIPIPE_URL, default http://127.0.0.1:8000
  --use-audio-in-video/--no-use-audio-in-video: option, $OMNIPIPE_USE_AUDIO_IN_VIDEO
  --video-fps: option, $OMNIPIPE_VIDEO_FPS
  --video-max-frames: option, $OMNIPIPE_VIDEO_MAX_FRAMES
  --video-max-pixels: option, $OMNIPIPE_VIDEO_MAX_PIXELS
  --video-min-pixels: option, $OMNIPIPE_VIDEO_MIN_PIXELS
  --video-position-id-per-seconds: option, $OMNIPIPE_VIDEO_POSITION_ID_PER_SECONDS
  --video-seconds-per-chunk: option, $OMNIPIPE_VIDEO_SECONDS_PER_CHUNK
  --video-total-pixels: option, $OMNIPIPE_VIDEO_TOTAL_PIXELS
  --voice: option
  files: argument, repeated
  question: argument, required
omnipipe batch:
  --api-key: option, $OMNIPIPE_API_KEY
  --audio-target-sr: option, $OMNIPIPE_AUDIO_TARGET_SR
  --concurrency: option, default 8
  --detail: option, default auto
  --end: option
  --image-max-pixels: option, $OMNIPIPE_IMAGE_MAX_PIXELS
  --image-min-pixels: option, $OMNIPIPE_IMAGE_MIN_PIXELS
  --max-tokens: option
  --output/-o: option, required
  --start: option
  --system: option
  --temperature: option, default 0.0
  --url: option, $OMNIPIPE_URL, default http://127.0.0.1:8000
  --use-audio-in-video/--no-use-audio-in-video: option, $OMNIPIPE_USE_AUDIO_IN_VIDEO
  --video-fps: option, $OMNIPIPE_VIDEO_FPS
  --video-max-frames: option, $OMNIPIPE_VIDEO_MAX_FRAMES
  --video-max-pixels: option, $OMNIPIPE_VIDEO_MAX_PIXELS
  --video-min-pixels: option, $OMNIPIPE_VIDEO_MIN_PIXELS
  --video-position-id-per-seconds: option, $OMNIPIPE_VIDEO_POSITION_ID_PER_SECONDS
  --video-seconds-per-chunk: option, $OMNIPIPE_VIDEO_SECONDS_PER_CHUNK
  --video-total-pixels: option, $OMNIPIPE_VIDEO_TOTAL_PIXELS
  question: argument
  source: argument, required
omnipipe download:
  --context-length: option, $OMNIPIPE_CONTEXT_LENGTH
  --host: option, $OMNIPIPE_HOST
  --metrics-port: option, $OMNIPIPE_METRICS_PORT
  --model-cache: option, $OMNIPIPE_MODEL_CACHE
  --model-commit: option, $OMNIPIPE_MODEL_COMMIT
  --model-digest: option, $OMNIPIPE_MODEL_DIGEST
  --model-version: option, $OMNIPIPE_MODEL_VERSION
  source: argument, $OMNIPIPE_SOURCE
omnipipe fit:
  --adapters: option, repeated, $OMNIPIPE_ADAPTERS
  --adapters-file: option, $OMNIPIPE_ADAPTERS_FILE
  --context-length: option, $OMNIPIPE_CONTEXT_LENGTH
  --dtype: option, $OMNIPIPE_DTYPE
  --engine: option, $OMNIPIPE_ENGINE
  --engine-args: option, repeated, $OMNIPIPE_ENGINE_ARGS
  --gpu-memory: option, required
  --gpus: option, default 1
  --image-max-pixels: option, $OMNIPIPE_IMAGE_MAX_PIXELS
  --json: option, default False
  --max-adapter-rank: option, $OMNIPIPE_MAX_ADAPTER_RANK
  --max-batch-adapters: option, $OMNIPIPE_MAX_BATCH_ADAPTERS
  --max-requests: option, $OMNIPIPE_MAX_REQUESTS
  --model-cache: option, $OMNIPIPE_MODEL_CACHE
  --model-commit: option, $OMNIPIPE_MODEL_COMMIT
  --model-digest: option, $OMNIPIPE_MODEL_DIGEST
  --model-version: option, $OMNIPIPE_MODEL_VERSION
  --speech-gpus: option, $OMNIPIPE_SPEECH_GPUS
  --speech/--no-speech: option, $OMNIPIPE_SPEECH
  --tower-batch-tokens: option, $OMNIPIPE_TOWER_BATCH_TOKENS
  --video-max-pixels: option, $OMNIPIPE_VIDEO_MAX_PIXELS
  source: argument, $OMNIPIPE_SOURCE
omnipipe inspect:
  --as: option
  --audio-target-sr: option, $OMNIPIPE_AUDIO_TARGET_SR
  --context-length: option, $OMNIPIPE_CONTEXT_LENGTH
  --detail: option, default auto
  --end: option
  --image-max-pixels: option, $OMNIPIPE_IMAGE_MAX_PIXELS
  --image-min-pixels: option, $OMNIPIPE_IMAGE_MIN_PIXELS
  --json: option, default False
  --max-source-duration: option, $OMNIPIPE_MAX_SOURCE_DURATION
  --max-source-pixels: option, $OMNIPIPE_MAX_SOURCE_PIXELS
  --model: option, default HuggingFaceTB/SmolVLM2-256M-Video-Instruct
  --model-cache: option, $OMNIPIPE_MODEL_CACHE
  --model-commit: option, $OMNIPIPE_MODEL_COMMIT
  --model-digest: option, $OMNIPIPE_MODEL_DIGEST
  --model-version: option, $OMNIPIPE_MODEL_VERSION
  --save: option
  --start: option
  --use-audio-in-video/--no-use-audio-in-video: option, $OMNIPIPE_USE_AUDIO_IN_VIDEO
  --video-fps: option, $OMNIPIPE_VIDEO_FPS
  --video-max-frames: option, $OMNIPIPE_VIDEO_MAX_FRAMES
  --video-max-pixels: option, $OMNIPIPE_VIDEO_MAX_PIXELS
  --video-min-pixels: option, $OMNIPIPE_VIDEO_MIN_PIXELS
  --video-position-id-per-seconds: option, $OMNIPIPE_VIDEO_POSITION_ID_PER_SECONDS
  --video-seconds-per-chunk: option, $OMNIPIPE_VIDEO_SECONDS_PER_CHUNK
  --video-total-pixels: option, $OMNIPIPE_VIDEO_TOTAL_PIXELS
  file: argument, required
omnipipe preprocessor:
  --adapters: option, repeated, $OMNIPIPE_ADAPTERS
  --adapters-file: option, $OMNIPIPE_ADAPTERS_FILE
  --allowed-folders: option, repeated, $OMNIPIPE_ALLOWED_FOLDERS
  --allowed-hosts: option, repeated, $OMNIPIPE_ALLOWED_HOSTS
  --allowed-origins: option, repeated, $OMNIPIPE_ALLOWED_ORIGINS
  --api-keys: option, $OMNIPIPE_API_KEYS
  --audio-target-sr: option, $OMNIPIPE_AUDIO_TARGET_SR
  --call-idle-timeout: option, $OMNIPIPE_CALL_IDLE_TIMEOUT
  --context-length: option, $OMNIPIPE_CONTEXT_LENGTH
  --decode-memory: option, $OMNIPIPE_DECODE_MEMORY
  --decode-timeout: option, $OMNIPIPE_DECODE_TIMEOUT
  --default-max-tokens: option, $OMNIPIPE_DEFAULT_MAX_TOKENS
  --drain-delay: option, $OMNIPIPE_DRAIN_DELAY
  --drain-timeout: option, $OMNIPIPE_DRAIN_TIMEOUT
  --fetch-timeout: option, $OMNIPIPE_FETCH_TIMEOUT
  --host: option, $OMNIPIPE_HOST
  --image-max-pixels: option, $OMNIPIPE_IMAGE_MAX_PIXELS
  --image-min-pixels: option, $OMNIPIPE_IMAGE_MIN_PIXELS
  --log-level: option, $OMNIPIPE_LOG_LEVEL
  --max-body-bytes: option, $OMNIPIPE_MAX_BODY_BYTES
  --max-call-bytes: option, $OMNIPIPE_MAX_CALL_BYTES
  --max-call-duration: option, $OMNIPIPE_MAX_CALL_DURATION
  --max-calls: option, $OMNIPIPE_MAX_CALLS
  --max-media: option, $OMNIPIPE_MAX_MEDIA
  --max-media-bytes: option, $OMNIPIPE_MAX_MEDIA_BYTES
  --max-queue-bytes: option, $OMNIPIPE_MAX_QUEUE_BYTES
  --max-queue-requests: option, $OMNIPIPE_MAX_QUEUE_REQUESTS
  --max-source-duration: option, $OMNIPIPE_MAX_SOURCE_DURATION
  --max-source-pixels: option, $OMNIPIPE_MAX_SOURCE_PIXELS
  --metrics-port: option, $OMNIPIPE_METRICS_PORT
  --model-cache: option, $OMNIPIPE_MODEL_CACHE
  --model-commit: option, $OMNIPIPE_MODEL_COMMIT
  --model-digest: option, $OMNIPIPE_MODEL_DIGEST
  --model-version: option, $OMNIPIPE_MODEL_VERSION
  --output-memory: option, $OMNIPIPE_OUTPUT_MEMORY
  --playground/--no-playground: option, $OMNIPIPE_PLAYGROUND
  --port: option, $OMNIPIPE_PORT
  --scratch: option, $OMNIPIPE_SCRATCH
  --served-name: option, $OMNIPIPE_SERVED_NAME
  --stall-timeout: option, $OMNIPIPE_STALL_TIMEOUT
  --thinker-timeout: option, $OMNIPIPE_THINKER_TIMEOUT
  --thinker-token: option, $OMNIPIPE_THINKER_TOKEN
  --thinkers: option, repeated, $OMNIPIPE_THINKERS
  --use-audio-in-video/--no-use-audio-in-video: option, $OMNIPIPE_USE_AUDIO_IN_VIDEO
  --video-fps: option, $OMNIPIPE_VIDEO_FPS
  --video-max-frames: option, $OMNIPIPE_VIDEO_MAX_FRAMES
  --video-max-pixels: option, $OMNIPIPE_VIDEO_MAX_PIXELS
  --video-min-pixels: option, $OMNIPIPE_VIDEO_MIN_PIXELS
  --video-position-id-per-seconds: option, $OMNIPIPE_VIDEO_POSITION_ID_PER_SECONDS
  --video-seconds-per-chunk: option, $OMNIPIPE_VIDEO_SECONDS_PER_CHUNK
  --video-total-pixels: option, $OMNIPIPE_VIDEO_TOTAL_PIXELS
  --workers: option, $OMNIPIPE_WORKERS
  source: argument, $OMNIPIPE_SOURCE
omnipipe prune:
  --keep: option, repeated
  --model-cache: option, required
  --owner: option, default default
omnipipe serve:
  --adapters: option, repeated, $OMNIPIPE_ADAPTERS
  --adapters-file: option, $OMNIPIPE_ADAPTERS_FILE
  --allowed-folders: option, repeated, $OMNIPIPE_ALLOWED_FOLDERS
  --allowed-hosts: option, repeated, $OMNIPIPE_ALLOWED_HOSTS
  --allowed-origins: option, repeated, $OMNIPIPE_ALLOWED_ORIGINS
  --api-keys: option, $OMNIPIPE_API_KEYS
  --audio-target-sr: option, $OMNIPIPE_AUDIO_TARGET_SR
  --call-idle-timeout: option, $OMNIPIPE_CALL_IDLE_TIMEOUT
  --context-length: option, $OMNIPIPE_CONTEXT_LENGTH
  --decode-memory: option, $OMNIPIPE_DECODE_MEMORY
  --decode-timeout: option, $OMNIPIPE_DECODE_TIMEOUT
  --default-max-tokens: option, $OMNIPIPE_DEFAULT_MAX_TOKENS
  --drain-delay: option, $OMNIPIPE_DRAIN_DELAY
  --drain-timeout: option, $OMNIPIPE_DRAIN_TIMEOUT
  --dtype: option, $OMNIPIPE_DTYPE
  --embedding-cache-bytes: option, $OMNIPIPE_EMBEDDING_CACHE_BYTES
  --engine: option, $OMNIPIPE_ENGINE
  --engine-args: option, repeated, $OMNIPIPE_ENGINE_ARGS
  --fetch-timeout: option, $OMNIPIPE_FETCH_TIMEOUT
  --gpus: option, $OMNIPIPE_GPUS
  --host: option, $OMNIPIPE_HOST
  --image-max-pixels: option, $OMNIPIPE_IMAGE_MAX_PIXELS
  --image-min-pixels: option, $OMNIPIPE_IMAGE_MIN_PIXELS
  --log-level: option, $OMNIPIPE_LOG_LEVEL
  --max-adapter-rank: option, $OMNIPIPE_MAX_ADAPTER_RANK
  --max-batch-adapters: option, $OMNIPIPE_MAX_BATCH_ADAPTERS
  --max-body-bytes: option, $OMNIPIPE_MAX_BODY_BYTES
  --max-call-bytes: option, $OMNIPIPE_MAX_CALL_BYTES
  --max-call-duration: option, $OMNIPIPE_MAX_CALL_DURATION
  --max-calls: option, $OMNIPIPE_MAX_CALLS
  --max-media: option, $OMNIPIPE_MAX_MEDIA
  --max-media-bytes: option, $OMNIPIPE_MAX_MEDIA_BYTES
  --max-queue-bytes: option, $OMNIPIPE_MAX_QUEUE_BYTES
  --max-queue-requests: option, $OMNIPIPE_MAX_QUEUE_REQUESTS
  --max-requests: option, $OMNIPIPE_MAX_REQUESTS
  --max-source-duration: option, $OMNIPIPE_MAX_SOURCE_DURATION
  --max-source-pixels: option, $OMNIPIPE_MAX_SOURCE_PIXELS
  --metrics-port: option, $OMNIPIPE_METRICS_PORT
  --model-cache: option, $OMNIPIPE_MODEL_CACHE
  --model-commit: option, $OMNIPIPE_MODEL_COMMIT
  --model-digest: option, $OMNIPIPE_MODEL_DIGEST
  --model-version: option, $OMNIPIPE_MODEL_VERSION
  --output-memory: option, $OMNIPIPE_OUTPUT_MEMORY
  --playground/--no-playground: option, $OMNIPIPE_PLAYGROUND
  --port: option, $OMNIPIPE_PORT
  --scratch: option, $OMNIPIPE_SCRATCH
  --served-name: option, $OMNIPIPE_SERVED_NAME
  --speech-gpus: option, $OMNIPIPE_SPEECH_GPUS
  --speech/--no-speech: option, $OMNIPIPE_SPEECH
  --stall-timeout: option, $OMNIPIPE_STALL_TIMEOUT
  --thinker-timeout: option, $OMNIPIPE_THINKER_TIMEOUT
  --tower-batch-tokens: option, $OMNIPIPE_TOWER_BATCH_TOKENS
  --use-audio-in-video/--no-use-audio-in-video: option, $OMNIPIPE_USE_AUDIO_IN_VIDEO
  --video-fps: option, $OMNIPIPE_VIDEO_FPS
  --video-max-frames: option, $OMNIPIPE_VIDEO_MAX_FRAMES
  --video-max-pixels: option, $OMNIPIPE_VIDEO_MAX_PIXELS
  --video-min-pixels: option, $OMNIPIPE_VIDEO_MIN_PIXELS
  --video-position-id-per-seconds: option, $OMNIPIPE_VIDEO_POSITION_ID_PER_SECONDS
  --video-seconds-per-chunk: option, $OMNIPIPE_VIDEO_SECONDS_PER_CHUNK
  --video-total-pixels: option, $OMNIPIPE_VIDEO_TOTAL_PIXELS
  --workers: option, $OMNIPIPE_WORKERS
  source: argument, $OMNIPIPE_SOURCE
omnipipe talk:
  --api-key: option, $OMNIPIPE_API_KEY
  --barge-in/--no-barge-in: option, default True
  --max-tokens: option
  --model: option
  --speak: option
  --system: option
  --url: option, $OMNIPIPE_URL, default http://127.0.0.1:8000
  --voice: option
  turns: argument, repeated
omnipipe thinker:
  --adapters: option, repeated, $OMNIPIPE_ADAPTERS
  --adapters-file: option, $OMNIPIPE_ADAPTERS_FILE
  --context-length: option, $OMNIPIPE_CONTEXT_LENGTH
  --drain-delay: option, $OMNIPIPE_DRAIN_DELAY
  --drain-timeout: option, $OMNIPIPE_DRAIN_TIMEOUT
  --dtype: option, $OMNIPIPE_DTYPE
  --embedding-cache-bytes: option, $OMNIPIPE_EMBEDDING_CACHE_BYTES
  --engine: option, $OMNIPIPE_ENGINE
  --engine-args: option, repeated, $OMNIPIPE_ENGINE_ARGS
  --gpus: option, $OMNIPIPE_GPUS
  --host: option, $OMNIPIPE_HOST
  --image-max-pixels: option, $OMNIPIPE_IMAGE_MAX_PIXELS
  --log-level: option, $OMNIPIPE_LOG_LEVEL
  --max-adapter-rank: option, $OMNIPIPE_MAX_ADAPTER_RANK
  --max-batch-adapters: option, $OMNIPIPE_MAX_BATCH_ADAPTERS
  --max-requests: option, $OMNIPIPE_MAX_REQUESTS
  --metrics-port: option, $OMNIPIPE_METRICS_PORT
  --model-cache: option, $OMNIPIPE_MODEL_CACHE
  --model-commit: option, $OMNIPIPE_MODEL_COMMIT
  --model-digest: option, $OMNIPIPE_MODEL_DIGEST
  --model-version: option, $OMNIPIPE_MODEL_VERSION
  --port: option, $OMNIPIPE_PORT
  --speech-gpus: option, $OMNIPIPE_SPEECH_GPUS
  --speech/--no-speech: option, $OMNIPIPE_SPEECH
  --stall-timeout: option, $OMNIPIPE_STALL_TIMEOUT
  --thinker-token: option, $OMNIPIPE_THINKER_TOKEN
  --tower-batch-tokens: option, $OMNIPIPE_TOWER_BATCH_TOKENS
  --video-max-pixels: option, $OMNIPIPE_VIDEO_MAX_PIXELS
  source: argument, $OMNIPIPE_SOURCE
omnipipe-operator:
  --version: option, default False
omnipipe-operator render:
  --registry: option, default localhost
  --runtime-version: option, default VERSION
  file: argument, required
omnipipe-operator run:
  --concurrent-upgrades: option, default 3
  --host: option, default 127.0.0.1
  --image-tag: option, default VERSION
  --lease-name: option, default omnipipe-operator
  --lease-namespace: option, default default
  --log-level: option, default info
  --metrics-port: option, default 9090
  --registry: option, default localhost
  --runtime-version: option, default VERSION
  --watch-namespaces: option, repeated
