"""SGLang's front end, which runs in the thinker's process, without its tokenizer and processors."""

import signal
from typing import Any

from sglang.srt.entrypoints.engine import Engine
from sglang.srt.managers.req_types import MultimodalProcessorOutput
from sglang.srt.managers.tokenizer_manager import TokenizerManager
from sglang.srt.server_args import PortArgs, ServerArgs

from omnipipe.thinker.engines.sglang.compat import scheduler


class PassThrough:
    """The multimodal processor. A request's one "image" is the finished parcel."""

    prefer_tokenized_input = True

    async def process_mm_data_async(
        self, image_data: list[dict[str, MultimodalProcessorOutput]] | None, **_: Any
    ) -> MultimodalProcessorOutput | None:
        # For some models, SGLang asks about requests without media too.
        return image_data[0]["parcel"] if image_data else None

    def finalize_cache_identities(self, mm_inputs: MultimodalProcessorOutput) -> None:
        """A parcel's identities are final."""

    def shutdown(self) -> None:
        """It has no workers."""


class TokensOnly(TokenizerManager):  # type: ignore[misc]
    def init_tokenizer_and_processor(self) -> None:
        # The original imports every built-in processor, and loads the checkpoint's.
        self.mm_processor = PassThrough()
        self.tokenizer = self.processor = self.async_dynamic_batch_tokenizer = None
        self._embedding_preserve_last_token_id = None


class Frontend(Engine):  # type: ignore[misc]
    run_scheduler_process_func = staticmethod(scheduler.run)

    @staticmethod
    def init_tokenizer_manager_func(
        arguments: ServerArgs, ports: PortArgs
    ) -> tuple[TokensOnly, None]:
        # On the SIGQUIT of a scheduler that fails to start, SGLang would kill this process before
        # it could say why. The launch notices the failure anyway.
        signal.signal(signal.SIGQUIT, lambda *_: None)
        return TokensOnly(arguments, ports), None

    @classmethod
    def _launch_detokenizer_subprocesses(cls, **_: Any) -> tuple[list[object], list[str]]:
        """None: with no tokenizer it would be sent nothing, and still load torch."""
        return [], []
