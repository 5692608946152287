"""Decides which server to ask, and when, with no input or output of its own.

A call is a `Plan`: a generator that yields attempts and returns the result. The two clients
differ only in how they carry out an attempt.
"""

import time
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import grpc

from weft._connection import Connection
from weft._errors import (
    NotFoundError,
    OverloadedError,
    PreconditionError,
    UnavailableError,
    WeftError,
    error_for,
)
from weft._results import Chunk

Result = TypeVar("Result")

_SHORTEST_PAUSE = 0.05
_MOST_DOUBLINGS = 5


class Exchange(Protocol):
    """A request and its answer, which may take several attempts."""

    @property
    def is_whole(self) -> bool: ...
    def ask(self) -> bytes: ...
    def receive(self, message: bytes) -> Chunk[Any] | None: ...


@dataclass
class Attempt:
    """One gRPC call, to be made after `pause` seconds. On the wire, a unary call is a stream."""

    pause: float
    address: str
    path: str
    exchange: Exchange
    timeout: float | None
    made_progress: bool = False
    failure: grpc.RpcError | None = None

    def start(self, channel: Any, connection: Connection) -> Any:
        method = channel.unary_stream(self.path)
        return method(self.exchange.ask(), timeout=self.timeout, metadata=connection.metadata)

    def receive(self, message: bytes) -> Chunk[Any] | None:
        chunk = self.exchange.receive(message)
        self.made_progress |= chunk is not None
        return chunk


Plan = Generator[Attempt, None, Result]


class Job(Generic[Result]):
    """Iterates over a plan's attempts, and keeps what came of it."""

    def __init__(self, plan: Plan[Result]) -> None:
        self._plan = plan
        self._results: list[Result] = []

    def __iter__(self) -> Iterator[Attempt]:
        self._results.append((yield from self._plan))

    def result(self) -> Result:
        if not self._results:
            raise ValueError("the stream failed or was closed before its end, so it has no reply")
        return self._results[0]


class Failover:
    """The attempts of one call. They share a deadline, which is set when the first is made."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._deadline: float | None = None

    def complete(self, method: str, exchange: Exchange, only: str | None = None) -> Plan[None]:
        """Goes round the servers until the exchange is whole. Progress renews the retries."""
        path = f"/weft.v1.InferenceService/{method}"
        addresses = [only] if only else self.connection.in_turn()
        errors: dict[str, WeftError] = {}
        fruitless_rounds, pause = 0, 0.0
        while True:
            fruitless_rounds += 1
            pushback = 0.0
            for address in list(addresses):
                attempt = Attempt(pause, address, path, exchange, self._time_left(pause))
                yield attempt
                if exchange.is_whole:
                    if not only:
                        self.connection.last_served = address
                    return
                errors[address], asked_pause = _explain(attempt)
                if isinstance(errors[address], PreconditionError | NotFoundError):
                    addresses.remove(address)
                elif not isinstance(errors[address], UnavailableError):
                    raise errors[address]
                if attempt.made_progress:
                    fruitless_rounds = 0
                pause, pushback = 0.0, max(pushback, asked_pause)
            backoff = _SHORTEST_PAUSE * 2 ** min(fruitless_rounds, _MOST_DOUBLINGS)
            pause = max(backoff, pushback)
            if not addresses or fruitless_rounds > self.connection.retries:
                raise combine(list(errors.values()))
            if self._time_left(pause) == 0:
                reasons = combine(list(errors.values())).message
                raise error_for(grpc.StatusCode.DEADLINE_EXCEEDED, f"no time to retry: {reasons}")

    def _time_left(self, pause: float) -> float | None:
        if self.connection.timeout is None:
            return None
        if self._deadline is None:
            self._deadline = time.monotonic() + self.connection.timeout
        return max(self._deadline - time.monotonic() - pause, 0)


def combine(errors: Sequence[WeftError]) -> WeftError:
    """One error with all the messages. It is of a passing kind if any of them is."""
    chief = next((error for error in errors if isinstance(error, UnavailableError)), errors[0])
    return type(chief)(chief.code, "; ".join(error.message for error in errors))


def _explain(attempt: Attempt) -> tuple[WeftError, float]:
    """Why an attempt failed, and how many seconds its server asked to be left alone."""
    failure = attempt.failure
    if failure is None:
        return WeftError(grpc.StatusCode.INTERNAL, f"{attempt.address}: the reply has no end"), 0
    message = f"{attempt.address}: {failure.details()}"
    trailers: Any = failure.trailing_metadata() or ()
    pushback = dict(tuple(trailers)).get("grpc-retry-pushback-ms")
    if failure.code() == grpc.StatusCode.RESOURCE_EXHAUSTED and pushback:
        return OverloadedError(failure.code(), message), int(pushback) / 1000
    return error_for(failure.code(), message), 0
