"""Compares Weft's speed on the CPU with its peers', on the same GGUF files, interleaved."""

import argparse
import json
import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError

import models
import servers
from loads import LOADS, Load, prose
from models import Model
from servers import Client, Contender, StartError

Rates = dict[str, list[float]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/compare", description=__doc__)
    add = parser.add_argument
    add(
        "files",
        nargs="+",
        help=f"GGUF files, or tinyllama:TYPE with one of {', '.join(models.MIXTURES)}",
    )
    add("--llama-cpp", type=Path, metavar="LLAMA_SERVER")
    add("--ik-llama-cpp", type=Path, metavar="LLAMA_SERVER")
    add("--openvino", type=Path, metavar="PYTHON", help="a Python that has openvino-genai")
    add("--loads", nargs="+", choices=LOADS, default=["prefill", "decode", "deep", "clients"])
    add("--rounds", type=int, default=3)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--build", type=Path, default=Path("build"))
    add("--models", type=Path, required=True, help="where the random models are kept")
    add(
        "--settings",
        type=Path,
        help="keeps each peer's fastest settings for a load, to skip the search",
    )
    arguments = parser.parse_args()
    if not (arguments.llama_cpp or arguments.ik_llama_cpp or arguments.openvino):
        parser.error("give at least one of --llama-cpp, --ik-llama-cpp and --openvino")
    return arguments


def find_model(name: str, folder: Path) -> Model:
    shape, _, label = name.partition(":")
    if shape != "tinyllama":
        return Model.read(Path(name))
    file = folder / f"tinyllama-{label}.gguf"
    if not file.exists():
        folder.mkdir(parents=True, exist_ok=True)
        models.write_tinyllama(label, file.with_suffix(".partial"))
        file.with_suffix(".partial").rename(file)
    return Model.read(file)


def list_peers(arguments: argparse.Namespace, file: Path, load: Load) -> list[Contender]:
    sizes = (arguments.threads, load.clients, load.context)
    peers = []
    if arguments.llama_cpp:
        peers.append(servers.llama_cpp(arguments.llama_cpp, file, *sizes))
    if arguments.ik_llama_cpp:
        peers.append(servers.ik_llama_cpp(arguments.ik_llama_cpp, file, *sizes))
    if arguments.openvino:
        peers.append(servers.openvino(arguments.openvino, file, arguments.threads))
    return peers


def start(
    stack: ExitStack, contender: Contender, settings: str, load: Load, text: list[int]
) -> Client:
    client = stack.enter_context(servers.serve(contender, settings, text[:32]))
    load.prepare(client, text)
    return client


def fastest_settings(contender: Contender, load: Load, text: list[int]) -> str:
    def rate(settings: str) -> float:
        with ExitStack() as stack:
            result = load.run(start(stack, contender, settings, load, text), text, -1)
        print(f"  trying {contender.name} {settings}: {result:.1f}", file=sys.stderr)
        return result

    return max(contender.settings, key=rate) if contender.settings[1:] else contender.settings[0]


def measure(
    contenders: list[Contender], settings: dict[str, str], load: Load, text: list[int], rounds: int
) -> Rates:
    with ExitStack() as stack:
        clients = []
        for contender in contenders:
            try:
                clients.append(
                    (contender.name, start(stack, contender, settings[contender.name], load, text))
                )
            except StartError as error:
                if contender is contenders[0]:
                    raise
                print(f"  left out: {error}", file=sys.stderr)
        rates: Rates = {name: [] for name, _ in clients}
        for round_number in range(rounds):
            for name, client in clients:
                try:
                    rates[name].append(load.run(client, text, round_number))
                except HTTPError as error:
                    sys.exit(f"{name} failed a request: {error.read().decode(errors='replace')}")
            clients.reverse()
    return rates


def report(
    model: Model, load: Load, settings: dict[str, str], rates: Rates, limits: dict[str, float]
) -> None:
    best = max(list(rates.values())[1:], key=statistics.median)
    ceiling = load.ceiling(model, limits)
    print(f"{model.file.name}, {load.title} (limit: {ceiling:.1f} tokens/s)")
    for name, own in rates.items():
        ratios = [rate / peer for rate, peer in zip(own, best, strict=True)]
        print(
            f"  {name:14} {statistics.median(own):8.1f} tokens/s"
            f" {statistics.median(own) / ceiling:5.0%} of the limit"
            f" {statistics.median(ratios):6.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
            f"  {settings[name]}",
            flush=True,
        )


def main() -> None:
    arguments = parse_arguments()
    kept = arguments.settings
    chosen = json.loads(kept.read_text()) if kept and kept.exists() else {}
    for file in arguments.files:
        model = find_model(file, arguments.models)
        weft = servers.weft(arguments.build / "weft", model.file, arguments.threads)
        with servers.serve(weft, weft.settings[0], [5]) as client:
            text = client.tokenize(prose())
        for name in arguments.loads:
            load = LOADS[name]
            contenders = [weft, *list_peers(arguments, model.file, load)]
            settings = chosen.setdefault(name, {}) if kept else {}
            for contender in contenders:
                if contender.name not in settings:
                    settings[contender.name] = fastest_settings(contender, load, text)
            if kept:
                kept.write_text(json.dumps(chosen, indent=2))
            rates = measure(contenders, settings, load, text, arguments.rounds)
            probe = [arguments.build / "machine_limits", str(arguments.threads)]
            report(model, load, settings, rates, json.loads(subprocess.check_output(probe)))


if __name__ == "__main__":
    main()
