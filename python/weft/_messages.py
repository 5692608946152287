"""The parts of a conversation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Required, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, with_config
from typing_extensions import TypedDict

from weft._errors import ParseError

Arguments = TypeVar("Arguments", bound=BaseModel)


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A call that the model made or, in a chunk, what is new of the call with this `index`."""

    id: str
    name: str
    arguments: str
    index: int = 0

    def parse(self, schema: type[Arguments]) -> Arguments:
        """The arguments, as an instance of a pydantic model."""
        try:
            return schema.model_validate_json(self.arguments)
        except ValidationError as error:
            raise ParseError(f"the arguments of {self.name} do not fit: {error}") from error

    def result(self, content: str) -> "Message":
        """The message that answers this call."""
        return {"role": "tool", "tool_call_id": self.id, "content": content}


@with_config(ConfigDict(extra="forbid"))
class Message(TypedDict, total=False):
    """One turn of a conversation."""

    role: Required[str]
    content: str
    name: str
    reasoning: str
    tool_calls: Sequence[ToolCall]
    tool_call_id: str


@with_config(ConfigDict(extra="forbid"))
class Tool(TypedDict, total=False):
    """A function that the model may call. `parameters` is a JSON schema or a pydantic model."""

    name: Required[str]
    description: str
    parameters: Mapping[str, Any] | type[BaseModel]
    strict: bool
