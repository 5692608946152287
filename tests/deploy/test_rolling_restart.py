"""A stock client, with the documented service config, outlives a restart of every server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
from harness import BUNDLED, PATIENCE, ROOT, Server, eventually, join, pb_grpc, request
from tools import free_ports

CLIENTS = 8
ROUNDS = 2


def test_no_request_is_lost():
    ports = free_ports(3)
    options = [
        ("grpc.service_config", (ROOT / "examples/service-config.json").read_text()),
        ("grpc.enable_http_proxy", 0),
    ]
    # Short ones, so that many arrive just as a port closes.
    requests = [request(text=f"The old man said {n}", max_tokens=1 + n) for n in range(CLIENTS)]
    stop = threading.Event()

    def client(index):
        asked, count = requests[index], 0
        while not stop.is_set():
            if count % 2:
                reply = stub.Generate(asked, timeout=PATIENCE)
            else:
                reply = join(stub.GenerateStream(asked, timeout=PATIENCE))
            assert reply.choices == alone[index]
            count += 1
        return count

    def await_traffic(server):
        def has_come():
            failed = any(future.done() for future in clients)
            return failed or server.metric("requests_total", status="OK") > 2 * CLIENTS

        eventually(has_come)

    with ExitStack() as stack:

        def start(port):
            return stack.enter_context(Server(BUNDLED, "--grpc-port", port)).ready()

        servers = [start(port) for port in ports]
        alone = [servers[0].stub.Generate(asked).choices for asked in requests]
        target = "ipv4:" + ",".join(server.address for server in servers)
        stub = pb_grpc.InferenceServiceStub(
            stack.enter_context(grpc.insecure_channel(target, options))
        )
        pool = stack.enter_context(ThreadPoolExecutor(CLIENTS))
        clients = [pool.submit(client, index) for index in range(CLIENTS)]
        try:
            for server in servers:
                await_traffic(server)
            for index in list(range(len(servers))) * ROUNDS:
                servers[index].terminate()
                assert servers[index].process.wait(PATIENCE) == 0
                servers[index] = start(ports[index])
                await_traffic(servers[index])
        finally:
            stop.set()
        counts = [future.result() for future in clients]
    print(f"{sum(counts)} requests over {ROUNDS * len(ports)} restarts")
