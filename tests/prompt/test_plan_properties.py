"""Whatever is asked, the planner refuses it clearly or makes a prompt that holds together."""

import math
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache

import msgspec
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from omnipipe.media.probes import AudioProbe, FramesProbe, ImageProbe, VideoProbe
from omnipipe.models.common.weights.loading import ModuleLoader
from omnipipe.models.registry import FAMILIES, family_of
from omnipipe.prompt.conversation import Attachment, Turn
from omnipipe.prompt.planner import attachments_of
from omnipipe.protocol.errors import RequestError
from omnipipe.protocol.prompt import Prompt, Sampling
from omnipipe.protocol.settings import MediaOptions
from testbed import tiny
from testbed.planning import at, attach, planner, positions_of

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
SMALL = {"image": ImageProbe(64, 64), "video": FramesProbe(64, 64, 2), "audio": AudioProbe(1.0)}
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
texts = st.text(st.characters(), max_size=8)
attachments = st.builds(
    Attachment,
    st.just("here"),
    st.binary(max_size=1),
    probes,
    options,
    st.sampled_from(["auto", "low", "high"]),
)
# Many templates take media only from the user.
roles = st.sampled_from(["user", "user", "system", "assistant"])


def conversations(planning):
    """Text may spell one of the family's placeholders, or a half of one."""
    marks = sorted(set(planning._processor.placeholders.values()))
    typed = st.sampled_from([part for mark in marks for part in (mark, mark[:4], mark[4:])])
    parts = st.lists(attachments | texts | typed, max_size=3).map(tuple)
    return st.lists(st.builds(Turn, roles, parts), min_size=1, max_size=3)


def shown(planning):
    """Only what a user may show this family, so that many of them are planned."""
    taken = attachments.filter(lambda each: each.kind in planning.kinds)
    plain = taken.map(lambda each: replace(each, options=MediaOptions()))
    parts = st.lists(taken | plain, min_size=1, max_size=3).map(tuple)
    return st.tuples(st.builds(Turn, st.just("user"), parts))


def checkpoints_of(family):
    return [
        name for name in tiny.CHECKPOINTS if family_of(at(tiny.checkpoint(name))).name == family
    ]


def test_every_option_is_tried():
    assert OPTIONS.keys() == MediaOptions.model_fields.keys()


@cache
def explored(family):
    """The outcomes of many conversations, and the plans by checkpoint. Each has been checked."""
    outcomes, plans = Counter(), defaultdict(list)

    def check(case, context_length, max_tokens):
        name, conversation = case
        planning = planner(name, context_length)
        try:
            plan = planning.plan(conversation, max_tokens, 2048)
        except RequestError as error:
            assert error.status == 400
            assert error.param in ("here", "messages")
            outcomes["refused"] += 1
            return
        outcomes["media" if plan.decodings else "text"] += 1
        plans[name].append(plan)
        assert plan.prompt.length + plan.max_tokens <= planning.context_length
        assert plan.max_tokens == max_tokens if max_tokens else plan.max_tokens >= 1
        assert (
            msgspec.msgpack.decode(msgspec.msgpack.encode(plan.prompt), type=Prompt) == plan.prompt
        )
        check_order(plan, conversation, planning)
        check_spans(plan.prompt, planning)
        check_positions(plan.prompt)
        for decoding in plan.decodings:
            check_decoding(decoding, planning)

    limits = st.sampled_from([None, 4096, 300]), st.none() | st.integers(1, 4000)
    for strategy, count in ((conversations, 600 if family in tiny.FAMILIES else 90), (shown, 90)):
        cases = [st.tuples(st.just(n), strategy(planner(n))) for n in checkpoints_of(family)]
        quick = settings(max_examples=count, suppress_health_check=list(HealthCheck))
        quick(given(st.one_of(cases), *limits)(check))()
    return outcomes, plans


