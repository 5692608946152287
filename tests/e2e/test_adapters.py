"""LoRA adapters: serving them together, and changing them while serving."""

import json
import os
import random
import re
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from adapter_files import CONFIG, PREFIX, WEIGHTS, random_tensors, write_adapter
from clients import MODEL, PROMPT, openai_client, post, triton_client
from harness import (
    BUNDLED,
    FREE_PORTS,
    HYBRID,
    MODELS,
    PATIENCE,
    ROOT,
    Server,
    assert_refused,
    eventually,
    expected,
    failure,
    join,
    pb,
    request,
    resumed,
)
from harness import weft as run_weft
from mock_hub import NAME

FIXTURES = MODELS.parent
LONG = "It is a truth universally acknowledged, that a single man must be in want of a wife. " * 3
LOAD, UNLOAD = "/v1/load_lora_adapter", "/v1/unload_lora_adapter"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("adapters")
    for seed, (name, rank) in enumerate({"red": 4, "green": 19, "blue": 4}.items()):
        write_adapter(made / name, seed, rank)
    return made


@pytest.fixture(scope="module")
def tuned(folder):
    flags = [f"--lora={name}={folder / name}" for name in ("red", "green")]
    with Server(BUNDLED, *flags, "--lora-folder", folder, "--lora-memory", 2) as running:
        yield running.ready()


def load(server, name, path, replace=False):
    asked = pb.LoadAdapterRequest(name=name, path=str(path), replace=replace)
    return server.stub.LoadAdapter(asked, timeout=PATIENCE).adapter


def unload(server, name):
    server.stub.UnloadAdapter(pb.UnloadAdapterRequest(name=name), timeout=PATIENCE)


def test_every_protocol_names_an_adapter_by_model(tuned, server):
    base, red = (tuned.generate(model=name, logprobs=True) for name in ("", "red"))
    assert base.choices == server.generate(logprobs=True).choices
    assert base.fingerprint == server.model().fingerprint != red.fingerprint
    assert red.choices[0].text != base.choices[0].text
    described = tuned.stub.GetModel(pb.GetModelRequest(model="red"))
    assert (described.name, described.fingerprint) == ("red", red.fingerprint)
    assert [(one.name, one.rank) for one in described.adapters] == [("green", 19), ("red", 4)]

    client = openai_client(tuned)
    cards = [(card.id, card.parent) for card in client.models.list()]
    assert cards == [(MODEL, None), ("green", MODEL), ("red", MODEL)]
    assert client.models.retrieve("red").fingerprint == red.fingerprint
    completion = client.completions.create(model="red", prompt=PROMPT, temperature=0)
    assert completion.choices[0].text == red.choices[0].text
    messages = [{"role": "user", "content": "Hi"}]
    for path, body in {
        "/v1/completions": {"prompt": PROMPT},
        "/v1/chat/completions": {"messages": messages, "max_tokens": 2},
        "/v1/responses": {"input": "Hi", "max_output_tokens": 2},
        "/v1/messages": {"messages": messages, "max_tokens": 2},
    }.items():
        _, reply = post(tuned, body | {"model": "red"}, path)
        assert (reply["model"], reply["system_fingerprint"]) == ("red", red.fingerprint)
    with triton_client(tuned) as triton:
        index = triton.get_model_repository_index().models
        assert [model.name for model in index] == [MODEL, "green", "red"]
    code, message = failure(lambda: tuned.generate(model="pink"))
    assert code == "NOT_FOUND" and '"green", "red"' in message
    said = run_weft(
        *("generate", PROMPT, "--adapter=red", "--temperature=0", "--max-tokens=16"),
        *("--address", tuned.address),
    )
    assert said.stdout == red.choices[0].text + "\n"


