"""The client for asyncio."""

import asyncio
import os
from collections.abc import AsyncGenerator, Sequence
from functools import cached_property
from typing import Any, Generic, Self, Unpack

import grpc

from weft import _plans as plans
from weft._connection import DEFAULT_ADDRESS, DEFAULT_RETRIES, Connection, Tls
from weft._failover import Failover, Job, Plan, Result
from weft._messages import Message
from weft._requests import generate_request, require_messages, tokenize_request
from weft._results import Adapter, Chunk, Model, Parsed, Reply, Score
from weft._settings import (
    ChatSettings,
    GenerateSettings,
    Prompt,
    RequestSettings,
    ScoreSettings,
    TokenizeSettings,
)


class AsyncStream(Generic[Parsed]):
    """A reply's chunks. The first read sends the request, and closing ends the server's work."""

    def __init__(self, chunks: AsyncGenerator[Chunk[Parsed], None], job: Job[Reply[Parsed]]):
        self._chunks = chunks
        self._job = job

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk[Parsed]:
        return await anext(self._chunks)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._chunks.aclose()

    async def reply(self) -> Reply[Parsed]:
        """Reads what is left, and gives the whole reply."""
        async for _ in self:
            pass
        return self._job.result()


class AsyncClient:
    """The same as `Client`, for asyncio. It belongs to the event loop that first uses it."""

    def __init__(
        self,
        address: str | Sequence[str] = DEFAULT_ADDRESS,
        *,
        api_key: str | None = None,
        tls: Tls | None = None,
        timeout: float | None = None,
        retries: int = DEFAULT_RETRIES,
    ) -> None:
        self._connection = Connection(address, api_key, tls, timeout, retries)

    @cached_property
    def _channels(self) -> dict[str, Any]:
        # A channel is tied to the loop that runs when it is opened, and __init__ may have none.
        return self._connection.open_channels(grpc.aio)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()

    async def generate(
        self,
        prompt: str | Sequence[int],
        *,
        schema: type[Parsed] | None = None,
        **settings: Unpack[GenerateSettings],
    ) -> Reply[Parsed]:
        """Continues a text or some token ids."""
        return await self.stream(prompt, schema=schema, **settings).reply()

    async def chat(
        self,
        messages: Sequence[Message],
        *,
        schema: type[Parsed] | None = None,
        **settings: Unpack[ChatSettings],
    ) -> Reply[Parsed]:
        """Replies to a conversation."""
        return await self.stream(require_messages(messages), schema=schema, **settings).reply()

    def stream(
        self,
        prompt: Prompt,
        *,
        schema: type[Parsed] | None = None,
        **settings: Unpack[ChatSettings],
    ) -> AsyncStream[Parsed]:
        """Gives the reply of `generate` or `chat` as it is written."""
        request = generate_request(prompt, schema, settings)
        job = Job(plans.generate(self._failover(), request, schema))
        return AsyncStream(self._carry_out(job), job)

    async def score(
        self, prompt: Prompt, continuation: str | Sequence[int], **settings: Unpack[ScoreSettings]
    ) -> Score:
        """Gives the logprob of each token of a continuation."""
        return await self._run(plans.score(self._failover(), prompt, continuation, settings))

    async def rescore(
        self, reply: Reply[Any], choice: int = 0, **settings: Unpack[RequestSettings]
    ) -> Score:
        """Scores a choice after its own prompt, with its own `model` unless another is named."""
        return await self._run(plans.rescore(self._failover(), reply, choice, settings))

    async def tokenize(self, prompt: Prompt, **settings: Unpack[TokenizeSettings]) -> list[int]:
        """Gives exactly the tokens that the model would be fed."""
        return await self._run(plans.tokenize(self._failover(), tokenize_request(prompt, settings)))

    async def detokenize(
        self, token_ids: Sequence[int], *, skip_special_tokens: bool = False
    ) -> str:
        """Gives the text of some tokens."""
        return await self._run(plans.detokenize(self._failover(), token_ids, skip_special_tokens))

    async def get_model(self, model: str = "") -> Model:
        """Describes the served model, or the adapter of that name."""
        return await self._run(plans.get_model(self._failover(), model))

    async def load_adapter(
        self, name: str, path: str | os.PathLike[str], replace: bool = False
    ) -> dict[str, Adapter]:
        """Has every server load a folder of its own disk. Gives what each address loaded."""
        return await self._run(plans.load_adapter(self._failover(), name, path, replace))

    async def unload_adapter(self, name: str) -> None:
        """Has every server drop an adapter."""
        await self._run(plans.unload_adapter(self._failover(), name))

    def _failover(self) -> Failover:
        return Failover(self._connection)

    async def _run(self, plan: Plan[Result]) -> Result:
        job = Job(plan)
        async for _ in self._carry_out(job):
            pass
        return job.result()

    async def _carry_out(self, job: Job[Any]) -> AsyncGenerator[Chunk[Any], None]:
        for attempt in job:
            await asyncio.sleep(attempt.pause)
            call = attempt.start(self._channels[attempt.address], self._connection)
            try:
                async for message in call:
                    if chunk := attempt.receive(message):
                        yield chunk
            except grpc.RpcError as failure:
                attempt.failure = failure
            finally:
                call.cancel()
