"""The seven functions against PyTorch, over a seeded sample of FlashAttention's test grid."""

import random
from itertools import accumulate

import pytest
import torch
import weft_attn
from naive import assert_error_rule, attend, dtypes, on_devices, slack_for, wider

HEAD_SIZES = [32, 40, 59, 64, 80, 96, 111, 128, 160, 192, 224, 256]
PACKED = [97, 128, 200, 257, 384, 512, 768, 1024, 1025, 2048]
GENERAL = [(113, 203), (128, 217), (113, 211), (108, 256), (256, 512), (1024, 1024), (1023, 1024)]
GENERAL += [(2048, 2048), (1, 147), (1, 239), (3, 799), (127, 513), (64, 2048), (16, 20000)]
CACHED = [(1, 128), (1, 339), (3, 1024), (64, 800), (64, 256), (3, 799), (64, 2048), (128, 128)]
CACHED += [(16, 20000), (1, 131072)]


def draw_heads(draw, device, scores, grouped=True):
    """Gives the batch, H and Hk. On the CPU, long sequences come in fewer copies."""
    if device == "cpu" and scores > 300_000:
        return 1, 2, draw.choice([1, 2]) if grouped else 2
    return draw.randint(1, 4), 6, draw.choice([1, 2, 6]) if grouped else 6


def draw_options(draw, keys):
    window = (draw.randrange(keys), draw.randrange(keys)) if draw.random() < 0.4 else (-1, -1)
    return {"causal": draw.random() < 0.5, "window_size": window}


def int32(values, device):
    return torch.tensor(values, dtype=torch.int32, device=device)


