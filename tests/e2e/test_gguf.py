"""A GGUF file is served as its folder is."""

import json
import shutil

import mock_hub
from agent_model import AGENT, ARGUMENTS, CITY, PLAN, QUESTION, WEATHER
from harness import FREE_PORTS, ROOT, Server, assert_refused, pb, user, weft

FILE = ROOT / "tests/fixtures/gguf/agent/agent-Q8_0.gguf"


def test_the_template_the_tokens_and_the_end_of_a_turn_come_from_the_file(agent):
    chat = user(QUESTION) | {"tools": [WEATHER | {"parameters": json.dumps(CITY)}]}
    with Server(FILE) as server:
        reply = server.ready().generate(chat=chat, max_tokens=100)
        assert server.model().name == "agent-Q8_0"
        assert "Q8_0" in server.model().weights
    (choice,) = reply.choices
    assert (choice.reasoning, choice.text) == (PLAN, "")
    assert [(call.name, call.arguments) for call in choice.tool_calls] == [
        ("get_weather", ARGUMENTS)
    ]
    assert choice.finish_reason == pb.FINISH_REASON_TOOL_CALLS
    from_folder = agent.generate(chat=chat, max_tokens=100)
    assert reply.usage.prompt_tokens == from_folder.usage.prompt_tokens
    assert choice.token_ids == from_folder.choices[0].token_ids


def test_a_quantization_is_served_from_the_hub(hub, tmp_path):
    (tmp_path / "repository").mkdir()
    shutil.copy(FILE, tmp_path / "repository")
    shutil.copy(AGENT / "config.json", tmp_path / "repository")
    hub.publish(tmp_path / "repository")
    name = f"{mock_hub.NAME}:Q8_0"
    assert "Q8_0, as stored" in weft("inspect", name, env=hub.env).stdout
    assert not list(tmp_path.rglob("blobs/*"))
    with Server(name, env=hub.env) as server:
        assert server.ready().model().name == name
    assert {path.rsplit("/")[-1] for path, _ in hub.requests if "/resolve/" in path} == {FILE.name}
    assert_refused(weft("pull", mock_hub.NAME, env=hub.env), 1, ":QUANTIZATION", "Q8_0")


def test_a_truncated_file_gets_one_line(tmp_path):
    (tmp_path / "cut.gguf").write_bytes(FILE.read_bytes()[:-1000])
    assert_refused(weft("serve", tmp_path / "cut.gguf", env=FREE_PORTS), 1, "cut.gguf: truncated")
