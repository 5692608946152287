"""An attention implementation for transformers."""

from typing import Any

import torch
from torch import Tensor

from ._interface import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache
from ._masks import Pattern, Runs, read_mask, refuse_packing_with_padding

# Arguments that some models pass, and that change the result.
_REFUSED = {
    "position_bias": "a learned bias on the scores",
    "s_aux": "attention sinks",
    "sinks": "attention sinks",
    "indices": "sparse attention",
    "block_indices": "sparse attention",
    "head_mask": "masked heads",
    "block_table": "transformers' paged cache",
    "output_attentions": "returning the attention weights",
}


def register_with_transformers(name: str = "weft") -> None:
    """Lets transformers models be loaded with attn_implementation=name."""
    import transformers

    transformers.AttentionInterface.register(name, _attention)
    transformers.AttentionMaskInterface.register(name, read_mask)


def _pattern(
    module: torch.nn.Module, q: Tensor, k: Tensor, mask: Any, arguments: dict[str, Any]
) -> Pattern:
    if isinstance(mask, Pattern):
        pattern = mask
    elif mask is None or (isinstance(mask, Tensor) and mask.shape == k.shape[:2]):
        causal = arguments.get("is_causal")
        pattern = Pattern(getattr(module, "is_causal", True) if causal is None else causal)
        if (window := arguments.get("sliding_window")) is not None:
            pattern.window = window if isinstance(window, tuple) else (window - 1, window - 1)
        if mask is not None:
            pattern.add_padding(mask.bool(), q.shape[1])
    else:
        raise NotImplementedError(
            "weft_attn cannot apply an attention_mask that is already built; "
            "give the model a padding mask of shape [batch, tokens]"
        )

    positions = arguments.get("position_ids")
    if pattern.real is not None and arguments.get("cu_seq_lens_q") is not None:
        refuse_packing_with_padding("cu_seq_lens_q")
    if pattern.runs is None and arguments.get("cu_seq_lens_q") is not None:
        queries, keys = (
            Runs.of_lengths(arguments[name].diff())
            if (longest := arguments.get(f"max_length_{name[-1]}")) is None
            else Runs(arguments[name].int(), int(longest))
            for name in ("cu_seq_lens_q", "cu_seq_lens_k")
        )
        pattern.runs = queries, keys
    elif pattern.causal and positions is not None and positions.shape[1:] == k.shape[1:2]:
        pattern.add_positions(positions, len(q))
    return pattern


def _attend_to_runs(
    q: Tensor, k: Tensor, v: Tensor, queries: Runs, keys: Runs, **options: Any
) -> Tensor:
    def gather(x: Tensor, runs: Runs) -> Tensor:
        x = x.flatten(0, 1)
        return x if runs.tokens is None else x.index_select(0, runs.tokens.to(x.device))

    out = flash_attn_varlen_func(
        gather(q, queries),
        gather(k, keys),
        gather(v, keys),
        queries.cu_seqlens.to(q.device),
        keys.cu_seqlens.to(q.device),
        queries.longest,
        keys.longest,
        **options,
    )
    if queries.tokens is not None:
        out = q.new_zeros(q.shape).flatten(0, 1).index_copy(0, queries.tokens.to(q.device), out)
    return out.view(q.shape)


def _attention(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | Pattern | None = None,
    dropout: float = 0.0,
    scaling: float | None = None,
    softcap: float | None = None,
    **arguments: Any,
) -> tuple[Tensor, None]:
    """Takes [B, H, S, D] and gives [B, S, H, D]."""
    for name, what in _REFUSED.items():
        if arguments.get(name) is not None and arguments[name] is not False:
            raise NotImplementedError(f"weft_attn does not support {name} ({what})")
    # Rotary and norms can leave queries and keys in a wider type than the values.
    device = query.device.type
    dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else value.dtype
    q, k, v = (x.transpose(1, 2).to(dtype) for x in (query, key, value))
    if v.shape[-1] < q.shape[-1]:
        v = torch.nn.functional.pad(v, (0, q.shape[-1] - v.shape[-1]))
    if isinstance(attention_mask, Pattern):
        k, v = k[:, : attention_mask.key_count], v[:, : attention_mask.key_count]

    pattern = _pattern(module, q, k, attention_mask, arguments)
    options: dict[str, Any] = {
        "softmax_scale": scaling,
        "causal": pattern.causal,
        "window_size": pattern.window,
        "softcap": softcap or 0.0,
    }
    trains = dropout > 0 or (torch.is_grad_enabled() and any(x.requires_grad for x in (q, k, v)))
    if not trains and (pattern.runs is None or pattern.left_pads is not None):
        # This reads the model's cache where it lies, and shares a long one among threads or blocks.
        pads = None if pattern.left_pads is None else pattern.left_pads.to(q.device)
        out = flash_attn_with_kvcache(q, k, v, cache_leftpad=pads, **options)
    elif pattern.runs is None:
        out = flash_attn_func(q, k, v, dropout, **options)
    else:
        out = _attend_to_runs(q, k, v, *pattern.runs, dropout_p=dropout, **options)
    return out[..., : value.shape[-1]], None
