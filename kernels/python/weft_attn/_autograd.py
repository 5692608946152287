"""The one differentiable operation behind the six functions that have a backward pass."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ._library import Settings, checked, run, with_contiguous_rows


def _outputs(queries: Tensor, packed: bool, ragged: bool) -> dict[str, Tensor]:
    """Makes no assumption about the queries' shape, which the library has yet to check."""
    shape = queries.shape[:-3] + queries.shape[-2:] if packed else queries.shape
    lse_shape = (*shape[: 0 if ragged else 1], *reversed(shape[-3:-1])) or (0,)
    return {
        "out": queries.new_empty(shape),
        "lse": queries.new_empty(lse_shape, dtype=torch.float32),
    }


class _Attention(torch.autograd.Function):  # type: ignore[misc, unused-ignore]
    @staticmethod
    def forward(
        ctx: Any, settings: Settings, names: list[str], probabilities: bool, *given: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        tensors = dict(zip(names, given, strict=True))
        ragged = "cu_seqlens_q" in tensors
        outputs = _outputs(given[0], names[0] == "qkv", ragged)
        out, lse = outputs.values()
        if probabilities and out.dim() == (3 if ragged else 4):
            if ragged:
                batch = len(tensors["cu_seqlens_q"]) - 1
                shape = batch, out.shape[1], settings.max_seqlen_q, settings.max_seqlen_k
            else:
                keys = given[0 if names[0] == "qkv" else 1]
                shape = *lse.shape, keys.shape[min(1, keys.dim() - 1)]
            outputs["probabilities"] = out.new_empty([max(extent, 0) for extent in shape])
        run("forward", settings, tensors | outputs)

        weights = outputs["probabilities"] if "probabilities" in outputs else out.new_empty(0)
        ctx.settings, ctx.names = settings, names
        ctx.save_for_backward(*given, out, lse)
        ctx.mark_non_differentiable(weights)
        ctx.set_materialize_grads(False)
        return out, lse, weights

    @staticmethod
    @once_differentiable  # type: ignore[untyped-decorator, unused-ignore]
    def backward(ctx: Any, dout: Tensor | None, *_: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors = dict(zip([*ctx.names, "out", "lse"], ctx.saved_tensors, strict=True))
        if "block_table" in tensors:
            raise NotImplementedError("block_table: paged keys and values have no backward pass")
        gradients = {
            f"d{name}": tensor.new_empty(tensor.shape)
            for name, tensor in tensors.items()
            if name in ("q", "k", "v", "kv", "qkv")
        }
        dout = torch.zeros_like(tensors["out"]) if dout is None else with_contiguous_rows(dout)
        run("backward", ctx.settings, tensors | gradients | {"dout": dout})
        return None, None, None, *(gradients.get(f"d{name}") for name in ctx.names)


def attend(
    settings: Settings,
    return_attn_probs: bool,
    required: Mapping[str, Tensor],
    **optional: Tensor | None,
) -> Any:
    """`required` starts with the queries, and goes on with the keys."""
    tensors = checked(required, optional)
    drops = settings.dropout_p > 0
    if drops:
        if next(iter(tensors.values())).is_cuda and torch.cuda.is_current_stream_capturing():
            raise NotImplementedError("dropout_p: a CUDA graph would replay one mask for ever")
        settings.seed = int(torch.randint(2**63 - 1, (), device="cpu"))
    out, lse, weights = _Attention.apply(
        settings,
        list(tensors),
        return_attn_probs and drops,
        *map(with_contiguous_rows, tensors.values()),
    )
    return (out, lse, weights) if return_attn_probs else out


def attend_to_cache(
    settings: Settings, required: Mapping[str, Tensor], **optional: Tensor | None
) -> tuple[Tensor, Tensor]:
    """Gives the output and the log-sum-exp."""
    tensors = {
        name: tensor if name.endswith("_cache") else with_contiguous_rows(tensor)
        for name, tensor in checked(required, optional).items()
    }
    outputs = _outputs(tensors["q"], packed=False, ragged=False)
    run("cache", settings, tensors | outputs)
    return outputs["out"], outputs["lse"]
