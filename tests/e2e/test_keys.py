"""Whoever sets a key gets a closed server, a revoked key stops working, and no key is printed."""

import os
import resource
import threading
import time

import pytest
from clients import PROMPT, triton_stream
from harness import BUNDLED, FREE_PORTS, Server, assert_refused, eventually, failure, request, weft

BOM = "\ufeff"


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def accepts(server, key):
    """The two ports must agree."""

    def generate():
        return server.stub.Generate(request(max_tokens=1), metadata=list(bearer(key).items()))

    status = server.get("/v1/models", headers=bearer(key))[0]
    if status == 200:
        return bool(generate().choices)
    assert (status, failure(generate)[0]) == (401, "UNAUTHENTICATED")
    return False


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        (["--api-key", "sk-secret"], {}),
        ([], {"WEFT_API_KEY": "sk-secret\n", "VLLM_API_KEY": "other"}),
        ([], {"VLLM_API_KEY": "sk-secret"}),
    ],
)
def test_a_single_key_closes_the_server(flags, variables):
    with Server(BUNDLED, *flags, "--log-level", "debug", env=variables) as server:
        assert accepts(server.ready(), "sk-secret") and not accepts(server, "other")
        assert server.get("/v1/models")[0] == 401
        assert "secret" not in server.log()


def test_a_key_file_alone_decides(tmp_path):
    (tmp_path / "keys").write_text("current")
    with Server(BUNDLED, "--api-keys", tmp_path / "keys", env={"WEFT_API_KEY": "old"}) as server:
        assert accepts(server.ready(), "current") and not accepts(server, "old")
        assert "ignoring the single API key" in server.log()


