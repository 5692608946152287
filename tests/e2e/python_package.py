"""Builds the Python client and installs it outside the checkout, as its users do."""

import importlib
import subprocess
import sys
from pathlib import Path
from types import ModuleType

from harness import ROOT


def pip(*arguments: object, python: object = sys.executable) -> None:
    command = [sys.executable, "-m", "pip", "--python", python, "--quiet", *arguments]
    subprocess.run([*map(str, command), "--disable-pip-version-check"], check=True)


def build_wheel(folder: Path) -> Path:
    pip("wheel", "--no-deps", "--wheel-dir", folder, ROOT)
    (wheel,) = folder.glob("*.whl")
    return wheel


def import_installed(folder: Path) -> ModuleType:
    # The harness has imported proto/weft under the same name.
    del sys.modules["weft"]
    sys.path.insert(0, str(folder))
    return importlib.import_module("weft")
