"""No route, field, flag, variable, metric or chart value changes unnoticed."""

import pytest

import omnipipe
import omnipipe_operator
from omnipipe_operator import generate
from scripts import settings_page
from testbed.needs import ROOT
from tests.surface import snapshots


def test_the_public_surface_is_as_recorded():
    current = snapshots.files() | generate.files(ROOT) | {settings_page.PAGE: settings_page.page()}
    report = [
        "\n  ".join([f"{path.relative_to(ROOT)}:", *snapshots.changes(path, recorded, text)])
        for path, text in current.items()
        if (recorded := path.read_text()) != text
    ]
    if report:
        advice = "What is released must keep working. If this is meant, run `make generate`."
        pytest.fail("\n".join(["The public surface changed.", *report, advice]), pytrace=False)


def test_a_change_is_reported_by_its_whole_path():
    recorded, current = "spec: {gpus: {default: 1}, speech: no}", "spec: {gpus: {default: 2}}"
    assert snapshots.changes(ROOT / "crd.yaml", recorded, current) == [
        "-spec.gpus.default: 1",
        "-spec.speech: False",
        "+spec.gpus.default: 2",
    ]


def test_the_version_is_the_only_public_python_name():
    assert omnipipe.__all__ == ["__version__"]
    assert not getattr(omnipipe_operator, "__all__", ())
