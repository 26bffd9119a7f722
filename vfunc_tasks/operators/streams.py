"""Keeps a kernel that may ignore the current stream in order with the work on that stream."""

import contextlib
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from . import driver
from .binding import Binding, Launch

_NOT_CAPTURABLE = {
    "default": "it launches on the default stream; add `s: stream` to the signature, and launch on that",
    "own": "it uses streams of its own",
}
_THREAD = threading.local()


def in_order(binding: Binding, launch: Launch) -> Launch:
    kind, index = binding.code["streams"], binding.device.index
    if kind == "current":
        return launch
    current_stream = torch._C._cuda_getCurrentRawStream

    def guarded(buffers: list[Any], numbers: Sequence[Any]) -> None:
        if not (current_stream(index) or kind == "own"):
            return launch(buffers, numbers)
        capturing = torch.cuda.is_current_stream_capturing()
        if capturing and kind in _NOT_CAPTURABLE:
            raise RuntimeError(f"{binding.title} cannot be part of a CUDA graph: {_NOT_CAPTURABLE[kind]}")
        guard = _default_stream_forbidden if capturing else _alone if kind == "own" else _on_default_stream
        with guard(binding):
            launch(buffers, numbers)

    return guarded


@contextlib.contextmanager
def _on_default_stream(binding: Binding) -> Iterator[None]:
    """A launcher may use the default stream for only some of its work, so all of the work goes there."""
    current, default = torch.cuda.current_stream(), torch.cuda.default_stream()
    default.wait_stream(current)
    try:
        with torch.cuda.stream(default):
            yield
    finally:
        current.wait_stream(default)


@contextlib.contextmanager
def _alone(binding: Binding) -> Iterator[None]:
    """As when it was checked, the GPU is idle before the call, and is waited for after it."""
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.default_stream()):
        yield
    torch.cuda.synchronize()


@contextlib.contextmanager
def _default_stream_forbidden(binding: Binding) -> Iterator[None]:
    """Work on the default stream would run once, now, and silently be missing from the graph.

    CUDA refuses such work while a blocking stream is being captured. torch's streams do not block, so one
    that does joins the capture.
    """
    streams, index = vars(_THREAD), str(binding.device.index)
    if index not in streams:
        handle = driver.make(f"{binding.title}: a stream cannot be made", "cuStreamCreate", 0)
        streams[index] = torch.cuda.ExternalStream(handle.value)
    current, blocking = torch.cuda.current_stream(), streams[index]
    blocking.wait_stream(current)
    try:
        yield
        current.wait_stream(blocking)
    except RuntimeError as error:
        why = "it must launch only on the stream that it is given, and must not wait or allocate"
        raise RuntimeError(f"{binding.title} failed while a CUDA graph was being captured: {why}") from error
