"""The keyword arguments of the calls. inference.proto describes each under the same name."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, with_config
from typing_extensions import TypedDict

from weft._messages import Message, Tool

# With a union of two sequences, mypy would not see a literal list of dicts as messages.
Prompt = str | Sequence[int | Message]


class TemplateSettings(TypedDict, total=False):
    """What the chat template is given besides the messages."""

    tools: Sequence[Tool | type[BaseModel]]
    tool_choice: Literal["auto", "none", "required"]
    # The proto's `tool_choice.names`.
    allowed_tools: Sequence[str]
    parallel_tool_calls: bool
    reasoning_effort: Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
    template_variables: Mapping[str, Any]
    continue_final_message: bool


@with_config(ConfigDict(extra="forbid"))
class TokenizeSettings(TemplateSettings, total=False):
    template_time: int


class SamplingSettings(TypedDict, total=False):
    temperature: float
    top_k: int
    top_p: float
    min_p: float
    seed: int
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    logit_bias: Mapping[int, float]


class ConstraintSettings(TypedDict, total=False):
    json_schema: Mapping[str, Any]
    json_object: bool
    regex: str
    choices: Sequence[str]
    grammar: str


@with_config(ConfigDict(extra="forbid"))
class RequestSettings(TypedDict, total=False):
    """What generating and scoring have in common."""

    model: str
    request_id: str
    top_logprobs: int
    expected_fingerprint: str
    priority: int
    cache_salt: str


@with_config(ConfigDict(extra="forbid"))
class ScoreSettings(RequestSettings, TokenizeSettings):
    pass


class GenerateSettings(RequestSettings, SamplingSettings, ConstraintSettings, total=False):
    max_tokens: int
    min_tokens: int
    stop: Sequence[str]
    stop_token_ids: Sequence[int]
    ignore_eos: bool
    n: int
    logprobs: bool
    prompt_logprobs: bool
    resume_token_ids: Sequence[int]


@with_config(ConfigDict(extra="forbid"))
class ChatSettings(GenerateSettings, TokenizeSettings):
    pass
