"""From a session's settings to the request that each of its responses starts from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from msgspec import structs

from omnipipe.preprocessor.api.chat.parsing import from_chat
from omnipipe.preprocessor.api.chat.schema import ChatRequest
from omnipipe.preprocessor.api.common.schema import SamplerFields
from omnipipe.preprocessor.api.common.served_model import ServedModel
from omnipipe.preprocessor.api.common.validation import validated
from omnipipe.preprocessor.api.realtime.session import ChosenTool, Retention, ServerVad, Session
from omnipipe.preprocessor.request import Request, RequestMessage
from omnipipe.prompt.conversation import Turn
from omnipipe.prompt.planner import Planner
from omnipipe.protocol.errors import RequestError

_ANSWER_SHARE = 4
"""The history leaves an answer at most the context divided by this."""
_RETAINED = 0.5


@dataclass(frozen=True)
class Setup:
    session: Session
    served: ServedModel
    request: Request
    """It has no messages."""
    history_tokens: int
    """What the context has room for beside the instructions, the tools and an answer."""

    @property
    def retained(self) -> float | None:
        """The share of the room that a full history is cut down to. None if nothing may go."""
        if isinstance(truncation := self.session.truncation, Retention):
            return truncation.retention_ratio
        return None if truncation == "disabled" else _RETAINED

    def asking(self, history: tuple[RequestMessage, ...]) -> Request:
        instructions = self.session.instructions
        system = (RequestMessage("system", (instructions,)),) if instructions else ()
        # A greeting has no turn to answer, but templates and the talker need one.
        if not any(message.role == "user" for message in history):
            at = next((i for i, m in enumerate(history) if m.role != "system"), len(history))
            history = (*history[:at], RequestMessage("user", ("",)), *history[at:])
        return replace(self.request, messages=system + history)


def first_session(served: ServedModel) -> Session:
    voice = served.capabilities.voice
    hearing = {"turn_detection": ServerVad()} if "audio" in served.kinds else {}
    return Session.model_validate(
        {
            "model": served.name,
            "output_modalities": ["audio" if voice else "text"],
            "audio": {"input": hearing, "output": {"voice": voice}},
        }
    )


def lack_of_speech(session: Session, served: ServedModel, place: str) -> RequestError | None:
    if not session.speaks or served.capabilities.voice:
        return None
    why = f"{served.name} does not speak, so it answers in text"
    return RequestError(why, "unsupported_modality", param=f"{place}.output_modalities")


def check_voice(setup: Setup, voices: Sequence[str] | None) -> None:
    """`voices` are the thinkers'. Until one has answered, any name may be right."""
    if voices and (speech := setup.request.outputs.speech) and speech.voice not in voices:
        why = f"this model has no voice {speech.voice!r}; it has {', '.join(voices)}"
        raise RequestError(why, "invalid_value", param="audio.output.voice")


def set_up(session: Session, served: ServedModel, planner: Planner, call_id: str) -> Setup:
    """It leaves out the speech and the listening of a model that has neither."""
    speaks = session.speaks and served.capabilities.voice
    session = session.model_copy(update={"output_modalities": ["audio" if speaks else "text"]})
    if "audio" not in served.kinds:
        deaf = session.audio.input.model_copy(update={"turn_detection": None})
        session = session.model_copy(
            update={"audio": session.audio.model_copy(update={"input": deaf})}
        )
    request, _ = from_chat(validated(_as_chat(session), ChatRequest), served, b"")
    # As a default, and not a demand, the maximum gives way to a context that is nearly full.
    longest = request.max_tokens or request.sampling.max_tokens
    request = replace(
        request,
        messages=(),
        sampling=structs.replace(request.sampling, max_tokens=longest),
        max_tokens=None,
        prompt_param="conversation",
        length_advice="To make it fit, delete items",
        affinity=call_id.encode(),
    )
    turns = [Turn("system", (session.instructions,)), Turn("user", ("",))]
    advice = "To make it fit, shorten the instructions or the tools"
    fixed = planner.plan(
        turns, None, 1, request.template_inputs, "instructions", advice
    ).prompt.length
    free = served.context_length - fixed
    room = free - min(longest, free // _ANSWER_SHARE)
    if isinstance(session.truncation, Retention):
        room = min(room, session.truncation.token_limits.post_instructions or room)
    return Setup(session, served, request, room)


def _as_chat(session: Session) -> dict[str, Any]:
    """Tools, voices and sampling thus mean what they mean in a chat completion."""
    choice, output = session.tool_choice, session.audio.output
    functions = (tool.model_dump(exclude={"type"}, exclude_none=True) for tool in session.tools)
    chat = session.model_dump(include={"model", "parallel_tool_calls", *SamplerFields.model_fields})
    chat |= {
        "messages": [{"role": "user", "content": ""}],
        "stream": True,
        "tools": [{"type": "function", "function": function} for function in functions],
        "tool_choice": (
            {"type": "function", "function": {"name": choice.name}}
            if isinstance(choice, ChosenTool)
            else choice
        ),
        "max_tokens": None if session.max_output_tokens == "inf" else session.max_output_tokens,
        "reasoning_effort": session.reasoning and session.reasoning.effort,
    }
    if session.speaks:
        voice = {"voice": output.voice, "max_frames": output.max_frames}
        chat |= {"modalities": ["text", "audio"], "audio": voice}
    return chat
