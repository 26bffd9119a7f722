"""What the runner needs of a device, and the entry points that generated wrappers export."""

import ctypes
from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, Unpack

from .messages import Details, Refusal

Region = tuple[int, int]  # address and bytes
Write = tuple[Region, int]  # with the address to copy it from, or the byte to fill it with
Launch = Callable[[], None]


class Fault(Refusal):
    """The kernel failed, and not the harness."""

    def __init__(self, message: str, **details: Unpack[Details]) -> None:
        super().__init__(message, **details | {"fault": True})


class Kernel(NamedTuple):
    """A loaded kernel. Only `launch` is timed."""

    launch: Launch
    prepare: Callable[[int, int], None] = lambda poison, input_set: None  # after the buffers are reset
    collect: Callable[[], None] = lambda: None  # brings what it returned into the output buffers


class Device(Protocol):
    stream: int

    def alloc(self, size: int) -> int: ...
    def free(self, address: int) -> None: ...
    def upload(self, region: Region, host: int) -> None: ...
    def download(self, region: Region, host: int) -> None: ...
    def fill(self, region: Region, byte: int) -> None: ...
    def copy(self, region: Region, source: int) -> None: ...
    def write(self, writes: list[Write]) -> None: ...
    def checksums(self, regions: list[Region]) -> list[int]: ...
    def synchronize(self) -> None: ...
    def profile(self, on: bool) -> None: ...


def pointers(values: list[Any]) -> Any:
    """The array of addresses that a launch takes. It keeps `values` alive."""
    array: Any = (ctypes.c_void_p * max(1, len(values)))(*map(ctypes.addressof, values))
    array.values = values
    return array


class Library:
    """The shared library of a kernel and its generated wrapper."""

    def __init__(self, path: str) -> None:
        try:
            self.handle = ctypes.CDLL(path)
        except OSError as error:
            raise Refusal(f"the kernel's library could not be loaded: {error}") from None

    def bind(self, name: str, arguments: Any, geometry: list[int]) -> Launch:
        """`geometry` is that of `layout.geometry`, for wrappers that launch a bare kernel."""
        function = self.handle[name]
        function.restype = ctypes.c_char_p
        sizes = (ctypes.c_uint * len(geometry))(*geometry)

        def call() -> None:
            if error := function(arguments, sizes):
                text = error.decode(errors="replace")
                if text.startswith("cudaError"):
                    raise Fault(f"a launch failed: {text}", error={"name": text})
                raise Fault(f"the launcher threw {text}")

        return call
