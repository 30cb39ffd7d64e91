"""The servers that are compared, each started from its own command line on loopback."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import httpx

from benchmarks.harness.client import Endpoint
from testbed import sglang_cpu
from testbed.stack import Stack, eventually, free_port

# SGLang's own server makes smaller frames than qwen-omni-utils, and omnipipe is told to match it.
_SGLANG_FRAMES = {"video_max_pixels": 768 * 28 * 28}
_KV_TOKENS = "--max-total-tokens=131078"
_START_SECONDS = 600
SGLANG_ENGINE = ("--engine=sglang", "--gpus=0", f"--engine-args={_KV_TOKENS}")


def omnipipe_on_sglang(
    checkpoint: Path, thinker: Sequence[str] = (), preprocessor: Sequence[str] = ()
) -> Stack:
    engine = [*SGLANG_ENGINE, *thinker]
    return Stack(
        checkpoint, thinker=engine, preprocessor=preprocessor, env=sglang_cpu.environment()
    )


def like_sglang(stack: Stack) -> Endpoint:
    return Endpoint(f"{stack.url}/v1", stack.model, fields=_SGLANG_FRAMES)


@contextlib.contextmanager
def sglang(checkpoint: Path) -> Iterator[Endpoint]:
    """With the engine settings that omnipipe's thinker has on the CPU."""
    command = ["sglang.launch_server", f"--model-path={checkpoint}", "--served-model-name=peer"]
    command += ["--device=cpu", "--dtype=float32", "--attention-backend=torch_native", _KV_TOKENS]
    command += ["--max-running-requests=16", "--sleep-on-idle", "--skip-server-warmup"]
    with tempfile.TemporaryDirectory() as scratch:
        environment = sglang_cpu.environment() | {
            "OMP_NUM_THREADS": "1",
            "TMPDIR": scratch,
            "TORCH_COMPILE_DISABLE": "1",
            "SGLANG_USE_CPU_ENGINE": "1",
            "SGLANG_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "SGLANG_DISTRIBUTED_INIT_METHOD_OVERRIDE": f"file://{scratch}/rendezvous",
        }
        with _server([*command, "--log-level=warning"], environment) as url:
            yield Endpoint(url, "peer", "SGLang's server")


@contextlib.contextmanager
def transformers_serve(model: str, environment: Mapping[str, str]) -> Iterator[Endpoint]:
    command = ["transformers.cli.transformers", "serve", model, "--device=cpu", "--dtype=float32"]
    with _server(command, environment) as url:
        yield Endpoint(url, model, "`transformers serve`")


@contextlib.contextmanager
def _server(module: Sequence[str], environment: Mapping[str, str]) -> Iterator[str]:
    port = free_port()
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *module, "--host=127.0.0.1", f"--port={port}"],
            env={**os.environ, **environment},
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )

        def listening() -> bool:
            if process.poll() is not None:
                raise RuntimeError(f"{module[0]} exited with {process.returncode}")
            with contextlib.suppress(httpx.TransportError):
                return httpx.get(f"http://127.0.0.1:{port}/docs", trust_env=False).is_success
            return False

        try:
            eventually(listening, _START_SECONDS, module[0])
            yield f"http://127.0.0.1:{port}/v1"
        except Exception as error:
            error.add_note(Path(log.name).read_text(errors="replace")[-4000:])
            raise
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
