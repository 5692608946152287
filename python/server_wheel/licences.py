"""Gathers the licences of what the server's wheel holds, from the Debian packages it came from."""

import re
import shutil
import subprocess
from pathlib import Path

# Compiled into the program, so no shared library stands for them.
HEADER_PACKAGES = {"libboost-dev", "libcli11-dev", "nlohmann-json3-dev"}
SOURCES_HEADING = """\
The libraries come from these source packages of the system that built the wheel. On that system,
`apt-get source NAME=VERSION` fetches one. The licences refer to the texts in common-licenses.

"""


def query(*arguments: str) -> list[str]:
    return subprocess.check_output(["dpkg-query", *arguments], text=True).splitlines()


def packages_of(libraries: Path) -> set[str]:
    """Fails if no package owns one of them, since its licence is then unknown."""
    # auditwheel has put a hash in each name.
    names = [re.sub(r"-[0-9a-f]{8}(?=\.)", "", path.name, count=1) for path in libraries.iterdir()]
    owners = query("--search", *(f"*/lib/*/{name}" for name in names))
    return {line.partition(": ")[0] for line in owners}


def copy_licences(libraries: Path, xgrammar: Path, folder: Path) -> None:
    packages = packages_of(libraries) | HEADER_PACKAGES
    for package in packages:
        name = package.partition(":")[0]
        (folder / name).mkdir(exist_ok=True)
        shutil.copy(Path("/usr/share/doc", name, "copyright"), folder / name)
    shutil.copytree("/usr/share/common-licenses", folder / "common-licenses")

    sources = query("--show", "--showformat=${source:Package}=${source:Version}\n", *packages)
    (folder / "SOURCES").write_text(SOURCES_HEADING + "\n".join(sorted(set(sources))) + "\n")

    (folder / "xgrammar").mkdir()
    for name in "LICENSE", "NOTICE":
        shutil.copy(xgrammar / name, folder / "xgrammar")
