"""What a token costs in a GGUF file, and a file of random weights in TinyLlama's shape."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import gguf
import numpy as np

Type = gguf.GGMLQuantizationType


@dataclass(frozen=True)
class Model:
    """Of the experts, only those that a token chooses count."""

    file: Path
    body_weights: float
    head_weights: float
    bytes_read: float
    cache_bytes: int  # For each token, in 16 bits.
    attention_products: int  # For each token that one attends to.
    is_quantized: bool

    @classmethod
    def read(cls, file: Path) -> Self:
        reader = gguf.GGUFReader(file)
        architecture = reader.fields["general.architecture"].contents()

        def setting(name: str, usual: int = 1) -> int:
            field = reader.fields.get(f"{architecture}.{name}")
            return usual if field is None else int(field.contents())

        def share(name: str) -> float:
            return setting("expert_used_count") / setting("expert_count") if "_exps" in name else 1

        tensors = {tensor.name: tensor for tensor in reader.tensors}
        head = tensors.get("output.weight", tensors["token_embd.weight"])
        body = [tensor for name, tensor in tensors.items() if name.startswith("blk.")]
        head_size = setting("embedding_length") // setting("attention.head_count")
        channels = 2 * setting("attention.key_length", head_size) * setting("block_count")
        return cls(
            file,
            body_weights=sum(share(tensor.name) * tensor.n_elements for tensor in body),
            head_weights=head.n_elements,
            bytes_read=head.n_bytes + sum(share(tensor.name) * tensor.n_bytes for tensor in body),
            cache_bytes=2 * channels * setting("attention.head_count_kv"),
            attention_products=channels * setting("attention.head_count"),
            is_quantized=head.tensor_type not in (Type.F32, Type.F16, Type.BF16),
        )


LAYERS, HIDDEN, MLP, HEADS, KV_HEADS, VOCABULARY = 22, 2048, 5632, 32, 4, 32000
# For each label, the types that llama-quantize gives the body and the head.
MIXTURES = {
    "Q4_0": (Type.Q4_0, Type.Q6_K),
    "Q4_K_M": (Type.Q4_K, Type.Q6_K),
    "Q8_0": (Type.Q8_0, Type.Q8_0),
    "F16": (Type.F16, Type.F16),
}
# Scales that make weights of about 0.015.
SCALES = {Type.Q4_0: 3e-3, Type.Q8_0: 2e-4, Type.Q4_K: 6e-5, Type.Q6_K: 1e-5, Type.F16: 0.015}
# These come first, and their rows of the head are zero. So greedy decoding never gives one:
# llama-server fails a request whose text is not UTF-8.
BYTE_TOKENS = 256


def has_more_bits(layer: int) -> bool:
    """Whether Q4_K_M keeps that layer's values and its way down in Q6_K."""
    eighth = LAYERS // 8
    return layer < eighth or layer >= 7 * LAYERS // 8 or (layer - eighth) % 3 == 2


def write_tinyllama(label: str, file: Path) -> None:
    random = np.random.default_rng(1)
    writer = gguf.GGUFWriter(file, "llama")
    body, head = MIXTURES[label]

    def add(name: str, inputs: int, outputs: int, kind: gguf.GGMLQuantizationType) -> None:
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        shape = (outputs, inputs // weights)
        # Of either sign, so that the weights have no bias.
        signs = random.integers(2, size=shape, dtype=np.uint8)
        scales = np.array([-SCALES[kind], SCALES[kind]], np.float16)[signs]
        if name == "output":
            scales[:BYTE_TOKENS] = 0
        if kind == Type.F16:
            writer.add_tensor(f"{name}.weight", scales)
            return
        blocks = np.frombuffer(bytearray(random.bytes(scales.size * size)), np.uint8)
        halves = blocks.view(np.float16).reshape(*shape, -1)
        halves[:, :, -1 if kind == Type.Q6_K else 0] = scales
        if kind == Type.Q4_K:
            halves[:, :, 1] = 7.5 * scales
        writer.add_tensor(f"{name}.weight", blocks.reshape(outputs, -1), raw_dtype=kind)

    writer.add_block_count(LAYERS)
    writer.add_context_length(4096)
    writer.add_embedding_length(HIDDEN)
    writer.add_feed_forward_length(MLP)
    writer.add_head_count(HEADS)
    writer.add_head_count_kv(KV_HEADS)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType[f"MOSTLY_{label}"])
    words = [f"w{token}" for token in range(BYTE_TOKENS + 2, VOCABULARY)]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list([*gguf.vocab.bytes_to_unicode().values(), "th", *words, "</s>"])
    writer.add_token_merges(["t h"])
    writer.add_token_types([gguf.TokenType.NORMAL] * (VOCABULARY - 1) + [gguf.TokenType.CONTROL])
    writer.add_bos_token_id(VOCABULARY - 1)
    writer.add_eos_token_id(VOCABULARY - 1)

    add("token_embd", HIDDEN, VOCABULARY, body)
    add("output", HIDDEN, VOCABULARY, head)
    writer.add_tensor("output_norm.weight", np.ones(HIDDEN, np.float32))
    keys = HIDDEN // HEADS * KV_HEADS
    for layer in range(LAYERS):
        finer = Type.Q6_K if label == "Q4_K_M" and has_more_bits(layer) else body
        for norm in ("attn_norm", "ffn_norm"):
            writer.add_tensor(f"blk.{layer}.{norm}.weight", np.ones(HIDDEN, np.float32))
        for name, inputs, outputs, kind in (
            ("attn_q", HIDDEN, HIDDEN, body),
            ("attn_k", HIDDEN, keys, body),
            ("attn_v", HIDDEN, keys, finer),
            ("attn_output", HIDDEN, HIDDEN, body),
            ("ffn_gate", HIDDEN, MLP, body),
            ("ffn_up", HIDDEN, MLP, body),
            ("ffn_down", MLP, HIDDEN, finer),
        ):
            add(f"blk.{layer}.{name}", inputs, outputs, kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
