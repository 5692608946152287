"""Waves of 1,000 streams against 64 slots and a small cache, from clients of every kind.

The server's memory is capped. In each wave nobody reads its log, a crowd takes all the descriptors
that it may, and large lists of prompts arrive.

One wave runs by default. With WEFT_SOAK_SECONDS the waves go on for that long, and memory and probe
latency are held to their limits too, which needs a quiet machine.

The same clients then crowd the caches of models with windows and with recurrent state.
"""

import asyncio
import json
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import aclosing, contextmanager
from pathlib import Path

import grpc
import pytest
from clients import crowd, post
from harness import (
    HYBRID,
    PATIENCE,
    TINY,
    WINDOWED,
    Server,
    endless,
    environment,
    eventually,
    join,
    pb,
    pb_grpc,
    program,
    request,
    resumed,
    retry_hint,
)

SECONDS = float(os.environ.get("WEFT_SOAK_SECONDS", 0))
STREAMS, SLOTS, CACHE_TOKENS = 1000, 64, 1024
DESCRIPTORS, MEMORY_CAP_MIB, PEAK_MIB = 256, 2048, 128
KINDS = {"plain": 12, "slow": 3, "cancelling": 2, "hanging up": 0.5, "hurried": 1, "bad": 2}
BAD_FIELDS = [{"n": 0}, {"text": ""}, {"tokens": {"ids": [512]}}, {"stop": [""]}, {"model": "x"}]


def is_sanitized():
    return b"__asan_init" in program("weft").read_bytes()


def good_request(seed, vocabulary):
    chance = random.Random(seed)
    shared = random.Random(seed % 4).choices(vocabulary, k=chance.choice([0, 16, 40]))
    return request(
        tokens={"ids": shared + chance.choices(vocabulary, k=chance.randint(1, 12))},
        max_tokens=chance.randint(2, 12),
        temperature=chance.choice([0, 1, 3]),
        sampling={"seed": seed, "repetition_penalty": chance.choice([1, 1.3])},
        stop=chance.choice([[], ["the"]]),
        logprobs=chance.random() < 0.3,
        priority=chance.choice([0, 0, 0, -1]),
    )


class Prober:
    """probe.py, which keeps probing the server."""

    def __init__(self, server):
        command = [sys.executable, Path(__file__).with_name("probe.py")]
        command += [server.address, server.addresses["http"]]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        self.process = subprocess.Popen(command, env=environment(None), **pipes)
        self.process.stdout.readline()

    @contextmanager
    def paused(self):
        self.process.stdin.write(b"\n")
        assert self.process.stdout.readline() == b"paused\n"
        yield
        self.process.stdin.write(b"\n")

    def latencies(self):
        return json.loads(self.process.communicate()[0])


