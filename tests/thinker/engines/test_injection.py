import pickle
import random
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from omnipipe.thinker.engines.injection import Placement, Window, inject
from omnipipe.thinker.engines.sglang.shared_embeddings import EmbeddingMemory

HIDDEN = 3


def random_prompt(dice):
    """Placements with scattered spans in any order, and the row that each token should get."""
    spans, expected, at = [[], [], []], {}, 0
    for _ in range(dice.randrange(12)):
        at += dice.randrange(3)
        dice.choice(spans).append([at, length := dice.randint(1, 5), 0])
        at += length
    placements = []
    for own in filter(None, spans):
        dice.shuffle(own)
        rows = torch.rand(sum(span[1] for span in own), HIDDEN * dice.choice([1, 3])) + 1
        row = 0
        for span in own:
            span[2] = row
            expected |= {span[0] + step: rows[row + step] for step in range(span[1])}
            row += span[1]
        placements.append(Placement(np.array(own), rows))
    return placements, expected, at + 2


@pytest.mark.parametrize("seed", range(5))
def test_any_windows_of_any_prompts_get_what_a_loop_over_tokens_gives(seed):
    dice = random.Random(seed)
    for _ in range(100):
        windows, expected = [], []
        for _ in range(dice.randint(1, 4)):
            placements, rows, length = random_prompt(dice)
            start = dice.randrange(length)
            windows.append(Window(start, dice.randint(1, length - start), placements))
            expected += [rows.get(start + step) for step in range(windows[-1].length)]
        embeddings = -torch.ones(len(expected), HIDDEN)
        whole = torch.cat([embeddings, torch.zeros(len(expected), 2 * HIDDEN)], 1)
        for token, row in enumerate(expected):
            if row is not None:
                whole[token, : len(row)] = row
        deepstack = inject(embeddings, windows)
        assert embeddings.equal(whole[:, :HIDDEN])
        assert deepstack.equal(whole[:, HIDDEN:]) if whole[:, HIDDEN:].any() else deepstack is None


def interleaved(spans):
    starts = np.arange(spans) * 4
    table = np.stack([starts, np.full(spans, 2), starts // 2], axis=1)
    return Window(1, 4 * spans - 1, [Placement(table, torch.ones(2 * spans, 2 * HIDDEN))])


def test_nothing_is_read_back_from_the_device():
    """A meta tensor has no values, so whatever would wait for a GPU raises."""
    window = interleaved(10)
    deepstack = inject(torch.empty(window.length, HIDDEN, device="meta"), [window])
    assert deepstack.is_meta


def test_the_python_that_runs_does_not_grow_with_tokens_or_spans():
    def lines_run(window):
        embeddings, events, before = torch.empty(window.length, HIDDEN), [], sys.gettrace()

        def trace(*_):
            events.append(None)
            return trace

        sys.settrace(trace)
        try:
            inject(embeddings, [window])
        finally:
            sys.settrace(before)
        return len(events)

    lines_run(interleaved(3))
    assert lines_run(interleaved(3)) == lines_run(interleaved(3000)) > 0


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_large_embeddings_are_shared_and_small_ones_copied(dtype):
    memory = EmbeddingMemory(dtype, cache_bytes=8192 * 1000)
    for rows, shared in ((1, False), (1000, True)):
        tensor = memory.allocate(rows, 64).fill_(1)
        pickled = pickle.dumps(memory.share(tensor))
        received = pickle.loads(pickle.dumps(pickle.loads(pickled))).tensor  # as a second rank
        assert len(pickled) < 1000
        assert received.equal(tensor)
        tensor.fill_(2)
        assert received.equal(tensor) == shared


def test_shared_embeddings_give_their_file_back(monkeypatch):
    monkeypatch.delattr("os.memfd_create", raising=False)  # as conda's Python has none

    def files():
        return sum(
            "omnipipe-embeddings" in str(fd.resolve()) for fd in Path("/proc/self/fd").iterdir()
        )

    before = files()
    tensor = EmbeddingMemory(torch.float32, cache_bytes=1).allocate(4, 4)
    assert files() == before + 1
    del tensor
    assert files() == before
