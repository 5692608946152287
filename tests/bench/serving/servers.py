"""How each contender is started, and the one client that drives them all."""

import json
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

START_SECONDS = 300
REPLY_SECONDS = 3600


@dataclass(frozen=True)
class Contender:
    name: str
    command: list[str]  # Ends with the flag that takes the port.
    settings: list[str]  # Alternatives, of which the fastest counts.


class StartError(RuntimeError):
    """As when a peer cannot read the file."""


def weft(program: Path, file: Path, threads: int) -> Contender:
    flags = f"--device cpu --threads {threads} --max-draft-tokens 0 --served-name model"
    command = [str(program.resolve()), "serve", str(file.resolve()), *flags.split()]
    return Contender("Weft", [*command, "--grpc-port", "0", "--http-port"], [""])


def llama_command(program: Path, file: Path, threads: int, slots: int, context: int) -> list[str]:
    flags = f"-t {threads} -tb {threads} -np {slots} -c {slots * context} --host 127.0.0.1 --port"
    return [str(program.resolve()), "-m", str(file.resolve()), *flags.split()]


def llama_cpp(program: Path, file: Path, threads: int, slots: int, context: int) -> Contender:
    """It repacks weights by default."""
    caches = ["--kv-unified", "--no-kv-unified"] if slots > 1 else [""]
    settings = [f"-fa {flash} {cache}".strip() for flash in ("on", "off") for cache in caches]
    return Contender("llama.cpp", llama_command(program, file, threads, slots, context), settings)


def ik_llama_cpp(program: Path, file: Path, threads: int, slots: int, context: int) -> Contender:
    command = llama_command(program, file, threads, slots, context)
    return Contender("ik_llama.cpp", command, ["-fa on -rtr", "-fa off -rtr", "-fa on"])


def openvino(python: Path, file: Path, threads: int) -> Contender:
    script = Path(__file__).resolve().with_name("openvino_server.py")
    return Contender(
        "OpenVINO", [str(python.absolute()), str(script), str(file.resolve()), str(threads)], [""]
    )


class Client:
    """Nothing is streamed, so that this process takes no time from the server's threads."""

    def __init__(self, port: int) -> None:
        self.url = f"http://127.0.0.1:{port}/"
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def post(self, route: str, **fields: object) -> Any:
        body = json.dumps({"model": "model", **fields}).encode()
        request = urllib.request.Request(
            self.url + route, body, {"Content-Type": "application/json"}
        )
        with self.opener.open(request, timeout=REPLY_SECONDS) as reply:
            return json.load(reply)

    def tokenize(self, text: str) -> list[int]:
        tokens: list[int] = self.post("tokenize", prompt=text)["tokens"]
        return tokens

    def complete(self, prompt: list[int], tokens: int, model: str = "model") -> None:
        settings = {"max_tokens": tokens, "temperature": 0, "ignore_eos": True}
        reply = self.post("v1/completions", model=model, prompt=prompt, **settings)
        usage = reply["usage"]
        if (usage["prompt_tokens"], usage["completion_tokens"]) != (len(prompt), tokens):
            raise RuntimeError(f"asked for {len(prompt)} + {tokens} tokens, and got {usage}")


@contextmanager
def serve(contender: Contender, settings: str, warm_up: list[int]) -> Iterator[Client]:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*contender.command, str(port), *settings.split()]
    with (
        tempfile.TemporaryDirectory() as folder,  # A peer may write where it runs.
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdout=log, stderr=log, cwd=folder) as server,
    ):
        try:
            client = Client(port)
            deadline = time.monotonic() + START_SECONDS
            while True:
                try:
                    client.complete(warm_up, 4)
                    break
                except OSError as error:
                    if server.poll() is not None or time.monotonic() > deadline:
                        log.seek(0)
                        said = log.read()[-500:].decode(errors="replace")
                        raise StartError(f"{contender.name} did not start:\n{said}") from error
                    time.sleep(0.1)
            yield client
        finally:
            server.kill()