@on_devices
@pytest.mark.parametrize("seed", range(60))
def test_forward_and_backward(device, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    packing, ragged = ["", "kvpacked_", "qkvpacked_"][seed % 3], seed // 3 % 2 == 1
    dtype, size = draw.choice(dtypes(device)), draw.choice(HEAD_SIZES)
    whole = packing == "qkvpacked_"
    sq, sk = [draw.choice(PACKED)] * 2 if whole else draw.sample(draw.choice(GENERAL), 2)
    sk = max(sk, 3)  # With one key, naive attention has no error to compare with.
    batch, heads, kv_heads = draw_heads(draw, device, sq * sk, grouped=not whole)
    lengths = [(sq, sk)] * batch
    if ragged:
        lengths = [(sq, sk), (0, 0), (0, 5), (5, 0), (1, 1)]
        lengths += [
            (draw.randint(0, sq) >> shift, draw.randint(0, sk) >> shift) for shift in (1, 4)
        ]
        lengths = [(k if whole else q, k) for q, k in draw.sample(lengths, len(lengths))]
        sq, sk = map(max, zip(*lengths, strict=True))
    cu_q, cu_k = ([0, *accumulate(side)] for side in zip(*lengths, strict=True))
    options = draw_options(draw, sk)
    options |= {"softcap": draw.choice([0, 0, 50.0]), "dropout_p": draw.choice([0, 0.17])}
    slopes = torch.rand(len(lengths), heads, device=device) * 0.3 if draw.random() < 0.4 else None

    q, dout = torch.randn(2, cu_q[-1], heads, size, device=device).to(dtype)
    k, v = torch.randn(2, cu_k[-1], kv_heads, size, device=device).to(dtype)
    inputs = [x.requires_grad_() for x in (q * (options["softcap"] or 1), k.clone(), v.clone())]
    apart = {"": 3, "kvpacked_": 1, "qkvpacked_": 0}[packing]
    arguments = inputs[:apart] + ([torch.stack(inputs[apart:], 1)] if packing else [])
    if not ragged:
        arguments = [x.unflatten(0, (batch, -1)) for x in arguments]
    elif whole:
        arguments += [int32(cu_k, device), sk]
    else:
        arguments += [int32(cu_q, device), int32(cu_k, device), sq, sk]
    function = getattr(weft_attn, f"flash_attn_{'varlen_' * ragged}{packing}func")
    out, lse, weights = function(*arguments, **options, alibi_slopes=slopes, return_attn_probs=True)
    if not ragged:
        out, lse = out.flatten(0, 1), lse.transpose(0, 1).flatten(1)
    got = [out, lse, *torch.autograd.grad(out, inputs, dout)]

    def naive(precision):
        q, k, v = (x.to(precision) for x in inputs)
        outs, lses = zip(
            *(
                attend(
                    q[cu_q[b] : cu_q[b + 1]],
                    k[cu_k[b] : cu_k[b + 1]],
                    v[cu_k[b] : cu_k[b + 1]],
                    weights[b, :, :rows, :columns].signbit() if options["dropout_p"] else None,
                    slopes=None if slopes is None else slopes[b],
                    **options,
                )
                for b, (rows, columns) in enumerate(lengths)
            ),
            strict=True,
        )
        out = torch.cat(outs)
        return out, torch.cat(lses, 1), *torch.autograd.grad(out, inputs, dout.to(precision))

    names, times = ["out", "lse", "dq", "dk", "dv"], [2, 2] + [2 if whole else 3] * 3
    for row in zip(names, got, naive(wider(dtype)), naive(dtype), times, strict=True):
        assert_error_rule(*row, slack_for(dtype, row[2]))
    if not options["dropout_p"]:
        assert weights.numel() == 0
    elif (seen := weights[weights != 0]).numel() > 20_000:
        assert (seen < 0).float().mean().item() == pytest.approx(0.17, abs=0.01)


def rotate(x, cos, sin, interleaved):
    """x is [S, H, D], and cos and sin are [S, pairs]."""
    pairs, turned = cos.shape[1], x.clone()
    halves = (slice(0, pairs), slice(pairs, 2 * pairs))
    a, b = (slice(0, 2 * pairs, 2), slice(1, 2 * pairs, 2)) if interleaved else halves
    x, cos, sin = x.float(), cos[:, None].float(), sin[:, None].float()
    turned[..., a] = x[..., a] * cos - x[..., b] * sin
    turned[..., b] = x[..., b] * cos + x[..., a] * sin
    return turned


@on_devices
@pytest.mark.parametrize("seed", range(20))
def test_cache(device, seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    sq, capacity = CACHED[seed % len(CACHED)]
    dtype = draw.choice(dtypes(device))
    size = draw.choice([32, 59, 64, 80, 128, 256] if capacity < 20000 else [32, 59])
    batch, heads, kv_heads = draw_heads(draw, device, 16 * capacity)
    new = draw.choice([0, sq, draw.randint(1, sq)])
    page = draw.choice([0, 0, 16, 48, 256])
    capacity = -(-capacity // page) * page if page else capacity
    before = [
        draw.randint(0 if new else 1, capacity - sq) if capacity > sq else 0 for _ in range(batch)
    ]
    before[0] = capacity - sq if new else capacity
    pads = [0 if page else draw.randint(0, length // 2) for length in before]
    options = draw_options(draw, capacity)
    slopes = torch.rand(heads, device=device) * 0.3 if draw.random() < 0.4 else None

    q = torch.randn(batch, sq, heads, size, device=device).to(dtype)
    kv = torch.randn(2, batch, new, kv_heads, size, device=device).to(dtype)
    expected = torch.randn(2, batch, capacity, kv_heads, size, device=device).to(dtype)
    for b in range(batch):
        expected[:, b, : pads[b]] = expected[:, b, before[b] :] = torch.nan
    units = expected.view(2, -1, page or capacity, kv_heads, size)
    table = torch.randperm(units.shape[1], device=device)
    caches = units[:, table.argsort()]
    arguments = {"k": kv[0], "v": kv[1]} if new else {}
    if page:
        arguments["block_table"] = table.view(batch, -1).int()
    else:
        arguments |= {"cache_batch_idx": table.int(), "cache_leftpad": int32(pads, device)}
    angles = torch.rand(capacity, draw.choice([0, 1, 2]) * size // 32 * 8, device=device) * 6.28
    cos, sin, interleaved = angles.cos().to(dtype), angles.sin().to(dtype), draw.random() < 0.5
    if new and angles.numel():
        arguments |= {"rotary_cos": cos, "rotary_sin": sin, "rotary_interleaved": interleaved}

    out, lse = weft_attn.flash_attn_with_kvcache(
        q,
        *caches,
        cache_seqlens=int32(before, device),
        alibi_slopes=slopes,
        num_splits=draw.choice([0, 1, 5]),
        return_softmax_lse=True,
        **arguments,
        **options,
    )

    advance = options["causal"] or options["window_size"] != (-1, -1)
    for b, start in enumerate(before if new else []):
        at = start + torch.arange(sq, device=device) * advance
        q[b] = rotate(q[b], cos[at], sin[at], interleaved)
        at = slice(start, start + new)
        expected[0, b, at] = rotate(kv[0, b], cos[at], sin[at], interleaved)
        expected[1, b, at] = kv[1, b]
    torch.testing.assert_close(caches[0, table], units[0], rtol=1e-3, atol=1e-3, equal_nan=True)
    torch.testing.assert_close(caches[1, table], units[1], rtol=0, atol=0, equal_nan=True)

    def naive(precision):
        seen = (expected[:, b, pads[b] : before[b] + new].to(precision) for b in range(batch))
        rows = [
            attend(q[b].to(precision), *x, slopes=slopes, **options) for b, x in enumerate(seen)
        ]
        return map(torch.stack, zip(*rows, strict=True))

    for row in zip(["out", "lse"], [out, lse], naive(wider(dtype)), naive(dtype), strict=True):
        assert_error_rule(*row, 3 if slopes is None else 5, max(1e-5, slack_for(dtype, row[2])))
