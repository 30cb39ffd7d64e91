import pytest
import torch

from testbed import sglang_cpu

pytestmark = pytest.mark.sglang


@pytest.mark.parametrize(("prefix", "count"), [(0, 3), (5, 1), (7, 1100)])
def test_attention_after_a_prefix_is_the_end_of_the_whole_sequences(monkeypatch, prefix, count):
    monkeypatch.syspath_prepend(sglang_cpu.KERNELS)
    from omnipipe.thinker.engines.sglang.compat.scheduler.cpu_attention import attend

    generator = torch.Generator().manual_seed(0)
    query, key, value = (torch.randn(prefix + count, n, 8, generator=generator) for n in (4, 2, 2))
    whole = torch.nn.functional.scaled_dot_product_attention(
        *(each.transpose(0, 1) for each in (query, key, value)), is_causal=True, enable_gqa=True
    )
    found = attend(query[prefix:], key, value, None)
    torch.testing.assert_close(found, whole.transpose(0, 1)[prefix:])
