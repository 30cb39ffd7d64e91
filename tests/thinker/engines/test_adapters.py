"""LoRA adapters of the tiny Qwen3-Omni on both engines, against PEFT, while their list changes."""

import asyncio
import json
import shutil

import numpy as np
import pytest

from omnipipe.protocol.exchange import Accepted, Busy, Failed, Started
from testbed import adapters, samples, tiny
from testbed.stack import Tier, eventually
from tests.thinker.client import until
from tests.thinker.conftest import ENGINES
from tests.thinker.oracle import DisagreementError, audio, image, video
from tests.thinker.process import RETRACTING, TOKEN, ThinkerProcess
from tests.thinker.speech_oracle import chat, spoken

pytestmark = pytest.mark.slow

ATTENTION = ["q_proj", "k_proj", "v_proj", "o_proj"]
CONFIGS = {
    # As `target_modules` is usually written, it also matches the encoder of sound.
    "plain": {"r": 4, "lora_alpha": 16, "target_modules": ATTENTION},
    "patterned": {
        "r": 6,
        "use_rslora": True,
        "target_modules": r"model\.layers\.(\d\.self_attn\.v|[01]\.self_attn\.[ko])_proj",
        "rank_pattern": {"o_proj": 3, r"layers\.1\.self_attn\.v_proj": 8},
        "alpha_pattern": {"k_proj": 20},
    },
    "query": {"r": 1, "target_modules": ["q_proj"]},
    "value": {"r": 8, "target_modules": ["v_proj"]},
}


def in_decoder(name):
    return "audio_tower" not in name


@pytest.fixture(scope="module")
def folders(oracle, tmp_path_factory):
    root = tmp_path_factory.mktemp("adapters")
    made = {
        name: adapters.write_random(oracle._model, root / name, seed, in_decoder, **config)
        for seed, (name, config) in enumerate(CONFIGS.items())
    }
    hearing = adapters.write_random(oracle._model, root / "hearing", target_modules=ATTENTION)
    return made | {"hearing": hearing}


class Listing:
    """A thinker and its `--adapters-file`."""

    def __init__(self, thinker, file, folders):
        self.thinker, self.file, self._folders = thinker, file, folders

    def states(self):
        series = (dict(labels) for name, labels in self.thinker.metrics() if "adapter_info" in name)
        return {labels["adapter"]: labels for labels in series}

    def set(self, version="", **more):
        """Returns once the thinker has tried every adapter."""
        sources = self._folders | more
        adapters.write_list(self.file, sources, version)
        keys = {n: adapters.AdapterEntry(n, str(at), version).key for n, at in sources.items()}

        def settled():
            states = self.states().items()
            return {n: each["entry"] for n, each in states if each["state"] != "loading"} == keys

        eventually(settled, 240)


@pytest.fixture(scope="module", params=ENGINES)
def listing(request, folders, tmp_path_factory):
    file = tmp_path_factory.mktemp("list") / "adapters.json"
    adapters.write_list(file, folders)
    flags = [f"--adapters-file={file}", "--max-adapter-rank=8", "--max-batch-adapters=2"]
    flags += ["--context-length=4096", "--max-requests=16", "--speech"]
    arguments = ["--chunked-prefill-size=64"]
    arguments += ["--enable-mixed-chunk"] if request.param == "sglang" else []
    with ThinkerProcess(request.param, *arguments, flags=flags, env=RETRACTING) as thinker:
        assert thinker.metrics()("omnipipe_adapter_info", state="ready") == len(CONFIGS)
        yield Listing(thinker, file, folders)


def ask(listing, case, name, tokens=4):
    return listing.thinker.wire.ask(case, tokens, {"adapter": name}, top_logprobs=20)


def check(oracle, folder, case, answer):
    with adapters.applied(oracle._model, folder):
        return oracle.check(case, answer)


