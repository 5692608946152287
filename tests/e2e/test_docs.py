"""The links in the docs, and the commands that a newcomer types first.

tests/deploy/test_wheel.py runs all of the README's, on the installed wheel.
"""

import json
import re
import shlex
import urllib.request

import pytest
from harness import PATIENCE, ROOT, weft

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
FIRST_PAGES = ["README.md", "docs/getting-started.md"]


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def links(page):
    """Those within the repository, each as a file and an anchor."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", text):
        path, _, anchor = target.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def shell_commands(page):
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
    lines = "".join(blocks).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    readme, *others = PAGES
    assert not set(others) - {file for file, _ in links(readme)}


@pytest.mark.parametrize("page", FIRST_PAGES)
def test_the_first_commands_use_real_flags(page):
    programs = "weft", "build/weft", "scripts/run"
    commands = [words[1:] for words in shell_commands(page) if words[0] in programs and words[1:]]
    assert commands
    for command, *arguments in commands:
        usage = weft(command, "--help")
        assert usage.returncode == 0
        flags = {word for word in arguments if word.startswith("--")}
        assert flags <= set(re.findall(r"--[\w-]+", usage.stdout))


@pytest.mark.parametrize("page", FIRST_PAGES)
def test_the_first_request_gets_a_reply(server, page):
    (curl,) = [words for words in shell_commands(page) if words[0] == "curl" and "-d" in words]
    url = curl[1].replace("127.0.0.1:8000", "http://" + server.addresses["http"])
    header, body = (curl[curl.index(flag) + 1] for flag in ("-H", "-d"))
    request = urllib.request.Request(url, body.encode(), dict([header.split(": ")]))
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(request, timeout=PATIENCE) as reply:
        assert json.load(reply)["choices"][0]["message"]["role"] == "assistant"
