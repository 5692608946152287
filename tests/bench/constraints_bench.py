"""What a schema costs on a running server. docs/structured-output.md gives the method."""

import argparse
import itertools
import json
import statistics
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Json = dict[str, Any]


def record(**properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


TEXT = {"type": "string"}
CUSTOMER = record(
    full_name=TEXT,
    age_in_years={"type": "integer"},
    email_address={"anyOf": [TEXT, {"type": "null"}]},
    account_status={"enum": ["active", "suspended", "closed"]},
    home_address=record(street_name=TEXT, city_name=TEXT, postal_code=TEXT),
    favourite_hobbies={"type": "array", "items": TEXT, "maxItems": 3},
)


def worst_schemas() -> Iterator[Json]:
    """At the limits, and each new, so that no cache helps."""
    for serial in itertools.count(time.time_ns()):
        optional = [{f"p{serial}_{i}_{j}": TEXT for j in range(499)} for i in range(20)]
        yield record(**{f"o{i}": {"properties": each} for i, each in enumerate(optional)})
        yield {"enum": [f"{i} {serial} " * 8 for i in range(4_000)]}
        yield {"type": "string", "pattern": f"^(.{{0,40}}a){{1,200}}{serial}$"}


def ask(url: str, seed: int, schema: Json | None, tokens: int, patience: float = 600) -> int:
    """Returns the reply's length. With no schema, that is exactly `tokens`."""
    body: Json = {
        "messages": [{"role": "user", "content": f"Describe customer {seed} in JSON."}],
        "seed": seed,
        "temperature": 0.7,
        "max_tokens": tokens,
    }
    body |= {"structured_outputs": {"json": schema}} if schema else {"ignore_eos": True}
    request = urllib.request.Request(
        f"{url}/v1/chat/completions",
        json.dumps(body).encode(),
        {"Content-Type": "application/json"},
    )
    with urllib.request.urlopen(request, timeout=patience) as response:
        return int(json.load(response)["usage"]["completion_tokens"])


def seconds(url: str, clients: int, schema: Json | None, lengths: Sequence[int]) -> float:
    began = time.monotonic()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(lambda seed: ask(url, seed, schema, lengths[seed]), range(len(lengths))))
    return time.monotonic() - began


def seconds_beside_the_worst(url: str, lengths: Sequence[int]) -> float:
    done = threading.Event()

    def disturb() -> None:
        for schema in itertools.takewhile(lambda _: not done.is_set(), worst_schemas()):
            try:
                ask(url, 0, schema, 16, patience=15)
            except urllib.error.HTTPError as error:
                print("refused:", error.read().decode()[:200])
            except TimeoutError:
                print("gave up on a schema")

    with ThreadPoolExecutor(1) as pool:
        neighbour = pool.submit(disturb)
        try:
            return seconds(url, 16, CUSTOMER, lengths)
        finally:
            done.set()
            neighbour.result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument("--rounds", type=int, default=1)
    arguments = parser.parse_args()
    url = arguments.url

    with ThreadPoolExecutor(16) as pool:
        lengths = list(pool.map(lambda seed: ask(url, seed, CUSTOMER, 128), range(32)))
    ratios: dict[str, list[float]] = {"1 client": [], "16 clients": [], "beside the worst": []}
    for _ in range(arguments.rounds):
        few = lengths[:4]
        ratios["1 client"].append(seconds(url, 1, None, few) / seconds(url, 1, CUSTOMER, few))
        constrained = seconds(url, 16, CUSTOMER, lengths)
        ratios["16 clients"].append(seconds(url, 16, None, lengths) / constrained)
        ratios["beside the worst"].append(constrained / seconds_beside_the_worst(url, lengths))
    for name, values in ratios.items():
        print(f"{name}: {statistics.median(values):.2f} ({min(values):.2f} to {max(values):.2f})")


if __name__ == "__main__":
    main()
