#!/usr/bin/env python3
"""Streams a reply. If the server goes away, the stream goes on at the next, with no gap or repeat.

pip install grpcio grpcio-tools
examples/stream.py "Why is the sky blue?" 127.0.0.1:50051 127.0.0.1:50052
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import grpc

HERE = Path(__file__).resolve().parent
sys.path.append(str(HERE.parent / "proto"))
pb, services = grpc.protos_and_services("weft/v1/inference.proto")

OPTIONS = [("grpc.service_config", (HERE / "service-config.json").read_text())]
RESUMABLE = {grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.ABORTED, grpc.StatusCode.CANCELLED}


def stream(request: Any, addresses: list[str]) -> Iterator[str]:
    """Yields the reply's text. All along, `request` is what would ask for exactly the rest."""
    for address in addresses:
        try:
            with grpc.insecure_channel(address, OPTIONS) as channel:
                for chunk in services.InferenceServiceStub(channel).GenerateStream(request):
                    if chunk.HasField("seed"):
                        request.sampling.seed = chunk.seed
                        request.template_time = chunk.template_time
                        request.expected_fingerprint = chunk.fingerprint
                    for choice in chunk.choices:
                        request.resume_token_ids.extend(choice.token_ids)
                        yield choice.text
            return
        except grpc.RpcError as error:
            if error.code() not in RESUMABLE:
                raise
            print(f"[{address}: {error.details()}]", file=sys.stderr)
    raise ConnectionError("no server is left")


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    chat = {"messages": [{"role": "user", "content": sys.argv[1]}]}
    request = pb.GenerateRequest(chat=chat, max_tokens=256, sampling={"temperature": 0})
    for text in stream(request, sys.argv[2:] or ["127.0.0.1:50051"]):
        print(text, end="", flush=True)
    print()
