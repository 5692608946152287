"""Prints the peak memory of `weft batch` for files of 10,000 and 100,000 requests.

python3 tests/bench/serving/batch_memory.py build/weft tests/fixtures/models/llama-gptq
"""

import argparse
import json
import os
import tempfile
from pathlib import Path


def measure(weft: str, model: str, lines: int, folder: Path) -> str:
    requests, results = folder / f"{lines}.in", folder / f"{lines}.out"
    with requests.open("w") as file:
        for number in range(lines):
            body = {"prompt": f"Chapter {number}", "max_tokens": 4, "logprobs": 20}
            line = {"custom_id": str(number), "url": "/v1/completions", "body": body}
            print(json.dumps(line), file=file)
    # The cache is small, so that it is full in both runs.
    flags = ["--input", str(requests), "--output", str(results), "--kv-cache-tokens", "2048"]
    process = os.posix_spawn(weft, [weft, "batch", model, *flags], os.environ)
    _, status, usage = os.wait4(process, 0)
    if status != 0:
        raise RuntimeError(f"weft batch failed with the status {status}")
    megabytes = usage.ru_maxrss * 1024 / 1e6
    return (
        f"{lines} lines: {megabytes:.1f} MB, for {results.stat().st_size / 1e6:.0f} MB of results"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weft")
    parser.add_argument("model")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for lines in (10_000, 100_000):
            print(measure(arguments.weft, arguments.model, lines, Path(folder)), flush=True)


if __name__ == "__main__":
    main()
