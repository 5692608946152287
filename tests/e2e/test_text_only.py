"""An image, a sound or a file is refused with the reason, wherever a protocol has room for one."""

import pytest
from clients import post

URL = "data:image/png;base64,AAAA"
TEXT = {"type": "text", "text": "See."}


def chat(*parts, role="user"):
    return {"messages": [{"role": role, "tool_call_id": "a", "content": [TEXT, *parts]}]}


def messages(block):
    return {"messages": [{"role": "user", "content": [block]}], "max_tokens": 1}


def result(block):
    return messages({"type": "tool_result", "tool_use_id": "a", "content": [TEXT, block]})


def said(part):
    return {"input": [{"role": "user", "content": [part]}]}


def returned(part):
    return {"input": [{"type": "function_call_output", "call_id": "a", "output": [part]}]}


IMAGE_URL = {"type": "image_url", "image_url": {"url": URL}}
INPUT_IMAGE = {"type": "input_image", "image_url": URL}
IMAGE = {"type": "image", "source": {"type": "url", "url": URL}}
CASES = {
    "/v1/chat/completions": [
        (chat(IMAGE_URL), "messages[0].content[1].type"),
        (chat(IMAGE_URL, role="tool"), "messages[0].content[1].type"),
        (chat({"image_url": URL}), "messages[0].content[1].image_url"),
        (chat({"type": "input_audio", "input_audio": {}}), "messages[0].content[1].type"),
        (chat({"type": "file", "file": {}}), "messages[0].content[1].type"),
        (chat() | {"modalities": ["text", "audio"]}, "modalities"),
    ],
    "/v1/responses": [
        (said(INPUT_IMAGE), "input[0].content[0].type"),
        (said({"type": "input_file", "file_url": URL}), "input[0].content[0].type"),
        (returned(INPUT_IMAGE), "input[0].output[0].type"),
        ({"input": [INPUT_IMAGE]}, "input[0].type"),
    ],
    "/v1/messages": [
        (messages(IMAGE), "messages[0].content[0].type"),
        (messages(IMAGE | {"type": "document"}), "messages[0].content[0].type"),
        (result(IMAGE), "messages[0].content[0].content[1].type"),
    ],
}


@pytest.mark.parametrize("path", CASES)
def test_only_text_is_served(agent, path):
    for body, field in CASES[path]:
        status, reply = post(agent, body, path)
        message = reply["error"]["message"]
        assert status == 400
        assert message.startswith(f"{field} is ") and message.endswith("Weft serves text only")
