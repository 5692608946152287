"""Running out of descriptors, a log that nobody reads, a stuck thread, and SIGHUP."""

import os
import resource
import signal
import time
from concurrent.futures import ThreadPoolExecutor

from clients import crowd
from harness import PATIENCE, TINY, Server, eventually, join, pb_grpc, request

# Five seconds to clean up and one for the log, with room for a busy machine.
EXIT_SECONDS = 20


def generates_on_a_new_connection(server):
    stub = pb_grpc.InferenceServiceStub(server.open_channel())
    return stub.Generate(request(), timeout=EXIT_SECONDS, wait_for_ready=True).choices


def test_a_crowd_on_one_port_leaves_room_on_the_other():
    with Server(TINY, limits={"nofile": 1024}) as server:
        server.ready()
        with crowd(server, "http", 1074):
            assert server.get("/healthz")[0] == 200
            assert generates_on_a_new_connection(server)
        eventually(lambda: server.open_descriptors() < 100)
        with crowd(server, "grpc", 1074) as silent:
            assert silent[-1].recv(1) == b""
            assert server.get("/healthz")[0] == 200
        assert generates_on_a_new_connection(server)


def test_every_port_accepts_again_after_the_descriptors_ran_out():
    with Server(TINY, "--admin-port", 0) as server:
        pid = server.ready().process.pid
        limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, (3, limits[1]))
        with crowd(server, "grpc", 5), crowd(server, "http", 5), crowd(server, "admin", 5):
            time.sleep(0.3)
        resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)
        assert server.get("/health")[0] == server.get("/readyz", "admin")[0] == 200
        assert generates_on_a_new_connection(server)


def fill_the_log(server, count):
    """Each line is about 1.7 KB, since the id is escaped."""
    asked = request(max_tokens=1, request_id="\x01" * 256)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: server.stub.Generate(asked, timeout=EXIT_SECONDS), range(count)))


def test_a_log_that_nobody_reads_drops_and_counts_lines():
    with Server(TINY, pipe_log=True) as server:
        with server.ready().stalled_log():
            fill_the_log(server, 800)
            dropped = server.metric("log_lines_dropped_total")
        assert dropped > 0
        assert server.await_event("dropped log lines")["lines"] == dropped
        assert len(server.events("request")) + dropped == 800
        server.await_event("request", id=server.generate().request_id)


def test_sigterm_ends_a_server_whose_log_is_stuck():
    with Server(TINY, pipe_log=True) as server, server.ready().stalled_log():
        fill_the_log(server, 100)
        server.terminate()
        assert server.process.wait(EXIT_SECONDS) == 0


def test_the_exit_deadline_holds_when_a_thread_is_stuck(tmp_path):
    keys = tmp_path / "keys"
    keys.write_text("key")
    with Server(TINY, "--api-keys", keys, "--drain-timeout", 3600) as server:
        # Reading a pipe that stays open and empty hangs, as on a network disk that has gone away.
        os.mkfifo(tmp_path / "pipe")
        (tmp_path / "pipe").replace(keys)
        with keys.open("w"):
            server.ready().terminate()
            assert server.process.wait(EXIT_SECONDS) == 0
        assert server.events("stopped at the deadline")


def test_sighup_harms_no_stream():
    with Server(TINY) as server:
        asked = request(n=4, max_tokens=200, ignore_eos=True, logprobs=True, top_logprobs=20)
        stream = server.ready().stalling_stub().GenerateStream(asked, timeout=PATIENCE)
        chunks = [next(stream)]
        server.process.send_signal(signal.SIGHUP)
        assert join([*chunks, *stream]).usage.completion_tokens == 800
        assert server.get("/readyz")[0] == 200