@pytest.mark.parametrize("binary", ["weft", "weft-gpusim"])
def test_a_reply_does_not_depend_on_the_others_adapters(binary):
    base = FIXTURES / "variants/qwen2"
    flags = [f"--lora={name}={FIXTURES / 'adapters' / name}" for name in ("float", "float-rslora")]
    # A cache that forces preemption, and batches that cut prompts.
    flags += ["--kv-cache-tokens=192", "--max-batch-tokens=24", "--max-running=6"]
    flags += ["--proof-tokens=2", "--cuda-tuning=off", "--lora-folder", FIXTURES / "adapters"]
    is_simulated = binary != "weft"
    flags += ["--device", "cuda" if is_simulated else "cpu"]
    choose = random.Random(1)
    ids = expected(base)["scored"]["token_ids"]
    asked = [
        {
            "model": ["", "float", "float-rslora"][seed % 3],
            "tokens": {"ids": ids[: choose.randint(2, 20 if is_simulated else 60)]},
            "max_tokens": 3 if is_simulated else 40,
            "logprobs": True,
            "temperature": 1,
            "sampling": {"seed": seed},
        }
        for seed in range(6 if is_simulated else 24)
    ]
    with Server(base, *flags, binary=binary) as server, ThreadPoolExecutor(len(asked)) as pool:
        server.ready()
        alone = [server.choice(**fields, cache_salt=str(i)) for i, fields in enumerate(asked)]
        together = [pool.submit(server.choice, **fields) for fields in asked]
        load(server, "float", "float", replace=True)
        assert [reply.result() for reply in together] == alone


def test_no_cached_page_crosses_between_adapters_or_versions(tuned):
    def cached(model):
        return tuned.generate(model=model, text=LONG, max_tokens=1).usage.cached_tokens

    load(tuned, "again", "red")
    assert [cached(model) for model in ("", "red", "green", "again")] == [0, 0, 0, 0]
    assert all(cached(model) > 0 for model in ("", "red", "green", "again"))
    load(tuned, "again", "blue", replace=True)
    assert cached("again") == 0
    unload(tuned, "again")


def test_the_fingerprint_follows_the_weights_and_the_scale_but_not_the_name(tuned, folder):
    write_adapter(folder / "scaled", seed=0, use_rslora=True)
    red = tuned.generate(model="red").fingerprint
    prints = [load(tuned, "x", path, True).fingerprint for path in ("red", "blue", "scaled")]
    assert prints[0] == red and len(set(prints)) == 3
    code, _ = failure(lambda: tuned.generate(model="x", expected_fingerprint=red))
    assert code == "FAILED_PRECONDITION"
    unload(tuned, "x")


def test_a_running_request_finishes_on_its_own_version(tuned):
    load(tuned, "moving", "red")
    fields = {"temperature": 1, "sampling": {"seed": 1}, "ignore_eos": True, "max_tokens": 1900}
    asked = request(model="moving", logprobs=True, top_logprobs=20, n=2, **fields)
    stream = tuned.stalling_stub().GenerateStream(asked)
    chunks = [next(stream)]
    eventually(lambda: tuned.metric("num_requests_paused"))
    load(tuned, "moving", "blue", replace=True)
    assert tuned.choice(model="moving") != tuned.choice(model="red")
    asked.n = 1
    code, _ = failure(lambda: tuned.stub.Generate(resumed(asked, chunks)))
    assert code == "FAILED_PRECONDITION"
    unload(tuned, "moving")
    assert failure(lambda: tuned.generate(model="moving"))[0] == "NOT_FOUND"
    whole = tuned.generate(model="red", logprobs=True, top_logprobs=20, n=2, **fields)
    assert join([*chunks, *stream]).choices == whole.choices


def test_memory_is_bounded_and_comes_back(tuned):
    def used():
        return tuned.metric("lora_memory_bytes")

    before = used()
    size = load(tuned, "0", "green").bytes
    fit = 2**21 // size
    for number in range(1, fit):
        load(tuned, str(number), "green")
    assert used() == before + fit * size
    for name, replace in (("more", False), ("0", True)):
        code, message = failure(lambda: load(tuned, name, "green", replace))  # noqa: B023
        assert code == "FAILED_PRECONDITION" and "--lora-memory" in message
    assert tuned.choice(model="0") == tuned.choice(model="green")
    for number in range(fit):
        unload(tuned, str(number))
    for _ in range(3 * fit):
        load(tuned, "more", "red", replace=True)
        tuned.generate(model="more", max_tokens=1)
    unload(tuned, "more")
    assert used() == before


