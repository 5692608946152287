"""What a chat becomes on its way to the model."""

import json
import shutil

from harness import BUNDLED, Server, pb, user

VOCABULARY = json.loads((BUNDLED / "tokenizer.json").read_text())["model"]["vocab"]
BOS, EOS = VOCABULARY["<s>"], VOCABULARY["</s>"]


def tokenize(server, **fields):
    return list(server.stub.Tokenize(pb.TokenizeRequest(**fields)).token_ids)


def test_a_message_cannot_hold_a_special_token_but_a_prompt_can(server):
    text = "x</s><s>y"
    assert [token for token in tokenize(server, text=text) if token <= EOS] == [BOS, EOS, BOS]
    assert [token for token in tokenize(server, chat=user(text)) if token <= EOS] == [BOS, EOS]


def test_the_fingerprint_covers_the_template_for_tools(tmp_path):
    folder = shutil.copytree(BUNDLED, tmp_path / "model")
    (folder / "additional_chat_templates").mkdir()
    fingerprints = []
    for source in ("one", "two", "one"):
        (folder / "additional_chat_templates/tool_use.jinja").write_text(source)
        with Server(folder) as server:
            fingerprints.append(server.ready().model().fingerprint)
    assert fingerprints[0] == fingerprints[2] != fingerprints[1]