async def test_two_adapters_and_the_base_give_pefts_logprobs_in_one_batch_after_a_prefix_hit(
    listing, oracle, folders
):
    thinker, names = listing.thinker, ["plain", "patterned", ""]
    seen = oracle.opening(), image(70), video(71, 4, 64, sound=audio(71, 1))
    first, second = oracle.case(*seen, "what is it"), oracle.case(*seen, "what else")
    encoded, opening = [], first.prompt.media[-1].spans[-1].start
    for name in names:
        answer = await ask(listing, first, name)
        check(oracle, folders.get(name), first, answer)
        assert answer.started.cached_tokens < 4  # none of the KV of the others
        encoded.append(thinker.metrics()("omnipipe_tower_tokens_total"))
    assert len(set(encoded)) == 1

    thinker.steps()
    with thinker.held_in_prefill():
        blocker = asyncio.create_task(ask(listing, oracle.case(image(72, 64, 64)), "", 1))
        await until(thinker.steps)
        asked = [asyncio.create_task(ask(listing, second, name)) for name in names]
        await until(lambda: thinker.metrics()("omnipipe_engine_requests") == 4)
    answers = await asyncio.gather(*asked, blocker)
    for name, answer in zip(names, answers, strict=False):
        check(oracle, folders.get(name), second, answer)
        for other in set(names) - {name}:
            with pytest.raises(DisagreementError):
                check(oracle, folders.get(other), second, answer)
    if thinker.engine == "sglang":  # the other has neither batches nor a prefix cache
        assert all(answer.started.cached_tokens > opening for answer in answers[:3])
        assert any(sum(start > opening for start, *_ in step) == 3 for step in thinker.steps())


async def test_more_adapters_than_fit_a_batch_take_turns(listing, oracle, folders):
    names = [*CONFIGS, ""] * 3
    cases = [oracle.case(oracle.opening(), "count") for _ in names]
    answers = await asyncio.gather(*map(ask, [listing] * len(names), cases, names))
    for name, case, answer in zip(names, cases, answers, strict=True):
        check(oracle, folders.get(name), case, answer)


async def test_an_adapter_speaks_as_it_does_in_peft(listing, oracle, speech_oracle, folders):
    case = oracle.case(*chat(image(73, 64, 96), audio(73, 1), "what"))
    heard = []
    for name in ("", "plain", "plain"):
        with adapters.applied(speech_oracle.model.thinker, folders.get(name)):
            expected = speech_oracle.expect(case, 4, 3)
        with listing.thinker.caching_hidden_states():
            expected.check(await listing.thinker.wire.ask(case, 4, spoken(3) | {"adapter": name}))
        heard.append(expected.hidden)
    assert np.abs(heard[0] - heard[1]).max() > 0.01


async def test_a_replaced_adapter_ends_its_answers_and_leaves_no_kv_to_the_next(
    listing, oracle, folders, tmp_path
):
    folder = shutil.copytree(folders["plain"], tmp_path / "tuned")
    case = oracle.case(oracle.opening(), image(74, 64, 64), "what")
    late = oracle.case(oracle.opening(), image(75, 64, 64), "what")
    listing.set(tuned=folder)
    check(oracle, folders["plain"], case, await ask(listing, case, "tuned"))
    wire = listing.thinker.wire
    async with wire.offer(late, 4, {"adapter": "tuned"}, top_logprobs=20) as accepted:
        assert isinstance(accepted.reply, Accepted)
        shutil.copytree(folders["patterned"], folder, dirs_exist_ok=True)
        listing.set(version="second", tuned=folder)
        answer = await ask(listing, case, "tuned")
        assert answer.started.cached_tokens == 0
        check(oracle, folders["patterned"], case, answer)
        listing.set()
        assert isinstance((await ask(listing, case, "tuned")).last, Busy)
        await accepted.send_missing()
        check(oracle, folders["plain"], late, await accepted.finish())


async def test_changes_to_the_list_fail_no_request_for_another_adapter(listing, oracle, folders):
    listing.set()
    case, answers = oracle.case(oracle.opening(), "go on"), []

    def churn():
        for source in ("query", "hearing", "value"):
            listing.set(passing=folders[source])
        listing.set()

    async def keep_asking(name):
        while not changing.done():
            answers.append((name, await ask(listing, case, name, 8)))

    changing = asyncio.create_task(asyncio.to_thread(churn))
    await asyncio.gather(changing, *map(keep_asking, ["plain", "patterned", ""]))
    for name in ("plain", "patterned", ""):
        with adapters.applied(oracle._model, folders.get(name)):
            errors = [oracle.check(case, answer) for asked, answer in answers if asked == name]
        assert errors


async def test_an_adapter_that_changes_an_encoder_is_refused_whole(listing, oracle):
    state = listing.states()["hearing"]
    assert (state["state"], state["reason"]) == ("refused", "Unsupported")
    assert "audio_tower" in state["message"]
    answer = await ask(listing, oracle.case("hello"), "hearing")
    assert answer.last == Failed("adapter_refused", state["message"])


