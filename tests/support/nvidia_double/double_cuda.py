"""The CUDA runtime in host memory. Nothing happens on a stream until someone waits for it."""

import ctypes
from enum import IntEnum
from types import SimpleNamespace

from double_settings import FAULT, MULTIPROCESSORS, note

cudaError_t = IntEnum(
    "cudaError_t",
    {"cudaSuccess": 0, "cudaErrorInvalidValue": 1, "cudaErrorMemoryAllocation": 2, "cudaErrorNoDevice": 100},
)
cudaMemcpyKind = IntEnum("cudaMemcpyKind", {"cudaMemcpyHostToDevice": 1, "cudaMemcpyDeviceToHost": 2})
cudaStreamCaptureMode = IntEnum("cudaStreamCaptureMode", {"cudaStreamCaptureModeThreadLocal": 1})
OK = cudaError_t.cudaSuccess

pinned, on_device, streams = {}, {}, {}


class Stream:
    def __init__(self):
        self.queue, self.captured, self.is_spoilt = [], None, False

    def __int__(self):
        return id(self)

    def add(self, work):
        (self.queue if self.captured is None else self.captured).append(work)


def _allocate(pool, size):
    memory = ctypes.create_string_buffer(b"\xff" * size, size)
    pool[ctypes.addressof(memory)] = memory
    return OK, ctypes.addressof(memory)


def cudaGetDeviceProperties(_):
    if FAULT == "no gpu":
        return cudaError_t.cudaErrorNoDevice, None
    return OK, SimpleNamespace(name=b"Orin", major=8, minor=7, multiProcessorCount=MULTIPROCESSORS)


def cudaMallocHost(size):
    return _allocate(pinned, size)


def cudaMalloc(size):
    return (cudaError_t.cudaErrorMemoryAllocation, 0) if FAULT == "memory" else _allocate(on_device, size)


def cudaStreamCreate():
    stream = Stream()
    streams[int(stream)] = stream
    note("stream")
    return OK, stream


def cudaMemcpyAsync(to, source, size, kind, stream):
    host, device = (source, to) if kind == cudaMemcpyKind.cudaMemcpyHostToDevice else (to, source)
    if host not in pinned or device not in on_device or size != len(on_device[device]):
        return (cudaError_t.cudaErrorInvalidValue,)
    stream.add(lambda: ctypes.memmove(to, source, size))
    return (OK,)


def cudaStreamSynchronize(stream):
    assert stream.captured is None, "a capture was left open"
    while stream.queue:
        stream.queue.pop(0)()
    return (OK,)


def cudaStreamBeginCapture(stream, _):
    stream.captured, stream.is_spoilt = [], False
    return (OK,)


def cudaStreamEndCapture(stream):
    graph, stream.captured = stream.captured, None
    return (cudaError_t.cudaErrorInvalidValue, None) if stream.is_spoilt else (OK, graph)


def cudaGraphInstantiateWithFlags(graph, _):
    return OK, tuple(graph)


def cudaGraphLaunch(graph, stream):
    stream.queue.extend(graph)
    return (OK,)


def _succeed(*_):
    return (OK,)


cudaFree = cudaFreeHost = cudaStreamDestroy = cudaGraphDestroy = cudaGraphExecDestroy = _succeed
cudaGetLastError = _succeed
