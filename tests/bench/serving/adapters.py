"""Times 16 clients on four LoRA adapters against the same clients on the base model, interleaved.

python3 tests/bench/serving/adapters.py build/weft smollm2-Q4_K_M.gguf smollm2/config.json

It needs the packages of requirements.txt, in this folder.
"""

import argparse
import json
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import servers
from loads import prose, stretch

CLIENTS = 16
ADAPTERS = [f"adapter-{number}" for number in range(4)]
RANK = 16
# The tokens of a prompt, and of its reply.
SHAPES = [(128, 64), (8, 96)]


def write_adapter(folder: Path, config: dict[str, int], seed: int) -> None:
    """It has every linear layer of Llama's layout, in f32, as peft saves by default."""
    hidden, width = config["hidden_size"], config["intermediate_size"]
    keys = hidden // config["num_attention_heads"] * config["num_key_value_heads"]
    modules = {f"self_attn.{name}": (hidden, hidden) for name in "qo"}
    modules |= {f"self_attn.{name}": (hidden, keys) for name in "kv"}
    modules |= {"mlp.gate": (hidden, width), "mlp.up": (hidden, width), "mlp.down": (width, hidden)}
    header, end = {}, 0
    for layer in range(config["num_hidden_layers"]):
        for module, (inputs, outputs) in modules.items():
            for side, shape in (("A", (RANK, inputs)), ("B", (outputs, RANK))):
                start, end = end, end + 4 * shape[0] * shape[1]
                name = f"base_model.model.model.layers.{layer}.{module}_proj.lora_{side}.weight"
                header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [start, end]}
    text = json.dumps(header).encode()
    values = np.random.default_rng(seed).normal(0, 0.01, end // 4).astype("<f4").tobytes()
    folder.mkdir()
    weights = len(text).to_bytes(8, "little") + text + values
    (folder / "adapter_model.safetensors").write_bytes(weights)
    (folder / "adapter_config.json").write_text(json.dumps({"peft_type": "LORA", "r": RANK}))


def rate(client: servers.Client, prompts: list[list[int]], output: int, models: list[str]) -> float:
    def ask(number: int) -> None:
        client.complete(prompts[number], output, models[number % len(models)])

    began = time.perf_counter()
    with ThreadPoolExecutor(CLIENTS) as pool:
        list(pool.map(ask, range(CLIENTS)))
    return CLIENTS * output / (time.perf_counter() - began)


def compare(client: servers.Client, rounds: int) -> None:
    text = client.tokenize(prose())
    for length, output in SHAPES:
        plain, ratios = [], []
        for number in range(rounds):
            prompts = [stretch(text, length, f"{length} {number} {i}") for i in range(CLIENTS)]
            order = [["model"], ADAPTERS][:: 1 if number % 2 else -1]
            rates = {len(models): rate(client, prompts, output, models) for models in order}
            plain.append(rates[1])
            ratios.append(rates[len(ADAPTERS)] / rates[1])
        print(
            f"{length} tokens in, {output} out: the base gives {statistics.median(plain):.0f} a "
            f"second, and adapters keep {statistics.median(ratios):.0%} of that "
            f"({min(ratios):.0%} to {max(ratios):.0%})",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft", type=Path)
    parser.add_argument("model", type=Path, help="a folder or a GGUF file")
    parser.add_argument("config", type=Path, help="the model's config.json")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for seed, name in enumerate(ADAPTERS):
            write_adapter(Path(folder, name), json.loads(arguments.config.read_text()), seed)
        weft = servers.weft(arguments.weft, arguments.model, arguments.threads)
        flags = " ".join(f"--lora={name}={folder}/{name}" for name in ADAPTERS)
        with servers.serve(weft, flags, [5]) as client:
            compare(client, arguments.rounds)


if __name__ == "__main__":
    main()
