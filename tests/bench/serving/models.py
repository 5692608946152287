"""Writes a shape with random 4-bit weights: as a GPTQ checkpoint, and as a Q4_0 GGUF file."""

import json
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import save_file
from shapes import Shape

CONTEXT = 4096
# Special and byte tokens come first. Their rows of the head are zero, so that greedy decoding never
# gives one: llama-server fails a request whose text is not UTF-8.
FIRST_WORD = 259
SCALE = 0.003

Array: TypeAlias = NDArray[Any]
Type = gguf.GGMLQuantizationType
random = np.random.default_rng(1)


def random_bytes(*shape: int) -> Array:
    count = int(np.prod(shape))
    words = random.integers(0, 2**64, -(-count // 8), dtype=np.uint64)
    return words.view(np.uint8)[:count].reshape(shape)


def random_scales(*shape: int, size: float = SCALE) -> Array:
    """Of either sign, so that the weights have no bias."""
    return np.array([-size, size], np.float16)[random_bytes(*shape) & 1]


def words(shape: Shape) -> list[str]:
    return [f"w{token}" for token in range(FIRST_WORD, shape.vocabulary)]


def write_gptq(shape: Shape, group: int, folder: Path) -> None:
    def table() -> Array:
        levels = np.linspace(-0.04, 0.04, 256).astype(np.float16)
        values: Array = levels[random_bytes(shape.vocabulary, shape.hidden)]
        values[:FIRST_WORD] = 0
        return values

    ones = np.ones(shape.hidden, np.float16)
    tensors = {"model.embed_tokens.weight": table(), "model.norm.weight": ones}
    if not shape.tied:
        tensors["lm_head.weight"] = table()
    for layer in range(shape.layers):
        tensors[f"model.layers.{layer}.input_layernorm.weight"] = ones
        tensors[f"model.layers.{layer}.post_attention_layernorm.weight"] = ones
        for name, (inputs, outputs) in shape.linears.items():
            path = f"model.layers.{layer}.{'self_attn' if len(name) == 1 else 'mlp'}.{name}_proj"
            groups = -(-inputs // group)
            tensors[f"{path}.qweight"] = random_bytes(inputs // 8, outputs * 4).view(np.int32)
            tensors[f"{path}.qzeros"] = np.full((groups, outputs // 8), 0x77777777, np.int32)
            tensors[f"{path}.scales"] = random_scales(groups, outputs)

    folder.mkdir(parents=True)
    save_file(tensors, str(folder / "model.safetensors"))
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "float16",
        "num_hidden_layers": shape.layers,
        "hidden_size": shape.hidden,
        "intermediate_size": shape.mlp,
        "num_attention_heads": shape.heads,
        "num_key_value_heads": shape.kv_heads,
        "vocab_size": shape.vocabulary,
        "tie_word_embeddings": shape.tied,
        "max_position_embeddings": CONTEXT,
        "rms_norm_eps": 1e-5,
        "eos_token_id": 2,
        "quantization_config": {"quant_method": "gptq", "bits": 4, "group_size": group},
    }
    (folder / "config.json").write_text(json.dumps(config))
    tokens = ["<unk>", "<s>", "</s>", *gguf.vocab.bytes_to_unicode().values(), *words(shape)]
    bytewise = {"type": "ByteLevel", "add_prefix_space": False}
    vocabulary = {text: token for token, text in enumerate(tokens)}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    tokenizer = {"model": model, "pre_tokenizer": bytewise, "decoder": bytewise}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


def gguf_head(shape: Shape) -> gguf.GGMLQuantizationType:
    """What llama-quantize picks beside Q4_0."""
    return Type.Q6_K if shape.hidden % 256 == 0 else Type.Q8_0


def gguf_bits(kind: gguf.GGMLQuantizationType) -> float:
    weights, size = gguf.GGML_QUANT_SIZES[kind]
    return float(8 * size / weights)


def write_gguf(shape: Shape, path: Path) -> None:
    writer = gguf.GGUFWriter(path, "llama")

    def add(name: str, inputs: int, outputs: int, kind: gguf.GGMLQuantizationType) -> None:
        weights, size = gguf.GGML_QUANT_SIZES[kind]
        blocks = random_bytes(outputs, inputs // weights, size)
        step = {Type.Q4_0: SCALE, Type.Q8_0: SCALE / 8, Type.Q6_K: SCALE / 32}[kind]
        scales = random_scales(outputs, inputs // weights, 1, size=step)
        if outputs == shape.vocabulary:
            scales[:FIRST_WORD] = 0
        blocks[:, :, slice(-2, None) if kind == Type.Q6_K else slice(2)] = scales.view(np.uint8)
        writer.add_tensor(f"{name}.weight", blocks.reshape(outputs, -1), raw_dtype=kind)

    writer.add_block_count(shape.layers)
    writer.add_context_length(CONTEXT)
    writer.add_embedding_length(shape.hidden)
    writer.add_feed_forward_length(shape.mlp)
    writer.add_head_count(shape.heads)
    writer.add_head_count_kv(shape.kv_heads)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)
    writer.add_tokenizer_model("llama")
    single_bytes = [f"<0x{byte:02X}>" for byte in range(256)]
    writer.add_token_list(["<unk>", "<s>", "</s>", *single_bytes, *words(shape)])
    writer.add_token_scores([0.0] * shape.vocabulary)
    writer.add_token_types(
        [gguf.TokenType.UNKNOWN, gguf.TokenType.CONTROL, gguf.TokenType.CONTROL]
        + [gguf.TokenType.BYTE] * 256
        + [gguf.TokenType.NORMAL] * (shape.vocabulary - FIRST_WORD)
    )

    ones = np.ones(shape.hidden, np.float32)
    add("token_embd", shape.hidden, shape.vocabulary, gguf_head(shape) if shape.tied else Type.Q4_0)
    if not shape.tied:
        add("output", shape.hidden, shape.vocabulary, gguf_head(shape))
    writer.add_tensor("output_norm.weight", ones)
    for layer in range(shape.layers):
        writer.add_tensor(f"blk.{layer}.attn_norm.weight", ones)
        writer.add_tensor(f"blk.{layer}.ffn_norm.weight", ones)
        for name, (inputs, outputs) in shape.linears.items():
            part = "attn_output" if name == "o" else f"{'attn' if len(name) == 1 else 'ffn'}_{name}"
            add(f"blk.{layer}.{part}", inputs, outputs, Type.Q4_0)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
