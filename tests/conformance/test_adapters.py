"""An adapter of every layer that may be changed, for each family that transformers has.

A thinker that serves adapters has SGLang wrap its layers, so the other tests would no longer check
the plain ones. It is therefore set up for them only with `ADAPTERS=1 make conformance`.
"""

import re
from types import SimpleNamespace

import numpy as np
import pytest

from omnipipe.models.common.footprint.adaptable import Adaptable
from omnipipe.models.registry import family_of
from testbed import adapters, tiny
from testbed.planning import at
from testbed.references.chats import TOLERANCE
from tests.conformance.examination import TOKENS

pytestmark = pytest.mark.slow


def test_an_adapter_gives_pefts_logprobs(examination, stage, subject, engine, tmp_path):
    if not stage.thinker.serves_adapters:
        pytest.skip("set ADAPTERS=1")
    if "transformers" not in subject.engines:
        pytest.skip("PEFT needs a model that transformers has")
    checkpoint, model = at(tiny.checkpoint(subject.checkpoint)), examination.oracle.model
    kinds = Adaptable.of(family_of(checkpoint).footprint(checkpoint).decoder).kinds
    layers = r"(model|.*(language|text)_model)\.layers\.\d+"
    targets = rf"{layers}\.({'|'.join(map(re.escape, kinds))})"
    adapters.write_random(model, tmp_path, r=4, target_modules=targets)
    chat, _, reading, base = examination.case(subject.all_chats["an image"])

    with stage.serving("tuned", tmp_path):
        answer = chat.ask(SimpleNamespace(client=stage.client, model="tuned"), TOKENS)
    with adapters.applied(model, tmp_path):
        expected = reading.logprobs(answer.token_ids)
    np.testing.assert_allclose(answer.logprobs, expected, atol=TOLERANCE, rtol=0)
    assert np.abs(base(tuple(answer.token_ids)) - expected).max() > 10 * TOLERANCE
    examination.agreed(stage, subject.all_chats["an image"])
