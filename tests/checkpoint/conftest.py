import os
import socket
from pathlib import Path

import pytest
from huggingface_hub import constants

from tests.checkpoint.hub import hub_server
from tests.checkpoint.models import write_model
from tests.checkpoint.s3 import s3_server


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch, tmp_path):
    """Keeps the developer's credentials and caches out of the tests."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "HF_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home/hf"))
    monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "home/hf/token"))
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "home/hf/hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    resolve = socket.getaddrinfo

    def resolve_loopback(host, *arguments, **options):
        if host != "127.0.0.1":
            pytest.fail(f"the test tried to reach {host}")
        return resolve(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path / "model")


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def hub(monkeypatch):
    with hub_server() as server:
        # The client read HF_ENDPOINT into both of these when it was imported.
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.fixture(scope="session")
def _s3():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(_s3, monkeypatch):
    for name, value in _s3.env.items():
        monkeypatch.setenv(name, value)
    return _s3


@pytest.fixture
def full_disk(monkeypatch):
    """Partial files land on /dev/full, which has no room."""
    if not Path("/dev/full").exists():
        pytest.skip("this system has no /dev/full")
    real_open = Path.open

    def open_on_full_disk(path, *arguments, **options):
        target = Path("/dev/full") if path.suffix == ".incomplete" else path
        return real_open(target, *arguments, **options)

    monkeypatch.setattr(Path, "open", open_on_full_disk)
