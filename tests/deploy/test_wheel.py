"""The wheel works in a root file system that has only Python and the C++ runtime."""

import json
import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mock_hub
import pytest
from certificates import issue
from clean_root import CleanRoot, need_chroot
from harness import (
    BUILD,
    BUNDLED,
    PATIENCE,
    ROOT,
    Server,
    assert_refused,
    environment,
    expected,
    user,
)
from tools import attempt, run

# What every manylinux system has.
SYSTEM_LIBRARY = re.compile(r"(ld-linux.*|lib(c|m|mvec|gcc_s|resolv|stdc\+\+|z))\.so.*")
DEBIAN_BUNDLE = "etc/ssl/certs/ca-certificates.crt"
RED_HAT_BUNDLE = "etc/pki/tls/certs/ca-bundle.crt"
CLIENT = """
import sys, weft
address, *prompt = sys.argv[1:]
print(weft.Client(address).generate([*map(int, prompt)], max_tokens=4, temperature=0).token_ids)
"""


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    need_chroot()
    folder = tmp_path_factory.mktemp("wheel")
    with ThreadPoolExecutor() as pool:
        unpacking = pool.submit(CleanRoot, folder)
        run(ROOT / "scripts/wheel", "cpu", BUILD / "weft", folder / "wheels", timeout=None)
    root = unpacking.result()
    wheels = (folder / "wheels").rename(root.path / "wheels")
    (wheel,) = wheels.glob("weft_cpu-*-py3-none-manylinux_*.whl")
    shutil.copytree(BUNDLED, root.path / "model")

    # The root has no name server, so the dependencies are fetched from out here.
    (version,) = (path.name.removeprefix("python") for path in root.path.glob("venv/lib/python*"))
    download = "pip", "download", "--only-binary=:all:", f"--python-version={version}"
    subprocess.run([sys.executable, "-m", *download, "--quiet", "-d", wheels, wheel], check=True)

    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if re.match(r"PIP_|PYTHON|LD_|SSL_|TMPDIR|.*_CA_BUNDLE", name):
                patch.delenv(name)
        install = "install", "--no-compile", "--no-index", "--find-links=/wheels"
        run(root.program("pip"), *install, f"/wheels/{wheel.name}")
        yield root
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def site_packages(root):
    (folder,) = root.path.glob("venv/lib/python*/site-packages")
    return folder


@pytest.fixture(scope="module")
def server(root):
    """On leaving, it must take SIGTERM and exit with 0."""
    with Server("/model", binary=root.program("weft")) as server:
        yield server.ready()


def test_the_client_gets_a_reply(root, server):
    assert not [*root.path.glob("usr/bin/*cc"), *root.path.glob("usr/lib/*/libgrpc*")]
    case = expected(BUNDLED)["greedy"][0]
    printed = run(root.program("python"), "-c", CLIENT, server.address, *case["prompt_ids"])
    assert re.findall(r"\d+", printed) == [str(token) for token in case["token_ids"][:4]]


def test_every_command_in_the_readme(root, https_hub, tmp_path):
    """On this system, with the bundled model at a hub of our own."""
    text = (ROOT / "README.md").read_text().replace("HuggingFaceTB/SmolLM2-135M-Instruct", "MODEL")
    install, from_checkout, serve, clients = re.findall(r"```sh\n(.*?)```", text, re.DOTALL)
    wheels = root.path / "wheels"
    shutil.copy(next(wheels.glob("weft_cpu-*")), tmp_path)
    (tmp_path / "hub.pem").write_text(https_hub.authority)
    variables = https_hub.env | {"HF_HOME": tmp_path, "SSL_CERT_FILE": tmp_path / "hub.pem"}
    variables |= {"PIP_NO_INDEX": 1, "PIP_FIND_LINKS": wheels, "PIP_QUIET": 1}
    variables |= {"WEFT_DEVICE": "cpu", "WEFT_MAX_TOKENS": 16, "WEFT_TEMPERATURE": 0}
    variables["PATH"] = f"{tmp_path / '.venv/bin'}:{os.environ['PATH']}"

    def shell(script, cwd=tmp_path, **options):
        script = script.replace("MODEL", mock_hub.NAME)
        return run("bash", "-ec", script, env=variables, cwd=cwd, timeout=None, **options)

    printed = shell(install)
    assert serve.split() == ["weft", "serve", "MODEL"]
    with Server(mock_hub.NAME, binary=tmp_path / ".venv/bin/weft", env=variables) as server:
        answer = server.ready().choice(chat=user("Why is the sky blue?")).text + "\n"
        assert printed == answer and server.get("/")[0] == 200
        variables["WEFT_ADDRESS"] = server.address
        clients = clients.replace("127.0.0.1:8000", server.addresses["http"])
        said = shell(clients, input="Why is the sky blue?\n")
        assert json.loads(said.removeprefix(answer))["object"] == "chat.completion"
    variables["PATH"] = os.environ["PATH"]
    assert shell(from_checkout, cwd=ROOT) == answer


