"""Makes torch use the CPU wherever the GPU is asked for, and answers questions about the missing device."""

import contextlib
import functools
import os
import sys
import time
from collections.abc import Callable
from types import FrameType, SimpleNamespace
from typing import Any

import torch

from . import records

# An A100's limits, with as few multiprocessors as the CUDA emulator has, so that persistent grids stay small.
DEVICE = SimpleNamespace(
    name="CPU (emulated)",
    major=8,
    minor=0,
    multi_processor_count=8,
    total_memory=os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE") // 2,
    warp_size=32,
    max_threads_per_block=1024,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65536,
    shared_memory_per_block=48 << 10,
    shared_memory_per_block_optin=163 << 10,
    shared_memory_per_multiprocessor=164 << 10,
    L2_cache_size=1 << 20,
    is_integrated=0,
    is_multi_gpu_board=0,
)
_EVENT_NOTE = (
    "it reads the time between events: under emulation that is this CPU's time, and says nothing about a GPU"
)


def _on_cpu(value: Any) -> Any:
    return "cpu" if isinstance(value, str | torch.device) and str(value).startswith("cuda") else value


class _OnCpu(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, claimed: str) -> None:
        super().__init__()
        self._claimed = torch.device(claimed)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function == torch.Tensor.is_cuda.__get__:
            return True
        is_asked = self._claimed.type != "cpu" and function in (
            torch.Tensor.device.__get__,
            torch.Tensor.get_device,
        )
        if is_asked and args[0].is_cpu and records.is_users(sys._getframe(1)):
            return self._claimed.index if function is torch.Tensor.get_device else self._claimed
        if function in (torch.Tensor.cuda, torch.Tensor.pin_memory, torch.Tensor.record_stream):
            return args[0]
        named = {key: _on_cpu(value) for key, value in (kwargs or {}).items() if key != "pin_memory"}
        return function(*(map(_on_cpu, args) if function is torch.Tensor.to else args), **named)


class _AnyGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, torch._C.Generator)


class _Generator(torch.Generator, metaclass=_AnyGenerator):  # type: ignore[misc]
    def __new__(cls, device: Any = "cpu") -> Any:
        return torch._C.Generator(_on_cpu(device))

    def __init__(self, device: Any = "cpu") -> None:
        """`__new__` has made one of torch's own."""


class _Queue(contextlib.nullcontext[None]):
    """A stream or an event. Work is done when its call returns, so there is never anything to wait for."""

    cuda_stream = 0

    def __init__(self, *args: object, **kwargs: object) -> None:
        super().__init__()
        self.record()

    def record(self, stream: object = None) -> None:
        self._recorded_at = time.perf_counter()

    def elapsed_time(self, end: "_Queue") -> float:
        records.write("note", _EVENT_NOTE)
        return (end._recorded_at - self._recorded_at) * 1000

    def query(self) -> bool:
        return True

    def record_event(self, event: "_Queue | None" = None) -> "_Queue":
        return event or _Queue()

    def synchronize(self, other: object = None) -> None:
        pass

    wait = wait_event = wait_stream = synchronize


def _called_by_user(frame: FrameType | None) -> bool:
    """Directly, or through nothing but `torch.cuda`."""
    while frame and frame.f_globals.get("__name__", "").startswith(("torch.cuda", __name__)):
        frame = frame.f_back
    return bool(frame and records.is_users(frame))


def _for_users(name: str, stand_in: Callable[..., Any]) -> None:
    """torch itself must go on knowing that there is no GPU, so it gets the real function."""
    real = getattr(torch.cuda, name)

    @functools.wraps(real)
    def choose(*args: Any, **kwargs: Any) -> Any:
        caller = sys._getframe(1)
        is_direct = name == "_lazy_init" or records.is_users(caller)
        return (stand_in if is_direct and _called_by_user(caller) else real)(*args, **kwargs)

    setattr(torch.cuda, name, choose)


def _class_for_users(name: str, stand_in: Callable[..., Any]) -> None:
    """It must stay a class, since torch derives others from it and checks for it."""
    real = getattr(torch.cuda, name)

    def new(cls: type, *args: Any, **kwargs: Any) -> Any:
        return (stand_in if _called_by_user(sys._getframe(1)) else real)(*args, **kwargs)

    setattr(torch.cuda, name, type(name, (real,), {"__new__": new, "__module__": real.__module__}))


def _answer(value: object) -> Callable[..., Any]:
    return lambda *args, **kwargs: value


def _autocast_on_cpu() -> None:
    start = torch.autocast.__init__

    def start_on_cpu(self: Any, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        default = torch.float16 if device_type == "cuda" else None
        start(self, _on_cpu(device_type), dtype or default, *args, **kwargs)

    torch.autocast.__init__ = start_on_cpu


def install(claimed: str) -> None:
    _OnCpu(claimed).__enter__()
    set_default_device = torch.set_default_device
    torch.set_default_device = lambda device: None if _on_cpu(device) == "cpu" else set_default_device(device)
    torch.Generator = _Generator
    _autocast_on_cpu()
    for name in ("range_push", "range_pop", "range_start", "range_end", "mark"):
        setattr(torch.cuda.nvtx, name, _answer(0))
    torch.cuda.synchronize = _answer(None)
    torch.cuda.current_device = _answer(0)
    torch.cuda.device = lambda device: contextlib.nullcontext()
    answers = {
        "is_available": True,
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "device_count": 1,
        "set_device": None,
        "set_stream": None,
        "get_device_properties": DEVICE,
        "get_device_name": DEVICE.name,
        "get_device_capability": (DEVICE.major, DEVICE.minor),
        "mem_get_info": (DEVICE.total_memory, DEVICE.total_memory),
        "reset_peak_memory_stats": None,
    }
    answers |= dict.fromkeys(("current_stream", "default_stream", "stream"), _Queue())
    for name, value in answers.items():
        _for_users(name, _answer(value))
    for name in ("Stream", "Event"):
        _class_for_users(name, _Queue)
    for name in ("CUDAGraph", "graph"):
        _class_for_users(name, lambda *args, **kwargs: records.needs_gpu("a CUDA graph"))
    _for_users("make_graphed_callables", lambda *args, **kwargs: records.needs_gpu("a CUDA graph"))
    # Whatever else needs the device starts CUDA first.
    _for_users("_lazy_init", lambda: records.needs_gpu("this use of torch.cuda"))
