"""Times weft_attn against PyTorch's scaled_dot_product_attention, causal, in alternating runs.

Each library gets the memory layout that it prefers. PyTorch pads the ragged batch on the right,
which needs no mask when attention is causal. On CUDA it is held to its FlashAttention 2 kernels.
"""

import argparse
import functools
import statistics
import time
from collections.abc import Callable
from contextlib import nullcontext
from itertools import accumulate

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention
from weft_attn import flash_attn_func, flash_attn_varlen_func

RAGGED = [1024, 96, 640, 224, 512, 48, 768, 320]  # 44% of the padded batch.
Run = tuple[Callable[..., Tensor], list[Tensor]]


def timed(function: Callable[[], object], device: str) -> float:
    """In milliseconds. Several calls on a GPU, so that launches overlap."""
    calls, wait = (10, torch.cuda.synchronize) if device == "cuda" else (1, lambda: None)
    wait()
    start = time.perf_counter()
    for _ in range(calls):
        function()
    wait()
    return (time.perf_counter() - start) * 1000 / calls


def compare(label: str, runs: list[Run], device: str, rounds: int) -> None:
    forwards: list[Callable[[], object]] = []
    backwards: list[Callable[[], object]] = []
    for function, inputs in runs:
        out = function(*inputs)
        forwards.append(functools.partial(function, *inputs))
        backwards.append(
            functools.partial(
                torch.autograd.grad, out, inputs, torch.randn_like(out), retain_graph=True
            )
        )
    cells = []
    for functions in (forwards, backwards):
        times = [[timed(function, device) for function in functions] for _ in range(rounds)]
        ours, theirs = map(statistics.median, zip(*times, strict=True))
        cells += [f"{ours:.2f}", f"{theirs:.2f}", f"{theirs / ours:.2f}"]
    print(f"| {label} | {' | '.join(cells)} |", flush=True)


def contenders(lengths: list[int], heads: int, size: int, dtype: str, device: str) -> list[Run]:
    def inputs(*shape: int) -> list[Tensor]:
        kind = getattr(torch, dtype)
        return [torch.randn(shape, dtype=kind, device=device, requires_grad=True) for _ in range(3)]

    batch, longest = len(lengths), max(lengths)
    sdpa = functools.partial(scaled_dot_product_attention, is_causal=True)
    theirs = sdpa, inputs(batch, heads, longest, size)
    if min(lengths) == longest:
        dense = functools.partial(flash_attn_func, causal=True)
        return [(dense, inputs(batch, longest, heads, size)), theirs]
    cu = torch.tensor([0, *accumulate(lengths)], dtype=torch.int32, device=device)

    def ragged(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        return flash_attn_varlen_func(q, k, v, cu, cu, longest, longest, causal=True)

    return [(ragged, inputs(sum(lengths), heads, size)), theirs]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--dtypes", nargs="+", default=["float32", "bfloat16"])
    parser.add_argument("--head-sizes", nargs="+", type=int, default=[64, 128])
    parser.add_argument("--tokens", nargs="+", type=int, default=[512, 1024, 2048, 4096])
    parser.add_argument("--heads", type=int, default=4)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()

    print(f"PyTorch {torch.__version__}, {torch.get_num_threads()} threads; medians in ms\n")
    print("| Type | D | Tokens | Forward | PyTorch | Ratio | Backward | PyTorch | Ratio |")
    print("|---|--:|--:|--:|--:|--:|--:|--:|--:|")
    batches = {str(tokens): [tokens] for tokens in args.tokens} | {"ragged": RAGGED}
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION) if args.device == "cuda" else nullcontext():
        for dtype in args.dtypes:
            for size in args.head_sizes:
                for name, lengths in batches.items():
                    runs = contenders(lengths * args.batch, args.heads, size, dtype, args.device)
                    compare(f"{dtype} | {size} | {name}", runs, args.device, args.rounds)


if __name__ == "__main__":
    main()
