import pytest
import typer
from pydantic import ValidationError
from typer.testing import CliRunner

from omnipipe.cli.options import settings_from, with_flags
from omnipipe.protocol.flags import to_flags
from omnipipe.protocol.settings import (
    MediaLimits,
    MediaOptions,
    MediaSettings,
    ModelSettings,
    PreprocessorSettings,
    ThinkerSettings,
)


@pytest.mark.parametrize(
    ("written", "count"),
    [("100", 100), ("256Mi", 2**28), ("1.5GB", 1_500_000_000), ("2 KiB", 2048), (7, 7)],
)
def test_sizes_read_as_people_write_them(written, count):
    assert MediaLimits(max_body_bytes=written).max_body_bytes == count


@pytest.mark.parametrize(
    ("written", "seconds"), [("90", 90), ("0.5", 0.5), ("250ms", 0.25), ("1h30m", 5400), (3, 3)]
)
def test_durations_read_as_people_write_them(written, seconds):
    assert MediaLimits(fetch_timeout=written).fetch_timeout == seconds


@pytest.mark.parametrize("written", ["", "-1", "1 week", "5mm", "nan", "1e999"])
def test_other_text_is_neither(written):
    for field in ("max_body_bytes", "fetch_timeout"):
        with pytest.raises(ValidationError):
            MediaLimits(**{field: written})


def test_given_options_win_over_defaults_even_when_false():
    defaults = MediaOptions(video_fps=1, use_audio_in_video=True)
    merged = MediaOptions(use_audio_in_video=False).over(defaults)
    assert merged == MediaOptions(video_fps=1, use_audio_in_video=False)


@pytest.mark.parametrize(
    "settings",
    [
        PreprocessorSettings(),
        PreprocessorSettings(
            model=ModelSettings(source="--odd name", model_version="$(X) = 1"),
            thinkers=("a:1", "b:2"),
            served_name="-x",
            media=MediaSettings(
                options=MediaOptions(use_audio_in_video=False, video_fps=0.0001),
                limits=MediaLimits(fetch_timeout=1e-05, max_queue_bytes="1Gi"),
                allowed_folders=("/a b", "/c,d"),
            ),
        ),
        ThinkerSettings(gpus=0, engine="sglang", engine_args=("--a=1", "--b", "two words")),
    ],
)
def test_settings_survive_the_command_line(settings):
    app, parsed = typer.Typer(), []

    @app.command()
    @with_flags(type(settings))
    def command(**values):
        parsed.append(settings_from(type(settings), values))

    result = CliRunner().invoke(app, to_flags(settings), catch_exceptions=False)
    assert parsed == [settings], result.output


def test_defaults_make_no_flags():
    assert to_flags(ThinkerSettings(model=ModelSettings(source="m"))) == ["--", "m"]
