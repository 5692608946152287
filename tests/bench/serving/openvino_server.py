"""Serves OpenVINO GenAI as just enough of /v1/completions. It takes FILE THREADS PORT."""

import json
import queue
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count
from typing import Any

import numpy as np
import openvino
import openvino_genai as genai

# A request, and where its number of tokens goes.
arrivals: queue.Queue[tuple[Any, queue.Queue[int]]] = queue.Queue()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        answer: queue.Queue[int] = queue.Queue()
        arrivals.put((request, answer))
        usage = {"prompt_tokens": len(request["prompt"]), "completion_tokens": answer.get()}
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"usage": usage}).encode())


class Server(ThreadingHTTPServer):
    request_queue_size = 64


def main(file: str, threads: str, port: str) -> None:
    scheduler = genai.SchedulerConfig()
    scheduler.cache_size = 1
    scheduler.max_num_batched_tokens = 512
    scheduler.enable_prefix_caching = True
    properties = {"INFERENCE_NUM_THREADS": int(threads)}
    pipeline = genai.ContinuousBatchingPipeline(file, scheduler, "CPU", properties)
    threading.Thread(
        target=Server(("127.0.0.1", int(port)), Handler).serve_forever, daemon=True
    ).start()

    ids = count()
    running: list[tuple[Any, queue.Queue[int]]] = []
    while True:
        while not running or not arrivals.empty():
            request, answer = arrivals.get()
            settings = genai.GenerationConfig(max_new_tokens=request["max_tokens"], ignore_eos=True)
            prompt = openvino.Tensor(np.array([request["prompt"]], np.int64))
            running.append((pipeline.add_request(next(ids), prompt, settings), answer))
        pipeline.step()
        for handle, answer in running.copy():
            if handle.get_status() != genai.GenerationStatus.RUNNING:
                answer.put(len(handle.read_all()[0].generated_ids))
                running.remove((handle, answer))


if __name__ == "__main__":
    main(*sys.argv[1:])