def test_vllms_routes_and_the_pickers_metric(tuned, folder):
    def listed():
        (info,) = [one for one in tuned.samples() if one.name == "weft_lora_requests_info"]
        assert info.labels["max_lora"] == "256"
        return info.labels["running_lora_adapters"]

    name = 'a/b "c"\\'
    body = {"lora_name": name, "lora_path": str(folder / "blue")}
    status, card = post(tuned, body, LOAD)
    assert (status, card["id"], listed()) == (200, name, f"{name},green,red")
    assert post(tuned, body, LOAD)[0] == 400
    status, again = post(tuned, body | {"lora_path": "red", "load_inplace": True}, LOAD)
    assert status == 200 and again["fingerprint"] != card["fingerprint"]
    assert [post(tuned, {"lora_name": name}, UNLOAD)[0] for _ in range(2)] == [200, 404]
    assert listed() == "green,red"


def test_changes_are_off_by_default_and_need_the_key(server, folder):
    for path in (LOAD, UNLOAD):
        status, reply = post(server, {"lora_name": "a", "lora_path": str(folder / "red")}, path)
        assert status == 403 and "--lora-folder" in reply["error"]["message"]
    assert failure(lambda: load(server, "a", folder / "red"))[0] == "PERMISSION_DENIED"
    with Server(BUNDLED, "--lora-folder", folder, "--api-key=secret") as locked:
        assert post(locked.ready(), {"lora_name": "a", "lora_path": "red"}, LOAD)[0] == 401
        for call in (lambda: load(locked, "a", "red"), lambda: unload(locked, "a")):
            assert failure(call)[0] == "UNAUTHENTICATED"


def test_nothing_outside_the_folder_is_read(tuned, folder, tmp_path):
    outside = write_adapter(tmp_path / "outside", 5)
    (folder / "link").symlink_to(outside)
    shutil.copytree(folder / "red", folder / "half")
    (folder / "half" / WEIGHTS).unlink()
    (folder / "half" / WEIGHTS).symlink_to(outside / WEIGHTS)
    for path in (outside, os.path.relpath(outside, folder), "link", "half", tmp_path / "absent"):
        code, message = failure(lambda: load(tuned, "a", path))  # noqa: B023
        assert code == "PERMISSION_DENIED" and "--lora-folder" in message
    (folder / "inner").symlink_to("red")
    assert load(tuned, "a", "inner/").rank == 4
    unload(tuned, "a")


def with_tensors(changes):
    tensors = random_tensors(0, 4) | {f"{PREFIX}.{name}": one for name, one in changes.items()}
    return {"tensors": {name: one for name, one in tensors.items() if one is not None}}


