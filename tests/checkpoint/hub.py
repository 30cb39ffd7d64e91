"""A stand-in for the part of Hugging Face's API that downloads use.

with hub_server() as hub:
    commit = hub.publish("acme/tiny", folder)
    run(env={**os.environ, **hub.env})
"""

import hashlib
import json
import re
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_test_token_that_must_never_be_printed"
_INFO = re.compile(r"/api/models/(?P<name>[^/]+/[^/]+)(?:/revision/(?P<revision>[^/]+))?")
_FILE = re.compile(r"/(?P<name>[^/]+/[^/]+)/resolve/(?P<revision>[^/]+)/(?P<file>.+)")


@dataclass
class Repository:
    access: str = "public"
    branches: dict = field(default_factory=dict)
    commits: dict = field(default_factory=dict)


class Hub(ThreadingHTTPServer):
    def __init__(self, host):
        super().__init__((host, 0), _Handler)
        self.url = f"http://{host}:{self.server_port}"
        self.env = {"HF_ENDPOINT": self.url, "HF_HUB_DISABLE_TELEMETRY": "1"}
        self.repositories = {}
        self.requests = []
        self.downloads = []
        """The name of each file whose content was asked for."""
        self.outage = None
        """A status with which to answer everything."""
        self.garbles = {}
        """How many downloads of a file arrive with one bit flipped."""
        self.stall = None
        """A file that stops half-way, sets `stalled`, and goes on once `resume` is set."""
        self.stalled, self.resume = threading.Event(), threading.Event()

    def publish(self, name, folder, branch="main", access="public"):
        """Commits a folder's files. `access` is public, or gated or private, which need TOKEN."""
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {str(path.relative_to(folder)): path.read_bytes() for path in paths}
        repository = self.repositories.setdefault(name, Repository())
        commit = hashlib.sha1(f"{name} {len(repository.commits)}".encode()).hexdigest()
        repository.access = access
        repository.commits[commit] = files
        repository.branches[branch] = commit
        return commit


@contextmanager
def hub_server(host="127.0.0.1"):
    with Hub(host) as hub:
        threading.Thread(target=hub.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield hub
        finally:
            hub.resume.set()
            hub.shutdown()


def _sibling(name, content):
    entry = {"rfilename": name, "size": len(content)}
    lfs = {"size": len(content), "sha256": hashlib.sha256(content).hexdigest(), "pointerSize": 134}
    return entry | {"lfs": lfs} if name.endswith(".safetensors") else entry


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        with suppress(ConnectionError):
            self._route(urlsplit(self.path).path)

    do_HEAD = do_GET  # noqa: N815

    def log_message(self, *_):
        pass

    def _route(self, path):
        hub = self.server
        if not (asked := _INFO.fullmatch(path) or _FILE.fullmatch(path)):
            return self._answer(404)
        hub.requests.append(path)
        authorization = self.headers.get("Authorization")
        repository = hub.repositories.get(asked["name"])
        if hub.outage:
            return self._answer(hub.outage)
        if authorization not in (None, f"Bearer {TOKEN}"):
            message = "Invalid credentials in Authorization header"
            return self._answer(401, {"X-Error-Message": message})
        if not repository or (repository.access == "private" and not authorization):
            return self._answer(404 if authorization else 401, {"X-Error-Code": "RepoNotFound"})
        revision = unquote(asked["revision"] or "main")
        commit = repository.branches.get(revision, revision)
        if commit not in repository.commits:
            return self._answer(404, {"X-Error-Code": "RevisionNotFound"})
        files = repository.commits[commit]
        if asked.re is _INFO:
            siblings = [_sibling(name, content) for name, content in files.items()]
            info = {"id": asked["name"], "sha": commit, "siblings": siblings}
            return self._answer(200, body=json.dumps(info).encode())
        if repository.access == "gated" and not authorization:
            return self._answer(401, {"X-Error-Code": "GatedRepo"})
        return self._file(commit, files, unquote(asked["file"]))

    def _file(self, commit, files, name):
        hub = self.server
        if name not in files:
            return self._answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit})
        content = files[name]
        etag = f'"{hashlib.sha256(content).hexdigest()}"'
        self._head(200, {"X-Repo-Commit": commit, "ETag": etag}, len(content))
        if self.command == "GET":
            hub.downloads.append(name)
            if hub.downloads.count(name) <= hub.garbles.get(name, 0):
                content = content[:-1] + bytes([content[-1] ^ 1])
            self.wfile.write(content[: len(content) // 2])
            if name == hub.stall:
                hub.stalled.set()
                hub.resume.wait()
            self.wfile.write(content[len(content) // 2 :])
        return None

    def _answer(self, status, headers=None, body=b""):
        self._head(status, headers or {}, len(body))
        if self.command == "GET":
            self.wfile.write(body)

    def _head(self, status, headers, length):
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(length)}.items():
            self.send_header(name, value)
        self.end_headers()
