"""A root file system with Python and the C++ runtime of this system's release, and nothing else."""

import hashlib
import os
import shlex
import shutil
import tempfile
from pathlib import Path

import pytest
from tools import attempt, run

PACKAGES = "python3-venv", "libstdc++6"
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "weft"
# The mounts are private to the process, and end with it.
UNSHARE = ["unshare", "--mount", *(["--map-root-user"] if os.geteuid() != 0 else [])]


def need_chroot() -> None:
    probe = attempt(*UNSHARE, "unshare", "--root=/", "true")
    if probe.returncode != 0:
        pytest.skip(f"a process cannot change its root here: {probe.stderr.strip()}")


def unpack_packages(root: Path, downloads: Path) -> None:
    """No package's scripts run, so the root has no bundle of certificates either."""
    for folder in "lists/partial", "archives/partial":
        (downloads / folder).mkdir(parents=True)
    # To an apt that knows of nothing installed, every dependency is missing.
    settings = {"State::status": os.devnull, "State::lists": downloads / "lists"}
    settings |= {"Cache": downloads}
    apt = ["apt-get", "-qq", *(f"-oDir::{name}={value}" for name, value in settings.items())]
    proxies = {name: value for name, value in os.environ.items() if name.endswith("_proxy")}
    run(*apt, "update", env=proxies)
    run(*apt, "install", "--download-only", "--no-install-recommends", *PACKAGES, env=proxies)

    for folder in "dev", "proc", "sys", "tmp":
        (root / folder).mkdir(parents=True)
    for package in (downloads / "archives").glob("*.deb"):
        run("dpkg-deb", "--extract", package, root)
    for folder in "lib", "lib64":
        if not (root / folder).exists():
            (root / folder).symlink_to(f"usr/{folder}")


def chroot_command(root: Path, *command: str) -> list[str]:
    script = 'for each in dev proc sys; do mount --rbind /$each "$0/$each" || exit; done'
    return [*UNSHARE, "sh", "-c", f'{script}; exec unshare --root="$0" "$@"', str(root), *command]


def cached_root() -> Path:
    recipe = Path(__file__).read_bytes() + Path("/etc/os-release").read_bytes()
    root = CACHE / f"clean-root-{hashlib.sha256(recipe).hexdigest()[:12]}"
    if not root.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=CACHE) as work:
            fresh = Path(work, "root")
            unpack_packages(fresh, Path(work))
            run(*chroot_command(fresh, "/usr/bin/python3", "-Im", "venv", "/venv"))
            fresh.rename(root)
    return root


class CleanRoot:
    """A copy to change at will, with an empty virtual environment in /venv."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.path = folder / "root"
        shutil.copytree(cached_root(), self.path, symlinks=True)

    def program(self, name: str) -> Path:
        """A script out here that replaces itself with /venv/bin/NAME in there."""
        command = chroot_command(self.path, f"/venv/bin/{name}")
        script = self._folder / name
        script.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        script.chmod(0o755)
        return script
