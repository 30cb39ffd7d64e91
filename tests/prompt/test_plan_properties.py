"""Whatever is asked, the planner refuses it clearly or makes a prompt that holds together."""

import math
from collections import Counter

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe, VideoProbe
from omnipipe.prompt.conversation import Attachment, Turn
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Prompt
from omnipipe.protocol.settings import MediaOptions
from testbed import tiny
from testbed.planning import planner, positions_of

PLACEHOLDERS = {
    "qwen3_omni": {kind: f"<|{kind}_pad|>" for kind in ("image", "video", "audio")},
    "smolvlm": {"image": "<image>", "video": "<image>"},
}

sides = st.integers(1, 4000) | st.sampled_from([1, 250_000_000])
seconds = st.floats(0, 30) | st.floats(0, 7200)
pixels = st.integers(10, 24).map(lambda power: 2**power) | st.integers(1, 2**40)
rates = st.floats(0.1, 8) | st.floats(0.0001, 1000)
frames = st.integers(1, 900) | st.integers(1, 10**7)
probes = st.one_of(
    st.builds(ImageProbe, sides, sides),
    st.builds(VideoProbe, sides, sides, seconds, frames, st.booleans(), seconds),
    st.builds(FramesProbe, sides, sides, st.integers(1, 256)),
    st.builds(AudioProbe, seconds),
)
OPTIONS = {
    **{name: pixels for name in MediaOptions.model_fields if name.endswith("_pixels")},
    "video_fps": rates,
    "video_max_frames": st.integers(1, 100) | st.integers(1, 2**40),
    "use_audio_in_video": st.booleans(),
    "video_seconds_per_chunk": rates,
    "video_position_id_per_seconds": rates,
    "audio_target_sr": st.sampled_from([16000, 8000]),
}
options = (
    st.lists(st.sampled_from(list(OPTIONS)), max_size=4)
    .flatmap(lambda names: st.fixed_dictionaries({name: OPTIONS[name] for name in names}))
    .map(lambda values: MediaOptions(**values))
)
attachments = st.builds(
    Attachment,
    st.just("here"),
    st.binary(max_size=1),
    probes,
    options,
    st.sampled_from(["auto", "low", "high"]),
)
texts = st.text(st.characters(), max_size=8) | st.sampled_from(["<image>", "<|video_", "pad|>"])
turns = st.builds(
    Turn,
    st.sampled_from(["system", "user", "assistant"]),
    st.lists(attachments | texts, max_size=3).map(tuple),
)


def test_every_option_is_tried():
    assert OPTIONS.keys() == MediaOptions.model_fields.keys()


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_conversation_is_refused_clearly_or_planned_soundly(family):
    outcomes = Counter()

    @settings(
        derandomize=True, deadline=None, max_examples=600, suppress_health_check=list(HealthCheck)
    )
    @given(
        st.lists(turns, min_size=1, max_size=3),
        st.sampled_from([None, 4096, 300]),
        st.none() | st.integers(1, 4000),
    )
    def check(conversation, context_length, max_tokens):
        planning = planner(family, context_length)
        try:
            plan = planning.plan(conversation, max_tokens, 2048)
        except RequestError as error:
            assert error.status == 400
            assert error.param in ("here", "messages")
            outcomes["refused"] += 1
            return
        outcomes["media" if plan.decodings else "text"] += 1
        assert len(plan.prompt.token_ids) + plan.max_tokens <= planning.context_length
        assert plan.max_tokens == max_tokens if max_tokens else plan.max_tokens >= 1
        assert (
            msgspec.msgpack.decode(msgspec.msgpack.encode(plan.prompt), type=Prompt) == plan.prompt
        )
        shown = [part for turn in conversation for part in turn.parts if not isinstance(part, str)]
        assert [d.attachment for d in plan.decodings if d.medium.kind == d.attachment.kind] == shown
        check_spans(plan.prompt, planning)
        check_positions(plan.prompt)
        for decoding in plan.decodings:
            check_decoding(decoding, planning)

    check()
    assert min(outcomes["media"], outcomes["refused"]) > 100


def check_spans(prompt, planning):
    """Spans cover the placeholders exactly, and each medium's embeddings once and in order."""
    ids = {k: planning.tokenizer.token_to_id(t) for k, t in PLACEHOLDERS[planning.family].items()}
    tokens = np.array(prompt.token_ids)
    covered = np.zeros(len(tokens), int)
    for medium in prompt.media:
        row = 0
        for span in medium.spans:
            assert span.row == row
            assert (tokens[span.start : span.start + span.length] == ids[medium.kind]).all()
            covered[span.start : span.start + span.length] += 1
            row += span.length
    assert (covered == np.isin(tokens, list(ids.values()))).all()
    starts = [medium.spans[0].start for medium in prompt.media]
    assert starts == sorted(starts)


def check_positions(prompt):
    positions = positions_of(prompt)
    assert positions.shape == (3, len(prompt.token_ids))
    assert np.isfinite(positions).all()
    assert (positions[:, 0] == 0).all()
    assert (np.diff(positions[0]) >= 0).all()


def check_decoding(decoding, planning):
    medium, probe, asked = decoding.medium, decoding.attachment.probe, decoding.attachment.options
    assert medium.shape == decoding.target.shape
    if medium.kind == "audio":
        assert decoding.target.samples >= probe.seconds * 16000 - 1
        return
    count, height, width, _ = medium.shape
    if planning.family == "smolvlm":
        assert medium.num_embeddings == 64 * count
    else:
        assert medium.num_embeddings * 32 * 32 == -(-count // 2) * height * width
    if medium.kind == "image":
        area = height * width * math.prod(decoding.target.grids[0])
        assert area <= (asked.image_max_pixels or area)
        assert area >= (asked.image_min_pixels or 0) or asked.image_max_pixels
        return
    assert height * width <= (asked.video_max_pixels or math.inf)
    assert height * width >= (asked.video_min_pixels or 0) or asked.video_max_pixels
    assert medium.num_embeddings * 32 * 32 <= (asked.video_total_pixels or math.inf)
    listed = isinstance(probe, FramesProbe)
    chosen = decoding.target.indices if listed else decoding.target.times
    assert list(chosen) == sorted(chosen)
    assert 0 <= chosen[0] <= chosen[-1] < (probe.frames if listed else probe.seconds + 0.001)
    assert len(set(chosen)) <= (asked.video_max_frames or 768)
    if asked == MediaOptions() and decoding.attachment.detail != "high":
        assert medium.num_embeddings <= planning.context_length / 4
