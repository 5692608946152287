"""Calls the C++ library through ctypes. bridge.cc has the other side of the two layouts."""

import ctypes
import operator
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

_MAX_RANK = 5
_NAMED_VIEW = struct.Struct(f"24sPii{2 * _MAX_RANK}q")
_CALL = struct.Struct("4qQ3d5q3P")
_DTYPES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2, torch.int32: 3}
_ERRORS = {1: ValueError, 2: MemoryError, 3: RuntimeError}
_Scratch = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t)

_library = ctypes.CDLL(str(Path(__file__).with_name("libweft_attn.so")))
_library.weft_attn_run.argtypes = 3 * [ctypes.c_char_p] + [
    ctypes.c_size_t,
    ctypes.c_char_p,
    ctypes.c_size_t,
]
_library.weft_attn_built_with_cuda.restype = ctypes.c_bool


def _find_openmp() -> int:
    """The address of the function that runs work on PyTorch's threads, or 0."""
    try:
        parallel = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (AttributeError, OSError):
        return 0
    return ctypes.cast(parallel, ctypes.c_void_p).value or 0


_OPENMP = _find_openmp()


def built_with_cuda() -> bool:
    """Whether nvcc was found when this package was built."""
    return bool(_library.weft_attn_built_with_cuda())


def integer(name: str, value: Any) -> int:
    """Takes anything that holds one integer, such as a tensor."""
    try:
        return max(-(2**31), min(operator.index(value), 2**31 - 1))
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {value!r}") from None


def _number(name: str, value: Any) -> float:
    if not hasattr(value, "__float__"):
        raise TypeError(f"{name} must be a number, not {value!r}")
    return float(value)


@dataclass
class Settings:
    """All of a call but its tensors."""

    dropout_p: float
    softmax_scale: float | None
    causal: bool
    window_size: tuple[int, int]
    softcap: float
    max_seqlen_q: int = 0
    max_seqlen_k: int = 0
    seed: int = 0
    rotary_interleaved: bool = True
    num_splits: int = 0

    def __post_init__(self) -> None:
        try:
            left, right = self.window_size
        except (TypeError, ValueError):
            raise TypeError(f"window_size must be a pair, not {self.window_size!r}") from None
        self.window_size = integer("window_size", left), integer("window_size", right)
        self.dropout_p = _number("dropout_p", self.dropout_p)
        self.softcap = _number("softcap", self.softcap)
        if self.softmax_scale is not None:
            self.softmax_scale = _number("softmax_scale", self.softmax_scale)
        self.max_seqlen_q = integer("max_seqlen_q", self.max_seqlen_q)
        self.max_seqlen_k = integer("max_seqlen_k", self.max_seqlen_k)
        self.num_splits = integer("num_splits", self.num_splits)

    def pack(self, threads: int, stream: int, scratch: int) -> bytes:
        return _CALL.pack(
            self.max_seqlen_q,
            self.max_seqlen_k,
            *self.window_size,
            self.seed,
            self.softmax_scale or 0.0,
            self.softcap,
            self.dropout_p,
            self.softmax_scale is not None,
            bool(self.causal),
            bool(self.rotary_interleaved),
            self.num_splits,
            threads,
            _OPENMP,
            stream,
            scratch,
        )


def checked(required: Mapping[str, Any], optional: Mapping[str, Any]) -> dict[str, Tensor]:
    """The tensors that were given, once they are known to be of a kind that a View can describe."""
    tensors = {**required, **{name: t for name, t in optional.items() if t is not None}}
    first = next(iter(tensors))
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.layout != torch.strided or tensor.is_nested:
            raise ValueError(f"{name} must be a plain strided tensor")
        if not (tensor.is_cpu or tensor.is_cuda):
            raise ValueError(f"{name} is on {tensor.device}; it must be on the CPU or on CUDA")
        if tensor.device != tensors[first].device:
            raise ValueError(
                f"{name} is on {tensor.device}, but {first} on {tensors[first].device}"
            )
        if tensor.dtype not in _DTYPES:
            raise ValueError(
                f"{name} is {tensor.dtype}; values must be float16, bfloat16 or float32, "
                "and lengths and indices int32"
            )
        if not 1 <= tensor.dim() <= _MAX_RANK:
            raise ValueError(f"{name} has {tensor.dim()} axes")
    return tensors


def with_contiguous_rows(tensor: Tensor) -> Tensor:
    return tensor if tensor.stride(-1) == 1 else tensor.contiguous()


def _pack(name: str, tensor: Tensor) -> bytes:
    rank = tensor.dim()
    unused = (0,) * (_MAX_RANK - rank)
    layout = (*tensor.shape, *unused, *tensor.stride(), *unused)
    return _NAMED_VIEW.pack(name.encode(), tensor.data_ptr(), _DTYPES[tensor.dtype], rank, *layout)


def run(operation: str, settings: Settings, tensors: Mapping[str, Tensor]) -> None:
    """Runs forward, backward or cache, on the device of the output."""
    views = b"".join([_pack(name, tensor) for name, tensor in tensors.items()])
    message = ctypes.create_string_buffer(512)

    def call(threads: int = 0, stream: int = 0, scratch: int = 0) -> int:
        packed = settings.pack(threads, stream, scratch)
        code: int = _library.weft_attn_run(
            operation.encode(), packed, views, len(tensors), message, len(message)
        )
        return code

    device = tensors["out"].device
    if device.type == "cpu":
        code = call(threads=torch.get_num_threads())
    else:
        # PyTorch reuses this memory only in the order of the stream, so it may go when we return.
        held: list[Tensor] = []
        failures: list[Exception] = []

        def allocate(size: int) -> int | None:
            try:
                held.append(torch.empty(size, dtype=torch.uint8, device=device))
            except Exception as failure:  # It cannot pass through C++.
                failures.append(failure)
                return None
            return int(held[-1].data_ptr())

        scratch = _Scratch(allocate)
        with torch.cuda.device(device):
            stream = torch.cuda.current_stream().cuda_stream
            code = call(stream=stream, scratch=ctypes.c_size_t.from_buffer(scratch).value)
        held.clear()
        if failures:
            raise failures.pop()
    if code != 0:
        raise _ERRORS[code](message.value.decode())
