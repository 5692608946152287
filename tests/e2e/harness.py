"""Runs the weft binary and talks to it as its users do."""

import http.client
import json
import os
import signal
import ssl
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self, TypeVar

import grpc
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc
from prometheus_client.parser import text_string_to_metric_families

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / os.environ.get("WEFT_BUILD_DIR", "build")
MODELS = ROOT / "tests/fixtures/models"
BUNDLED = MODELS / "llama-gptq"
TINY = MODELS / "gptj-f16"
HYBRID = MODELS.parent / "families/qwen3.5"
WINDOWED = MODELS.parent / "families/gemma4-per-layer"
FREE_PORTS = {"WEFT_GRPC_PORT": 0, "WEFT_HTTP_PORT": 0, "WEFT_LOG_LEVEL": "error"}
# Only a hung test waits this long.
PATIENCE = 120

sys.path.append(str(ROOT / "proto"))
pb, pb_grpc = grpc.protos_and_services("weft/v1/inference.proto")

T = TypeVar("T")


def expected(folder: Path) -> Any:
    """What transformers gives for a model."""
    return json.loads((folder / "expected.json").read_text())


def environment(extra: Mapping[str, object] | None) -> dict[str, str]:
    """Ours, without what would steer weft or send it to a proxy."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("WEFT_", "VLLM_", "HF_", "HUGGING", "OTEL_"))
        and not name.lower().endswith("_proxy")
    }
    return kept | {name: str(value) for name, value in (extra or {}).items()}


def program(name: str) -> Path:
    if name != "weft" and not (BUILD / name).exists():
        pytest.skip(f"{name} is built only where there is a CUDA toolkit")
    return BUILD / name


def weft(
    *arguments: object, env: Mapping[str, object] | None = None, stdin: str = ""
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        [program("weft"), *map(str, arguments)],
        env=environment(env),
        input=stdin,
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
    )


def assert_refused(result: subprocess.CompletedProcess[str], code: int, *words: object) -> None:
    assert (result.returncode, result.stdout) == (code, ""), result.stderr
    (line,) = result.stderr.splitlines()
    assert all(str(word) in line for word in words), line


def eventually(probe: Callable[[], T | None]) -> T:
    """The first true value that `probe` gives."""
    deadline = time.monotonic() + PATIENCE
    while not (value := probe()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return value


def failure(call: Callable[[], object]) -> tuple[str, str]:
    """The status and the message of a call that must fail."""
    with pytest.raises(grpc.RpcError) as caught:
        call()
    return caught.value.code().name, caught.value.details()


def retry_hint(error: Any) -> float | None:
    """In seconds."""
    milliseconds = dict(tuple(error.trailing_metadata())).get("grpc-retry-pushback-ms")
    return int(milliseconds) / 1000 if milliseconds else None


def request(temperature: float | None = 0, **fields: Any) -> Any:
    """A short greedy request, but for what `fields` say."""
    if not fields.keys() & {"text", "tokens", "chat"}:
        fields["text"] = "The old man said"
    sampling = {"temperature": temperature} | fields.pop("sampling", {})
    return pb.GenerateRequest(**({"max_tokens": 16} | fields), sampling=sampling)


def endless(**fields: Any) -> Any:
    """A request that keeps a server busy for long. Its choices differ, so each needs its pages."""
    return request(temperature=1, n=128, max_tokens=None, ignore_eos=True, **fields)


def resumed(asked: Any, chunks: Sequence[Any]) -> Any:
    """The request for what comes after these chunks."""
    rest = pb.GenerateRequest()
    rest.CopyFrom(asked)
    rest.sampling.seed = chunks[0].seed
    rest.template_time = chunks[0].template_time
    rest.expected_fingerprint = chunks[0].fingerprint
    rest.resume_token_ids.extend(join(chunks).choices[0].token_ids)
    return rest


def user(content: str, **fields: Any) -> dict[str, Any]:
    return {"messages": [{"role": "user", "content": content} | fields]}


def join(chunks: Iterable[Any]) -> Any:
    """A stream's chunks as one response."""
    whole = pb.GenerateResponse()
    choices: dict[int, Any] = {}
    for chunk in chunks:
        for delta in chunk.choices:
            choice = choices.setdefault(delta.index, pb.Choice())
            assert not choice.finish_reason, "a choice went on after its end"
            text, reasoning = choice.text + delta.text, choice.reasoning + delta.reasoning
            earlier = len(choice.tool_calls)
            choice.MergeFrom(delta)
            choice.text, choice.reasoning = text, reasoning
            if earlier and delta.tool_calls and not delta.tool_calls[0].name:
                choice.tool_calls[earlier - 1].arguments += choice.tool_calls.pop(earlier).arguments
        whole.MergeFrom(chunk)
    del whole.choices[:]
    whole.choices.extend(choices[index] for index in sorted(choices))
    return whole


