"""Builds the client's wheel, and from it the server's. scripts/wheel runs this."""

import argparse
import re
import shutil
import subprocess
import sysconfig
import tempfile
import zipfile
from pathlib import Path

from licences import copy_licences
from wheel.wheelfile import WheelFile

ROOT = Path(__file__).resolve().parents[2]
TAG = f"py3-none-{sysconfig.get_platform().replace('-', '_')}"
LAUNCHER = "weft_server"
SUMMARY = "The Weft inference server, with its libraries and its Python client"


def run(*command: str | Path) -> None:
    result = subprocess.run(
        command, cwd=ROOT, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if result.returncode != 0:
        raise SystemExit(f"{result.stdout}{command[0]} failed")


def produce(folder: Path, *command: str | Path) -> Path:
    """Runs a command whose last argument is a new folder, and gives the one thing it puts there."""
    folder.mkdir()
    run(*command, folder)
    (product,) = folder.iterdir()
    return product


def rename_distribution(tree: Path, name: str) -> Path:
    """Makes the client's metadata the server's, and gives its folder."""
    (old,) = tree.glob("*.dist-info")
    info = old.rename(tree / old.name.replace("weft_client", name.replace("-", "_")))
    metadata = (info / "METADATA").read_text(encoding="utf-8")
    for field, lines in {
        "Name": f"Name: {name}",
        "Summary": f"Summary: {SUMMARY}\nProvides-Dist: weft-client\nRequires-Dist: certifi",
        # Weft's licence does not cover the libraries.
        "License-Expression": "License-Expression: Apache-2.0 AND LicenseRef-Bundled-Libraries",
    }.items():
        metadata = re.sub(f"^{field}: .*", lines, metadata, count=1, flags=re.MULTILINE)
    (info / "METADATA").write_text(metadata, encoding="utf-8")
    return info


def add_server(tree: Path, info: Path, binary: Path) -> None:
    (tree / LAUNCHER).mkdir()
    shutil.copy(ROOT / "python" / LAUNCHER / "__init__.py", tree / LAUNCHER)
    # Now, since strip can damage a file that patchelf has changed.
    run("strip", "-o", tree / LAUNCHER / "weft", binary)
    (info / "entry_points.txt").write_text(f"[console_scripts]\nweft = {LAUNCHER}:main\n")
    (info / "WHEEL").write_text(
        f"Wheel-Version: 1.0\nGenerator: weft\nRoot-Is-Purelib: false\nTag: {TAG}\n"
    )


def make_wheels(name: str, binary: Path, xgrammar: Path, work: Path) -> list[Path]:
    client = produce(work / "client", "hatchling", "build", "--target=wheel", "--directory")
    tree = produce(work / "tree", "wheel", "unpack", client, "--dest")
    info = rename_distribution(tree, name)
    add_server(tree, info, binary)
    # Compressing is slow, so only the last step does it.
    bare = work / f"{info.stem}-{TAG}.whl"
    with WheelFile(bare, "w", zipfile.ZIP_STORED) as archive:
        archive.write_files(str(tree))

    # It bundles the libraries, and picks the oldest manylinux tag that their symbols allow.
    repaired = produce(work / "repaired", "auditwheel", "repair", bare, "-z0", "--wheel-dir")
    tree = produce(work / "whole", "wheel", "unpack", repaired, "--dest")
    (info,), (libraries,) = tree.glob("*.dist-info"), tree.glob("*.libs")
    copy_licences(libraries, xgrammar, info / "licenses")
    return [client, produce(work / "server", "wheel", "pack", tree, "--dest-dir")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--name", required=True, help="of the server's distribution")
    parser.add_argument("--binary", required=True, type=Path)
    parser.add_argument("--xgrammar", required=True, type=Path, help="where it is installed")
    parser.add_argument("--output", required=True, type=Path)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as work:
        for wheel in make_wheels(options.name, options.binary, options.xgrammar, Path(work)):
            shutil.copy(wheel, options.output)


if __name__ == "__main__":
    main()
