"""Runs a kernel that has a `setup` as it was checked: on buffers whose addresses never change.

`setup` may keep those addresses, the scalars, and whatever it computes from the `fixed` inputs. So each
shape, with its scalars, gets a copy of the kernel and buffers of its own, which are never freed.
"""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..model.layout import INPUT_ROLES, OUTPUT_ROLES
from .arguments import memory_of
from .binding import Binding, Bound, Launch

MAX_INSTANCES = 64


class _Instance:
    def __init__(self, binding: Binding, bound: Bound) -> None:
        self._binding, self._bound, self._is_set_up = binding, bound, False
        with torch.inference_mode(False):  # later calls could not write to inference tensors
            self._buffers = [layout.allocate(binding.device) for layout in binding.layouts.values()]
        fixed = {parameter["name"] for parameter in binding.parameters if parameter["fixed"]}
        self._fixed = {index: name for index, name in enumerate(binding.layouts) if name in fixed}
        self._seen: dict[int, Any] = {}  # the bytes of the fixed inputs that `setup` saw

    def _load(self, buffers: list[Any]) -> None:
        for index in self._binding.places(*INPUT_ROLES):
            memory_of(self._buffers[index]).copy_(memory_of(buffers[index]))
        for index in self._binding.places("zeroed"):
            self._buffers[index].zero_()

    def launch(self, buffers: list[Any], numbers: Sequence[Any]) -> None:
        if self._fixed and _is_capturing(self._binding):
            why = f"its `setup` must run again if `{next(iter(self._fixed.values()))}` changes"
            raise RuntimeError(f"{self._binding.title} cannot be part of a CUDA graph: {why}")
        fixed = {index: memory_of(buffers[index]) for index in self._fixed}
        if not (self._is_set_up and all(torch.equal(now, self._seen[i]) for i, now in fixed.items())):
            assert self._bound.setup
            self._is_set_up = False
            self._load(buffers)
            self._bound.setup(list(self._buffers), numbers)
            if self._binding.device.type == "cuda":
                torch.cuda.synchronize()
            self._is_set_up, self._seen = True, {index: now.clone() for index, now in fixed.items()}
        self._load(buffers)  # also after `setup`, which may have run the kernel
        self._bound.launch(used := list(self._buffers), numbers)
        for index in self._binding.places(*OUTPUT_ROLES):
            buffers[index].copy_(used[index])


def _is_capturing(binding: Binding) -> bool:
    return binding.device.type == "cuda" and bool(torch.cuda.is_current_stream_capturing())


class Instances:
    """Of one operator, for all threads."""

    def __init__(self) -> None:
        self._instances: dict[object, _Instance] = {}
        self._lock = threading.Lock()

    def launcher(self, binding: Binding, bind: Callable[[Binding], Bound]) -> Launch:
        shape = binding.title, binding.device, *binding.layouts.values(), *binding.values.items()

        def launch(buffers: list[Any], numbers: Sequence[Any]) -> None:
            with self._lock:
                if (key := (*shape, *numbers)) not in self._instances:
                    self._instances[key] = self._new(binding, bind)
                self._instances[key].launch(buffers, numbers)

        return launch

    def _new(self, binding: Binding, bind: Callable[[Binding], Bound]) -> _Instance:
        if _is_capturing(binding):
            raise RuntimeError(f"{binding.title} has a `setup`: call it once before capturing a CUDA graph")
        if len(self._instances) == MAX_INSTANCES:
            what = f"{MAX_INSTANCES} combinations of shapes and scalars, the limit"
            raise RuntimeError(f"{binding.title} has a `setup`, which has already run for {what}")
        return _Instance(binding, bind(binding))
