"""The columns of the table: what is sent, and the least work that answering it takes."""

import random
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from models import Model
from servers import Client


def prose() -> str:
    """The manual's paragraphs. After random tokens, a real model writes broken UTF-8."""
    pages = sorted((Path(__file__).parents[3] / "docs").glob("*.md"))
    paragraphs = (text for page in pages for text in page.read_text().split("\n\n"))
    return "\n\n".join(text for text in paragraphs if text[:1].isalpha() and text.isascii())


def stretch(text: list[int], length: int, seed: str) -> list[int]:
    start = random.Random(seed).randrange(len(text) - length)
    return text[start : start + length]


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

    def prepare(self, client: Client, text: list[int]) -> None:
        if self.cached:
            client.complete(stretch(text, self.shared, "cached"), 1)

    def run(self, client: Client, text: list[int], round_number: int) -> float:
        """Gives tokens a second. Every server gets the same prompts, and each round new ones."""
        start = stretch(text, self.shared, "cached" if self.cached else f"{round_number}")
        prompts = [
            start + stretch(text, self.own, f"{round_number} {i}") for i in range(self.clients)
        ]
        began = time.perf_counter()
        with ThreadPoolExecutor(self.clients) as pool:
            list(pool.map(lambda tokens: client.complete(tokens, self.output), prompts))
        return self.counted_tokens / (time.perf_counter() - began)

    def ceiling(self, model: Model, limits: dict[str, float]) -> float:
        """Tokens a second if one stream only read memory, or other loads only multiplied."""
        if self.cached:
            depth = self.shared + self.output / 2
            return limits["bytes"] / (model.bytes_read + depth * model.cache_bytes)
        rows = self.shared + self.clients * (self.own + self.output - 1)
        products = rows * model.body_weights + self.clients * self.output * model.head_weights
        length = self.shared + self.own + self.output - 1
        pairs = (self.clients * length**2 - (self.clients - 1) * self.shared**2) / 2
        seconds = products / limits["products" if model.is_quantized else "floats"]
        seconds += pairs * model.attention_products / limits["floats"]
        return self.counted_tokens / seconds


LOADS = {
    "prefill": Load("Prefill", 1, 0, 512, 1),
    "decode": Load("One stream", 1, 17, 0, 64, cached=True),
    "deep": Load("Depth 2,048", 1, 2049, 0, 64, cached=True),
    "clients": Load("16 clients", 16, 0, 128, 64),
    "prefix": Load("Shared prefix", 16, 1024, 16, 32),
}