@pytest.mark.parametrize("family", FAMILIES)
def test_a_conversation_is_refused_clearly_or_planned_soundly(family):
    outcomes, _ = explored(family)
    assert min(outcomes["media"], outcomes["refused"]) > (100 if family in tiny.FAMILIES else 20)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_thinker_accepts_every_plan(family):
    """Among other things, its encoders make as many embeddings as the planner has left room for."""
    import torch

    from omnipipe.thinker.server.validation import Bounds, validate

    for name, plans in explored(family)[1].items():
        checkpoint = at(tiny.checkpoint(name))
        model = FAMILIES[family].dimensions(checkpoint)
        encoders = (
            FAMILIES[family].torch_parts().encoders(ModuleLoader(checkpoint, "meta", torch.float32))
        )
        kinds = frozenset(encoders.warm_up_shapes())
        sizes = model.vocab_size, model.context_length
        bounds = Bounds(*sizes, model.mrope, kinds, model.cross_attention)
        for plan in plans:
            validate(plan.prompt, Sampling(plan.max_tokens), bounds, encoders)


def check_order(plan, conversation, planning):
    """Every attachment is shown once and in order, but that LLaVA puts images before videos."""
    given = attachments_of(conversation)
    kinds = [(each.attachment, each.medium.kind) for each in plan.decodings]
    shown = [each for each, kind in kinds if (each.kind, kind) != ("video", "audio")]
    if planning.family == "llava":
        given, shown = (sorted(each, key=lambda one: one.kind) for each in (given, shown))
    assert shown == given


def check_spans(prompt, planning):
    """Spans cover the placeholders exactly, and each medium's embeddings once and in order."""
    tokens = np.array(prompt.token_ids)
    covered = np.zeros(len(tokens), int)
    ids = filling_ids(planning)
    for medium in prompt.media:
        row = 0
        for span in medium.spans:
            end = span.start + (1 if prompt.cross_attention_positions else span.length)
            assert span.row == row
            assert (tokens[span.start : end] == ids[medium.kind]).all()
            covered[span.start : end] += 1
            row += span.length
    assert (covered == np.isin(tokens, list(ids.values()))).all()
    starts = [medium.spans[0].start for medium in prompt.media]
    assert starts == sorted(starts)


@cache
def filling_ids(planning):
    """The token that the processor names for each kind's embeddings."""
    found = {}
    for kind in planning.kinds:
        size = next(planning._processor.sizes(attach(SMALL[kind])))
        found |= {each.kind: each.token_id for each in size.write().inputs}
    return found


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
    elif planning.family.startswith("qwen"):
        assert medium.num_embeddings * 32 * 32 == -(-count // 2) * height * width
    if decoding.attachment.kind == "image":
        # The tile of the whole picture is extra, but for Gemma 3.
        tiles = count if planning.family == "gemma3" else max(map(math.prod, decoding.target.grids))
        area = height * width * tiles
        assert area <= (asked.image_max_pixels or area)
        assert area >= (asked.image_min_pixels or 0) or asked.image_max_pixels
        return
    assert height * width <= (asked.video_max_pixels or math.inf)
    assert height * width >= (asked.video_min_pixels or 0) or asked.video_max_pixels
    pictures = -(-count // 2) if planning.family.startswith("qwen") else count
    assert pictures * height * width <= (asked.video_total_pixels or math.inf)
    listed = isinstance(probe, FramesProbe)
    chosen = decoding.target.indices if listed else decoding.target.times
    assert list(chosen) == sorted(chosen)
    assert 0 <= chosen[0] <= chosen[-1] < (probe.frames if listed else probe.seconds + 0.001)
    assert len(set(chosen)) <= (asked.video_max_frames or 768)
    if asked == MediaOptions() and decoding.attachment.detail != "high":
        separators = count if planning.family == "moss_vl" else 0
        budget = planning.context_length / (2 if planning.family == "llava" else 4)
        one_tile = count == 1 and planning.family not in tiny.FAMILIES  # which cannot shrink
        assert medium.num_embeddings - separators <= budget or one_tile
