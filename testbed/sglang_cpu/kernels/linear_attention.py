"""Stands in for the compiled CPU kernels that SGLang's Qwen3.5 calls, a token at a time.

SGLang still owns the pools of states: it chooses each request's slot, and copies, caches and
clears them. These only read and write the slots that they are given.
"""

from itertools import pairwise

import torch
from torch.nn import functional


def causal_conv1d_fn_cpu(
    inputs, weight, bias, *, conv_states, has_initial_state, cache_indices, query_start_loc, **_
):
    """`inputs` is (channels, tokens), and a slot has a request's last few of them."""
    outputs, spans = [], pairwise(query_start_loc.tolist())
    for (start, end), slot, goes_on in zip(spans, cache_indices, has_initial_state, strict=True):
        before = conv_states[slot] if goes_on else torch.zeros_like(conv_states[slot])
        seen = torch.cat([before.to(inputs.dtype), inputs[:, start:end]], 1)
        conv_states[slot] = seen[:, -before.shape[1] :]
        outputs.append(functional.conv1d(seen, weight[:, None], bias, groups=len(weight)))
    return functional.silu(torch.cat(outputs, 1))


def causal_conv1d_update_cpu(inputs, conv_states, weight, bias, activation, conv_state_indices):
    return causal_conv1d_fn_cpu(
        inputs.T,
        weight,
        bias,
        conv_states=conv_states,
        has_initial_state=[True] * len(inputs),
        cache_indices=conv_state_indices,
        query_start_loc=torch.arange(len(inputs) + 1),
    ).T.contiguous()


def fused_gdn_gating_cpu(a_log, a, b, dt_bias):
    decay = -a_log.exp() * functional.softplus(a.float() + dt_bias)
    return decay[None], b.sigmoid()[None]


def chunk_gated_delta_rule_cpu(
    q, k, v, g, beta, initial_state, cu_seqlens, initial_state_indices, **_
):
    """Tensors are (1, tokens, heads, size), and a slot is (heads, value size, key size)."""
    q, k = (_unit(each[0]).repeat_interleave(v.shape[2] // each.shape[2], 1) for each in (q, k))
    outputs = torch.empty_like(v)
    for span, slot in zip(pairwise(cu_seqlens.tolist()), initial_state_indices, strict=True):
        state = initial_state[slot].float()
        for at in range(*span):
            state *= g[0, at, :, None, None].exp()
            error = v[0, at, :, :, None] - state @ k[at, :, :, None]
            state.baddbmm_(error * beta[0, at, :, None, None], k[at, :, None])
            outputs[0, at] = (state @ q[at, :, :, None])[..., 0] * q.shape[-1] ** -0.5
        initial_state[slot] = state
    return outputs, None, None


def fused_sigmoid_gating_delta_rule_update_cpu(q, k, v, a, b, **given):
    g, beta = fused_gdn_gating_cpu(given["A_log"], a, b, given["dt_bias"])
    return chunk_gated_delta_rule_cpu(q, k, v, g, beta, given["initial_state_source"], **given)[0]


def fused_qkvzba_split_reshape_cat_contiguous_cpu(qkvz, ba, _, heads, __, size):
    qkv, z = qkvz.tensor_split([-heads * size], 1)
    return qkv.contiguous(), z.unflatten(1, (heads, size)), *ba.chunk(2, 1)


def fused_qk_gemma_rmsnorm_with_gate_cpu(q_and_gate, k, q_weight, k_weight, eps, size, heads):
    q, gate = q_and_gate.unflatten(1, (heads, -1)).chunk(2, 2)
    q, k = (
        functional.rms_norm(each.reshape(-1, size), [size], 1 + weight, eps)
        for each, weight in ((q, q_weight), (k, k_weight))
    )
    return q, k, gate.contiguous()


def fused_sigmoid_mul_cpu(values, gate):
    values *= gate.sigmoid()


def _unit(vectors):
    return vectors.float() * (vectors.float().square().sum(-1, keepdim=True) + 1e-6).rsqrt()
