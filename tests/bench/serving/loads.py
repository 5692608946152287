"""The rows of the table: what is sent, and the least work that answering it takes."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from models import FIRST_WORD
from servers import Client, Contender
from shapes import Shape


def prompt(length: int, seed: str) -> list[int]:
    return random.Random(seed).choices(range(FIRST_WORD, 32000), k=length)


@dataclass(frozen=True)
class Load:
    title: str
    clients: int
    shared: int  # Tokens that every prompt starts with,
    own: int  # and that follow them.
    output: int
    cached: bool = False  # Whether the prompt has been sent before.

    @property
    def context(self) -> int:
        return -(-(self.shared + self.own + self.output + 1) // 256) * 256

    @property
    def counted_tokens(self) -> int:
        return self.own if self.output == 1 else self.clients * self.output

    def prepare(self, client: Client) -> None:
        if self.cached:
            client.complete(prompt(self.shared, "cached"), 1)

    def run(self, client: Client, round_number: int) -> float:
        """Gives tokens a second. Every server gets the same prompts, and each round new ones."""
        start = prompt(self.shared, "cached" if self.cached else f"{round_number}")
        prompts = [start + prompt(self.own, f"{round_number} {i}") for i in range(self.clients)]
        began = time.perf_counter()
        with ThreadPoolExecutor(self.clients) as pool:
            list(pool.map(lambda tokens: client.complete(tokens, self.output), prompts))
        return self.counted_tokens / (time.perf_counter() - began)

    def ceiling(self, shape: Shape, contender: Contender, limits: dict[str, float]) -> float:
        """Tokens a second if one stream only read memory, or other loads only multiplied."""
        if self.cached:
            bits = (
                shape.body_weights * contender.body_bits + shape.head_weights * contender.head_bits
            )
            return limits["bytes"] / (
                bits / 8 + (self.shared + self.output / 2) * shape.cache_bytes
            )
        rows = self.shared + self.clients * (self.own + self.output - 1)
        products = rows * shape.body_weights + self.clients * self.output * shape.head_weights
        return self.counted_tokens * limits["products"] / products


LOADS = {
    "prefill": Load("prefill of 512 tokens", 1, 0, 512, 1),
    "decode": Load("decode, one stream", 1, 17, 0, 64, cached=True),
    "deep": Load("decode at a depth of 2,048", 1, 2049, 0, 64, cached=True),
    "clients": Load("16 clients, 128 in and 64 out", 16, 0, 128, 64),
    "prefix": Load("16 clients, a cold 1,024-token prefix", 16, 1024, 16, 32),
}