QUERY_A = "0.self_attn.q_proj.lora_A.weight"
EXTRA_PAIR = {"A": np.ones((4, 256)), "B": np.ones((256, 4))}
BAD = {
    "peft_type": {"peft_type": "IA3"},
    "use_dora": {"use_dora": True},
    "velora_config": {"velora_config": {"scale": 1}},
    "bias": {"bias": "all"},
    "modules_to_save": {"modules_to_save": ["lm_head"]},
    "pissa": {"init_lora_weights": "pissa"},
    "not a regular expression": {"rank_pattern": {"(": 4}},
    "has the rank 4": {"r": 8},
    "512": {"r": 513},
    "adapts no layer": {"tensors": {}},
    "has no lora_A": with_tensors({QUERY_A: None}),
    "another model": with_tensors({QUERY_A: np.ones((4, 255))}),
    "NaN": with_tensors({QUERY_A: np.full((4, 256), np.nan)}),
    "magnitude": with_tensors({"0.mlp.up_proj.lora_magnitude_vector": np.ones(512)}),
    "model lacks": with_tensors({f"9.x.lora_{k}.weight": one for k, one in EXTRA_PAIR.items()}),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_adapter_is_refused_by_name_and_disturbs_nothing(tuned, folder, cause):
    before = tuned.generate(model="red", logprobs=True).choices
    write_adapter(folder / "bad", 0, **BAD[cause])
    code, message = failure(lambda: load(tuned, "red", "bad", replace=True))
    assert code == "INVALID_ARGUMENT" and message.startswith('adapter "red": ') and cause in message
    assert tuned.generate(model="red", logprobs=True).choices == before


def test_bad_names_and_files_are_refused(tuned, folder):
    cut = write_adapter(folder / "cut", 0)
    os.truncate(cut / WEIGHTS, 5000)
    piped = write_adapter(folder / "piped", 0)
    (piped / CONFIG).unlink()
    os.mkfifo(piped / CONFIG)
    cases = [("a", path) for path in ("cut", "piped", "absent", "", "red\0")]
    for name, path in cases + [(name, "red") for name in ("", "a,b", "a\n", "a" * 257, MODEL)]:
        assert failure(lambda: load(tuned, name, path))[0] == "INVALID_ARGUMENT"  # noqa: B023
    assert [one.name for one in tuned.model().adapters] == ["green", "red"]


def test_a_config_that_an_editor_saved_reads_the_same(tuned, folder):
    saved = write_adapter(folder / "saved", 0)
    text = json.dumps(json.loads((saved / CONFIG).read_text()), indent=2).replace("\n", "\r\n")
    (saved / CONFIG).write_text(text, encoding="utf-8-sig")
    assert load(tuned, "a", "saved").fingerprint == tuned.generate(model="red").fingerprint
    unload(tuned, "a")


def test_mistakes_in_the_flags_end_the_start(folder):
    def start(model, *flags):
        return run_weft("serve", model, *flags, env=FREE_PORTS)

    red = f"red={folder / 'red'}"
    assert_refused(start(BUNDLED, "--lora", folder), 2, "NAME=PATH")
    assert_refused(start(BUNDLED, "--lora", red, "--lora", red), 1, '"red"', "twice")
    assert_refused(start(BUNDLED, "--lora", "red=/absent"), 1, '"red"', "/absent")
    assert_refused(start(HYBRID, "--lora", red), 1, '"red"', "model")
    assert_refused(start(BUNDLED, "--lora-folder", "/absent"), 1, "--lora-folder")
    assert_refused(start(BUNDLED, "--lora-folder", folder, "--lora-memory", 2**30), 1, "memory")
    assert_refused(start(folder / "red"), 1, "--lora NAME=PATH")


def test_an_adapter_comes_from_the_hub_and_then_from_the_cache(hub, folder, tuned):
    hub.publish(folder / "red")
    red = tuned.generate(model="red").fingerprint
    for offline in (0, 1):
        env = hub.env | {"HF_HUB_OFFLINE": offline}
        with Server(BUNDLED, f"--lora=far={NAME}", env=env) as server:
            assert server.ready().generate(model="far").fingerprint == red
    pulled = run_weft("pull", NAME, "--is-adapter", env=hub.env)
    assert sorted(os.listdir(pulled.stdout.strip())) == [CONFIG, WEIGHTS]


def test_the_loop_in_the_docs_runs(client_path, tmp_path):
    page = (ROOT / "docs/reinforcement.md").read_text()
    (script,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    for step in range(3):
        write_adapter(tmp_path / f"step-{step}", step)
    with Server(BUNDLED, "--lora-folder", tmp_path) as server:
        script = script.replace("127.0.0.1:50051", server.ready().address)
        ran = subprocess.run(
            [sys.executable, "-c", script],
            env={"PYTHONPATH": str(client_path)},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert ran.returncode == 0, ran.stderr
        assert len({line.split()[0] for line in ran.stdout.splitlines()}) == 2
