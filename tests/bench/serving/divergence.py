"""How far Weft and llama.cpp are from float32 transformers on the values of the same GGUF file.

Servers give only their likeliest tokens. So the Kullback-Leibler divergence is taken over those,
with all other tokens counted as one. It needs the packages of tests/fixtures/tools, and gguf.
"""

import argparse
import os
from pathlib import Path

import servers
import torch
from loads import prose
from servers import Client
from transformers import AutoModelForCausalLM, AutoTokenizer

TOP = 20
WINDOW = 512
STRIDE = 2  # Tokens that each request adds to the one before.


def likeliest(client: Client, prompt: list[int], ids: dict[str, int]) -> dict[int, float]:
    """Weft names a token by its text. Parts of a character have none, and count with the rest."""
    reply = client.post("v1/completions", prompt=prompt, max_tokens=1, temperature=0, logprobs=TOP)
    logprobs = reply["choices"][0]["logprobs"]
    if "content" in logprobs:
        return {entry["id"]: entry["logprob"] for entry in logprobs["content"][0]["top_logprobs"]}
    return {ids[text]: value for text, value in logprobs["top_logprobs"][0].items() if text in ids}


def divergence(exact: torch.Tensor, top: dict[int, float]) -> float:
    def with_rest(logprobs: torch.Tensor) -> torch.Tensor:
        rest = (1 - logprobs.exp().sum()).clamp(min=1e-7)
        return torch.cat([logprobs, rest.log()[None]]).log_softmax(0)

    wanted = with_rest(exact[list(top)])
    given = with_rest(torch.tensor(list(top.values()), dtype=torch.float64))
    return float((wanted.exp() * (wanted - given)).sum())


def compare(arguments: argparse.Namespace, file: Path) -> None:
    threads = len(os.sched_getaffinity(0))
    weft = servers.weft(arguments.weft, file, threads)
    peer = servers.llama_cpp(arguments.llama_cpp, file, threads, 1, 2 * WINDOW)
    with servers.serve(weft, "", [5]) as client:
        text = client.tokenize(prose())
    windows = [text[WINDOW * index :][:WINDOW] for index in range(arguments.windows)]
    model = AutoModelForCausalLM.from_pretrained(
        file.parent, gguf_file=file.name, dtype=torch.float32
    )
    tokenizer = AutoTokenizer.from_pretrained(file.parent, gguf_file=file.name)
    texts = tokenizer.batch_decode([[token] for token in range(len(tokenizer))])
    ids = {text: token for token, text in enumerate(texts) if "\ufffd" not in text}
    with torch.no_grad():
        exact = [
            model(torch.tensor([window])).logits[0].double().log_softmax(-1) for window in windows
        ]
    for contender in (weft, peer):
        for settings in contender.settings:
            with servers.serve(contender, settings, [5]) as client:
                values = [
                    divergence(logprobs[end - 1], likeliest(client, window[:end], ids))
                    for window, logprobs in zip(windows, exact, strict=True)
                    for end in range(STRIDE, WINDOW + 1, STRIDE)
                ]
            print(
                f"{file.name} {contender.name:10} {settings:8} {sum(values) / len(values):.2e}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft", type=Path)
    parser.add_argument("llama_cpp", type=Path, help="llama-server")
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--windows", type=int, default=2, help=f"of {WINDOW} tokens")
    arguments = parser.parse_args()
    for file in arguments.files:
        compare(arguments, file)


if __name__ == "__main__":
    main()
