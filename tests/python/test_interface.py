"""What code that was written for flash_attn relies on, beside the numbers."""

import inspect
import re
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import weft_attn
from naive import on_devices
from torch.utils.checkpoint import checkpoint
from weft_attn import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

SHARED = (
    "dropout_p=0.0, softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, "
    "alibi_slopes=None, deterministic=False, return_attn_probs=False"
)
RAGGED = "cu_seqlens_q, cu_seqlens_k, max_seqlen_q, max_seqlen_k"
SIGNATURES = {
    "func": f"q, k, v, {SHARED}",
    "kvpacked_func": f"q, kv, {SHARED}",
    "qkvpacked_func": f"qkv, {SHARED}",
    "varlen_func": f"q, k, v, {RAGGED}, {SHARED}, block_table=None",
    "varlen_kvpacked_func": f"q, kv, {RAGGED}, {SHARED}",
    "varlen_qkvpacked_func": f"qkv, cu_seqlens, max_seqlen, {SHARED}",
    "with_kvcache": (
        "q, k_cache, v_cache, k=None, v=None, rotary_cos=None, rotary_sin=None, "
        "cache_seqlens=None, cache_batch_idx=None, cache_leftpad=None, block_table=None, "
        "softmax_scale=None, causal=False, window_size=(-1, -1), softcap=0.0, "
        "rotary_interleaved=True, alibi_slopes=None, num_splits=0, return_softmax_lse=False"
    ),
}


def random(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.bfloat16, device=device, requires_grad=True)


@pytest.mark.parametrize("name", SIGNATURES)
def test_signature(name):
    parameters = inspect.signature(getattr(weft_attn, f"flash_attn_{name}")).parameters.values()
    assert ", ".join(str(p.replace(annotation=p.empty)) for p in parameters) == SIGNATURES[name]


X = torch.zeros(2, 4, 2, 8)
CU = torch.tensor([0, 3, 8], dtype=torch.int32)
T = X.flatten(0, 1)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: flash_attn_func(X, None, X), "k must be a tensor"),
        (lambda: flash_attn_func(X, X, X.double()), "v is torch.float64"),
        (lambda: flash_attn_func(X, X.half(), X), "k is float16; it must be float32"),
        (lambda: flash_attn_func(X, X.to("meta"), X), "k is on meta"),
        (lambda: flash_attn_func(X[0, 0, 0], X, X), "q has shape [8]"),
        (lambda: flash_attn_func(X, X[0, 0, 0], X, 0.1, return_attn_probs=True), "k has shape"),
        (lambda: flash_attn_func(X, X, X, window_size=3), "window_size must be a pair"),
        (lambda: flash_attn_func(X, X, X, dropout_p=None), "dropout_p must be a number"),
        (lambda: weft_attn.flash_attn_qkvpacked_func(X[0, 0]), "qkv has shape"),
        (lambda: flash_attn_varlen_func(T, T, T, CU.long(), CU, 5, 5), "cu_seqlens_q is torch.i"),
        (lambda: flash_attn_varlen_func(T, T, T, CU, CU + 1, 5, 5), "cu_seqlens_k starts at 1"),
        (lambda: flash_attn_varlen_func(T, T, T, CU, CU, 5, None), "max_seqlen_k must be an int"),
        (lambda: flash_attn_with_kvcache(X, X, X, X, X, cache_seqlens=1), "cache_seqlens[0] is 1"),
        (lambda: flash_attn_with_kvcache(X[..., :4], X[..., ::2], X), "k_cache has a stride of 2"),
    ],
)
def test_errors_name_the_argument(call, message):
    with pytest.raises((TypeError, ValueError), match="^" + re.escape(message)):
        call()


def test_paged_keys_refuse_a_backward_pass():
    pages, table = random(2, 16, 2, 8), torch.tensor([[0], [1]], dtype=torch.int32)
    out = flash_attn_varlen_func(random(8, 2, 8), pages, pages, CU, CU, 5, 5, block_table=table)
    with pytest.raises(NotImplementedError, match="block_table"):
        out.sum().backward()


@on_devices
def test_strides_change_no_bit(device):
    q, k = random(2, 3, 50, 16, device=device).transpose(1, 2), random(1, 50, 1, 32, device=device)
    k = k[..., ::2].expand(2, -1, 3, -1)
    results = []
    for inputs in ((q, k), (q.contiguous(), k.contiguous())):
        out = flash_attn_func(inputs[0], inputs[1], inputs[1], causal=True)
        results.append([out, *torch.autograd.grad(out.sum(), inputs)])
    assert all(map(torch.equal, *results))


@on_devices
def test_dropout_follows_the_seed_and_survives_checkpointing(device):
    x = random(1, 40, 2, 16, device=device)

    def gradient(seed, call):
        torch.manual_seed(seed)
        return torch.autograd.grad(call(x, x, x, 0.5).square().sum(), x)[0]

    def recomputed(*arguments):
        return checkpoint(flash_attn_func, *arguments, use_reentrant=False)

    assert torch.equal(gradient(1, flash_attn_func), gradient(1, recomputed))
    assert not torch.equal(gradient(1, flash_attn_func), gradient(2, flash_attn_func))


@on_devices
def test_bits_repeat_among_concurrent_callers(device):
    batch, repeats = (2, 8) if device == "cpu" else (60, 250)
    inputs = [random(batch, 239, 4, 64, device=device) for _ in range(3)]

    def compute(_):
        out, lse, _ = flash_attn_func(*inputs, causal=True, return_attn_probs=True)
        return out, lse, *torch.autograd.grad(out, inputs, out.detach())

    first = compute(0)
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda i: all(map(torch.equal, first, compute(i))), range(repeats)))


def test_empty_batch():
    x = random(0, 4, 2, 8)
    flash_attn_func(x, x, x).sum().backward()
    assert x.grad.shape == x.shape


def test_works_inside_a_compiled_function():
    def function(x):
        return flash_attn_func(x * 2, x, x, causal=True) + 1

    x = random(1, 20, 2, 8)
    compiled, plain = torch.compile(function, backend="aot_eager")(x), function(x)
    assert torch.equal(compiled, plain)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (compiled, plain)))
