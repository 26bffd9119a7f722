"""Launches the very files that were checked: a cubin through the driver, or a library through its C entry."""

import ctypes
import functools
import math
import os
import struct
import threading
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ..model.dtypes import DTYPES
from ..model.layout import INPUT_ROLES, OUTPUT_ROLES
from . import driver
from .arguments import require_fit, torch_dtype
from .binding import Binding, Bound, Launch

_SLOT = 16  # bytes for each argument, which is enough for any type's size and alignment
_FORMATS = {"bool": "?", "i8": "b", "u8": "B", "i16": "h", "u16": "H", "i32": "i", "u32": "I"}
_FORMATS |= {"i64": "q", "u64": "Q", "f32": "f", "f64": "d"}
_MAX_DYNAMIC_SHARED, _LARGE_CLUSTERS_ALLOWED = 8, 14  # attributes of a function
_CLUSTER_DIMENSION = 4  # an attribute of a launch
_PORTABLE_CLUSTER = 8  # blocks
_TO_DEVICE, _TO_HOST = 1, 2
_SHARED_LIMITS: dict[int | None, int] = {}  # by function: the dynamic shared memory that it is allowed
_RAISING_LIMIT = threading.Lock()


def _encoded(value: Any, dtype: str) -> bytes:
    return bytes(torch.tensor([value], dtype=torch_dtype(dtype), device="cpu").view(torch.uint8).tolist())


class _Block:
    """A launch's arguments in memory. Those that can change from call to call are first."""

    def __init__(self, binding: Binding, address_of: Callable[[Any], int] = torch.Tensor.data_ptr) -> None:
        self._binding, self._address_of = binding, address_of
        self._dtypes = {p["name"]: p["dtype"] for p in binding.parameters}
        changing = [*binding.layouts, *binding.numbers]
        streams = [p["name"] for p in binding.parameters if p["role"] == "stream"]
        order = [*changing, *binding.values, *streams]
        self._memory = ctypes.create_string_buffer(_SLOT * len(order))
        slots = {name: ctypes.addressof(self._memory) + _SLOT * index for index, name in enumerate(order)}
        self.pointers = (ctypes.c_void_p * len(order))(*(slots[name] for name in self._dtypes))
        self._streams = [ctypes.c_void_p.from_address(slots[name]) for name in streams]
        for name, value in binding.values.items():
            data = self._bytes(name, value)
            ctypes.memmove(slots[name], data, len(data))
        addresses, types = ["Q"] * len(binding.layouts), [self._dtypes[name] for name in binding.numbers]
        self._pack_bytes = _packer([*addresses, *(f"{DTYPES[each].size}s" for each in types)])
        # It raises for a number that does not fit, or that `struct` has no format for.
        self._pack = _packer([*addresses, *(_FORMATS.get(each, "1s") for each in types)])

    def _bytes(self, name: str, value: Any) -> bytes:
        require_fit(self._binding.title, name, value, dtype := self._dtypes[name])
        return _encoded(value, dtype)

    def fill(self, buffers: list[Any], numbers: Sequence[Any], stream: int) -> None:
        """`buffers` are whatever the block's `address_of` takes."""
        try:
            self._pack(self._memory, 0, *map(self._address_of, buffers), *numbers)
        except (struct.error, OverflowError):
            encoded = map(self._bytes, self._binding.numbers, numbers)
            self._pack_bytes(self._memory, 0, *map(self._address_of, buffers), *encoded)
        for argument in self._streams:
            argument.value = stream


def _packer(formats: list[str]) -> Callable[..., None]:
    slots = "".join(f"{each}{_SLOT - struct.calcsize('=' + each)}x" for each in formats)
    return struct.Struct("=" + slots).pack_into


@functools.cache
def _function(title: str, path: str, symbol: str, device: int) -> ctypes.c_void_p:
    failure = f"{title}: GPU {device} cannot load the kernel"
    module = driver.make(failure, "cuModuleLoad", os.fsencode(path))
    return driver.make(failure, "cuModuleGetFunction", module, symbol.encode())


def _allow_shared(title: str, function: ctypes.c_void_p, size: int) -> None:
    """The limit is only ever raised, since launches of other shapes share it."""
    with _RAISING_LIMIT:
        if size > _SHARED_LIMITS.get(function.value, 0):
            failure = f"{title}: the kernel cannot have {size:,} bytes of dynamic shared memory"
            driver.call(failure, "cuFuncSetAttribute", function, _MAX_DYNAMIC_SHARED, size)
            _SHARED_LIMITS[function.value] = size


