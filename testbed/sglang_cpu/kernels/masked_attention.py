"""Stands in for FlashInfer, SGLang's one attention back end that reads a cross-attention mask.

It is SGLang's plain torch back end, with that mask applied. SGLang finds it as a plugin.
"""

import os


def register():
    from sglang.srt.layers.attention.attention_registry import register_attention_backend

    os.environ["SGLANG_SKIP_SGL_KERNEL_VERSION_CHECK"] = "1"  # it would ask for FlashInfer's
    register_attention_backend("flashinfer")(backend)


def backend(runner):
    from sglang.srt.layers.attention.torch_native_backend import TorchNativeAttnBackend

    class Masked(TorchNativeAttnBackend):
        def forward_extend(self, q, k, v, layer, forward_batch, save_kv_cache=True):
            unmasked = super().forward_extend(q, k, v, layer, forward_batch, save_kv_cache)
            if layer.is_cross_attention and forward_batch.cross_attention_custom_mask is not None:
                return masked(self, q, layer, forward_batch)
            return unmasked

    return Masked(runner)


def masked(attention, queries, layer, batch):
    """The mask is each request's matrix of (tokens, rows), flat and end to end."""
    import torch

    cache = attention.kv_layers.read(layer.layer_id)
    tokens, rows = batch.extend_seq_lens_cpu, batch.encoder_lens_cpu
    masks = batch.cross_attention_custom_mask.bool().split(
        [count * length for count, length in zip(tokens, rows, strict=True)]
    )
    parts = queries.view(len(queries), layer.tp_q_head_num, -1).split(list(tokens))
    outputs = []
    for query, length, mask, index in zip(parts, rows, masks, batch.req_pool_indices, strict=True):
        places = attention.req_to_token_pool.req_to_token[index, :length]
        output = torch.nn.functional.scaled_dot_product_attention(
            *(each.transpose(0, 1) for each in (query, cache.key()[places], cache.value()[places])),
            attn_mask=mask.view(len(query), length),
            scale=layer.scaling,
            enable_gqa=True,
        )
        outputs.append(output.transpose(0, 1).flatten(1))
    return torch.cat(outputs)
