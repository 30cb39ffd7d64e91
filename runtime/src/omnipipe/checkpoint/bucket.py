"""Checkpoints in S3, or in the compatible store that AWS_ENDPOINT_URL names."""

import json
import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import boto3
from boto3.s3.transfer import TransferConfig
from botocore import UNSIGNED, exceptions
from botocore.config import Config

from omnipipe.checkpoint import causes, files
from omnipipe.checkpoint.cache import Listing, cached_model, short_hash
from omnipipe.checkpoint.download import FILES_AT_ONCE
from omnipipe.checkpoint.source import BucketSource
from omnipipe.protocol.errors import StartError, StartFailure, bad_settings
from omnipipe.protocol.units import MiB

_RANGES_AT_ONCE = 8
_TRANSFER = TransferConfig(
    multipart_chunksize=32 * MiB, max_concurrency=_RANGES_AT_ONCE, io_chunksize=MiB, max_io_queue=32
)
_NO_CREDENTIALS = (
    exceptions.CredentialRetrievalError,
    exceptions.NoCredentialsError,
    exceptions.PartialCredentialsError,
    exceptions.SSOError,
    exceptions.TokenRetrievalError,
)
_SET_CREDENTIALS = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"


class Bucket:
    def __init__(self, source: BucketSource, cache: Path, version: str) -> None:
        self.title = str(source)
        self.cached = cached_model(cache, source)
        self.ref = f"version-{short_hash(version)}" if version else "main"
        self._bucket = source.bucket
        self._prefix = f"{source.prefix}/" if source.prefix else ""
        self._etags: dict[str, str] = {}
        self._endpoint = "S3"
        self._anonymous = False

    def look_up(self) -> Listing:
        with causes.plain_errors(self._explain):
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self._bucket, Prefix=self._prefix, Delimiter="/"
            )
            entries = [entry for page in pages for entry in page.get("Contents", ())]
        sizes = {}
        for entry in entries:
            if files.is_read(name := entry["Key"].removeprefix(self._prefix)):
                sizes[name], self._etags[name] = entry["Size"], entry["ETag"].strip('"')
        state = [[name, sizes[name], self._etags[name]] for name in sorted(sizes)]
        return Listing(short_hash(json.dumps(state)), sizes)

    def fetch(self, listing: Listing, name: str, advance: Callable[[int], None]) -> None:
        blob, key = short_hash(f"{listing.snapshot}/{name}"), self._prefix + name
        with self.cached.lock(blob):
            if self.cached.holds(listing, name):
                return
            path = self.cached.folder(listing) / name
            with self.cached.writing(path, blob) as file:
                with causes.plain_errors(self._explain):
                    self._client.download_fileobj(
                        self._bucket, key, file, Callback=advance, Config=_TRANSFER
                    )
                    etag = self._client.head_object(Bucket=self._bucket, Key=key)["ETag"]
                if etag.strip('"') != self._etags[name]:
                    raise self._unreachable(f"{name} changed during the download; start again")

    @cached_property
    def _client(self) -> Any:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"):
            if not os.environ.get(name, "").isprintable():
                message = f"{name} holds a line break; store it without one, as `echo -n` does"
                raise StartError(StartFailure.MODEL_ACCESS_DENIED, message)
        session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
        self._anonymous = session.get_credentials() is None
        config = Config(
            signature_version=UNSIGNED if self._anonymous else None,
            connect_timeout=10,
            read_timeout=30,
            retries={"mode": "standard"},
            max_pool_connections=FILES_AT_ONCE * _RANGES_AT_ONCE,
        )
        try:
            client = session.client("s3", config=config)
        except ValueError:
            message = (
                "AWS_ENDPOINT_URL or AWS_REGION is not valid; an endpoint starts with https://"
            )
            raise bad_settings(message) from None
        self._endpoint = causes.host(client.meta.endpoint_url)
        return client

    def _explain(self, error: Exception) -> StartError:
        if isinstance(error, exceptions.ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            return self._refusal(status, error.response.get("Error", {}).get("Code", ""))
        if isinstance(error, _NO_CREDENTIALS):
            message = f"the credentials for {self.title} cannot be loaded; {_SET_CREDENTIALS}"
            return StartError(StartFailure.MODEL_ACCESS_DENIED, message)
        if isinstance(error, exceptions.ProfileNotFound | exceptions.ConfigParseError):
            message = f"the AWS profile for {self.title} cannot be read; check AWS_PROFILE"
            return bad_settings(message)
        return self._unreachable(causes.network_reason(error))

    def _refusal(self, status: int, code: str) -> StartError:
        if status == 404:
            absent = f"no bucket {self._bucket}" if code == "NoSuchBucket" else "no such object"
            message = f"the model {self.title} was not found: {self._endpoint} has {absent}"
            return StartError(StartFailure.MODEL_NOT_FOUND, message)
        if status in (401, 403) or "Token" in code:
            advice = (
                f"there are no credentials: {_SET_CREDENTIALS}"
                if self._anonymous
                else "the credentials must be valid and allow s3:ListBucket and s3:GetObject"
            )
            message = f"access to {self.title} was refused ({code}); {advice}"
            return StartError(StartFailure.MODEL_ACCESS_DENIED, message)
        return self._unreachable(f"it answered HTTP {status} ({code})")

    def _unreachable(self, reason: str) -> StartError:
        message = f"cannot get {self.title} from {self._endpoint}: {reason}"
        return StartError(StartFailure.MODEL_UNREACHABLE, message)
