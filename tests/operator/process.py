"""A pod of the simulated cluster, and how it behaves.

The model `missing` starts in neither tier; `heavy`, and the engine argument `--bad`, start no
thinker. A thinker refuses the adapter `foreign`, and one in a claim that it does not mount.
"""

from dataclasses import dataclass

from omnipipe.protocol.errors import StartFailure
from omnipipe_operator.decisions.observed import AdapterReport, Pod

COMMIT = "c" * 40


@dataclass
class Process:
    pod: Pod
    container: dict
    started: float | None = None
    gone_at: float | None = None
    token: int | None = None
    digest: str = ""
    answered: int = 0
    failed: int = 0
    calls: int = 0
    call_load: float = 0
    """The thinkers that its calls keep busy."""
    entries: tuple = ()
    """The list of adapters, as it last saw it."""

    def has_exited(self, now):
        return self.gone_at is not None and now >= (
            self.pod.stop_by if self.calls else self.gone_at
        )

    def reports(self):
        mounts = tuple(each["mountPath"] for each in self.container["volumeMounts"])
        for entry in self.entries:
            said = "ready", "", "", COMMIT * entry.source.startswith("hf://")
            if self.pod.tier == "preprocessor":
                said = ("listed",)
            elif "foreign" in entry.source:
                said = "refused", "WrongBase", f"{entry.source} is for another model."
            elif entry.source.startswith("/") and not entry.source.startswith(mounts):
                said = "refused", "NotFound", "It does not exist."
            yield AdapterReport(entry.name, entry.key, *said)

    @property
    def failure(self):
        arguments = " ".join(self.container["args"])
        if "missing" in arguments:
            return StartFailure.MODEL_NOT_FOUND
        if self.pod.tier == "thinker" and ("heavy" in arguments or "--bad" in arguments):
            return StartFailure.OUT_OF_MEMORY
        return None
