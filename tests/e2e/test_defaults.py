"""What a request leaves unset comes from generation_config.json, and then from its protocol."""

import json
import shutil

import pytest
from clients import MODEL, PROMPT, post, tensors, triton_client
from harness import BUNDLED, FREE_PORTS, Server, assert_refused, user, weft


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(BUNDLED, tmp_path / MODEL)


def serving(folder, **settings):
    (folder / "generation_config.json").write_text(json.dumps(settings))
    return Server(folder)


def complete(server, **fields):
    return post(server, {"prompt": PROMPT, "return_token_ids": True} | fields)[1]["choices"]


@pytest.mark.parametrize(("settings", "temperature"), [({}, 1), ({"temperature": 0.5}, 0.5)])
def test_openai_and_kserve_sample_where_the_native_api_is_greedy(folder, settings, temperature):
    asked = {"n": 8, "top_p": 0.95, "seed": 1}
    with serving(folder, **settings) as server, triton_client(server.ready()) as client:
        sampling = {"top_p": 0.95, "seed": 1}
        native = server.generate(temperature=temperature, n=8, sampling=sampling).choices
        wanted = [choice.text for choice in native]
        assert len(set(wanted)) > 4
        assert [choice["text"] for choice in complete(server, **asked)] == wanted
        inputs = tensors(text_input=PROMPT, sampling_parameters=asked, exclude_input_in_output=True)
        outputs = client.infer(MODEL, inputs).as_numpy("text_output")
        assert [text.decode() for text in outputs] == wanted
        chat = post(server, user("Hi") | asked | {"max_tokens": 16}, "/v1/chat/completions")[1]
        assert len({choice["message"]["content"] for choice in chat["choices"]}) > 4
        assert server.choice(temperature=None) == server.choice(temperature=0)


def test_max_new_tokens_is_the_length_unless_a_request_has_one(folder):
    with serving(folder, max_new_tokens=20) as server:
        assert len(server.ready().choice(max_tokens=None, ignore_eos=True).token_ids) == 20
        for fields, length in ({}, 20), ({"max_tokens": 30}, 30), ({"min_tokens": 25}, 25):
            assert len(complete(server, ignore_eos=True, **fields)[0]["token_ids"]) == length


def test_stop_strings_and_presence_penalty_act_as_a_requests_own(server, folder):
    long = {"max_tokens": 60, "sampling": {"top_k": 0, "presence_penalty": 2}}
    free = server.choice(**long)
    assert free != server.choice(max_tokens=60)
    stop = free.text[-8:]
    with serving(folder, stop_strings=stop, presence_penalty=2) as other:
        assert other.ready().choice(max_tokens=60) == server.choice(stop=[stop], **long)
        assert other.choice(max_tokens=60, stop=["never"]).text == free.text.split(stop)[0]
        assert other.choice(max_tokens=60, ignore_eos=True).text.startswith(free.text)
        fingerprint = other.model().fingerprint
    with serving(folder, stop_strings="else", presence_penalty=2) as other:
        assert other.ready().model().fingerprint != fingerprint


def test_a_key_that_would_change_a_reply_gets_a_warning(folder):
    changing = {"min_new_tokens": 4, "eta_cutoff": 0.001, "token_healing": True, "max_length": 64}
    changing |= {"frequency_penalty": 0.5, "exponential_decay_length_penalty": [5, 1.1]}
    harmless = {"num_beams": 1, "suppress_tokens": [], "use_cache": False, "pad_token_id": 0}
    with serving(folder, **changing, **harmless) as server:
        log = server.ready().log()
    assert [key for key in changing | harmless if f": {key} is not" in log] == list(changing)


@pytest.mark.parametrize(("temperature", "warns"), [(None, True), (0.7, True), (0, False)])
def test_do_sample_false_gets_a_warning_where_replies_are_sampled(folder, temperature, warns):
    with serving(folder, do_sample=False, temperature=temperature) as server:
        assert ("do_sample is false" in server.ready().log()) == warns


def test_a_link_that_dangles_is_refused(folder):
    (folder / "generation_config.json").unlink()
    (folder / "generation_config.json").symlink_to("gone")
    assert_refused(weft("serve", folder, env=FREE_PORTS), 1, "generation_config.json", "link")
