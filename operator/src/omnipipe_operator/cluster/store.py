"""The latest that is known of every pipeline and its children, from watches, lists and writes."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from omnipipe_operator.api.pipeline import KIND, Manifest, OmniPipeline
from omnipipe_operator.children import names
from omnipipe_operator.cluster.summaries import Summary, summarise
from omnipipe_operator.decisions.observed import Pod


class PipelineKey(NamedTuple):
    namespace: str
    pipeline: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.pipeline}"


class _Entry(NamedTuple):
    version: int
    summary: Summary | None
    """None once deleted, so that a slower source cannot bring the object back."""


class ObjectStore:
    def __init__(self, changed: Callable[[PipelineKey], None]) -> None:
        self._changed = changed
        self._entries: dict[PipelineKey, dict[tuple[str, str], _Entry]] = {}
        self._listed: dict[tuple[str, str], int] = {}
        self.newest: dict[str, int] = {}
        """The highest resourceVersion seen, by kind."""

    def __iter__(self) -> Iterator[PipelineKey]:
        return iter(list(self._entries))

    def of(self, key: PipelineKey) -> list[Summary]:
        entries = sorted(self._entries.get(key, {}).items())
        return [entry.summary for _, entry in entries if entry.summary]

    def pipelines(self, namespace: str = "") -> Iterator[OmniPipeline]:
        for key, entries in self._entries.items():
            if namespace in ("", key.namespace):
                entry = entries.get((KIND, key.pipeline))
                if entry and isinstance(entry.summary, OmniPipeline):
                    yield entry.summary

    def record(self, kind: str, manifest: Manifest, *, deleted: bool = False) -> None:
        meta = manifest["metadata"]
        pipeline = meta["name"] if kind == KIND else meta.get("labels", {}).get(names.PIPELINE)
        if not pipeline:
            return
        key, version = PipelineKey(meta["namespace"], pipeline), int(meta["resourceVersion"])
        self.newest[kind] = max(version, self.newest.get(kind, 0))
        known = self._entries.get(key, {}).get((kind, meta["name"]))
        # What was gone by the last list may have been forgotten since.
        latest = known.version if known else self._listed.get((kind, key.namespace), 0)
        if version > latest or (deleted and version == latest):
            summary = None if deleted else summarise(kind, manifest)
            self._entries.setdefault(key, {})[kind, meta["name"]] = _Entry(version, summary)
            if summary != (known and known.summary):
                self._changed(key)

    def forget(self, key: PipelineKey, kind: str, name: str) -> None:
        """For a kind that is looked up, and not watched."""
        if self._entries.get(key, {}).pop((kind, name), None):
            self._changed(key)

    def wake(self, wanted: Callable[[Pod], bool]) -> None:
        """Asks for a pass over each pipeline that has such a pod."""
        for key, entries in self._entries.items():
            if any(isinstance(pod, Pod) and wanted(pod) for _, pod in entries.values()):
                self._changed(key)

    def rewind(self) -> None:
        """A restore of etcd lowers resourceVersions, so whatever comes next is the latest."""
        self._listed.clear()
        self.newest.clear()
        for entries in self._entries.values():
            entries.update({name: _Entry(0, entry.summary) for name, entry in entries.items()})

    def prune(self, kind: str, namespace: str, version: int, listed: set[tuple[str, str]]) -> None:
        """Drops what a list at `version` lacked. kopf reports no deletion that its watch missed."""
        for key in self:
            if namespace not in ("", key.namespace):
                continue
            entries = self._entries[key]
            for (of_kind, name), entry in list(entries.items()):
                absent = entry.summary is None or (key.namespace, name) not in listed
                if of_kind == kind and absent and entry.version <= version:
                    del entries[kind, name]
                    self._listed[kind, key.namespace] = version
                    self._changed(key)
            if not entries:
                del self._entries[key]
