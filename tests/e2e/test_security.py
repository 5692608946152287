"""TLS, mutual TLS and API keys, on gRPC and on HTTP, and their reloading."""

import http.client
import re
import shutil
import ssl
import tempfile
from pathlib import Path
from types import SimpleNamespace

import grpc
import pytest
from certificates import issue
from clients import MODEL, PROMPT, openai_client
from grpc_health.v1 import health_pb2, health_pb2_grpc
from harness import (
    BUNDLED,
    FREE_PORTS,
    PATIENCE,
    Server,
    assert_refused,
    failure,
    pb,
    pb_grpc,
    request,
    weft,
)


@pytest.fixture(scope="module")
def pki(tmp_path_factory):
    """Two authorities, each with a server and a client. The new server has an intermediate."""
    folder = tmp_path_factory.mktemp("pki")
    old, new = (issue(folder / name, authority=True) for name in ("old", "new"))
    middle = issue(folder / "middle", new, authority=True)
    new_server = issue(folder / "new-server", middle)
    new_server.cert.write_text(new_server.cert.read_text() + middle.cert.read_text())
    return SimpleNamespace(
        old=old,
        new=new,
        server=issue(folder / "server", old),
        client=issue(folder / "client", old),
        new_server=new_server,
        new_client=issue(folder / "new-client", new),
    )


def tls_channel(server, authority, client=None):
    own = (client.key.read_bytes(), client.cert.read_bytes()) if client else ()
    credentials = grpc.ssl_channel_credentials(authority.cert.read_bytes(), *own)
    return server.open_channel(credentials=credentials)


def https(server, authority, client=None, path="/readyz", headers=None):
    context = ssl.create_default_context(cafile=authority.cert)
    if client:
        context.load_cert_chain(client.cert, client.key)
    return server.get(path, tls=context, headers=headers)[0]


def admits(server, authority, client=None):
    """Whether a new connection works. The two ports must agree."""
    try:
        health = health_pb2_grpc.HealthStub(tls_channel(server, authority, client))
        over_grpc = health.Check(health_pb2.HealthCheckRequest(), timeout=PATIENCE).status == 1
    except grpc.RpcError as error:
        assert error.code() == grpc.StatusCode.UNAVAILABLE
        over_grpc = False
    try:
        over_http = https(server, authority, client) == 200
    except (ssl.SSLError, ConnectionError):
        over_http = False
    assert over_grpc == over_http
    return over_grpc


def bearer(key):
    return {"authorization": f"Bearer {key}"}


def generate_as(server, headers, **fields):
    return server.stub.Generate(request(**fields), metadata=list(headers.items()))


def mount(folder, **files):
    """Replaces the files all at once, as Kubernetes does with a Secret's volume."""
    version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
    for name, source in files.items():
        shutil.copy(source, version / name)
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")
    (folder / "..next").symlink_to(version.name)
    (folder / "..next").replace(folder / "..data")


def test_tls(pki, server):
    flags = "--tls-cert", pki.server.cert, "--tls-key", pki.server.key
    with Server(BUNDLED, *flags) as secure:
        stub = pb_grpc.InferenceServiceStub(tls_channel(secure.ready(), pki.old))
        assert stub.Generate(request()).choices[0] == server.choice()
        assert admits(secure, pki.old) and not admits(secure, pki.new)
        assert https(secure, pki.old, path="/metrics") == 200
        assert failure(secure.generate)[0] == "UNAVAILABLE"
        with pytest.raises((ConnectionError, http.client.HTTPException)):
            secure.get("/readyz")

        command = "generate", "Hi", "--max-tokens", 1, "--address", secure.address
        assert weft(*command, "--ca-cert", pki.old.cert).returncode == 0
        for wrong in [[], ["--tls"], ["--ca-cert", pki.new.cert]]:
            assert_refused(weft(*command, *wrong), 69, secure.address, "TLS")


def test_a_stream_and_a_bench_over_https(pki, server):
    with Server(BUNDLED, "--tls-cert", pki.server.cert, "--tls-key", pki.server.key) as secure:
        context = ssl.create_default_context(cafile=pki.old.cert)
        with openai_client(secure.ready(), verify=context) as client:
            for _ in range(2):
                chunks = client.completions.create(
                    model=MODEL, prompt=PROMPT, temperature=0, stream=True
                )
                assert "".join(chunk.choices[0].text for chunk in chunks) == server.choice().text
        command = "bench", "--url", secure.addresses["http"], "--output-tokens", 2
        assert weft(*command, "--ca-cert", pki.old.cert).returncode == 0
        assert_refused(weft(*command, "--ca-cert", pki.new.cert), 69, "certificate")


def test_mutual_tls_with_keys_and_a_plaintext_admin_port(pki, server, tmp_path):
    (tmp_path / "keys").write_text("sesame\n")
    flags = "--tls-cert", pki.server.cert, "--tls-key", pki.server.key, "--admin-port", 0
    flags += "--tls-client-ca", pki.old.cert, "--api-keys", tmp_path / "keys"
    with Server(BUNDLED, *flags) as secure:
        for path in ("/metrics", "/healthz", "/readyz"):
            assert secure.ready().get(path, port="admin")[0] == 200
        assert https(secure, pki.old, pki.client) == 401
        assert https(secure, pki.old, pki.client, headers=bearer("sesame")) == 404

        def generate(*more, key="sesame"):
            place = "--address", secure.address, "--ca-cert", pki.old.cert
            greedy = "--temperature", 0, "--max-tokens", 16
            return weft("generate", "It was", *place, *greedy, *more, env={"WEFT_API_KEY": key})

        own = "--client-cert", pki.client.cert, "--client-key", pki.client.key
        assert generate(*own).stdout == server.choice(text="It was").text + "\n"
        assert_refused(generate(), 69, "TLS")
        assert_refused(generate(*own, key="barley"), 1, "API key is not accepted")
        assert_refused(generate(*own, key="open\nsesame"), 1, "--api-key")
        assert_refused(generate(*own[:2]), 1, "--client-key")
        assert_refused(generate(*own[:3], pki.server.key), 1, "not the key")


