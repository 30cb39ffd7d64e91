"""A real S3 server (SeaweedFS) for tests.

with s3_server() as s3:
    source = s3.upload(folder, "tiny")  # s3://models/tiny
    run(env={**os.environ, **s3.env})
"""

import json
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError

from testbed import needs
from testbed.stack import free_port

LOOPBACK = "127.0.0.1"
KEY_ID = "test-key-id"
SECRET = "test-secret-that-must-never-be-printed"
BUCKET = "models"
PUBLIC_BUCKET = "public"
_PARTS = ("master", "volume", "filer", "s3")


@dataclass
class S3:
    url: str

    @property
    def env(self):
        return {
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    @cached_property
    def client(self):
        return boto3.Session(KEY_ID, SECRET, region_name="us-east-1").client(
            "s3", endpoint_url=self.url, config=Config(signature_version="s3v4", proxies={})
        )

    def upload(self, folder, prefix, bucket=BUCKET):
        """Copies a folder's files and returns their source."""
        for path in folder.rglob("*"):
            if path.is_file():
                self.client.upload_file(str(path), bucket, f"{prefix}/{path.relative_to(folder)}")
        return f"s3://{bucket}/{prefix}"

    def presign(self, key, content):
        """Stores `content` and returns a URL that gets it without credentials."""
        self.client.put_object(Bucket=BUCKET, Key=key, Body=content)
        return self.client.generate_presigned_url("get_object", {"Bucket": BUCKET, "Key": key})


@contextmanager
def s3_server(host=LOOPBACK):
    """Serves S3 on `host`. The store behind it always listens on loopback alone."""
    weed = needs.program("weed")
    with tempfile.TemporaryDirectory(prefix="s3-") as folder:
        log = Path(folder, "log")
        options = _options(Path(folder), host)
        command = [weed, "-logtostderr", "server", *(f"-{k}={v}" for k, v in options.items())]
        with log.open("wb") as output:
            process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        try:
            s3 = S3(f"http://{host}:{options['s3.port']}")
            _await_writable(s3, options, process, log)
            yield s3
        finally:
            process.kill()
            process.wait()
            for part in _PARTS:  # no option moves these sockets
                port = options[f"{part}.port.grpc"]
                Path(f"/tmp/seaweedfs-{part}-grpc-{port}.sock").unlink(missing_ok=True)


def _options(folder, host):
    admin = {"accessKey": KEY_ID, "secretKey": SECRET}
    identities = [
        {"name": "tests", "credentials": [admin], "actions": ["Admin", "Read", "Write", "List"]},
        {"name": "anonymous", "actions": [f"Read:{PUBLIC_BUCKET}", f"List:{PUBLIC_BUCKET}"]},
    ]
    (folder / "s3.json").write_text(json.dumps({"identities": identities}))
    ports = [f"{part}.port{protocol}" for part in _PARTS for protocol in ("", ".grpc")]
    return {
        "dir": folder,
        "ip": LOOPBACK,
        "ip.bind": LOOPBACK,
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 64,
        "volume.minFreeSpace": "64MiB",
        "filer.localSocket": folder / "filer.sock",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.ip.bind": host,
        "s3.localSocket": folder / "s3.sock",
        "s3.port.iceberg": 0,
        **{name: free_port() for name in ports},
    }


def _await_writable(s3, options, process, log):
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        try:
            socket.create_connection((options["s3.ip.bind"], options["s3.port"])).close()
            existing = {bucket["Name"] for bucket in s3.client.list_buckets()["Buckets"]}
            for bucket in {BUCKET, PUBLIC_BUCKET} - existing:
                s3.client.create_bucket(Bucket=bucket)
            # A new master takes 15 s to accept the first object too large for its index.
            s3.client.put_object(Bucket=BUCKET, Key="ready", Body=bytes(4096))
            return
        except (OSError, BotoCoreError, ClientError):
            time.sleep(0.1)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-4000:]}")
