"""Small random models, against transformers' own eager attention."""

import pytest
import torch
import weft_attn
from naive import on_devices

transformers = pytest.importorskip("transformers")
weft_attn.register_with_transformers()

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "pad_token_id": 0,
    "initializer_range": 0.15,
}
DECODER = SIZES | {"num_key_value_heads": 2, "head_dim": 16, "eos_token_id": None}
CONFIGS = {
    "llama": lambda: transformers.LlamaConfig(**DECODER),
    "mistral": lambda: transformers.MistralConfig(**DECODER, sliding_window=6),
    "gemma2": lambda: transformers.Gemma2Config(
        **DECODER, sliding_window=6, attn_logit_softcapping=2.0, tie_word_embeddings=False
    ),
}
LENGTHS = [31, 1, 70, 9, 17]


def pair(config, kind=transformers.AutoModelForCausalLM):
    """The same model, with eager attention and with ours."""
    for implementation in ("eager", "weft"):
        torch.manual_seed(0)
        yield kind.from_config(config(), attn_implementation=implementation)


def padded(side):
    torch.manual_seed(1)
    mask = torch.arange(20) < torch.tensor([[20], [17], [11], [1]])
    mask = mask.flip(1) if side == "left" else mask
    return {"input_ids": torch.randint(1, 96, mask.shape) * mask, "attention_mask": mask.long()}


def packed(device="cpu"):
    torch.manual_seed(1)
    ids = torch.randint(1, 96, (1, sum(LENGTHS)))
    positions = torch.cat([torch.arange(length) for length in LENGTHS])[None]
    batch = {"input_ids": ids, "position_ids": positions}
    batch["labels"] = ids.masked_fill(positions == 0, -100)
    return {name: tensor.to(device) for name, tensor in batch.items()}


@on_devices
@pytest.mark.parametrize("autocast", [False, True])
def test_llama_trains_on_packed_sequences(device, autocast):
    if device == "cuda" and not autocast:
        pytest.skip("CUDA takes no float32")
    histories = []
    for model in pair(CONFIGS["llama"]):
        optimizer = torch.optim.AdamW(model.to(device).parameters(), lr=3e-3)
        histories.append([])
        for _ in range(10):
            with torch.autocast(device, torch.bfloat16, enabled=autocast):
                loss = model(**packed(device), use_cache=False).loss
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            histories[-1].append(loss.item())
    eager, ours = histories
    assert ours[-1] < ours[0] / 2
    assert ours == pytest.approx(eager, rel=1e-2 if autocast else 1e-4)


@pytest.mark.parametrize("family", CONFIGS)
@pytest.mark.parametrize("told_by", ["mask", "positions", "cu_seq_lens"])
def test_packed_sequences_do_not_see_each_other(family, told_by):
    eager, ours = pair(CONFIGS[family])
    batch = packed()
    alone = [eager(ids).logits for ids in batch["input_ids"].split(LENGTHS, 1)]
    if told_by == "cu_seq_lens":
        cu = torch.tensor([0, *LENGTHS]).cumsum(0).int()
        batch |= {"cu_seq_lens_q": cu, "cu_seq_lens_k": cu, "max_length_q": 70, "max_length_k": 70}
    logits = ours(**batch, use_cache=told_by != "mask").logits
    torch.testing.assert_close(logits, torch.cat(alone, 1), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("family", CONFIGS)
@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_left_padded_batch_generates_the_same_tokens(family, cache):
    eager, ours = (
        model.eval().generate(
            **padded("left"), max_new_tokens=16, do_sample=False, cache_implementation=cache
        )
        for model in pair(CONFIGS[family])
    )
    assert len(eager[:, 20:].unique()) > 10
    assert torch.equal(ours, eager)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("family", [*CONFIGS, "bert"])
def test_padded_batch_has_the_same_states_and_gradients(family, side):
    config = CONFIGS.get(family, lambda: transformers.BertConfig(**SIZES))
    batch, results = padded(side), []
    for model in pair(config, transformers.AutoModel):
        states = model.eval()(**batch).last_hidden_state[batch["attention_mask"].bool()]
        gradient = torch.autograd.grad(states[:, 0].sum(), model.get_input_embeddings().weight)
        results.append((states, gradient))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-4)


def test_a_repeated_position_starts_no_sequence():
    positions = torch.tensor([[0, 1, 2, 2, 2, 3]])
    batch = {"input_ids": positions + 7, "attention_mask": torch.ones_like(positions)}
    eager, ours = (m(**batch, position_ids=positions).logits for m in pair(CONFIGS["llama"]))
    torch.testing.assert_close(ours, eager, rtol=1e-4, atol=1e-4)


def test_packing_with_padding_is_refused():
    _, llama = pair(CONFIGS["llama"])
    batch = packed() | {"attention_mask": (torch.arange(sum(LENGTHS)) < 120)[None]}
    with pytest.raises(NotImplementedError, match="packed by position_ids"):
        llama(**batch)
    cu = torch.tensor([0, *LENGTHS]).cumsum(0).int()
    with pytest.raises(NotImplementedError, match="packed by cu_seq_lens_q"):
        llama(**batch, cu_seq_lens_q=cu, cu_seq_lens_k=cu)


def test_what_it_cannot_do_is_refused_by_name():
    _, llama = pair(CONFIGS["llama"])
    ids = padded("left")["input_ids"]
    with pytest.raises(NotImplementedError, match="attention_mask"):
        llama(ids, attention_mask=torch.zeros(4, 1, 20, 20))
    with pytest.raises(NotImplementedError, match="output_attentions"):
        llama(ids, output_attentions=True)
    with pytest.raises(NotImplementedError, match=r"s_aux \(attention sinks\)"):
        llama(ids, s_aux=torch.zeros(4))
    _, mistral = pair(CONFIGS["mistral"])
    with pytest.raises(NotImplementedError, match="sliding window across padding"):
        mistral.generate(**padded("right"), max_new_tokens=2)
    _, chunked = pair(
        lambda: transformers.Llama4TextConfig(
            **DECODER, attention_chunk_size=4, intermediate_size_mlp=96, num_local_experts=2
        )
    )
    with pytest.raises(NotImplementedError, match="chunked_overlay"):
        chunked(ids)
