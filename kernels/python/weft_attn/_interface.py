"""The seven functions of flash_attn, with its names, argument order and defaults.

B is the batch, Sq and Sk the numbers of queries and keys, T the tokens of all sequences, H and Hk
the numbers of query and key/value heads, and D the head size. A function returns a tensor or, if a
flag asks for more, a tuple. It is annotated with Any, so that callers need not narrow a union.
"""

from typing import Any

import torch
from torch import Tensor

from ._autograd import attend, attend_to_cache
from ._library import Settings, checked, integer


def flash_attn_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """Attends from q [B, Sq, H, D] to k and v [B, Sk, Hk, D], and returns [B, Sq, H, D].

    Query i stands at position p = i + Sk - Sq. One that sees no key gives zeros.

    Args:
        dropout_p: Applied whenever it is not 0. Seeded from PyTorch's CPU generator.
        softmax_scale: 1 / sqrt(D) by default.
        causal: Hides the keys after p.
        window_size: Shows the keys from p - left to p + right. Negative is unbounded.
        softcap: If positive, a score s becomes softcap * tanh(s / softcap).
        alibi_slopes: float32 [H] or [B, H]. Adds -slope * |p - key|.
        deterministic: Has no effect, since the backward pass always is.
        return_attn_probs: Returns (out, log-sum-exp [B, H, Sq], probabilities [B, H, Sq, Sk]).
            The last is negative where dropout struck, and empty without dropout.
    """
    settings = Settings(dropout_p, softmax_scale, causal, window_size, softcap)
    tensors = {"q": q, "k": k, "v": v}
    return attend(settings, return_attn_probs, tensors, alibi_slopes=alibi_slopes)


def flash_attn_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """As flash_attn_func, with kv [B, Sk, 2, Hk, D]."""
    settings = Settings(dropout_p, softmax_scale, causal, window_size, softcap)
    tensors = {"q": q, "kv": kv}
    return attend(settings, return_attn_probs, tensors, alibi_slopes=alibi_slopes)


def flash_attn_qkvpacked_func(
    qkv: Tensor,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """As flash_attn_func, with qkv [B, S, 3, H, D]."""
    settings = Settings(dropout_p, softmax_scale, causal, window_size, softcap)
    tensors = {"qkv": qkv}
    return attend(settings, return_attn_probs, tensors, alibi_slopes=alibi_slopes)


def flash_attn_varlen_func(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
    block_table: Tensor | None = None,
) -> Any:
    """As flash_attn_func, for sequences laid end to end: q [Tq, H, D], k and v [Tk, Hk, D].

    Sequence b owns tokens cu_seqlens[b] to cu_seqlens[b + 1], which are int32. The log-sum-exp is
    [H, Tq]. With block_table, int32 [B, pages of a sequence], k and v are [pages, page size, Hk, D]
    and there is no backward pass.
    """
    settings = Settings(
        dropout_p, softmax_scale, causal, window_size, softcap, max_seqlen_q, max_seqlen_k
    )
    tensors = {"q": q, "k": k, "v": v, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    return attend(
        settings, return_attn_probs, tensors, alibi_slopes=alibi_slopes, block_table=block_table
    )


def flash_attn_varlen_kvpacked_func(
    q: Tensor,
    kv: Tensor,
    cu_seqlens_q: Tensor,
    cu_seqlens_k: Tensor,
    max_seqlen_q: int,
    max_seqlen_k: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """As flash_attn_varlen_func, with kv [Tk, 2, Hk, D]."""
    settings = Settings(
        dropout_p, softmax_scale, causal, window_size, softcap, max_seqlen_q, max_seqlen_k
    )
    tensors = {"q": q, "kv": kv, "cu_seqlens_q": cu_seqlens_q, "cu_seqlens_k": cu_seqlens_k}
    return attend(settings, return_attn_probs, tensors, alibi_slopes=alibi_slopes)


def flash_attn_varlen_qkvpacked_func(
    qkv: Tensor,
    cu_seqlens: Tensor,
    max_seqlen: int,
    dropout_p: float = 0.0,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    alibi_slopes: Tensor | None = None,
    deterministic: bool = False,
    return_attn_probs: bool = False,
) -> Any:
    """As flash_attn_varlen_func, with qkv [T, 3, H, D]."""
    settings = Settings(
        dropout_p, softmax_scale, causal, window_size, softcap, max_seqlen, max_seqlen
    )
    tensors = {"qkv": qkv, "cu_seqlens_q": cu_seqlens, "cu_seqlens_k": cu_seqlens}
    return attend(settings, return_attn_probs, tensors, alibi_slopes=alibi_slopes)


def flash_attn_with_kvcache(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    k: Tensor | None = None,
    v: Tensor | None = None,
    rotary_cos: Tensor | None = None,
    rotary_sin: Tensor | None = None,
    cache_seqlens: int | Tensor | None = None,
    cache_batch_idx: Tensor | None = None,
    cache_leftpad: Tensor | None = None,
    block_table: Tensor | None = None,
    softmax_scale: float | None = None,
    causal: bool = False,
    window_size: tuple[int, int] = (-1, -1),
    softcap: float = 0.0,
    rotary_interleaved: bool = True,
    alibi_slopes: Tensor | None = None,
    num_splits: int = 0,
    return_softmax_lse: bool = False,
) -> Any:
    """Appends k and v [B, new, Hk, D] to the caches in place, then attends from q [B, Sq, H, D].

    There is no backward pass. Arguments that are not listed are those of flash_attn_func.

    Args:
        k_cache, v_cache: [rows, capacity, Hk, D], or [pages, page size, Hk, D] with block_table.
        rotary_cos, rotary_sin: [at least the capacity, rotary channels / 2]. New key t is turned
            to position cache_seqlens + t. So is query t if attention is causal or has a window;
            otherwise every query is turned to cache_seqlens.
        cache_seqlens: The slots in use before this call, which does not advance it.
        cache_batch_idx: int32 [B], each sequence's row of an unpaged cache.
        cache_leftpad: int32 [B], each sequence's first slot in an unpaged cache.
        block_table: int32 [B, pages of a sequence]. The page size is a multiple of 16.
        rotary_interleaved: Pairs are neighbours, as in GPT-J. Llama needs False.
        num_splits: Parts of the keys to work on at once, up to 128. 0 chooses.
        return_softmax_lse: Returns (out, log-sum-exp [B, H, Sq]).
    """
    settings = Settings(
        0.0,
        softmax_scale,
        causal,
        window_size,
        softcap,
        rotary_interleaved=rotary_interleaved,
        num_splits=num_splits,
    )
    if cache_seqlens is not None and not isinstance(cache_seqlens, Tensor):
        checked({"q": q}, {})
        length = integer("cache_seqlens", cache_seqlens)
        cache_seqlens = q.new_full(q.shape[:1], length, dtype=torch.int32)
    out, lse = attend_to_cache(
        settings,
        {"q": q, "k_cache": k_cache, "v_cache": v_cache},
        k=k,
        v=v,
        rotary_cos=rotary_cos,
        rotary_sin=rotary_sin,
        cache_seqlens=cache_seqlens,
        cache_batch_idx=cache_batch_idx,
        cache_leftpad=cache_leftpad,
        block_table=block_table,
        alibi_slopes=alibi_slopes,
    )
    return (out, lse) if return_softmax_lse else out
