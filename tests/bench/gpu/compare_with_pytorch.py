"""Times PyTorch on the cases that gpu_kernels_bench wrote, and prints both.

    compare_with_pytorch.py CASES.jsonl

PyTorch runs its f16 matmul, with no epilogue, and its FlashAttention 2 over contiguous keys and
values, with no rotary and no cache append. As in Weft's benchmark, an operation is replayed in a
graph over buffers of four times the L2 cache.
"""

import json
import math
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

import torch
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

STEP_SECONDS = 4e-3
TIMED_STEPS = 7

Operation = Callable[[], object]


def noise(*shape: int) -> torch.Tensor:
    return torch.empty(shape, dtype=torch.float16, device="cuda").uniform_(-1, 1)


def copies_of(size: int) -> int:
    return math.ceil(4 * int(torch.cuda.get_device_properties(0).L2_cache_size) / size)


def time_graph(operations: list[Operation]) -> float:
    """The median time of one of the operations, when all are replayed in turn."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for operation in operations:
            operation()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(TIMED_STEPS + 1)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    steps = [float(events[i].elapsed_time(events[i + 1])) for i in range(TIMED_STEPS)]
    return statistics.median(steps) / 1e3 / len(operations)


def time_operations(operations: list[Operation]) -> float:
    operations[0]()  # Libraries set themselves up on a first call, which a graph cannot record.
    rounds = math.ceil(STEP_SECONDS / (time_graph(operations) * len(operations)))
    return time_graph(operations * rounds)


def time_matmuls(rows: int, *sizes: int) -> float:
    """`sizes` is the inputs and the outputs of each matmul in turn."""
    shapes = list(zip(sizes[::2], sizes[1::2], strict=True))
    activations = [noise(rows, inputs) for inputs, _ in shapes]

    def make() -> Operation:
        weights = [noise(outputs, inputs) / math.sqrt(inputs) for inputs, outputs in shapes]
        return lambda: [functional.linear(x, w) for x, w in zip(activations, weights, strict=True)]

    size = sum(2 * inputs * outputs for inputs, outputs in shapes)
    return time_operations([make() for _ in range(copies_of(size))])


def time_attention(
    sequences: int, tokens: int, context: int, heads: int, kv_heads: int, head_size: int
) -> float:
    def by_head(length: int, count: int) -> torch.Tensor:
        return noise(sequences, length, count, head_size).transpose(1, 2)

    queries = by_head(tokens, heads)

    def make() -> Operation:
        keys, values = by_head(context, kv_heads), by_head(context, kv_heads)
        return lambda: functional.scaled_dot_product_attention(
            queries, keys, values, is_causal=tokens > 1, enable_gqa=True
        )

    size = 4 * sequences * context * kv_heads * head_size
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return time_operations([make() for _ in range(copies_of(size))])


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: compare_with_pytorch.py CASES.jsonl")
    print(f"{'PyTorch ' + torch.__version__:52} {'Weft us':>10} {'its us':>10} {'speed-up':>9}")
    for line in Path(sys.argv[1]).read_text().splitlines():
        case = json.loads(line)
        if "matmul" in case:
            theirs = time_matmuls(*case["matmul"])
        else:
            theirs = time_attention(*case["attention"])
        ours = case["seconds"]
        print(f"{case['name']:52} {ours * 1e6:10.1f} {theirs * 1e6:10.1f} {theirs / ours:9.2f}")


if __name__ == "__main__":
    main()
