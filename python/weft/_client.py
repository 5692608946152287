"""The client that blocks."""

import os
import time
from collections.abc import Generator, Sequence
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


class Stream(Generic[Parsed]):
    """A reply's chunks. The first read sends the request, and closing ends the server's work."""

    def __init__(self, chunks: Generator[Chunk[Parsed], None, None], job: Job[Reply[Parsed]]):
        self._chunks = chunks
        self._job = job

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk[Parsed]:
        return next(self._chunks)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._chunks.close()

    def reply(self) -> Reply[Parsed]:
        """Reads what is left, and gives the whole reply."""
        for _ in self:
            pass
        return self._job.result()


class Client:
    """Talks to one server or to several, and goes on at the next when one fails.

    `api_key` defaults to $WEFT_API_KEY. `timeout` is the seconds that a call may take with all its
    retries. `retries` is how often it goes round the servers again without getting anything new.
    Threads may share a client.
    """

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
        self._channels = self._connection.open_channels(grpc)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    def generate(
        self,
        prompt: str | Sequence[int],
        *,
        schema: type[Parsed] | None = None,
        **settings: Unpack[GenerateSettings],
    ) -> Reply[Parsed]:
        """Continues a text or some token ids."""
        return self.stream(prompt, schema=schema, **settings).reply()

    def chat(
        self,
        messages: Sequence[Message],
        *,
        schema: type[Parsed] | None = None,
        **settings: Unpack[ChatSettings],
    ) -> Reply[Parsed]:
        """Replies to a conversation."""
        return self.stream(require_messages(messages), schema=schema, **settings).reply()

    def stream(
        self,
        prompt: Prompt,
        *,
        schema: type[Parsed] | None = None,
        **settings: Unpack[ChatSettings],
    ) -> Stream[Parsed]:
        """Gives the reply of `generate` or `chat` as it is written."""
        request = generate_request(prompt, schema, settings)
        job = Job(plans.generate(self._failover(), request, schema))
        return Stream(self._carry_out(job), job)

    def score(
        self, prompt: Prompt, continuation: str | Sequence[int], **settings: Unpack[ScoreSettings]
    ) -> Score:
        """Gives the logprob of each token of a continuation."""
        return self._run(plans.score(self._failover(), prompt, continuation, settings))

    def rescore(
        self, reply: Reply[Any], choice: int = 0, **settings: Unpack[RequestSettings]
    ) -> Score:
        """Scores a choice after its own prompt, with its own `model` unless another is named."""
        return self._run(plans.rescore(self._failover(), reply, choice, settings))

    def tokenize(self, prompt: Prompt, **settings: Unpack[TokenizeSettings]) -> list[int]:
        """Gives exactly the tokens that the model would be fed."""
        return self._run(plans.tokenize(self._failover(), tokenize_request(prompt, settings)))

    def detokenize(self, token_ids: Sequence[int], *, skip_special_tokens: bool = False) -> str:
        """Gives the text of some tokens."""
        return self._run(plans.detokenize(self._failover(), token_ids, skip_special_tokens))

    def get_model(self, model: str = "") -> Model:
        """Describes the served model, or the adapter of that name."""
        return self._run(plans.get_model(self._failover(), model))

    def load_adapter(
        self, name: str, path: str | os.PathLike[str], replace: bool = False
    ) -> dict[str, Adapter]:
        """Has every server load a folder of its own disk. Gives what each address loaded."""
        return self._run(plans.load_adapter(self._failover(), name, path, replace))

    def unload_adapter(self, name: str) -> None:
        """Has every server drop an adapter."""
        self._run(plans.unload_adapter(self._failover(), name))

    def _failover(self) -> Failover:
        return Failover(self._connection)

    def _run(self, plan: Plan[Result]) -> Result:
        job = Job(plan)
        for _ in self._carry_out(job):
            pass
        return job.result()

    def _carry_out(self, job: Job[Any]) -> Generator[Chunk[Any], None, None]:
        for attempt in job:
            time.sleep(attempt.pause)
            call = attempt.start(self._channels[attempt.address], self._connection)
            try:
                for message in call:
                    if chunk := attempt.receive(message):
                        yield chunk
            except grpc.RpcError as failure:
                attempt.failure = failure
            finally:
                call.cancel()