def test_certificates_reload_through_a_symlink_swap(pki, tmp_path):
    mount(tmp_path, cert=pki.server.cert, key=pki.server.key, ca=pki.old.cert)
    flags = "--tls-cert", tmp_path / "cert", "--tls-key", tmp_path / "key"
    with Server(BUNDLED, *flags, "--tls-client-ca", tmp_path / "ca") as server:

        def reload_failed(client):
            context = ssl.create_default_context(cafile=pki.old.cert)
            context.load_verify_locations(pki.new.cert)
            context.load_cert_chain(client.cert, client.key)
            page = server.get("/metrics", tls=context)[1]
            return int(re.search(r'^weft_reload_failed.*"tls"} (\d)', page, re.MULTILINE)[1])

        assert admits(server.ready(), pki.old, pki.client)
        assert not admits(server, pki.old) and not admits(server, pki.old, pki.new_client)
        established = pb_grpc.InferenceServiceStub(tls_channel(server, pki.old, pki.client))
        before = established.Generate(request()).choices

        mount(tmp_path, cert=pki.new_server.cert, key=pki.server.key, ca=pki.new.cert)
        assert "not the key" in server.await_event("not reloaded", what="tls")["cause"]
        assert admits(server, pki.old, pki.client)
        assert reload_failed(pki.client) == 1

        mount(tmp_path, cert=pki.new_server.cert, key=pki.new_server.key, ca=pki.new.cert)
        server.await_event("reloaded", what="tls")
        assert admits(server, pki.new, pki.new_client)
        assert reload_failed(pki.new_client) == 0
        assert not admits(server, pki.old, pki.new_client)
        assert not admits(server, pki.new, pki.client)
        assert established.Generate(request()).choices == before


def test_api_keys(tmp_path):
    (tmp_path / "keys").write_text("# Two teams.\nalpha-key\r\n\n  beta-key")
    with Server(BUNDLED, "--api-keys", tmp_path / "keys", "--log-level", "debug") as server:
        stub = server.ready().stub
        calls = [
            lambda **how: stub.Generate(request(), **how),
            lambda **how: list(stub.GenerateStream(request(), **how)),
            lambda **how: stub.Tokenize(pb.TokenizeRequest(text="Hi"), **how),
            lambda **how: stub.Detokenize(pb.DetokenizeRequest(), **how),
            lambda **how: stub.GetModel(pb.GetModelRequest(), **how),
        ]
        refused = [{}, {"authorization": "alpha-key"}, {"authorization": "Basic alpha-key"}]
        refused += [{"authorization": "Bearer"}]
        refused += map(bearer, ["alpha", "alpha-key2", "ALPHA-KEY", "# Two teams."])
        for headers in refused:
            for call in calls:
                with pytest.raises(grpc.RpcError) as caught:
                    call(metadata=list(headers.items()))
                assert caught.value.code() == grpc.StatusCode.UNAUTHENTICATED
            assert server.get("/other", headers=headers)[0] == 401
        for headers in [bearer("alpha-key"), {"authorization": "bearer  beta-key"}]:
            for call in calls:
                call(metadata=list(headers.items()))
            assert server.get("/other", headers=headers)[0] == 404

        assert server.check("readiness") == server.check("liveness") == "SERVING"
        assert server.get("/healthz")[0] == server.get("/readyz")[0] == 200
        assert server.metric("requests_total", status="UNAUTHENTICATED") == 2 * len(refused)
        assert "alpha" not in server.log()

        def cached(key):
            reply = generate_as(server, bearer(key), tokens={"ids": range(100, 133)})
            return reply.usage.cached_tokens

        assert [cached(key) for key in ["alpha-key", "beta-key"] * 2] == [0, 0, 32, 32]


def test_bad_files_stop_the_start(pki, tmp_path):
    def serve(*flags):
        return weft("serve", BUNDLED, *flags, env=FREE_PORTS)

    empty, cut = tmp_path / "empty", tmp_path / "cut"
    empty.touch()
    cut.write_text(pki.new_server.cert.read_text()[:-100])
    cert, key = ("--tls-cert", pki.server.cert), ("--tls-key", pki.server.key)
    assert_refused(serve(*cert), 1, "--tls-key")
    assert_refused(serve("--tls-client-ca", pki.old.cert), 1, "--tls-cert")
    assert_refused(serve(*cert, "--tls-key", tmp_path / "absent"), 1, "--tls-key", "No such file")
    pasted = pki.server.key.read_text()
    for result in [serve(*cert, f"--tls-key={pasted}"), serve(*key, f"--tls-cert={pasted}")]:
        assert_refused(result, 1, "path of a file")
        assert pasted.splitlines()[1] not in result.stderr
    assert_refused(serve(*cert, "--tls-key", empty), 1, empty, "private key")
    assert_refused(serve(*cert, "--tls-key", pki.client.key), 1, "not the key")
    assert_refused(serve("--tls-cert", cut, "--tls-key", pki.new_server.key), 1, cut, "PEM")
    assert_refused(serve(*cert, *key, "--tls-client-ca", empty), 1, empty, "PEM")
    assert_refused(serve("--api-keys", empty), 1, empty, "no key")
    # As from a shell variable that is not set. It must not mean "let everyone in".
    for flag in ("--api-keys", "--tls-cert", "--tls-client-ca"):
        assert_refused(serve(flag, ""), 2, flag)
