"""probe.py GRPC HTTP: probes a server until standard input ends, then prints each latency in ms.

A line on standard input pauses it, which it confirms, and the next line resumes it.
It is a process of its own, so that a busy test's interpreter adds nothing to them.
"""

import http.client
import json
import select
import sys
import time

import grpc
from grpc_health.v1.health_pb2 import HealthCheckRequest, HealthCheckResponse
from grpc_health.v1.health_pb2_grpc import HealthStub


def probe(target: str, grpc_address: str, http_address: str) -> None:
    """On a new connection, as the kubelet does."""
    if target.startswith("/"):
        connection = http.client.HTTPConnection(http_address)
        connection.request("GET", target)
        response = connection.getresponse()
        assert response.status == 200 and response.read()
        connection.close()
    else:
        with grpc.insecure_channel(grpc_address) as channel:
            reply = HealthStub(channel).Check(HealthCheckRequest(service=target))
        assert reply.status == HealthCheckResponse.SERVING


def main() -> None:
    latencies: dict[str, list[float]] = {"/healthz": [], "/metrics": [], "readiness": []}
    for target in latencies:
        probe(target, *sys.argv[1:])
    print("started", flush=True)
    while True:
        if select.select([sys.stdin], [], [], 0.05)[0]:
            if not sys.stdin.readline():
                break
            print("paused", flush=True)
            sys.stdin.readline()
        for target, times in latencies.items():
            start = time.monotonic()
            probe(target, *sys.argv[1:])
            times.append(1000 * (time.monotonic() - start))
    print(json.dumps(latencies))


if __name__ == "__main__":
    main()
