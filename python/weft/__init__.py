"""A typed client for the Weft inference server."""

from weft._async_client import AsyncClient, AsyncStream
from weft._client import Client, Stream
from weft._connection import Tls
from weft._errors import (
    AccessError,
    DeadlineError,
    InvalidRequestError,
    NotFoundError,
    OverloadedError,
    ParseError,
    PreconditionError,
    UnavailableError,
    WeftError,
)
from weft._messages import Message, Tool, ToolCall
from weft._results import Adapter, Choice, Chunk, Logprob, Model, Reply, Score, Usage
from weft._settings import ChatSettings, GenerateSettings, Prompt

__all__ = [
    "AccessError",
    "Adapter",
    "AsyncClient",
    "AsyncStream",
    "ChatSettings",
    "Choice",
    "Chunk",
    "Client",
    "DeadlineError",
    "GenerateSettings",
    "InvalidRequestError",
    "Logprob",
    "Message",
    "Model",
    "NotFoundError",
    "OverloadedError",
    "ParseError",
    "PreconditionError",
    "Prompt",
    "Reply",
    "Score",
    "Stream",
    "Tls",
    "Tool",
    "ToolCall",
    "UnavailableError",
    "Usage",
    "WeftError",
]
