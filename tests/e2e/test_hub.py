"""What is fetched from the hub, and what is refused before it is fetched or served."""

import json
import re
import shutil
import struct
from pathlib import Path

import mock_hub
import pytest
from harness import BUNDLED, FREE_PORTS, MODELS, weft

VARIANTS = MODELS.parent / "variants"


@pytest.fixture
def model(tmp_path):
    return shutil.copytree(BUNDLED, tmp_path / "model")


def patch(file, **changes):
    file.write_text(json.dumps(json.loads(file.read_text()) | changes))


def last_error(result):
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    return result.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    ("disabled", "sent"), [("1", None), ("True", None), ("0", "Bearer hf_secret")]
)
@pytest.mark.parametrize("saved", [False, True])
def test_an_implicit_token_can_be_disabled(hub, tmp_path, saved, disabled, sent):
    (tmp_path / "token").write_text("hf_secret\n")
    token = {"HF_TOKEN_PATH": tmp_path / "token"} if saved else {"HF_TOKEN": "hf_secret"}
    env = hub.env | token | {"HF_HUB_DISABLE_IMPLICIT_TOKEN": disabled}
    assert weft("pull", mock_hub.NAME, env=env).returncode == 0
    assert {authorization for _, authorization in hub.requests} == {sent}
    advice = last_error(weft("pull", "weft/private", env=env))
    assert ("HF_HUB_DISABLE_IMPLICIT_TOKEN" in advice) == (sent is None)


@pytest.mark.parametrize("command", ["pull", "serve"])
@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("config.json", {"model_type": "mamba"}, "mamba"),
        ("quantize_config.json", {"rotation": "hadamard"}, "hadamard"),
        ("generation_config.json", {"top_p": 7}, "top_p"),
        ("tokenizer.json", {"model": {"type": "WordPiece"}}, "WordPiece"),
    ],
)
def test_a_model_is_judged_before_its_weights_are_fetched(
    hub, model, command, file, changes, cause
):
    patch(model / file, **changes)
    hub.publish(model)
    assert cause in last_error(weft(command, mock_hub.NAME, env=hub.env | FREE_PORTS))
    assert not [path for path, _ in hub.requests if path.endswith(".safetensors")]


def test_a_model_too_large_for_the_device_is_refused_before_it_is_fetched(hub, model):
    experts = {"model_type": "mixtral", "num_local_experts": 1024, "intermediate_size": 65536}
    patch(model / "config.json", **experts, hidden_size=8192, num_hidden_layers=1)
    hub.publish(model)
    listing = f"/api/models/{mock_hub.NAME}/tree/{mock_hub.COMMIT}"
    files = json.loads(hub.pages[listing])
    next(file for file in files if file["path"] == "model.safetensors")["size"] = 10**12
    hub.pages[listing] = json.dumps(files).encode()

    error = last_error(weft("serve", mock_hub.NAME, "--device=cpu", env=hub.env | FREE_PORTS))
    # 1024 x 3 x 8192 x 65536 weights of 4.125 bits, and a few more.
    assert re.search(r"weft/tiny: the weights .* need 850\.\d\d GB, but cpu", error), error
    assert not [path for path, _ in hub.requests if path.endswith(".safetensors")]


def test_pull_judges_a_model_that_is_already_cached(hub, model):
    patch(model / "config.json", model_type="mamba")
    hub.publish(model)
    shutil.copytree(
        model, hub.env["HF_HOME"] / "hub/models--weft--tiny/snapshots" / mock_hub.COMMIT
    )
    assert "mamba" in last_error(weft("pull", mock_hub.NAME, env=hub.env))


def test_additional_templates_are_fetched_and_missed_offline(hub, model):
    name = "additional_chat_templates/tool_use.jinja"
    (model / name).parent.mkdir()
    (model / name).write_text("{{ tools }}")
    hub.publish(model)
    snapshot = Path(weft("pull", mock_hub.NAME, env=hub.env).stdout.strip())
    assert (snapshot / name).read_text() == "{{ tools }}"
    (snapshot / name).unlink()
    offline = weft("pull", mock_hub.NAME, env=hub.env | {"HF_HUB_OFFLINE": 1})
    assert offline.returncode != 0 and f"{name} is missing" in offline.stderr


def test_a_leftover_adapter_config_is_ignored(model):
    (model / "adapter_config.json").write_text("{}")
    result = weft("inspect", model)
    assert (result.returncode, result.stderr) == (0, "")


def test_autoround_is_read_as_gptq():
    assert "GPTQ 4/8-bit" in weft("inspect", VARIANTS / "autoround").stdout


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"quantization_config": {"quant_method": "gptq", "activation": "w4afp8"}}, "activation"),
        ({"quantization_config": {"quant_algo": "INT8_SQ"}}, "ModelOpt"),
        ({"quantization_config": {"bits": 4}, "quantization": {"bits": 4}}, "MLX"),
    ],
)
def test_other_quantization_is_refused_by_name(model, changes, cause):
    (model / "quantize_config.json").unlink()
    patch(model / "config.json", **changes)
    assert cause in last_error(weft("inspect", model))


def test_a_nan_in_the_embedding_is_refused(model):
    name, weights = "model.embed_tokens.weight", model / "model.safetensors"
    content = bytearray(weights.read_bytes())
    (length,) = struct.unpack_from("<Q", content)
    start, _ = json.loads(content[8 : 8 + length])[name]["data_offsets"]
    struct.pack_into("<e", content, 8 + length + start, float("nan"))
    weights.write_bytes(content)
    error = last_error(weft("serve", model, "--head-dtype", "float", env=FREE_PORTS))
    assert name in error and "NaN" in error