class Server:
    """`weft serve` on free ports, from when it listens."""

    def __init__(
        self,
        model: object,
        *flags: object,
        binary: str = "weft",
        env: Mapping[str, object] | None = None,
        exit_code: int = 0,
        limits: Mapping[str, int] | None = None,
        pipe_log: bool = False,
    ) -> None:
        """`limits` are prlimit's, such as nofile. `pipe_log` allows `stalled_log`."""
        self._exit_code = exit_code
        defaults = {
            "WEFT_GRPC_PORT": 0,
            "WEFT_HTTP_PORT": 0,
            "WEFT_DEVICE": "cpu",
            "WEFT_THREADS": 1,
            "WEFT_LOG_FORMAT": "json",
        }
        command = [str(part) for part in (program(binary), "serve", model, *flags)]
        if limits:
            command = ["prlimit", *(f"--{name}={most}" for name, most in limits.items()), *command]
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name) / "log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                command,
                stderr=subprocess.PIPE if pipe_log else log,
                env=environment(defaults | dict(env or {})),
            )
            self._collector = None
            if pipe := self.process.stderr:
                with pipe:
                    self._collector = subprocess.Popen(["cat"], stdin=pipe, stdout=log)
        self._channels: list[Any] = []
        try:
            self.addresses = self.await_event("listening")
        except BaseException:
            self.process.kill()
            raise
        self.address: str = self.addresses["grpc"]
        self.channel = self.open_channel()
        self.stub = pb_grpc.InferenceServiceStub(self.channel)
        self.health = health_pb2_grpc.HealthStub(self.channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        for channel in self._channels:
            channel.close()
        try:
            if error_type is None:
                self.terminate()
                assert self.process.wait(PATIENCE) == self._exit_code, self.log()
        finally:
            self.process.kill()
            self.process.wait()
            if self._collector:
                self._collector.wait()
            self._folder.cleanup()

    def ready(self) -> Self:
        self.await_event("ready")
        return self

    def terminate(self) -> None:
        self.process.send_signal(signal.SIGTERM)

    def open_channel(self, *options: tuple[str, int], credentials: object = None) -> Any:
        options += (("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1))
        if credentials:
            self._channels.append(grpc.secure_channel(self.address, credentials, options))
        else:
            self._channels.append(grpc.insecure_channel(self.address, options))
        return self._channels[-1]

    def stalling_stub(self) -> Any:
        """A client with small buffers, so that the server soon feels it not reading."""
        options = ("grpc.http2.bdp_probe", 0), ("grpc.http2.lookahead_bytes", 1024)
        return pb_grpc.InferenceServiceStub(self.open_channel(*options))

    def generate(self, **fields: Any) -> Any:
        return self.stub.Generate(request(**fields), timeout=PATIENCE)

    def choice(self, **fields: Any) -> Any:
        (choice,) = self.generate(**fields).choices
        return choice

    def model(self) -> Any:
        return self.stub.GetModel(pb.GetModelRequest())

    def check(self, service: str) -> str:
        status = self.health.Check(health_pb2.HealthCheckRequest(service=service)).status
        return str(health_pb2.HealthCheckResponse.ServingStatus.Name(status))

    def get(
        self,
        path: str,
        port: str = "http",
        method: str = "GET",
        tls: ssl.SSLContext | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> tuple[int, str]:
        address = self.addresses[port]
        connection = (
            http.client.HTTPSConnection(address, timeout=PATIENCE, context=tls)
            if tls
            else http.client.HTTPConnection(address, timeout=PATIENCE)
        )
        try:
            connection.request(method, path, headers=headers or {})
            response = connection.getresponse()
            return response.status, response.read().decode()
        finally:
            connection.close()

    def samples(self) -> list[Any]:
        families = text_string_to_metric_families(self.get("/metrics")[1])
        return [sample for family in families for sample in family.samples]

    def metric(self, name: str, **labels: str) -> float:
        return float(
            sum(
                sample.value
                for sample in self.samples()
                if sample.name == f"weft_{name}" and labels.items() <= sample.labels.items()
            )
        )

    def is_idle(self) -> bool:
        gauges = "num_requests_running", "num_requests_waiting", "kv_cache_usage_perc"
        return not any(self.metric(name) for name in gauges)

    def log(self) -> str:
        return self._log.read_text()

    @contextmanager
    def stalled_log(self) -> Iterator[None]:
        """Nobody reads the log's pipe meanwhile."""
        assert self._collector
        self._collector.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._collector.send_signal(signal.SIGCONT)

    def open_descriptors(self) -> int:
        return len(os.listdir(f"/proc/{self.process.pid}/fd"))

    def events(self, message: str, **fields: object) -> list[dict[str, Any]]:
        wanted = {"message": message} | fields
        lines = self.log().split("\n")[:-1]
        return [event for event in map(parse_log_line, lines) if wanted.items() <= event.items()]

    def await_event(self, message: str, **fields: object) -> dict[str, Any]:
        def look() -> list[dict[str, Any]]:
            running = self.process.poll() is None
            found = self.events(message, **fields)
            assert found or running, f"the server has exited:\n{self.log()}"
            return found

        return eventually(look)[0]


def parse_log_line(line: str) -> dict[str, Any]:
    """Of a line in the text format, gives the message's first word and the unquoted fields."""
    if line.startswith("{"):
        return dict(json.loads(line))
    _, _, message, *words = line.split(" ")
    return {"message": message} | dict(word.split("=", 1) for word in words if "=" in word)
