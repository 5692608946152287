"""The server's choice of GPU kernels, on a simulated H100."""

import socket

import pytest
from harness import TINY, Server, assert_refused, program, weft

FLAGS = "--device", "cuda", "--max-batch-tokens", 16, "--max-running", 1, "--max-context", 64
# An L2 so small that the model is tuned, and a clock that soon ends the budget.
H100 = {"WEFT_GPUSIM_CHIP": 90, "WEFT_GPUSIM_L2_KB": 1, "WEFT_GPUSIM_LAUNCH_US": 25_000}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def answer(server):
    reply = server.ready().generate(max_tokens=2, logprobs=True)
    return reply.fingerprint, reply.choices[0]


@pytest.fixture(scope="module")
def untuned():
    with Server(TINY, *FLAGS, "--cuda-tuning", "off", binary="weft-gpusim", env=H100) as server:
        return answer(server)


@pytest.mark.parametrize(
    ("mishap", "cause"), [("FAULT", "illegal memory access"), ("HANG", "did not finish a kernel")]
)
def test_the_server_starts_again_without_a_kernel(untuned, mishap, cause):
    env = H100 | {f"WEFT_GPUSIM_{mishap}_KERNEL": "AttendWgmma"}
    env |= {"WEFT_GRPC_PORT": free_port(), "WEFT_HTTP_PORT": free_port()}
    with Server(TINY, *FLAGS, binary="weft-gpusim", env=env) as server:
        assert answer(server) == untuned
        (again,) = server.events("starting again")
        assert again["with"] == "--cuda-avoid=wgmma-attention"
        (dropped,) = [line for line in server.log().splitlines() if "dropped the kernel" in line]
        assert "wgmma-attention" in dropped and cause in dropped
        assert "tuned the dense" in server.log()
        assert server.get("/readyz")[0] == 200


def test_an_unknown_kernel_is_refused():
    program("weft-gpusim")
    assert_refused(weft("serve", TINY, "--cuda-avoid", "mma-8x128,fast"), 2, "norm-in-matmul")
