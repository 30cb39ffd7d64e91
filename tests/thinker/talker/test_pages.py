"""The talker's prefix cache: what its pool of pages gives out, and what a page's key covers."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from omnipipe.models.qwen3_omni.talker.memory import PAGE_TOKENS
from omnipipe.models.qwen3_omni.talker.pages import PagePool
from omnipipe.models.qwen3_omni.talker.prompt import TalkerPrompt

PAGES = 12


def keys_of(caller, count):
    return [bytes([caller, index]) for index in range(count)]


def prefill_and_free(pool, keys):
    owned = pool.allocate(len(keys) * PAGE_TOKENS, keys)
    reused, owned.verified = owned.tokens // PAGE_TOKENS, len(keys) * PAGE_TOKENS
    pool.free(owned)
    return reused


def test_a_full_pool_gives_a_page_to_one_owner_and_reuses_only_what_it_holds():
    pool, random = PagePool(range(PAGES)), np.random.default_rng(0)
    owners, contents, outcomes = [], {}, set()
    for caller, keyed, more, done in random.integers((0, 0, 1, 0), 4, (2000, 4)).tolist():
        keys, held = keys_of(caller, keyed), [page for each in owners for page in each.pages]
        if len(held) + keyed + more > PAGES:
            with pytest.raises(MemoryError):
                pool.allocate((keyed + more) * PAGE_TOKENS, keys)
            pool.free(owners.pop(random.integers(len(owners))))
            continue
        owners.append(owned := pool.allocate((keyed + more) * PAGE_TOKENS, keys))
        assert len({*held, *owned.pages}) == len(held) + keyed + more
        reused = len(owned.used)
        assert [contents[page] for page in owned.used] == keys[:reused]
        outcomes.add((reused > 0, reused < keyed))
        # It may hang up before it has prefilled them all.
        owned.verified = max(reused, done) * PAGE_TOKENS
        contents |= dict.fromkeys(owned.pages[reused:])
        contents |= dict(zip(owned.pages, keys[:done], strict=False))
    assert len(outcomes) == 4


def test_blank_pages_go_first_and_then_the_end_of_the_oldest_prompt():
    pool, older, newer = PagePool(range(PAGES)), keys_of(0, 3), keys_of(1, 3)
    assert [prefill_and_free(pool, keys) for keys in (older, newer)] == [0, 0]
    pool.free(pool.allocate((PAGES - 5) * PAGE_TOKENS))
    assert [prefill_and_free(pool, keys) for keys in (newer, older)] == [3, 2]


def all_media(tokens):
    each = np.arange(tokens)
    positions = np.tile(each.astype(np.float32), (3, 1))
    return TalkerPrompt(each, each, tokens, np.full(tokens, -1), positions, [])


@pytest.mark.parametrize("changed", ["ids", "codes", "positions", "hidden"])
def test_a_key_changes_with_any_input_in_its_page_or_before_it(changed):
    prompt, hidden = all_media(900), torch.zeros(900, 4, dtype=torch.bfloat16)
    keys, last_of_second = prompt.page_keys(hidden), 2 * PAGE_TOKENS - 1
    if changed == "hidden":
        hidden[last_of_second, -1] = 1
    else:
        values = getattr(prompt, changed).copy()
        values[..., last_of_second] += 1
        prompt = replace(prompt, **{changed: values})
    assert len(keys) == 3
    assert set(keys) & set(prompt.page_keys(hidden)) == {keys[0]}


@pytest.mark.parametrize(("known", "pages"), [(0, 0), (256, 0), (257, 1), (5000, 3)])
def test_keys_leave_a_token_to_prefill_and_cover_a_bounded_part(known, pages):
    assert len(all_media(5000).page_keys(torch.zeros(known, 4))) == pages