def bind_module(binding: Binding) -> Bound:
    title, index, geometry = binding.title, binding.device.index, binding.geometry
    function = _function(title, binding.path, binding.code["entry"], index)
    _allow_shared(title, function, geometry[6])
    block, config = _Block(binding), driver.LaunchConfig(tuple(geometry[:7]))
    if cluster := geometry[7:]:
        if math.prod(cluster) > _PORTABLE_CLUSTER:
            failure = f"{title}: the kernel cannot have a cluster of {cluster}"
            driver.call(failure, "cuFuncSetAttribute", function, _LARGE_CLUSTERS_ALLOWED, 1)
        config.attributes = ctypes.pointer(driver.LaunchAttribute(_CLUSTER_DIMENSION, tuple(cluster)))
        config.attribute_count = 1
    fill, pointers, reference = block.fill, block.pointers, ctypes.byref(config)
    start, current_stream = driver.library().cuLaunchKernelEx, torch._C._cuda_getCurrentRawStream

    def launch(buffers: list[Any], numbers: Sequence[Any]) -> None:
        config.stream = stream = current_stream(index)
        fill(buffers, numbers, stream)
        if code := start(reference, function, pointers, None):
            sizes = f"grid {geometry[:3]}, block {geometry[3:6]}"
            raise RuntimeError(f"{title}: the launch failed: {driver.error_name(code)} ({sizes})")

    return Bound(launch)


def _open_library(binding: Binding) -> ctypes.CDLL:
    """Each `setup` and each further GPU gets a copy of the library, with static variables of its own."""
    path = binding.path
    if binding.code["has_setup"] or binding.device.index:
        copy = os.memfd_create("kernel.so")  # it stays open, since the loader knows a library by its path
        with open(path, "rb") as source, open(copy, "wb", closefd=False) as file:
            file.write(source.read())
        path = f"/proc/{os.getpid()}/fd/{copy}"
    try:
        return ctypes.CDLL(path)
    except OSError as error:
        raise RuntimeError(f"{binding.title}: the kernel's library cannot be loaded: {error}") from None


_LIBRARIES: dict[tuple[str, int | None], ctypes.CDLL] = {}


def _library(binding: Binding) -> ctypes.CDLL:
    if binding.code["has_setup"]:
        return _open_library(binding)
    key = binding.path, binding.device.index
    return _LIBRARIES.get(key) or _LIBRARIES.setdefault(key, _open_library(binding))


def _wrapper(
    binding: Binding, library: ctypes.CDLL, block: _Block, current_stream: Callable[[Any], int]
) -> Bound:
    """Calls the functions that vfunc generated around the kernel."""
    geometry, has_setup = (
        (ctypes.c_uint * len(binding.geometry))(*binding.geometry),
        binding.code["has_setup"],
    )
    fill, pointers, index = block.fill, block.pointers, binding.device.index
    # A wrapper that launches the kernel itself is told the stream.
    use_stream = library["vfunc_use_stream"] if any(binding.geometry) else None

    def calling(*names: str) -> Launch:
        functions = [library[name] for name in names]
        for function in functions:
            function.restype = ctypes.c_char_p

        def call(buffers: list[Any], numbers: Sequence[Any]) -> None:
            fill(buffers, numbers, stream := current_stream(index))
            if use_stream:
                use_stream(ctypes.c_void_p(stream))
            for function in functions:
                if error := function(pointers, geometry):
                    raise RuntimeError(f"{binding.title} failed with {error.decode(errors='replace')}")

        return call

    if has_setup:
        return Bound(calling("vfunc_launch"), calling("vfunc_setup"))
    # The wrapper's own setup sets the limits of shared memory and clusters, which another shape may lower.
    return Bound(calling("vfunc_setup", "vfunc_launch") if any(geometry[6:]) else calling("vfunc_launch"))


def bind_library(binding: Binding) -> Bound:
    return _wrapper(binding, _library(binding), _Block(binding), torch._C._cuda_getCurrentRawStream)


def bind_emulated_library(binding: Binding) -> Bound:
    """An emulated kernel can reach only the emulator's own memory, so the buffers are copied there."""
    library, addresses = _library(binding), list[int]()
    wrapper = _wrapper(binding, library, _Block(binding, int), lambda index: 0)
    sizes = [layout.span * layout.dtype.itemsize for layout in binding.layouts.values()]
    library.cudaGetErrorName.restype = ctypes.c_char_p

    def runtime(function: str, *arguments: int) -> None:
        if code := library[function](*map(ctypes.c_size_t, arguments)):
            raise RuntimeError(f"{binding.title} failed with {library.cudaGetErrorName(code).decode()}")

    def run(function: Launch, buffers: list[Any], numbers: Sequence[Any]) -> None:
        for size in sizes[len(addresses) :]:
            runtime("cudaMalloc", ctypes.addressof(address := ctypes.c_size_t()), max(1, size))
            addresses.append(address.value)
        for index in binding.places(*INPUT_ROLES, "zeroed"):
            runtime("cudaMemcpy", addresses[index], buffers[index].data_ptr(), sizes[index], _TO_DEVICE)
        function(addresses, numbers)
        runtime("cudaDeviceSynchronize")
        for index in binding.places(*OUTPUT_ROLES):
            runtime("cudaMemcpy", buffers[index].data_ptr(), addresses[index], sizes[index], _TO_HOST)
        while addresses and not wrapper.setup:
            runtime("cudaFree", addresses.pop())

    setup = functools.partial(run, wrapper.setup) if wrapper.setup else None
    return Bound(functools.partial(run, wrapper.launch), setup)
