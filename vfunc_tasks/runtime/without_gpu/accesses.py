"""Watches the accesses of Triton's interpreter: which tensors they use, and whether they stay inside."""

import os
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from triton.runtime.interpreter import GridExecutor, InterpreterBuilder, TensorHandle, interpreter_builder

from . import records


class Buffer(NamedTuple):
    """The storage of a tensor that is an argument. A view may reach all of it, as on a GPU."""

    name: str
    tensor: Any
    start: int
    end: int

    def distance(self, address: int) -> int:
        return max(self.start - address, address - self.end + 1, 0)


class Launch:
    def __init__(self, kernel: str, buffers: list[Buffer], checks: bool) -> None:
        self.kernel, self.buffers, self.checks = kernel, buffers, checks
        self.read: set[str] = set()
        self.written: set[str] = set()
        self._reported: set[tuple[object, ...]] = set()

    def access(self, verb: str, pointers: Any, mask: Any) -> Any:
        """Returns the mask without the elements that are out of bounds, so that the kernel can go on."""
        addresses, active = np.broadcast_arrays(pointers.data, mask)
        size, stray = max(1, pointers.get_element_ty().primitive_bitwidth // 8), active.astype(bool)
        for buffer in self.buffers:
            inside = active & (addresses >= buffer.start) & (addresses + size <= buffer.end)
            if inside.any():
                stray &= ~inside
                self.read |= {buffer.name} if verb != "store" else set()
                self.written |= {buffer.name} if verb != "load" else set()
        if not (self.checks and stray.any()):
            return mask
        self._report(verb, addresses[stray], addresses[active & ~stray], size, bool(active.all()))
        return active & ~stray

    def _report(self, verb: str, stray: Any, others: Any, size: int, is_unmasked: bool) -> None:
        file, line = records.place()
        if (file, line, verb) in self._reported:
            return
        self._reported.add((file, line, verb))
        address, message = int(stray[0]), f"this {verb} is out of bounds of all the kernel's tensors"
        near = int(others[0]) if others.size else address
        if buffer := min(self.buffers, key=lambda each: each.distance(near), default=None):
            first = buffer.tensor.data_ptr()
            element, count = f"{buffer.name}[{(address - first) // size}]", (buffer.end - first) // size
            message = f"{element} is out of bounds, as `{buffer.name}` has {count} elements: this {verb} "
            message += "needs a mask" if is_unmasked else "has a mask that lets it through"
        block = list(interpreter_builder.grid_idx)
        records.write(
            "finding", message, kind="out-of-bounds", file=file, line=line, kernel=self.kernel, block=block
        )


class Watcher:
    wanted = False  # to watch the next launch even without the sanitizer
    current: Launch | None = None
    last: Launch | None = None


def _buffers(name: str, value: Any) -> Iterator[Buffer]:
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from _buffers(f"{name}[{index}]", item)
    elif hasattr(value, "untyped_storage"):
        start = (storage := value.untyped_storage()).data_ptr()
        yield Buffer(name, value, start, start + storage.nbytes())
    elif hasattr(getattr(value, "base", None), "data_ptr"):  # a descriptor, or a tensor seen as another type
        yield from _buffers(name, value.base)


def _watched(operation: Callable[..., Any], verb: str, pointers_at: int, mask_at: int) -> Callable[..., Any]:
    def call(builder: Any, *arguments: Any, **options: Any) -> Any:
        if not (launch := Watcher.current):
            return operation(builder, *arguments, **options)
        mask = arguments[mask_at]
        allowed = TensorHandle(launch.access(verb, arguments[pointers_at], mask.data), mask.dtype)
        return operation(builder, *arguments[:mask_at], allowed, *arguments[mask_at + 1 :], **options)

    return call


def install() -> None:
    builder = InterpreterBuilder
    run, make_pointer, swap = GridExecutor.__call__, builder.create_int_to_ptr, builder.create_atomic_cas

    def run_watched(self: Any, *args: Any, **kwargs: Any) -> Any:
        if (checks := bool(os.environ.get("VFUNC_SANITIZE"))) or Watcher.wanted:
            named = [*zip(self.arg_names, args, strict=False), *kwargs.items()]
            buffers = [buffer for name, value in named for buffer in _buffers(name, value)]
            Watcher.current = Watcher.last = Launch(self.fn.__name__, buffers, checks)
        try:
            return run(self, *args, **kwargs)
        finally:
            Watcher.current = None

    def create_int_to_ptr(self: Any, *arguments: Any) -> Any:
        if (launch := Watcher.current) and launch.checks:  # it may point to a tensor that is no argument
            launch.checks = False
            records.write(
                "note", f"it makes pointers of integers, so `{launch.kernel}` is not checked for bounds"
            )
        return make_pointer(self, *arguments)

    def create_atomic_cas(self: Any, pointers: Any, *rest: Any) -> Any:
        if Watcher.current and not np.all(Watcher.current.access("atomic", pointers, np.True_)):
            raise IndexError("atomic_cas is out of bounds")  # it has no mask
        return swap(self, pointers, *rest)

    GridExecutor.__call__ = run_watched
    builder.create_int_to_ptr, builder.create_atomic_cas = create_int_to_ptr, create_atomic_cas
    builder.create_masked_load = _watched(builder.create_masked_load, "load", 0, 1)
    builder.create_masked_store = _watched(builder.create_masked_store, "store", 0, 2)
    builder.create_atomic_rmw = _watched(builder.create_atomic_rmw, "atomic", 1, 3)
