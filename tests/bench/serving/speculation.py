"""Times requests with and without speculation, interleaved, and checks that the replies are equal.

python3 tests/bench/serving/speculation.py build/weft HuggingFaceTB/SmolLM2-135M-Instruct
"""

import argparse
import statistics
import time
from pathlib import Path

from servers import Client, Contender, serve

CODE = """def summarize(orders):
    totals = {}
    for order in orders:
        if order["status"] == "cancelled":
            continue
        customer = order["customer"]
        if customer not in totals:
            totals[customer] = 0
        totals[customer] += order["price"] * order["quantity"]
    return sorted(totals.items(), key=lambda item: item[1], reverse=True)
"""
PROSE = (
    "The night train left the harbour town at a quarter past nine. It climbed slowly through the "
    "pine forest, stopped twice for water, and reached the pass before dawn. Most passengers "
    "was asleep by then, so only the guard saw the first snow of the year settle on the rails."
)
# The prompt and the temperature.
TASKS = {
    "edit code": (f"Rename the variable totals to sums in this code:\n\n```python\n{CODE}```", 0),
    "edit prose": (f"Fix the grammar in this text, and change nothing else:\n\n{PROSE}", 0),
    "explain": ("Explain why the sky is blue.", 0),
    "story, sampled": ("Write a story about a lighthouse keeper.", 1),
    "advice, sampled": ("How should I prepare for a long hike?", 1),
}


def ask(client: Client, prompt: str, temperature: float, salt: str) -> tuple[float, str]:
    began = time.perf_counter()
    reply = client.post(
        "v1/chat/completions",
        messages=[{"role": "user", "content": prompt}],
        max_tokens=128,
        temperature=temperature,
        seed=1,
        cache_salt=salt,  # So that the time includes the prompt.
    )
    return time.perf_counter() - began, reply["choices"][0]["message"]["content"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft", type=Path)
    parser.add_argument("model", help="a float checkpoint: a hub name, or an absolute path")
    parser.add_argument("--rounds", type=int, default=5)
    arguments = parser.parse_args()
    flags = ["--device", "cpu", "--quantize", "int8", "--head-dtype", "int8"]
    flags += ["--served-name", "model", "--grpc-port", "0", "--http-port"]
    weft = Contender("Weft", [str(arguments.weft.resolve()), "serve", arguments.model, *flags], [])

    with serve(weft, "--max-draft-tokens 0", [5]) as plain, serve(weft, "", [5]) as drafting:
        for name, (prompt, temperature) in TASKS.items():
            ratios = []
            for number in range(arguments.rounds):
                order = [plain, drafting] if number % 2 else [drafting, plain]
                runs = {client: ask(client, prompt, temperature, str(number)) for client in order}
                if runs[plain][1] != runs[drafting][1]:
                    raise RuntimeError(f"{name}: speculation changed the reply")
                ratios.append(runs[plain][0] / runs[drafting][0])
            spread = f"{min(ratios):.2f} to {max(ratios):.2f}"
            print(f"{name:16} {statistics.median(ratios):.2f}x ({spread})", flush=True)


if __name__ == "__main__":
    main()
