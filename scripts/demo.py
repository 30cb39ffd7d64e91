"""Starts both tiers, asks the default model about a photo of a cat, and stops them."""

import signal
import socket
import subprocess
import sys
from importlib.resources import files

QUESTION = "What animal is in this picture? Answer in one sentence."
OMNIPIPE = (sys.executable, "-m", "omnipipe")


def main() -> int:
    with socket.create_server(("127.0.0.1", 0)) as trial:
        port = trial.getsockname()[1]
    photo = str(files("skimage") / "data" / "chelsea.png")
    serve = [*OMNIPIPE, "serve", f"--port={port}", "--engine=transformers", "--gpus=0"]
    with subprocess.Popen(serve, stderr=subprocess.PIPE, text=True) as server:
        assert server.stderr
        try:
            for line in server.stderr:
                print(line, end="", file=sys.stderr)
                if "serve: ready at" in line:
                    print(f"\n$ omnipipe ask {QUESTION!r} chelsea.png", flush=True)
                    return subprocess.call(
                        [*OMNIPIPE, "ask", QUESTION, photo, f"--url=localhost:{port}"]
                    )
            return server.wait() or 1
        finally:
            server.send_signal(signal.SIGINT)
            server.communicate()


if __name__ == "__main__":
    sys.exit(main())
