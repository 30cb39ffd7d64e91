"""Every setting, declared once. Flags, resource fields and the docs' tables follow from here.

A field `max_pixels` is the flag `--max-pixels`, the variable `OMNIPIPE_MAX_PIXELS` and, where the
resource has it, `maxPixels`. Nesting groups fields; it is no part of a flag's name.
"""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from omnipipe.protocol import ports
from omnipipe.protocol.units import Bytes, GiB, MiB, Seconds

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM2-256M-Video-Instruct"

Count = Annotated[int, Field(ge=1, le=2**40)]
Rate = Annotated[float, Field(ge=0.0001, le=1000)]
Port = Annotated[int, Field(ge=0, le=65535)]
EngineName = Literal["sglang", "transformers"]


class Settings(BaseModel):
    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        alias_generator=to_camel,
        validate_by_name=True,
        use_attribute_docstrings=True,
        protected_namespaces=(),
    )


class MediaOptions(Settings):
    """How media are sampled and sized. An option left unset takes the model family's default."""

    image_min_pixels: Count | None = None
    """Images smaller than this many pixels are scaled up."""
    image_max_pixels: Count | None = None
    """Images larger than this many pixels are scaled down."""
    video_fps: Rate | None = None
    """Frames sampled from each second of video; for a video given as frames, their rate."""
    video_max_frames: Count | None = None
    """The most frames taken from one video, spread over its whole duration."""
    video_min_pixels: Count | None = None
    """The fewest pixels in a video frame."""
    video_max_pixels: Count | None = None
    """The most pixels in a video frame."""
    video_total_pixels: Count | None = None
    """The most pixels in all the frames of one video; frames that the model merges count once."""
    use_audio_in_video: bool | None = None
    """Whether a model that hears gets a video's sound."""
    video_seconds_per_chunk: Rate | None = None
    """Seconds of picture and of sound that alternate, for models that interleave in chunks."""
    video_position_id_per_seconds: Rate | None = None
    """Temporal positions in each second of video."""
    audio_target_sr: Count | None = None
    """The sample rate that the model hears at; any other rate is refused."""

    def over(self, defaults: "MediaOptions") -> "MediaOptions":
        """These options, with `defaults` for those left unset."""
        return defaults.model_copy(update=self.model_dump(exclude_none=True))


class MediaLimits(Settings):
    """What one request, and all waiting requests together, may cost."""

    max_body_bytes: Bytes = 256 * MiB
    """The largest request body."""
    max_media_bytes: Bytes = 1 * GiB
    """The size of all of a request's media together, fetched ones included."""
    max_media: Count = 256
    """The most media in one request; each frame of a video given as frames counts."""
    max_source_pixels: Count = 250_000_000
    """The most pixels in a source picture or video frame."""
    max_source_duration: Seconds = 7200
    """The longest video or audio source."""
    fetch_timeout: Seconds = 60
    """The time allowed for downloading one medium."""
    decode_timeout: Seconds = 300
    """The time allowed for probing or decoding one medium."""
    thinker_timeout: Seconds = 300
    """How long a request waits for a thinker before it gets 503."""
    max_queue_requests: Count = 256
    """Requests that a preprocessor holds before their first token; more get 429."""
    max_queue_bytes: Bytes = 4 * GiB
    """Bytes of bodies and media that a preprocessor holds; more get 429."""


class MediaSettings(Settings):
    """Default options, limits, and where media may come from."""

    options: MediaOptions = MediaOptions()
    limits: MediaLimits = MediaLimits()
    allowed_hosts: tuple[str, ...] = ()
    """Names (`*.corp.example`) or ranges (`10.0.0.0/8`) that may be fetched though not public."""
    allowed_folders: tuple[str, ...] = ()
    """Folders whose files a request may name by path or `file://` URL."""


class CallLimits(Settings):
    """What live calls on `/v1/realtime` may cost."""

    max_calls: Count = 100
    """Calls that a preprocessor holds open; more get 429."""
    max_call_bytes: Bytes = 16 * MiB
    """What a call may buffer: one event, the audio of one turn, or events that it has not read."""
    call_idle_timeout: Annotated[Seconds, Field(gt=0)] = 300
    """How long a call may go with no event from the caller and no response under way."""
    max_call_duration: Annotated[Seconds, Field(gt=0)] = 7200
    """The longest call. It is then closed between responses."""


class ModelSettings(Settings):
    """The checkpoint. Both tiers of a pipeline need the same values."""

    source: str = DEFAULT_MODEL
    """A folder, a Hugging Face name, `hf://org/name[@revision]` or `s3://bucket/prefix`."""
    model_version: str = ""
    """Any text; change it when the checkpoint's files change in place."""
    model_commit: str = ""
    """The commit to use when a Hugging Face source names a branch or no revision."""
    model_digest: str = ""
    """The digest that a bucket's or a folder's files must have; `omnipipe_model_info` shows it."""
    model_cache: str | None = None
    """Where downloads are kept. Default: the Hugging Face cache."""
    context_length: Count | None = None
    """The most tokens in a prompt and its answer. Default: the model's own."""


