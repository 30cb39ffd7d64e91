"""Parses a model's source into a folder, a Hugging Face name or a bucket."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from omnipipe.protocol.errors import StartError, StartFailure, bad_settings
from omnipipe.protocol.settings import ModelSettings

COMMIT = re.compile(r"[0-9a-f]{40}")
_WORD = r"\w(?:[\w.-]*\w)?"
_REF_PART = r"[^\s/\\.:?][^\s/\\:?]*"
_HUB = re.compile(rf"({_WORD}/{_WORD})/?(?:@({_REF_PART}(?:/{_REF_PART})*))?", re.ASCII)
_BUCKET = re.compile(rf"({_WORD})(?:/([^?]*))?", re.ASCII)


@dataclass(frozen=True)
class HubSource:
    name: str
    revision: str = "main"

    def __str__(self) -> str:
        return f"hf://{self.name}" + ("" if self.revision == "main" else f"@{self.revision}")


@dataclass(frozen=True)
class BucketSource:
    bucket: str
    prefix: str

    @property
    def name(self) -> str:
        return f"{self.bucket}/{self.prefix}" if self.prefix else self.bucket

    def __str__(self) -> str:
        return f"s3://{self.name}"


def parse(settings: ModelSettings) -> Path | HubSource | BucketSource:
    # A malformed URL is never quoted back: it may hold credentials.
    match settings.source.partition("://"):
        case (text, "", _) if text:
            return _folder_or_name(text, settings.model_commit)
        case ("hf", _, rest):
            if found := _HUB.fullmatch(rest):
                return _pinned(found, settings.model_commit)
            advice = "write hf://org/name or hf://org/name@revision, with any token in HF_TOKEN"
        case ("s3", _, rest):
            if found := _BUCKET.fullmatch(rest):
                return BucketSource(found[1], (found[2] or "").strip("/"))
            advice = "write s3://bucket/prefix, with any credentials in the AWS_* variables"
        case _:
            advice = "give a folder, org/name, hf://org/name[@revision] or s3://bucket/prefix"
    raise bad_settings(f"the model's source is not valid; {advice}")


def _folder_or_name(text: str, commit: str) -> Path | HubSource:
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)
    if path.is_dir():
        return path.resolve()
    if path.exists():
        raise bad_settings(f"the model {text} is a file; give the folder that holds config.json")
    if found := _HUB.fullmatch(text):
        return _pinned(found, commit)
    advice = "" if path.is_absolute() else "; a Hugging Face name has the form org/name"
    raise StartError(
        StartFailure.MODEL_NOT_FOUND, f"the model folder {text} does not exist{advice}"
    )


def _pinned(found: re.Match[str], commit: str) -> HubSource:
    name, revision = found[1], found[2] or "main"
    if not commit or COMMIT.fullmatch(revision):
        return HubSource(name, revision)
    if not COMMIT.fullmatch(commit):
        message = f"--model-commit is {commit!r}; give all 40 lower-case hex digits of a commit"
        raise bad_settings(message)
    return HubSource(name, commit)