@pytest.mark.parametrize(
    ("variable", "value", "code", "word"),
    [
        ("WEFT_API_KEYS", "", 2, "WEFT_API_KEYS"),
        ("WEFT_API_KEY", "", 2, "WEFT_API_KEY"),
        ("VLLM_API_KEY", "", 2, "VLLM_API_KEY"),
        ("WEFT_TLS_CLIENT_CA", "", 2, "WEFT_TLS_CLIENT_CA"),
        ("WEFT_API_KEY", " ", 1, "printable"),
        ("WEFT_API_KEY", "sk secret", 1, "no space"),
        ("WEFT_API_KEYS", "sk-secret", 1, "goes in WEFT_API_KEY"),
        ("WEFT_API_KEYS", "sk-secret" * 40, 1, "--api-keys"),
        ("WEFT_APIKEY", "sk-secret", 2, "WEFT_APIKEY"),
        ("WEFT_API_KEY_FILE", "sk-secret", 2, "WEFT_API_KEYS"),
        ("WEFT_API_KYE", "sk-secret", 2, "WEFT_API_KYE"),
        ("WEFT_API_TOKEN", "sk-secret", 2, "WEFT_API_TOKEN"),
        ("WEFT_TOKEN", "sk-secret", 2, "WEFT_TOKEN"),
        ("WEFT_PASSWORD", "sk-secret", 2, "WEFT_PASSWORD"),
        ("WEFT_SECRET", "sk-secret", 2, "WEFT_SECRET"),
        ("WEFT_SSL_CERTFILE", "tls.crt", 2, "WEFT_TLS_CERT"),
        ("weft_api_key", "sk-secret", 2, "WEFT_API_KEY"),
        ("WEFT_TLS_CA", "ca.crt", 2, "WEFT_TLS_CLIENT_CA"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_key_that_is_set_wrongly_stops_the_start(variable, value, code, word):
    # With no such model, a server that passed over the variable would also end, for another cause.
    result = weft("serve", "./absent", env=FREE_PORTS | {variable: value})
    assert_refused(result, code, word)
    assert "secret" not in result.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["serve", "./absent", "--apikey", "sk-secret"],
        ["serve", "./absent", "--apikey=sk-secret"],
        ["serve", "./absent", "--api-key", "one", "sk-secret"],
        ["generate", "Hi", "--api-keys=sk-secret"],
        ["--api-key", "sk-secret", "chat"],
    ],
    ids=" ".join,
)
def test_a_misused_flag_does_not_print_the_key(arguments):
    result = weft(*arguments)
    assert_refused(result, 2)
    assert "secret" not in result.stderr


def test_a_misspelt_variable_gets_a_warning_and_those_of_kubernetes_do_not():
    links = {"WEFT_SERVICE_HOST": "127.0.0.1", "WEFT_SERVICE_PORT": 1, "WEFT_SERVICE_PORT_GRPC": 1}
    links |= dict.fromkeys(["WEFT_PORT", "WEFT_ADMIN_PORT", "WEFT_PORT_1_TCP"], "tcp://127.0.0.1:1")
    links |= {"WEFT_PORT_1_TCP_PORT": 1, "WEFT_KEYS_PORT_1_TCP_ADDR": "127.0.0.1"}
    slips = {"WEFT_MAX_CONETXT": "secret", "WEFT_COLOUR": "secret"}
    with Server(BUNDLED, env=links | slips | {"WEFT_ADDRESS": "for-a-client"}) as server:
        assert "admin" not in server.addresses and server.ready().choice().text
        warnings = server.events("ignoring an unknown variable", level="warning")
        assert {line["name"]: line.get("did_you_mean") for line in warnings} == {
            "WEFT_MAX_CONETXT": "WEFT_MAX_CONTEXT",
            "WEFT_COLOUR": None,
        }
        assert "secret" not in server.log()
    assert "name=WEFT_PORT" in weft("inspect", BUNDLED, env={"WEFT_PORT": 8080}).stderr


def test_a_key_works_only_while_it_stands_in_the_file(tmp_path):
    keys = tmp_path / "keys"
    keys.write_text(f"{BOM}alpha\r\nbeta\r\n")
    with Server(BUNDLED, "--api-keys", keys) as server:

        def changes():
            return len(server.events("reloaded") + server.events("not reloaded"))

        def state():
            working = [key for key in ("alpha", "beta") if accepts(server, key)]
            return working, server.metric("reload_failed", what="api_keys")

        def state_after(change):
            before = changes()
            change()
            eventually(lambda: changes() > before)
            return state()

        def write(text, encoding="utf-8"):
            return state_after(lambda: keys.write_text(text, encoding))

        server.ready()
        assert state() == (["alpha", "beta"], 0)
        assert write(f"{BOM}beta\r\n") == (["beta"], 0)
        assert write("# alpha\n# beta\n") == ([], 1)
        assert write(f"alpha\n{BOM}beta") == (["alpha", "beta"], 0)
        assert write("my secret\nalpha") == (["alpha"], 1)
        assert write("beta", "utf-16") == ([], 1)
        assert write("beta") == (["beta"], 0)
        assert state_after(keys.unlink) == ([], 1)
        for cause in ["no key", "line 1", "UTF-16", "No such file"]:
            assert cause in server.log()
        assert "secret" not in server.log()


@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_a_key_file_may_end_its_lines_in_any_way(tmp_path, ending):
    keys = tmp_path / "keys"
    keys.write_bytes(ending.join(["# Ours", "sk-one", "sk-two", ""]).encode())
    with Server(BUNDLED, "--api-keys", keys) as server:
        for key in "sk-one", "sk-two":
            headers = {"authorization": f"Bearer {key}"}
            assert server.ready().get("/v1/models", headers=headers)[0] == 200


def test_a_revoked_key_stops_a_stream_that_is_already_open(tmp_path):
    (tmp_path / "keys").write_text("alpha")
    with (
        Server(BUNDLED, "--api-keys", tmp_path / "keys") as server,
        triton_stream(server.ready(), bearer("alpha")) as stream,
    ):
        stream.send("before", text_input=PROMPT)
        assert not isinstance(stream.until_final()[-1], Exception)
        (tmp_path / "keys").write_text("# alpha")
        server.await_event("not reloaded")
        stream.send("after", text_input=PROMPT)
        assert "not accepted" in str(stream.next())


def test_a_lack_of_descriptors_revokes_no_key(tmp_path):
    (tmp_path / "keys").write_text("alpha")
    with Server(BUNDLED, "--api-keys", tmp_path / "keys") as server:
        assert accepts(server.ready(), "alpha")
        limits = resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        assert "open files" in server.await_event("not reloaded")["cause"]
        assert server.stub.Generate(request(), metadata=list(bearer("alpha").items())).choices
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, limits)
        server.await_event("reloaded")


def test_keys_from_a_pipe_are_read_once(tmp_path):
    pipe = tmp_path / "keys"
    os.mkfifo(pipe)
    threading.Thread(target=pipe.write_text, args=["alpha"], daemon=True).start()
    with Server(BUNDLED, "--api-keys", pipe) as server:
        assert accepts(server.ready(), "alpha")
        time.sleep(0.6)
        with pytest.raises(OSError, match="No such device"):  # A pipe with no reader.
            os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
