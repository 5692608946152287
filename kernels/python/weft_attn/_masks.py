"""Reads a transformers mask into what the kernels take, once for all the layers of a pass."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch import Tensor


@dataclass
class Runs:
    """Sequences among the tokens of a flattened batch."""

    cu_seqlens: Tensor
    longest: int
    tokens: Tensor | None = None  # Those that take part, if not all.

    @staticmethod
    def of_lengths(lengths: Tensor, tokens: Tensor | None = None) -> "Runs":
        cu_seqlens = torch.nn.functional.pad(lengths.cumsum(0), (1, 0)).int()
        return Runs(cu_seqlens, int(lengths.max()), tokens)

    @staticmethod
    def of_real_tokens(real: Tensor) -> "Runs":
        return Runs.of_lengths(real.sum(1), real.flatten().nonzero().flatten())

    @staticmethod
    def starting_at(starts: Tensor) -> "Runs":
        """Each row starts a sequence, as does each later token that `starts` [B, S - 1] marks."""
        firsts = torch.nn.functional.pad(starts, (1, 0), value=True).flatten()
        return Runs.of_lengths(torch.bincount(firsts.cumsum(0))[1:])


@dataclass
class Pattern:
    """Who sees whom. It travels through the model in the place of a mask."""

    causal: bool = False
    window: tuple[int, int] = (-1, -1)
    key_count: int | None = None  # A static cache has more slots than keys.
    runs: tuple[Runs, Runs] | None = None  # Of queries and keys, unless each row is one sequence.
    left_pads: Tensor | None = None  # If that is all that `runs` says.
    real: Tensor | None = None  # False for padding, if there is any.
    positions_read: bool = field(default=False, repr=False)

    ndim = 4  # So that transformers takes it for a finished mask.

    def __radd__(self, scores: object) -> NoReturn:
        raise NotImplementedError("weft_attn cannot serve a model that adds the mask to its scores")

    def add_rule(self, rule: Callable[..., Any], batch: int) -> None:
        """transformers composes a mask from closures. Any that is not known here is refused."""
        name = getattr(rule, "__qualname__", repr(rule)).partition(".")[0]
        held = inspect.getclosurevars(rule).nonlocals if inspect.isfunction(rule) else {}
        if name == "causal_mask_function":
            self.causal = True
        elif name == "and_masks":
            for part in held["mask_functions"]:
                self.add_rule(part, batch)
        elif name == "remap_positions_for_packed_sequence":
            self.add_rule(held["mask_function"], batch)
        elif name == "sliding_window_overlay" and self.window == (-1, -1):
            self.window = held["sliding_window"] - 1, -1
        elif name == "sliding_window_bidirectional_overlay" and self.window == (-1, -1):
            self.window = held["sliding_window"], held["sliding_window"]
        elif name == "packed_sequence_mask_function":
            runs = Runs.starting_at(held["packed_sequence_mask"].expand(batch, -1).diff() != 0)
            self.runs = runs, runs
        elif name != "bidirectional_mask_function":
            raise NotImplementedError(f"weft_attn cannot apply the mask function {name}")

    def add_padding(self, real: Tensor, query_count: int) -> None:
        """`real` [B, keys] is false for padding. Padding that is also a query gives zeros."""
        if bool(real.all()):
            return
        self.real = real
        windowed = self.window != (-1, -1)
        blocks = (real[:, 1:] & ~real[:, :-1]).sum(1) + real[:, 0]
        if windowed and bool((blocks > 1).any()):
            raise NotImplementedError(
                "weft_attn cannot apply a sliding window across padding between tokens; "
                "pad on the left"
            )
        if self.causal or windowed:
            queries = Runs.of_real_tokens(real[:, -query_count:])
        else:
            queries = Runs.of_lengths(torch.full_like(blocks, query_count))
        self.runs = queries, Runs.of_real_tokens(real)
        if bool((real[:, 1:] >= real[:, :-1]).all()):
            self.left_pads = (~real).sum(1).int()

    def add_positions(self, position_ids: Tensor, batch: int) -> None:
        """A position that falls back starts a sequence. Masks say so only without a cache."""
        if self.positions_read:
            return
        self.positions_read = True
        positions = position_ids.expand(batch, -1)
        starts = (positions.diff() < 0) | (positions[:, 1:] == 0)
        if self.real is not None:
            real = self.real.to(starts.device)
            if bool((starts & real[:, 1:] & (real.cumsum(1)[:, :-1] > 0)).any()):
                refuse_packing_with_padding("position_ids")
        elif self.runs is None and bool(starts.any()):
            runs = Runs.starting_at(starts)
            self.runs = runs, runs


def refuse_packing_with_padding(argument: str) -> NoReturn:
    raise NotImplementedError(
        f"weft_attn cannot apply both padding and sequences packed by {argument}; "
        "leave out attention_mask, and make the padding a sequence of its own"
    )


def read_mask(
    batch_size: int,
    kv_length: int,
    mask_function: Callable[..., Any],
    attention_mask: Tensor | Pattern | None = None,
    kv_offset: int = 0,
    **arguments: Any,
) -> Pattern:
    """An entry of transformers' AttentionMaskInterface."""
    if isinstance(attention_mask, Pattern):
        return attention_mask
    if "q_length" in arguments:
        query_count, first_query = arguments["q_length"], arguments.get("q_offset", 0)
    else:
        query_count, first_query = len(arguments["cache_position"]), arguments["cache_position"][0]
    pattern = Pattern()
    pattern.add_rule(mask_function, batch_size)
    if pattern.causal:
        kv_length = pattern.key_count = int(first_query + query_count - kv_offset)
    if attention_mask is not None:
        real = attention_mask[:, kv_offset : kv_offset + kv_length].bool()
        real = torch.nn.functional.pad(real, (0, kv_length - real.shape[1]))
        pattern.add_padding(real, query_count)
    return pattern