class DownloadSettings(Settings):
    model: ModelSettings = ModelSettings()
    host: str = "127.0.0.1"
    """The address to listen on."""
    metrics_port: Port | None = None
    """A port on which /metrics shows the progress. Default: none."""


class ServerSettings(Settings):
    """What a process of either tier needs."""

    model: ModelSettings = ModelSettings()
    host: str = "127.0.0.1"
    """The address to listen on."""
    metrics_port: Port | None = None
    """A port of their own for health and metrics. Default: the main port."""
    thinker_token: str = Field("", repr=False)
    """The secret that preprocessors show to thinkers. Prefer the environment variable."""
    drain_delay: Seconds = 0
    """How long new work is still taken after SIGTERM, while endpoints update."""
    drain_timeout: Seconds = 600
    """How long running requests may take to finish after SIGTERM."""
    stall_timeout: Annotated[Seconds, Field(gt=0)] = 120
    """How long a thinker may have work and make no progress before it counts as dead."""
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    """The least severe messages that are logged."""
    adapters: tuple[str, ...] = ()
    """LoRA adapters, as NAME=SOURCE. Each is a model name in the API. Both tiers need them."""
    adapters_file: str | None = None
    """A JSON file that lists more adapters; changes apply within a second, with no restart."""

    @property
    def serves_adapters(self) -> bool:
        return bool(self.adapters or self.adapters_file)


class PreprocessorSettings(ServerSettings):
    port: Port = ports.API
    """The port of the OpenAI API."""
    thinkers: tuple[str, ...] = (f"127.0.0.1:{ports.WORK}",)
    """The thinkers, as HOST:PORT. A name stands for every address that it resolves to."""
    served_name: str | None = None
    """The model's name in the API. Default: its source, less any scheme and revision."""
    api_keys: str | None = None
    """A file of API keys, one a line, or a folder of such files; changes apply within a second."""
    allowed_origins: tuple[str, ...] = ()
    """Origins whose pages may call the API from a browser, as `https://app.example`, or `*`."""
    playground: bool | None = None
    """Serve a page at `/` to try the model in a browser. Default: only `omnipipe serve` does."""
    default_max_tokens: Count = 2048
    """The longest answer when a request sets no maximum."""
    workers: Count | None = None
    """Decoding processes. Default: the CPU quota."""
    decode_memory: Bytes | None = None
    """Memory that running decodes may use together. Default: half of the memory limit."""
    output_memory: Bytes | None = None
    """Memory for held outputs and calls' buffers. Default: a quarter of the memory limit."""
    scratch: str | None = None
    """The folder for large bodies and media. Default: the system's temporary folder."""
    media: MediaSettings = MediaSettings()
    calls: CallLimits = CallLimits()


class ThinkerSettings(ServerSettings):
    port: Port = ports.WORK
    """The port that preprocessors send work to."""
    engine: EngineName | None = None
    """What runs the language model. Default: sglang with a GPU, otherwise transformers."""
    engine_args: tuple[str, ...] = ()
    """Arguments for the engine's own command line, such as `--chunked-prefill-size=4096`."""
    gpus: Annotated[int, Field(ge=0)] | None = None
    """GPUs to use, in tensor parallelism; 0 runs on the CPU. Default: 1 if there is one."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """The precision; auto is float32 on a CPU, else the checkpoint's (16 bits on sglang)."""
    speech: bool = False
    """Load the talker, so that answers can be spoken."""
    speech_gpus: Annotated[int, Field(ge=0, le=1)] = 0
    """1 gives the talker a GPU of its own, in addition to `--gpus`."""
    image_max_pixels: Count | None = None
    """The most pixels in an image, which sizes the encoders' GPU memory. Default: the model's."""
    video_max_pixels: Count | None = None
    """The most pixels in a video frame, likewise. Default: the model's."""
    max_requests: Count | None = None
    """Requests in flight; past this the thinker answers busy. Default: chosen by the engine."""
    embedding_cache_bytes: Bytes = 4 * GiB
    """Host memory for the embeddings of media."""
    tower_batch_tokens: Count = 8192
    """The most media tokens in one encoder pass. The default is lower on a GPU under 60 GiB."""
    max_adapter_rank: Annotated[int, Field(ge=1, le=1024)] = 64
    """The highest rank of an adapter. GPU memory for adapters grows with it."""
    max_batch_adapters: Annotated[int, Field(ge=1, le=256)] = 4
    """Different adapters in one batch, each of which takes GPU memory. Others wait their turn."""
