"""Compares Weft's speed on the CPU with its peers', through their servers, interleaved."""

import argparse
import json
import os
import shlex
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import chart
import models
import servers
from loads import LOADS, Load, prompt
from servers import Client, Contender
from shapes import SHAPES, Shape

Rates = dict[str, list[float]]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="tests/bench/compare", description=__doc__)
    add = parser.add_argument
    add("--llama-cpp", type=Path, metavar="LLAMA_SERVER")
    add("--ik-llama-cpp", type=Path, metavar="LLAMA_SERVER")
    add(
        "--other",
        nargs=2,
        action="append",
        default=[],
        metavar=("NAME", "COMMAND"),
        help="also report an OpenAI server; COMMAND may use {shape} and {threads}; a port follows",
    )
    add("--shapes", nargs="+", choices=SHAPES, default=["135m", "1b"])
    add("--loads", nargs="+", choices=LOADS, default=list(LOADS))
    add("--groups", nargs="+", type=int, default=[32, 128], help="Weft's group sizes")
    add("--rounds", type=int, default=3)
    add("--threads", type=int, default=len(os.sched_getaffinity(0)))
    add("--build", type=Path, default=Path("build"))
    add("--models", type=Path, required=True, help="where the random models are kept")
    add("--settings", type=Path, help="keeps each peer's fastest settings, to skip the search")
    add("--chart", type=Path, help="draws the ratios at equal bits a weight into this SVG file")
    arguments = parser.parse_args()
    if not arguments.llama_cpp and not arguments.ik_llama_cpp:
        parser.error("give --llama-cpp, --ik-llama-cpp or both")
    if arguments.chart and 32 not in arguments.groups:
        parser.error("--chart compares at equal bits a weight, so --groups must include 32")
    return arguments


def list_contenders(arguments: argparse.Namespace, key: str, load: Load) -> list[Contender]:
    shape, threads = SHAPES[key], arguments.threads
    contenders = []
    for group in arguments.groups:
        folder = arguments.models / f"{key}-g{group}"
        if not folder.exists():
            models.write_gptq(shape, group, folder)
        contenders.append(servers.weft(arguments.build / "weft", folder, group, threads))

    model = arguments.models / f"{key}.gguf"
    if not model.exists():
        models.write_gguf(shape, model)
    head_bits = models.gguf_bits(models.gguf_head(shape))
    for name, program, settings in (
        ("llama.cpp", arguments.llama_cpp, servers.llama_cpp_settings(load.clients)),
        ("ik_llama.cpp", arguments.ik_llama_cpp, servers.IK_LLAMA_CPP_SETTINGS),
    ):
        if program:
            command = servers.llama_command(program, model, threads, load.clients, load.context)
            contenders.append(Contender(name, command, settings, 4.5, head_bits))
    for name, line in arguments.other:
        command = shlex.split(line.format(shape=key, threads=threads))
        contenders.append(Contender(name, command, [""], 4.125, 8, is_peer=False))
    return contenders


def start(stack: ExitStack, contender: Contender, settings: str, load: Load) -> Client:
    client = stack.enter_context(servers.serve(contender, settings, prompt(32, "warm-up")))
    load.prepare(client)
    return client


def fastest_settings(contender: Contender, load: Load) -> str:
    def rate(settings: str) -> float:
        with ExitStack() as stack:
            result = load.run(start(stack, contender, settings, load), -1)
        print(f"  trying {contender.name} {settings}: {result:.1f}", file=sys.stderr)
        return result

    return max(contender.settings, key=rate) if contender.settings[1:] else contender.settings[0]


def measure(
    contenders: list[Contender], settings: dict[str, str], load: Load, rounds: int
) -> Rates:
    rates: Rates = {contender.name: [] for contender in contenders}
    with ExitStack() as stack:
        clients = [(c.name, start(stack, c, settings[c.name], load)) for c in contenders]
        for round_number in range(rounds):
            for name, client in clients:
                rates[name].append(load.run(client, round_number))
            clients.reverse()
    return rates


def report(
    shape: Shape,
    load: Load,
    contenders: list[Contender],
    settings: dict[str, str],
    rates: Rates,
    limits: dict[str, float],
) -> dict[str, float]:
    """Prints a row, and gives each contender's ratio to the faster llama.cpp variant."""
    best = max((rates[c.name] for c in contenders if c.is_peer), key=statistics.median)
    limit = "bytes" if load.cached else "products"
    print(f"{shape.name}, {load.title} (limit: {limits[limit] / 1e9:.1f} G {limit} a second)")
    medians = {}
    for contender in contenders:
        rate = statistics.median(rates[contender.name])
        ratios = [own / peer for own, peer in zip(rates[contender.name], best, strict=True)]
        medians[contender.name] = statistics.median(ratios)
        print(
            f"  {contender.name:14} {rate:8.1f} tokens/s"
            f" {rate / load.ceiling(shape, contender, limits):5.0%} of the limit"
            f" {medians[contender.name]:6.2f}x ({min(ratios):.2f} to {max(ratios):.2f})"
            f"  {settings[contender.name]}",
            flush=True,
        )
    return medians


def main() -> None:
    arguments = parse_arguments()
    arguments.models.mkdir(parents=True, exist_ok=True)
    kept = arguments.settings
    chosen = json.loads(kept.read_text()) if kept and kept.exists() else {}
    ratios: dict[str, dict[str, dict[str, float]]] = {}
    for key in arguments.shapes:
        for name in arguments.loads:
            shape, load = SHAPES[key], LOADS[name]
            contenders = list_contenders(arguments, key, load)
            settings = chosen.setdefault(f"{key} {name}", {})
            for contender in contenders:
                if contender.name not in settings:
                    settings[contender.name] = fastest_settings(contender, load)
            if kept:
                kept.write_text(json.dumps(chosen, indent=2))
            rates = measure(contenders, settings, load, arguments.rounds)
            probe = [arguments.build / "machine_limits", str(arguments.threads)]
            limits = json.loads(subprocess.check_output(probe))
            row = report(shape, load, contenders, settings, rates, limits)
            ratios.setdefault(shape.name, {})[load.title] = row
    if arguments.chart:
        arguments.chart.write_text(chart.draw(ratios))


if __name__ == "__main__":
    main()
