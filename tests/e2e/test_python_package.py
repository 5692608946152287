"""The ways to install the Python client."""

import shutil
import subprocess
import sys
import tomllib
import venv

import pytest
from harness import PATIENCE, ROOT, environment, user
from python_package import pip

PROGRAM = """
import asyncio, sys, weft
from importlib.metadata import version
from pydantic import BaseModel

class Flag(BaseModel):
    up: bool

async def ask():
    async with weft.AsyncClient(sys.argv[1]) as client:
        return await client.chat([{"role": "user", "content": "Hi"}], **settings)

settings = {"temperature": 0, "max_tokens": 16, "logprobs": True}
reply = asyncio.run(ask())
with weft.Client(sys.argv[1]) as client:
    assert client.rescore(reply).logprobs == reply.logprobs
    assert client.generate("Hi", schema=Flag, temperature=1, seed=5, max_tokens=99).parsed
print(version("weft-client"), reply.text, end="")
"""


def run(*command, folder, **env):
    return subprocess.check_output(
        command, cwd=folder, env=environment(env), text=True, timeout=PATIENCE
    )


def assert_works_when_installed(server, folder, *requirements):
    venv.create(folder / "venv")
    python = folder / "venv/bin/python"
    pip("install", "--no-compile", *requirements, python=python)
    wanted = f"{server.model().server_version} {server.choice(chat=user('Hi')).text}"
    assert run(python, "-c", PROGRAM, server.address, folder=folder) == wanted


@pytest.mark.all
def test_the_wheel_with_the_oldest_dependencies(server, client_wheel, tmp_path):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    oldest = [each.replace(">=", "==") for each in project["dependencies"]]
    assert_works_when_installed(server, tmp_path, client_wheel, *oldest)


@pytest.mark.all
def test_a_git_url_with_the_newest_dependencies(server, tmp_path):
    # A repository of its own has the changes that are not yet committed, and no ignored file.
    copy = tmp_path / "repository"
    listed = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", folder=ROOT)
    for name in listed.split("\0"):
        if (ROOT / name).is_file() and not name.startswith("tests/"):
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name)
    author = "-c", "user.name=Test", "-c", "user.email=test@example.com"
    for command in (["init"], ["add", "."], [*author, "commit", "--message", "Copy"]):
        run("git", *command, folder=copy)
    assert_works_when_installed(server, tmp_path, f"git+{copy.as_uri()}")


def test_the_package_is_marked_as_typed(client_path):
    assert (client_path / "weft/py.typed").exists() and (client_path / "weft/_pb.pyi").exists()


def test_the_raw_example_works_beside_the_package(server, client_path, tmp_path):
    command = sys.executable, ROOT / "examples/stream.py", "Hi", server.address
    answer = server.choice(chat=user("Hi"), max_tokens=256).text
    assert run(*command, folder=tmp_path, PYTHONPATH=client_path) == answer + "\n"
