"""Follows a reply across broken streams."""

from collections import Counter, defaultdict
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Generic, TypeVar

from weft import _pb as pb
from weft._messages import ToolCall
from weft._responses import read, read_choice, read_logprobs
from weft._results import Choice, Chunk, Logprob, Parsed, Reply, Usage

Piece = TypeVar("Piece", str, tuple[int, ...], tuple[Logprob, ...])


class Transcript(Generic[Parsed]):
    """What has been delivered of a reply, and how to ask for exactly the rest.

    A server resumes only a single choice, and only after the prompt's logprobs. Otherwise it is
    asked for the same reply again, and what was delivered is dropped. The new chunks may be cut
    at other places, so that is counted for each field.
    """

    def __init__(self, request: pb.GenerateRequest, schema: type[Parsed] | None) -> None:
        self._request = request
        self._schema = schema
        self._deltas: defaultdict[int, list[Choice[Parsed]]] = defaultdict(list)
        self._prompt_logprobs: list[Logprob] = []
        self._delivered: Counter[Hashable] = Counter()
        self._repeats: Counter[Hashable] = Counter()
        self._usage: Usage | None = None

    @property
    def is_whole(self) -> bool:
        return self._usage is not None

    def ask(self) -> bytes:
        """The request for the rest. What `receive` gets next must be the stream that answers it."""
        rest = pb.GenerateRequest()
        rest.CopyFrom(self._request)
        if self._request.n <= 1 and self._deltas:
            for delta in self._deltas[0]:
                rest.resume_token_ids.extend(delta.token_ids)
            self._repeats = Counter()
        else:
            self._repeats = self._delivered.copy()
        return rest.SerializeToString()

    def receive(self, message: bytes) -> Chunk[Parsed] | None:
        """What is new in a message of the stream, if anything is."""
        response = pb.GenerateResponse.FromString(message)
        if response.HasField("seed"):
            self._request.request_id = response.request_id
            self._request.sampling.seed = response.seed
            self._request.template_time = response.template_time
            self._request.expected_fingerprint = response.fingerprint
        if response.HasField("usage"):
            self._usage = read(Usage, response.usage)
        prompt_logprobs = self._new("prompt", read_logprobs(response.prompt_logprobs))
        self._prompt_logprobs += prompt_logprobs
        deltas = (self._new_of_choice(read_choice(choice)) for choice in response.choices)
        news = tuple(delta for delta in deltas if delta != Choice(delta.index))
        for delta in news:
            self._deltas[delta.index].append(delta)
        return Chunk(news, prompt_logprobs, **self._origin()) if news or prompt_logprobs else None

    def reply(self) -> Reply[Parsed]:
        assert self._usage is not None
        return Reply(
            tuple(self._join(self._deltas[index]) for index in sorted(self._deltas)),
            tuple(self._prompt_logprobs),
            **self._origin(),
            usage=self._usage,
            _request=self._request.SerializeToString(),
        )

    def _origin(self) -> dict[str, Any]:
        return {
            "seed": self._request.sampling.seed,
            "fingerprint": self._request.expected_fingerprint,
            "template_time": self._request.template_time,
            "request_id": self._request.request_id,
        }

    def _new(self, key: Hashable, piece: Piece) -> Piece:
        """What has not been delivered of the next piece of the field that `key` stands for."""
        if not piece:
            return piece
        repeated = min(self._repeats[key], len(piece))
        self._repeats[key] -= repeated
        self._delivered[key] += len(piece) - repeated
        return piece[repeated:]

    def _new_of_choice(self, delta: Choice[Parsed]) -> Choice[Parsed]:
        index = delta.index
        if (earlier := self._deltas.get(index)) and earlier[-1].finish_reason:
            return Choice(index)
        calls = (self._new_of_call(index, call) for call in delta.tool_calls)
        return replace(
            delta,
            text=self._new((index, "text"), delta.text),
            reasoning=self._new((index, "reasoning"), delta.reasoning),
            tool_calls=tuple(call for call in calls if call.id or call.name or call.arguments),
            token_ids=self._new((index, "token_ids"), delta.token_ids),
            logprobs=self._new((index, "logprobs"), delta.logprobs),
        )

    def _new_of_call(self, choice: int, call: ToolCall) -> ToolCall:
        return ToolCall(
            id=self._new((choice, call.index, "id"), call.id),
            name=self._new((choice, call.index, "name"), call.name),
            arguments=self._new((choice, call.index, "arguments"), call.arguments),
            index=call.index,
        )

    def _join(self, deltas: list[Choice[Parsed]]) -> Choice[Parsed]:
        calls: defaultdict[int, list[ToolCall]] = defaultdict(list)
        for delta in deltas:
            for call in delta.tool_calls:
                calls[call.index].append(call)
        return replace(
            deltas[-1],
            text="".join(delta.text for delta in deltas),
            reasoning="".join(delta.reasoning for delta in deltas),
            tool_calls=tuple(
                replace(pieces[0], arguments="".join(piece.arguments for piece in pieces))
                for pieces in calls.values()
            ),
            token_ids=tuple(token for delta in deltas for token in delta.token_ids),
            logprobs=tuple(entry for delta in deltas for entry in delta.logprobs),
            _schema=self._schema,
        )
