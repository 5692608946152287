"""Writes LoRA adapters of random numbers in peft's form, for a model of Llama's layout."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from harness import BUNDLED

CONFIG = "adapter_config.json"
WEIGHTS = "adapter_model.safetensors"
PREFIX = "base_model.model.model.layers"


def random_tensors(seed: int, rank: int, model: Path = BUNDLED) -> dict[str, Any]:
    config = json.loads((model / "config.json").read_text())
    hidden, width = config["hidden_size"], config["intermediate_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    shapes = {"self_attn.q_proj": (hidden, hidden), "self_attn.v_proj": (hidden, keys)}
    shapes |= {"mlp.up_proj": (hidden, width), "mlp.down_proj": (width, hidden)}
    random = np.random.default_rng(seed)
    return {
        f"{PREFIX}.{layer}.{module}.lora_{side}.weight": random.normal(0, 0.15, shape)
        for layer in range(config["num_hidden_layers"])
        for module, (inputs, outputs) in shapes.items()
        for side, shape in (("A", (rank, inputs)), ("B", (outputs, rank)))
    }


def write_adapter(
    folder: Path, seed: int, rank: int = 4, tensors: dict[str, Any] | None = None, **settings: Any
) -> Path:
    header, data = {}, b""
    for name, values in (random_tensors(seed, rank) if tensors is None else tensors).items():
        place = [len(data), len(data) + 4 * values.size]
        header[name] = {"dtype": "F32", "shape": values.shape, "data_offsets": place}
        data += values.astype("<f4").tobytes()
    text = json.dumps(header).encode()
    folder.mkdir(parents=True, exist_ok=True)
    (folder / WEIGHTS).write_bytes(len(text).to_bytes(8, "little") + text + data)
    config = {"peft_type": "LORA", "r": rank, "lora_alpha": rank} | settings
    (folder / CONFIG).write_text(json.dumps(config))
    return folder
