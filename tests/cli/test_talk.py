"""`omnipipe talk` with files in place of a microphone."""

import contextlib
import wave

import pytest
from typer.testing import CliRunner

from omnipipe.cli.main import app
from testbed import samples
from testbed.samples.speech import FOLDER
from testbed.stack import Tier
from tests.preprocessor.api.realtime.scripts import KEY, Script
from tests.preprocessor.scripted import Scripted

pytestmark = pytest.mark.slow
HELLO = FOLDER / "hello.opus"


@pytest.fixture(scope="module")
def script():
    with contextlib.closing(Scripted()) as thinker:
        yield Script(thinker), thinker.address


@pytest.fixture(scope="module")
def talk(tiny_omni, script, tmp_path_factory):
    (keys := tmp_path_factory.mktemp("talk") / "keys").write_text(KEY)
    with Tier("preprocessor", tiny_omni, f"--thinkers={script[1]}", f"--api-keys={keys}") as tier:
        flags = ["talk", f"--url={tier.url}", f"--api-key={KEY}"]
        yield lambda *given: CliRunner().invoke(app, [*flags, *map(str, given)])


def test_sounds_pictures_and_texts_are_turns_of_one_call(talk, script, tmp_path):
    script[0].says("Fine.", seconds=0.5)
    (picture := tmp_path / "cat.png").write_bytes(samples.encoded(samples.quartered()))
    result = talk(HELLO, picture, "And this?", "--speak", answers := tmp_path / "answers.wav")
    # The script is also what transcribes.
    assert result.stdout == "you: Fine.\nmodel: Fine.\nyou: And this?\nmodel: Fine.\n"
    assert [medium.kind for medium in script[0].offers[-1].prompt.media] == ["audio", "image"]
    with wave.open(str(answers)) as sound:
        assert sound.getnframes() == sound.getframerate()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["Hello?", "--api-key=wrong"], "the API key is not valid"),
        (["Hello?", "--model=other"], "'other' is not served here"),
        (["absent.wav"], "absent.wav: there is no such file"),
        (["Hello?"], "the answer failed: the thinker failed"),
    ],
)
def test_a_failure_is_told_in_the_servers_words(talk, script, arguments, words):
    script[0].says("Once", ends=False)
    assert words in str(talk(*arguments).exception)
