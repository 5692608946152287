"""Runs the programs that an operator would."""

import json
import os
import shutil
import socket
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pytest
import yaml
from harness import BUNDLED, PATIENCE, ROOT, Server, environment, eventually, expected

CHART = ROOT / "deploy/helm/weft"
CPU_VALUES = yaml.safe_load((CHART / "values-cpu.yaml").read_text())
LEAST_VALUES = {"image": {"repository": "example.test/weft"}, "model": {"name": "weft/tiny"}}


def need(program: object) -> str:
    return shutil.which(str(program)) or pytest.skip(f"{program} is not on the PATH")


def attempt(
    program: object, *arguments: object, env: Mapping[str, object] | None = None, **options: Any
) -> subprocess.CompletedProcess[str]:
    # Without a configuration, neither helm nor kubectl finds a cluster of the user's.
    variables = environment({"KUBECONFIG": os.devnull} | dict(env or {}))
    options = {"capture_output": True, "text": True, "timeout": PATIENCE} | options
    return subprocess.run([need(program), *map(str, arguments)], env=variables, **options)


def run(*command: object, **options: Any) -> str:
    result = attempt(*command, **options)
    assert result.returncode == 0, f"{result.stdout}{result.stderr}"
    return result.stdout


@contextmanager
def daemon(folder: Path, program: str, *arguments: object, until: Any) -> Iterator[None]:
    """Keeps a program running, from when `until()` is true."""
    log = folder / f"{program}.log"
    with log.open("w") as output:
        command = [need(program), *map(str, arguments)]
        process = subprocess.Popen(command, stdout=output, stderr=output, env=environment(None))
    try:
        eventually(lambda: process.poll() is not None or until())
        assert process.poll() is None, log.read_text()
        yield
    finally:
        process.kill()
        process.wait()


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        holders = [stack.enter_context(socket.socket()) for _ in range(count)]
        for holder in holders:
            holder.bind(("127.0.0.1", 0))
        return [holder.getsockname()[1] for holder in holders]


def template(values: Mapping[str, Any]) -> subprocess.CompletedProcess[str]:
    text = json.dumps(LEAST_VALUES | dict(values))
    return attempt("helm", "template", "weft", CHART, "--namespace=ml", "--values=-", input=text)


def render(values: Mapping[str, Any]) -> dict[str, Any]:
    """The chart's objects, by kind/name."""
    result = template(values)
    assert result.returncode == 0, result.stderr
    objects = filter(None, yaml.safe_load_all(result.stdout))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def assert_serves_the_bundled_model(server: Server) -> None:
    """Its first tokens are those of transformers."""
    case = expected(BUNDLED)["greedy"][0]
    reply = server.choice(tokens={"ids": case["prompt_ids"]}, max_tokens=4, ignore_eos=True)
    assert reply.token_ids == case["token_ids"][:4]
