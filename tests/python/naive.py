"""Attention with the whole matrix of scores, in PyTorch, and FlashAttention's error rule."""

import math

import pytest
import torch
import weft_attn

DEVICES = ["cpu"] + ["cuda"] * (torch.cuda.is_available() and weft_attn.built_with_cuda())
on_devices = pytest.mark.parametrize("device", DEVICES)


def dtypes(device):
    return [torch.float16, torch.bfloat16] + [torch.float32] * (device == "cpu")


def matmul(a, b):
    """Sums in f32, as PyTorch does for 16-bit types, but without its slow loops on some CPUs."""
    return (a.float() @ b.float()).to(a.dtype) if a.itemsize == 2 else a @ b


def attend(
    q,
    k,
    v,
    dropped=None,
    dropout_p=0.0,
    causal=False,
    window_size=(-1, -1),
    softcap=0.0,
    slopes=None,
):
    """One sequence, [S, H, D], with every step in the inputs' type. Gives out and lse [H, S]."""
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    scores = matmul(q.transpose(0, 1), (k / math.sqrt(q.shape[-1])).permute(1, 2, 0))
    if softcap:
        scores = torch.tanh(scores / softcap) * softcap
    ahead = torch.arange(len(k))[None] - torch.arange(len(k) - len(q), len(k))[:, None]
    ahead = ahead.to(q.device)
    if slopes is not None:
        scores = scores - slopes[:, None, None] * ahead.abs()
    left, right = window_size[0], 0 if causal else window_size[1]
    hidden = ((ahead < -left) & (left >= 0)) | ((ahead > right) & (right >= 0))
    blind = hidden.all(1, keepdim=True)
    scores = scores.masked_fill(hidden & ~blind, -math.inf)
    weights = scores.softmax(-1).to(q.dtype).masked_fill(blind, 0)
    if dropped is not None:
        weights = weights.masked_fill(dropped, 0)
    out = matmul(weights, (v / (1 - dropout_p)).transpose(0, 1)).transpose(0, 1)
    return out, scores.double().logsumexp(-1).float().masked_fill(blind[:, 0], math.inf)


def wider(dtype):
    return torch.float64 if dtype == torch.float32 else torch.float32


def assert_error_rule(name, got, exact, low, times, slack=0.0):
    assert (got.shape, got.dtype) == (low.shape, low.dtype), name
    assert torch.equal(got.isposinf(), exact.isposinf()), name
    finite = exact.isfinite()
    got, exact, low = (x.to(got.dtype)[finite].double() for x in (got, exact, low))
    error, naive_error = ((x - exact).abs().max().item() for x in (got, low))
    assert error <= times * naive_error + slack, name


def slack_for(dtype, exact):
    """The rule is made for 16-bit types. In f32 it gets 1e-5 of the largest value on top."""
    largest = exact[exact.isfinite()].abs().max().clamp(min=1).item()
    return 1e-5 * largest if dtype == torch.float32 else 0.0
