"""Loaded by every process of a thinker under test: records injections, and plants faults on cue.

The folder in $TAMPERING has `fault`, the name of the fault that is now on, and `steps`, a JSON line
for each batch with media. While it has `hold`, such a batch waits.
"""

import importlib.machinery
import json
import os
import sys
import time
from pathlib import Path

FOLDER = Path(os.environ["TAMPERING"])
KEEPS_HIDDEN = FOLDER / "keeps hidden states"


def planted(fault):
    return (FOLDER / "fault").read_text() == fault


def tamper_with_injection(module):
    inject, overlap, positions_of = module.inject, module.overlap, module.positions_of

    def faulty_inject(embeddings, windows):
        step = [(each.start, each.length, len(each.placements)) for each in windows]
        with (FOLDER / "steps").open("a") as steps:
            print(json.dumps(step), file=steps)
        while (FOLDER / "hold").exists():
            time.sleep(0.01)
        rows = [len(placement.embeddings) for window in windows for placement in window.placements]
        if planted("crash with a large medium") and max(rows, default=0) >= 64:
            raise RuntimeError("a planted crash")
        if planted("windows not offset"):
            deepstacks = [inject(embeddings, [window]) for window in windows]
            return next((each for each in deepstacks if each is not None), None)
        deepstack = inject(embeddings, windows)
        return None if planted("deepstack dropped") else deepstack

    def faulty_overlap(spans, start, length):
        slots, rows = overlap(spans, start, length)
        if planted("rows shifted"):
            rows = (rows + 1) % spans[:, 1].sum()
        if planted("rows from zero") and len(rows):
            rows = rows - rows[0]
        return slots, rows

    def faulty_positions_of(prompt):
        positions = positions_of(prompt)
        if planted("positions flat"):
            positions[:] = range(positions.shape[1])
        return positions // 1 if planted("positions whole") else positions

    module.inject, module.overlap = faulty_inject, faulty_overlap
    module.positions_of = faulty_positions_of


def tamper_with_inputs(module):
    identity = module.MediaRun.identity
    module.MediaRun.identity = lambda run, positions: (
        bytes(32) if planted("one identity") else identity(run, positions)
    )


def tamper_with_capture(module):
    wanted, keep, first_wanted = module.wanted, module.keep, module.first_wanted

    def recorded_wanted(windows):
        copies = wanted(windows)
        with (FOLDER / "captures").open("a") as captures:
            print(json.dumps([len(windows), [len(slots) for slots, _ in copies]]), file=captures)
        return [] if planted("nothing captured") else copies

    module.wanted = recorded_wanted
    module.first_wanted = lambda at: 2**31 if planted("hits not limited") else first_wanted(at)
    module.keep = lambda hidden, copies: keep(
        hidden.roll(1, 0) if planted("hidden rows shifted") else hidden, copies
    )


def tamper_with_hidden_cache(module):
    """Unless a test asks for it, nothing is cached, so that each request is captured afresh."""
    cache = module.HiddenStateCache
    leading, put = cache.leading, cache.put
    cache.leading = lambda *arguments: leading(*arguments) if KEEPS_HIDDEN.exists() else []
    cache.put = lambda *arguments: KEEPS_HIDDEN.exists() and put(*arguments)


def tamper_with_waveform(module):
    history = module._History
    extend = history.extend

    def forgetful_extend(self, *arguments):
        if planted("little context"):
            self.reads.fill_(module._EMPTY)
        return extend(self, *arguments)

    history.extend = forgetful_extend


class AfterImport:
    """Importing the modules here would make every helper process load torch."""

    def find_spec(self, name, path, target=None):
        tamper = {
            "omnipipe.thinker.engines.injection": tamper_with_injection,
            "omnipipe.thinker.engines.hidden_states": tamper_with_capture,
            "omnipipe.thinker.engines.hidden_state_cache": tamper_with_hidden_cache,
            "omnipipe.models.qwen3_omni.talker.vocoder": tamper_with_waveform,
            "omnipipe.thinker.engines.sglang.compat.multimodal_inputs": tamper_with_inputs,
        }.get(name)
        if not tamper:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        execute = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (execute(module), tamper(module))
        return spec


sys.meta_path.insert(0, AfterImport())
