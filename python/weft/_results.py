"""What the calls give. inference.proto describes each field under the same name."""

import math
from dataclasses import dataclass, field
from typing import Generic, Literal, cast

from pydantic import BaseModel, ValidationError
from typing_extensions import TypeVar

from weft._errors import ParseError
from weft._messages import Message, ToolCall

Parsed = TypeVar("Parsed", bound=BaseModel, default=BaseModel)
FinishReason = Literal["stop", "length", "tool_calls"]


@dataclass(frozen=True, slots=True)
class Logprob:
    """How likely a token was, before any sampling setting."""

    token_id: int
    logprob: float
    bytes: bytes
    rank: int
    top: tuple["Logprob", ...]


@dataclass(frozen=True)
class Choice(Generic[Parsed]):
    """One continuation of the prompt or, in a chunk, what is new of it."""

    index: int
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    token_ids: tuple[int, ...] = ()
    logprobs: tuple[Logprob, ...] = ()
    finish_reason: FinishReason | None = None
    stop_string: str = ""
    _schema: type[BaseModel] | None = field(default=None, repr=False, compare=False)

    @property
    def parsed(self) -> Parsed:
        """The text, as an instance of the request's `schema`."""
        if self._schema is None:
            raise ParseError("only the whole reply to a request with a `schema` can be parsed")
        try:
            return cast(Parsed, self._schema.model_validate_json(self.text))
        except ValidationError as error:
            raise ParseError(
                f"the text, whose finish_reason is {self.finish_reason!r}, does not fit: {error}"
            ) from error

    @property
    def message(self) -> Message:
        """The assistant's turn, to append to the conversation."""
        message: Message = {"role": "assistant", "content": self.text}
        if self.reasoning:
            message["reasoning"] = self.reasoning
        if self.tool_calls:
            message["tool_calls"] = self.tool_calls
        return message


@dataclass(frozen=True)
class Chunk(Generic[Parsed]):
    """What is new in a stream. Its properties are those of the choice with index 0."""

    choices: tuple[Choice[Parsed], ...]
    prompt_logprobs: tuple[Logprob, ...]
    seed: int
    fingerprint: str
    template_time: int = field(compare=False)
    request_id: str = field(compare=False)

    @property
    def _first(self) -> Choice[Parsed]:
        return next((choice for choice in self.choices if choice.index == 0), Choice(0))

    @property
    def text(self) -> str:
        return self._first.text

    @property
    def reasoning(self) -> str:
        return self._first.reasoning

    @property
    def tool_calls(self) -> tuple[ToolCall, ...]:
        return self._first.tool_calls

    @property
    def token_ids(self) -> tuple[int, ...]:
        return self._first.token_ids

    @property
    def logprobs(self) -> tuple[Logprob, ...]:
        return self._first.logprobs

    @property
    def finish_reason(self) -> FinishReason | None:
        return self._first.finish_reason


@dataclass(frozen=True, slots=True)
class Usage:
    """What a request came to, in tokens."""

    prompt_tokens: int
    completion_tokens: int
    reasoning_tokens: int
    cached_tokens: int = field(compare=False)


@dataclass(frozen=True)
class Reply(Chunk[Parsed]):
    """A stream's chunks, joined. `==` ignores the id, the time and what came from the cache."""

    usage: Usage
    # For `rescore`. It is serialized so that a reply can be pickled.
    _request: bytes = field(repr=False, compare=False)

    @property
    def parsed(self) -> Parsed:
        return self._first.parsed

    @property
    def message(self) -> Message:
        return self._first.message


@dataclass(frozen=True, slots=True)
class Score:
    """How likely each token of a continuation is, after `prompt_token_ids`."""

    prompt_token_ids: tuple[int, ...]
    logprobs: tuple[Logprob, ...]
    fingerprint: str

    @property
    def total(self) -> float:
        """The log probability of the whole continuation."""
        return math.fsum(entry.logprob for entry in self.logprobs)


@dataclass(frozen=True, slots=True)
class Adapter:
    """A LoRA adapter that is being served."""

    name: str
    fingerprint: str
    rank: int
    bytes: int


@dataclass(frozen=True, slots=True)
class Model:
    """The served model and its limits."""

    name: str
    architecture: str
    weights: str
    device: str
    fingerprint: str
    context_limit: int
    vocabulary_size: int
    kv_cache_tokens: int
    weight_bytes: int
    kv_cache_bytes: int
    has_chat_template: bool
    server_version: str
    adapters: tuple[Adapter, ...]
