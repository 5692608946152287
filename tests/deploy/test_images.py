"""Builds the Dockerfile with buildah, and runs the images with bubblewrap.

No image is pulled: debootstrap makes the base, and this machine's CUDA toolkit the other one.
"""

import json
import os
import shlex
import shutil
import signal
import subprocess
import threading
from pathlib import Path

import mock_hub
import pytest
from harness import (
    BUNDLED,
    FREE_PORTS,
    PATIENCE,
    ROOT,
    Server,
    assert_refused,
    endless,
    environment,
    eventually,
)
from tools import assert_serves_the_bundled_model, attempt, need, run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.geteuid() != 0, reason="it needs root")]

MOST_BYTES = 250_000_000
# As in debian:12-slim.
UNNEEDED = ["usr/share/doc", "usr/share/info", "usr/share/locale", "usr/share/man"]
UNNEEDED += ["var/cache/apt", "var/lib/apt/lists"]


# The bases are kept here from run to run.
STORE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "weft/images"


def buildah(*arguments, **options):
    store = "--storage-driver=vfs", f"--root={STORE}/store", f"--runroot={STORE}/run"
    return run("buildah", *store, *arguments, timeout=None, **options)


def mounted(container):
    return Path(buildah("mount", container).strip())


def base(name, fill, parent="scratch"):
    image = f"localhost/{name}"
    if image not in buildah("images", "--format={{.Name}}").split():
        container = buildah("from", parent).strip()
        buildah("config", "--env=PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", container)
        fill(container)
        buildah("commit", "--rm", container, image)
    return image


def bootstrap(container):
    root = mounted(container)
    run("debootstrap", "--variant=minbase", "bookworm", root, timeout=None)
    for folder in UNNEEDED:
        run("find", root / folder, "-type", "f", "!", "-name", "copyright", "-delete")


def install_tools(container):
    script = 'source /mnt/setup.sh && need_packages "${BUILD_PACKAGES[@]}" "${CPACK_PACKAGES[@]}"'
    flags = "--isolation=chroot", f"--volume={ROOT}/scripts/lib:/mnt:ro"
    buildah("run", *flags, container, "bash", "-c", script)


def copy_toolkit(container):
    def unneeded(_, names):
        return [
            name for name in names if ".so" in name and "cudart" not in name and "nvvm" not in name
        ]

    toolkit = Path(need("nvcc")).resolve().parents[1]
    shutil.copytree(toolkit, mounted(container) / "usr/local/cuda", symlinks=True, ignore=unneeded)


class Image:
    """Runs its entry point as an engine would: as its user, as PID 1, and on a read-only root."""

    def __init__(self, device, folder):
        self.device = device
        self.config = json.loads(buildah("inspect", "--type=image", device))["OCIv1"]["config"]
        self.container = buildah("from", device).strip()
        self.root = mounted(self.container)
        self.launcher, cache = folder / "run", folder / "cache"
        run("cp", "--archive", self.root / "cache", cache)
        shutil.copytree(BUNDLED, cache / "model")

        user, group = self.config["User"].split(":")
        command = [need("bwrap"), "--ro-bind", self.root, "/", "--proc", "/proc", "--dev", "/dev"]
        command += ["--bind", cache, "/cache", "--chdir", "/"]
        command += ["--unshare-pid", "--as-pid-1", "--die-with-parent"]
        for variable in self.config["Env"]:
            command += ["--setenv", *variable.split("=", 1)]
        command += ["--setenv", "WEFT_HOST", "127.0.0.1"]
        command += ["setpriv", f"--reuid={user}", f"--regid={group}", "--clear-groups"]
        command += ["--pdeathsig=keep", *self.config["Entrypoint"]]
        self.launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
        self.launcher.chmod(0o755)


def first_process(launcher_pid):
    children = Path(f"/proc/{launcher_pid}/task/{launcher_pid}/children")
    return int(eventually(children.read_text))


@pytest.fixture(scope="module", params=["cpu", "cuda"])
def image(request, tmp_path_factory):
    device = request.param
    debian = base("base", bootstrap)
    arguments = {
        "DEVICE": device,
        "BASE": debian,
        "BUILD_BASE": base("tools", install_tools, debian),
        "CUDA_BASE": base("toolkit", copy_toolkit) if device == "cuda" else "absent",
        "WEFT_CMAKE_OPTIONS": os.environ.get("WEFT_CMAKE_OPTIONS", ""),
        "CCACHE_DIR": "/media",
    }
    ccache = Path(run("ccache", "--get-config=cache_dir").strip())
    ccache.mkdir(parents=True, exist_ok=True)
    flags = [f"--build-arg={name}={value}" for name, value in arguments.items()]
    flags += ["--isolation=chroot", "--pull-never", f"--volume={ccache}:/media", f"--tag={device}"]
    buildah("bud", *flags, ROOT, capture_output=False)
    built = Image(device, tmp_path_factory.mktemp(device))
    yield built
    buildah("rm", built.container)
    buildah("rmi", device)


@pytest.fixture
def hub(tmp_path):
    with mock_hub.MockHub(BUNDLED, tmp_path) as mock:
        threading.Thread(target=mock.serve_forever, args=(0.02,)).start()
        yield mock
        mock.open.set()
        mock.shutdown()


def test_it_is_small_and_has_no_compiler_or_python(image, tmp_path):
    archive = tmp_path / "image.tar"
    buildah("push", image.device, f"docker-archive:{archive}")
    size = archive.stat().st_size
    archive.unlink()
    print(f"\nThe {image.device} image has {size / 1e6:.0f} MB, uncompressed")
    assert size < MOST_BYTES
    programs = [path.name for path in (image.root / "usr/bin").iterdir()]
    assert not [
        p for p in programs if p.startswith(("python", "gcc", "g++", "cc", "clang", "nvcc"))
    ]


def test_it_downloads_answers_and_drains(image, hub):
    env = {"HF_ENDPOINT": hub.env["HF_ENDPOINT"], "WEFT_DEVICE": "auto", "CUDA_VISIBLE_DEVICES": ""}
    with Server(mock_hub.NAME, binary=image.launcher, env=env) as server:
        assert_serves_the_bundled_model(server.ready())
        pid = first_process(server.process.pid)
        status = Path(f"/proc/{pid}/status").read_text()
        assert f"NSpid:\t{pid}\t1\n" in status and "Uid:\t65532\t" in status

        stream = server.stub.GenerateStream(endless())
        next(stream)
        os.kill(pid, signal.SIGTERM)
        server.await_event("draining", requests=1)
        stream.cancel()
        assert server.process.wait(PATIENCE) == 0


def test_sigterm_stops_other_commands_too(image, hub):
    asked = threading.Event()
    hub.verify_request = lambda *_: asked.set() or hub.open.wait()
    hub.open.clear()
    command = [image.launcher, "pull", "weft/another"]
    with subprocess.Popen(
        command, env=environment({"HF_ENDPOINT": hub.env["HF_ENDPOINT"]})
    ) as pull:
        assert asked.wait(PATIENCE)
        os.kill(first_process(pull.pid), signal.SIGTERM)
        assert pull.wait(PATIENCE) == 128 + signal.SIGTERM


def test_device_cuda_says_what_is_missing(image):
    result = attempt(image.launcher, "serve", "/cache/model", "--device=cuda", env=FREE_PORTS)
    cause = {"cuda": "no NVIDIA driver was found", "cpu": "built without"}[image.device]
    assert_refused(result, 1, "--device cuda", cause)