async def test_an_adapter_whose_logits_overflow_harms_no_other(listing, oracle, folders, tmp_path):
    config = {"r": 4, "lora_alpha": 1e38, "target_modules": ATTENTION}
    listing.set(wild=adapters.write_random(oracle._model, tmp_path, 0, in_decoder, **config))
    assert listing.states()["wild"]["state"] == "ready"
    case = oracle.case(oracle.opening(), "and then")
    wild = listing.thinker.wire.ask(case, 4, {"adapter": "wild"}, temperature=1, top_logprobs=1)
    beside, _ = await asyncio.gather(ask(listing, case, "plain"), wild)
    check(oracle, folders["plain"], case, beside)
    check(oracle, None, case, await ask(listing, case, ""))


async def test_a_cancelled_request_does_not_keep_its_adapter_loaded(listing, oracle, folders):
    listing.set(brief=folders["query"])
    async with listing.thinker.wire.offer(oracle.case("a"), 2000, {"adapter": "brief"}) as call:
        assert isinstance(await call.receive(), Started)
        listing.set()
    await until(listing.thinker.idle)
    listing.set(later=folders["value"])  # SGLang loads nothing while an unload waits
    assert listing.states()["later"]["state"] == "ready"


def test_an_adapter_is_a_model_on_every_route(listing, folders):
    listing.set()
    flags = [f"--thinkers={listing.thinker.address}", f"--adapters-file={listing.file}"]
    flags += ["--served-name=omni", "--context-length=4096", "--workers=1"]
    model, env = tiny.checkpoint("qwen3_omni"), {"OMNIPIPE_THINKER_TOKEN": TOKEN}
    with Tier("preprocessor", model, *flags, env=env) as front:
        cards = {card.id: getattr(card, "parent", None) for card in front.client.models.list()}
        assert cards == {"omni": None} | dict.fromkeys(CONFIGS, "omni")
        assert front.client.models.retrieve("plain").id == "plain"
        for path, send in ROUTES.items():
            before = front.metrics()("omnipipe_model_tokens_total", model="plain", kind="output")
            base, adapted = (send(front.http, path, name) for name in ("omni", "plain"))
            assert base.status_code == adapted.status_code == 200, (path, adapted.text)
            assert _answer(base) != _answer(adapted) or path == "/v1/audio/speech", path
            assert b'"model":"omni"' not in adapted.content
            after = front.metrics()("omnipipe_model_tokens_total", model="plain", kind="output")
            assert after > before, path
            refused = send(front.http, path, "hearing")
            assert refused.status_code == 404
            assert "audio_tower" in refused.json()["error"]["message"]
        for name in ("omni", "plain"):
            answered = front.metrics()("omnipipe_model_requests_total", model=name, outcome="ok")
            assert answered == len(ROUTES)

        listing.set(added=folders["query"])
        eventually(lambda: "added" in [card.id for card in front.client.models.list()])
        assert ROUTES["/generate"](front.http, "/generate", "added").status_code == 200
        listing.set()
        assert ROUTES["/generate"](front.http, "/generate", "added").status_code == 404


def _posting(field="model", **body):
    return lambda http, path, name: http.post(path, json={field: name, **body})


def _transcribing(http, path, name):
    fields = {"model": name, "max_completion_tokens": "4", "include[]": "logprobs"}
    return http.post(path, data=fields, files={"file": ("a.wav", samples.noise(1))})


def _answer(reply):
    """The log-probabilities, wherever the route puts them."""
    found = []
    if reply.headers["content-type"].startswith("application/json"):
        json.loads(reply.content, parse_float=lambda text: found.append(round(float(text), 3)))
    return [number for number in found if number < 0]


GREEDY = {"temperature": 0}
ROUTES = {
    "/v1/chat/completions": _posting(
        messages=[{"role": "user", "content": "Hi"}], max_tokens=2, logprobs=True, **GREEDY
    ),
    "/v1/responses": _posting(
        input="Hi", max_output_tokens=16, include=["message.output_text.logprobs"], **GREEDY
    ),
    "/v1/completions": _posting(prompt="Hi", max_tokens=2, logprobs=1, **GREEDY),
    "/generate": _posting(
        "lora_path", text="Hi", return_logprob=True, sampling_params={"max_new_tokens": 2, **GREEDY}
    ),
    "/v1/audio/transcriptions": _transcribing,
    "/v1/audio/speech": _posting(input="Hi", response_format="wav"),
}
