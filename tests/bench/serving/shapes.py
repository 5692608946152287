"""The model shapes that are compared, and what a token costs in each."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    name: str
    layers: int
    hidden: int
    mlp: int
    heads: int
    kv_heads: int
    vocabulary: int
    tied: bool

    @property
    def kv_width(self) -> int:
        return self.hidden // self.heads * self.kv_heads

    @property
    def linears(self) -> dict[str, tuple[int, int]]:
        """The inputs and outputs of each matrix in a layer."""
        return {
            "q": (self.hidden, self.hidden),
            "k": (self.hidden, self.kv_width),
            "v": (self.hidden, self.kv_width),
            "o": (self.hidden, self.hidden),
            "gate": (self.hidden, self.mlp),
            "up": (self.hidden, self.mlp),
            "down": (self.mlp, self.hidden),
        }

    @property
    def body_weights(self) -> int:
        return self.layers * sum(inputs * outputs for inputs, outputs in self.linears.values())

    @property
    def head_weights(self) -> int:
        return self.vocabulary * self.hidden

    @property
    def cache_bytes(self) -> int:
        """For each token, in 16 bits."""
        return self.layers * self.kv_width * 4


SHAPES = {
    "135m": Shape("SmolLM2-135M", 30, 576, 1536, 9, 3, 49152, tied=True),
    "1b": Shape("TinyLlama-1.1B", 22, 2048, 5632, 32, 4, 32000, tied=False),
    "8b": Shape("Llama-3-8B", 32, 4096, 14336, 32, 8, 128256, tied=False),
}
