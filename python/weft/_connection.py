"""Where the servers are, and how to reach them."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import grpc

DEFAULT_ADDRESS = "127.0.0.1:50051"
DEFAULT_RETRIES = 6


@dataclass(frozen=True, slots=True)
class Tls:
    """The paths of PEM files. Without `ca_cert`, gRPC's default authorities are trusted."""

    ca_cert: str | os.PathLike[str] | None = None
    client_cert: str | os.PathLike[str] | None = None
    client_key: str | os.PathLike[str] | None = None


class Connection:
    """What the calls of one client share."""

    def __init__(
        self,
        address: str | Sequence[str],
        api_key: str | None,
        tls: Tls | None,
        timeout: float | None,
        retries: int,
    ) -> None:
        self.addresses = [address] if isinstance(address, str) else list(dict.fromkeys(address))
        if not self.addresses:
            raise ValueError("address is an empty list; give at least one HOST:PORT")
        for each in self.addresses:
            if not each or each.startswith(("http://", "https://")):
                raise ValueError(f"address is {each!r}; it must be HOST:PORT, with the gRPC port")
        if timeout is not None and not timeout > 0:
            raise ValueError(f"timeout is {timeout}; it must be above 0, or None")
        if retries < 0:
            raise ValueError(f"retries is {retries}; it must be at least 0")
        self.timeout = timeout
        self.retries = retries
        self.metadata = _metadata(os.environ.get("WEFT_API_KEY") if api_key is None else api_key)
        self._credentials = None if tls is None else _credentials(tls)
        self.last_served = self.addresses[0]

    def in_turn(self) -> list[str]:
        """The addresses, starting with the one that last served."""
        first = self.addresses.index(self.last_served)
        return self.addresses[first:] + self.addresses[:first]

    def open_channels(self, api: ModuleType) -> dict[str, Any]:
        """A channel for each address. `api` is `grpc` or `grpc.aio`."""
        if self._credentials is None:
            return {to: api.insecure_channel(to, self._options(to)) for to in self.addresses}
        return {
            to: api.secure_channel(to, self._credentials, self._options(to))
            for to in self.addresses
        }

    def _options(self, address: str) -> list[tuple[str, int]]:
        options = {
            "grpc.max_receive_message_length": -1,
            "grpc.initial_reconnect_backoff_ms": 100,
            "grpc.max_reconnect_backoff_ms": 1000,
        }
        if address.startswith(("127.", "localhost:", "[::1]")):
            options["grpc.enable_http_proxy"] = 0
        if len(self.addresses) > 1:
            # A machine that loses its power or its network closes no connection.
            options["grpc.keepalive_time_ms"] = 10_000
            options["grpc.http2.max_pings_without_data"] = 0
        return list(options.items())


def _metadata(api_key: str | None) -> tuple[tuple[str, str], ...]:
    if not api_key:
        return ()
    if not re.fullmatch("[!-~]+", api_key):
        raise ValueError("the API key must be printable ASCII with no space")
    return (("authorization", f"Bearer {api_key}"),)


def _credentials(tls: Tls) -> grpc.ChannelCredentials:
    if (tls.client_cert is None) != (tls.client_key is None):
        raise ValueError("client_cert and client_key must be given together")
    paths = tls.ca_cert, tls.client_key, tls.client_cert
    return grpc.ssl_channel_credentials(
        *(None if path is None else Path(path).read_bytes() for path in paths)
    )
