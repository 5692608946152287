"""Turns the proto's responses into results."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any, TypeVar

from weft import _pb as pb
from weft._messages import ToolCall
from weft._results import Choice, FinishReason, Logprob

Result = TypeVar("Result")

_FINISH_REASONS: dict[int, FinishReason] = {
    pb.FINISH_REASON_STOP: "stop",
    pb.FINISH_REASON_LENGTH: "length",
    pb.FINISH_REASON_TOOL_CALLS: "tool_calls",
}


def read(kind: type[Result], message: object, **converted: object) -> Result:
    """Fills a dataclass from the message's fields of the same names."""
    described: Any = kind
    return kind(
        **{each.name: getattr(message, each.name) for each in fields(described)} | converted
    )


def read_logprobs(entries: Iterable[pb.Logprob]) -> tuple[Logprob, ...]:
    return tuple(
        Logprob(entry.token_id, entry.logprob, entry.bytes, entry.rank, read_logprobs(entry.top))
        for entry in entries
    )


def read_choice(choice: pb.Choice) -> Choice[Any]:
    return Choice(
        index=choice.index,
        text=choice.text,
        reasoning=choice.reasoning,
        tool_calls=tuple(read(ToolCall, call) for call in choice.tool_calls),
        token_ids=tuple(choice.token_ids),
        logprobs=read_logprobs(choice.logprobs),
        finish_reason=_FINISH_REASONS.get(choice.finish_reason),
        stop_string=choice.stop_string,
    )
