#!/usr/bin/env python3
"""Runs clang-tidy over the build's C++ files, skipping those that have passed as they are now."""

import argparse
import functools
import hashlib
import json
import os
import platform
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
BUILD = ROOT / "build"
PASSED = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "weft" / "tidy"
TIDY = "clang-tidy-22"
# conda-forge's build would look for a standard library of its own.
SYSTEM_HEADERS = [f"--target={platform.machine()}-linux-gnu", "--gcc-toolchain=/usr"]


def members(unit: Path) -> list[Path]:
    """The files of one of CMake's unity sources, or else the file itself."""
    if unit.parent.name != "Unity":
        return [unit]
    return [Path(name) for name in re.findall(r'^#include "(.+)"', unit.read_text(), re.MULTILINE)]


def compile_commands() -> dict[Path, list[str]]:
    """The compiler and flags of each unit that is made of our own .cc files."""
    commands = {}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        unit = Path(entry["file"])
        if any(file.suffix != ".cc" or file.is_relative_to(BUILD) for file in members(unit)):
            continue
        words = shlex.split(entry["command"])
        # -Werror is the compiler's business, and would split the cache.
        commands[unit] = [word for word in words[: words.index("-o")] if word != "-Werror"]
    return commands


@functools.cache
def file_digest(path: str) -> bytes:
    # A unity source names its members by their whole paths.
    return hashlib.sha256((BUILD / path).read_bytes().replace(bytes(ROOT), b"")).digest()


def fingerprint(source: Path, command: list[str], version: bytes) -> str:
    """Covers all that the verdict depends on, but not where the checkout lies."""
    rule = subprocess.check_output([*command, "-M", str(source)], cwd=BUILD, text=True)
    digest = hashlib.sha256(version + " ".join(command).replace(str(ROOT), "").encode())
    for path in [str(ROOT / ".clang-tidy"), *shlex.split(rule.replace("\\\n", " "))[1:]]:
        digest.update(file_digest(path))
    return digest.hexdigest()


def passes(source: Path, command: list[str], version: bytes) -> bool:
    stamp = PASSED / fingerprint(source, command, version)
    if stamp.exists():
        return True
    result = subprocess.run(
        [TIDY, "--quiet", str(source), "--", *command[1:], *SYSTEM_HEADERS, "-w"],
        cwd=BUILD,
        capture_output=True,
        text=True,
    )
    if result.returncode != 0:
        print(result.stdout + result.stderr, flush=True)
        return False
    stamp.touch()
    return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, help="default: all")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    arguments = parser.parse_args()

    commands = compile_commands()
    units = {file: unit for unit in commands for file in members(unit)}
    files = [file.resolve() for file in arguments.files] or list(units)
    if unknown := [str(file) for file in files if file not in units]:
        parser.error(f"not in the build: {', '.join(unknown)}")
    sources = sorted({units[file] for file in files})
    version = subprocess.check_output([TIDY, "--version"])
    PASSED.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(arguments.jobs) as pool:
        verdicts = list(pool.map(lambda source: passes(source, commands[source], version), sources))
    print(f"clang-tidy: {sum(verdicts)} of {len(verdicts)} units are clean")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