def test_the_server_replaces_python_and_loads_its_own_libraries(server):
    process = Path(f"/proc/{server.process.pid}")
    assert (process / "exe").readlink().match("weft_server/weft")
    loaded = map(Path, re.findall(r"/\S+\.so\S*", (process / "maps").read_text()))
    outside = {path.name for path in loaded if path.parent.name != "weft_cpu.libs"}
    assert "libc.so.6" in outside
    assert not [name for name in outside if not SYSTEM_LIBRARY.fullmatch(name)]


def test_the_fingerprint_is_that_of_the_build(server):
    with Server(BUNDLED) as original:
        assert server.model().fingerprint == original.ready().model().fingerprint


def test_exit_codes_and_signals_pass(root):
    assert_refused(attempt(root.program("weft"), "serve", "/model", "--absent"), 2, "--absent")
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed_pipe:
        command = [root.program("weft"), "--help"]
        ended = subprocess.run(command, stdout=closed_pipe, env=environment(None), timeout=PATIENCE)
    assert ended.returncode == -signal.SIGPIPE


def test_the_command_does_not_import_the_client(root):
    imports = attempt(root.program("weft"), "--version", env={"PYTHONPROFILEIMPORTTIME": 1}).stderr
    assert "weft_server" in imports and "grpc" not in imports


def test_the_program_is_stripped(site_packages):
    sections = run("readelf", "--section-headers", "--wide", site_packages / "weft_server/weft")
    assert ".text" in sections and ".symtab" not in sections


def test_the_tag_covers_every_glibc_symbol(site_packages):
    (description,) = site_packages.glob("weft_cpu-*/WHEEL")
    files = site_packages / "weft_server/weft", *site_packages.glob("weft_cpu.libs/*")
    needed = re.findall(r"Name: GLIBC_2\.(\d+)", run("readelf", "--version-info", *files))
    promised = re.findall(r"manylinux_2_(\d+)", description.read_text())
    assert max(map(int, needed)) <= min(map(int, promised))


def test_it_holds_the_licences(site_packages):
    (folder,) = site_packages.glob("weft_cpu-*/licenses")
    for name in "LICENSE", "xgrammar/NOTICE", "libcurl4*/copyright", "libgrpc++*/copyright":
        assert list(folder.glob(name)), name
    assert "\ngrpc=" in (folder / "SOURCES").read_text()


def test_the_wheel_of_the_client_has_the_same_files(root, site_packages, tmp_path):
    (wheel,) = root.path.glob("wheels/weft_client-*-py3-none-any.whl")
    shutil.unpack_archive(wheel, tmp_path, "zip")
    run("diff", "--recursive", "--exclude=__pycache__", tmp_path / "weft", site_packages / "weft")


@pytest.fixture
def https_hub(tmp_path):
    """Its `authority` is the text of the certificate that a client must trust."""
    authority = issue(tmp_path / "authority", authority=True)
    identity = issue(tmp_path / "hub", authority)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(identity.cert, identity.key)
    with mock_hub.MockHub(BUNDLED, Path("/tmp", tmp_path.name)) as hub:
        hub.socket = context.wrap_socket(hub.socket, server_side=True)
        hub.env["HF_ENDPOINT"] = f"https://127.0.0.1:{hub.server_port}"
        hub.authority = authority.cert.read_text()
        threading.Thread(target=hub.serve_forever, args=(0.02,)).start()
        yield hub
        hub.shutdown()


@pytest.mark.parametrize(
    ("right", "wrong", "variables"),
    [
        ("certifi", None, {}),
        (DEBIAN_BUNDLE, "certifi", {}),
        (RED_HAT_BUNDLE, "certifi", {}),
        ("own.pem", DEBIAN_BUNDLE, {"SSL_CERT_FILE": "/own.pem"}),
        ("own.pem", DEBIAN_BUNDLE, {"REQUESTS_CA_BUNDLE": "/own.pem"}),
        ("own/authority.pem", "certifi", {"SSL_CERT_DIR": "/own"}),
    ],
)
def test_which_certificates_a_download_trusts(
    root, site_packages, https_hub, tmp_path, request, right, wrong, variables
):
    def write(name, text):
        path = site_packages / "certifi/cacert.pem" if name == "certifi" else root.path / name
        before = path.read_bytes() if path.exists() else None
        request.addfinalizer(lambda: path.write_bytes(before) if before else path.unlink())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)

    write(right, https_hub.authority)
    if wrong:
        write(wrong, issue(tmp_path / "stranger", authority=True).cert.read_text())
    if "SSL_CERT_DIR" in variables:
        run("openssl", "rehash", root.path / "own")
    run(root.program("weft"), "pull", mock_hub.NAME, env=https_hub.env | variables)
    assert https_hub.requests


def test_a_download_refuses_an_unknown_authority(root, https_hub):
    result = attempt(root.program("weft"), "pull", mock_hub.NAME, env=https_hub.env)
    assert_refused(result, 69, "certificate")
    assert not https_hub.requests