class Soak:
    def __init__(self, server, prober=None):
        self.server = server
        self.prober = prober
        self.chance = random.Random(0)
        self.outcomes = Counter()
        vocabulary = range(server.model().vocabulary_size - 1)
        asked = [good_request(seed, vocabulary) for seed in range(100)]
        # Too long to be held for a reader that stops, so the engine must pause it.
        asked.append(request(1, n=16, max_tokens=200, ignore_eos=True, sampling={"seed": 1}))
        asked[-1].logprobs = True
        *self.cases, self.huge = [(each, self.alone(each, salt)) for salt, each in enumerate(asked)]

    def alone(self, asked, salt):
        """With nothing from the cache, either."""
        cold = pb.GenerateRequest(cache_salt=str(salt))
        cold.MergeFrom(asked)
        return self.server.stub.Generate(cold).choices

    def connect(self):
        options = {"enable_http_proxy": 0, "use_local_subchannel_pool": 1}
        options |= {"http2.bdp_probe": 0, "http2.lookahead_bytes": 1024}
        return grpc.aio.insecure_channel(
            self.server.address, [(f"grpc.{name}", value) for name, value in options.items()]
        )

    async def stream(self, channel, asked, timeout=PATIENCE):
        """Its chunks. It comes back after a refusal when the server says."""
        while True:
            call = pb_grpc.InferenceServiceStub(channel).GenerateStream(asked, timeout=timeout)
            try:
                async for chunk in call:
                    yield chunk
                return
            except grpc.RpcError as error:
                if error.code() != grpc.StatusCode.RESOURCE_EXHAUSTED:
                    raise
                self.outcomes["refused"] += 1
                await asyncio.sleep(retry_hint(error))
            finally:
                call.cancel()

    async def first_chunk(self, channel, asked):
        async with aclosing(self.stream(channel, asked)) as chunks:
            return await anext(chunks)

    async def client(self, kind, channel):
        asked, alone = self.chance.choice(self.cases)
        chunks = []
        if kind == "bad":
            with pytest.raises(grpc.RpcError) as caught:
                await self.first_chunk(channel, request(**self.chance.choice(BAD_FIELDS)))
            assert caught.value.code().name in {"INVALID_ARGUMENT", "NOT_FOUND"}
            return
        if kind == "cancelling":
            chunks.append(await self.first_chunk(channel, asked))
        elif kind == "hanging up":
            async with self.connect() as own:
                left_open = self.stream(own, asked)
                chunks.append(await anext(left_open))
            await left_open.aclose()
        elif kind == "hurried":
            try:
                async for chunk in self.stream(channel, asked, self.chance.uniform(0, 1)):
                    chunks.append(chunk)
            except grpc.RpcError as error:
                assert error.code().name in {"DEADLINE_EXCEEDED", "CANCELLED"}
        if not (chunks and chunks[-1].HasField("usage")):
            async for chunk in self.stream(channel, resumed(asked, chunks) if chunks else asked):
                chunks.append(chunk)
                if kind == "slow":
                    await asyncio.sleep(0.03)
        assert join(chunks).choices == alone
        self.outcomes["compared"] += 1

    def clients(self, count, channels):
        kinds = self.chance.choices(list(KINDS), list(KINDS.values()), k=count)
        return asyncio.gather(*(self.client(kind, self.chance.choice(channels)) for kind in kinds))

    async def until(self, condition):
        await asyncio.to_thread(eventually, condition)

    def run_out_of_descriptors(self):
        server = self.server
        with self.prober.paused():
            before = server.open_descriptors()
            with crowd(server, "grpc", DESCRIPTORS + 50) as silent:
                assert silent[-1].recv(1) == b""
                # This takes the last few, but the sanitizers need two to check a pointer.
                with crowd(server, "http", 4 if is_sanitized() else DESCRIPTORS):
                    assert server.get("/healthz")[0] == 200
            eventually(lambda: server.open_descriptors() <= before)

    def send_large_lists(self):
        prompts = [[token] for token in range(4)]
        biases = dict.fromkeys(range(49_152), 1)
        assert post(self.server, {"prompt": prompts * 125, "logit_bias": biases})[0] == 400

        def choices(prompts):
            settings = {"max_tokens": 1, "temperature": 0, "logprobs": 20}
            status, reply = post(self.server, {"prompt": prompts} | settings)
            assert status == 200, reply
            return [(choice["text"], choice["logprobs"]) for choice in reply["choices"]]

        assert choices(prompts * 250) == [choices(prompt)[0] for prompt in prompts] * 250

    async def wave(self):
        server = self.server
        channels = [self.connect() for _ in range(8)]
        unread = self.stream(channels[0], self.huge[0])
        chunks = [await anext(unread)]
        await self.until(lambda: server.metric("num_requests_paused") and server.is_idle())

        # Holds the slots until the queue is full and overflowing, so that all are open at once.
        dam = server.stub.Generate.future(endless(priority=-100))
        await self.until(lambda: server.metric("num_requests_running"))
        await asyncio.to_thread(self.run_out_of_descriptors)
        refused = self.outcomes["refused"]
        clients = self.clients(STREAMS * 13 // 10, channels)
        await self.until(lambda: self.outcomes["refused"] > refused or clients.done())
        dam.cancel()
        await clients

        lists = asyncio.create_task(asyncio.to_thread(self.send_large_lists))
        chunks += [chunk async for chunk in unread]
        await lists
        assert join(chunks).choices == self.huge[1]
        for channel in channels:
            await channel.close()
        await self.until(lambda: server.is_idle() and not server.metric("num_requests_paused"))

    async def small_wave(self):
        async with self.connect() as channel:
            unread = self.stream(channel, self.huge[0])
            chunks = [await anext(unread)]
            await self.until(lambda: self.server.metric("num_requests_paused"))
            clients = self.clients(200, [channel])
            chunks += [chunk async for chunk in unread]
            await clients
        assert join(chunks).choices == self.huge[1]

    def mebibytes(self, measure):
        status = Path(f"/proc/{self.server.process.pid}/status").read_text()
        return int(re.search(rf"{measure}:\s+(\d+)", status)[1]) / 1024

    async def run(self):
        """Gives the server's memory after each wave."""
        end = time.monotonic() + SECONDS
        memory = []
        while not memory or time.monotonic() < end:
            with self.server.stalled_log():
                await self.wave()
            memory.append(self.mebibytes("VmRSS"))
        return memory


@pytest.mark.soak
def test_soak():
    # The dam's 128 choices take their places in the queue too.
    flags = "--max-running", SLOTS, "--max-queue", STREAMS + 128, "--kv-cache-tokens", CACHE_TOKENS
    flags += "--slow-reader-timeout", PATIENCE
    # AddressSanitizer maps terabytes, so it keeps the cap itself.
    sanitized = is_sanitized()
    limits = {"nofile": DESCRIPTORS} | ({} if sanitized else {"data": MEMORY_CAP_MIB << 20})
    cap = f"{os.environ.get('ASAN_OPTIONS', '')}:hard_rss_limit_mb={MEMORY_CAP_MIB}"
    with Server(TINY, *flags, limits=limits, env={"ASAN_OPTIONS": cap}, pipe_log=True) as server:
        prober = Prober(server.ready())
        with prober.process:
            soak = Soak(server, prober)
            memory = asyncio.run(soak.run())
            latencies = prober.latencies()

        peak = soak.mebibytes("VmHWM")
        assert sanitized or peak < PEAK_MIB
        assert soak.outcomes["refused"] and server.metric("num_preemptions_total")
        # It takes every page.
        whole_cache = {"ids": [7] * (CACHE_TOKENS - 1)}
        assert len(server.choice(tokens=whole_cache).token_ids) == 1

    print(f"\n{len(memory)} waves: {dict(soak.outcomes)}")
    print("MiB resident after each:", *(f"{value:.1f}" for value in memory), f"(peak {peak:.1f})")
    for target, times in latencies.items():
        times.sort()
        median, worst = times[len(times) // 2], times[-1]
        print(f"{target}: {len(times)} probes, median {median:.1f} ms, worst {worst:.1f} ms")
    if SECONDS:
        assert max(map(max, latencies.values())) < 100
        assert len(memory) >= 4 and memory[-1] < 1.05 * memory[len(memory) // 2 - 1]


@pytest.mark.soak
@pytest.mark.parametrize("model", [HYBRID, WINDOWED], ids=["hybrid", "windowed"])
def test_soak_of_a_small_pool(model):
    flags = "--max-running", 16, "--kv-cache-tokens", 256, "--slow-reader-timeout", PATIENCE
    with Server(model, *flags) as server:
        soak = Soak(server.ready())
        counters = "num_preemptions_total", "prefix_cache_hits_total"
        before = [server.metric(name) for name in counters]
        asyncio.run(soak.small_wave())
        assert soak.outcomes["compared"] > 150
        assert all(server.metric(name) > old for name, old in zip(counters, before, strict=True))

        # A page that was lost, or a snapshot that could not be evicted, would count as in use.
        eventually(server.is_idle)
        assert len(server.choice(tokens={"ids": [7] * 255}).token_ids) == 1
