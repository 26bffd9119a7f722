"""The two devices that need no GPU."""

import ctypes
import mmap
import zlib
from typing import Any

from .device import Fault, Library, Region, Write
from .messages import Refusal

_TO_DEVICE, _TO_HOST, _WITHIN = 1, 2, 3
_SLACK = 64 << 10  # after each buffer, so that an overrun of one is never a valid access to the next


class HostDevice:
    """Plain memory, for Python kernels."""

    stream = 0

    def __init__(self) -> None:
        self._blocks: dict[int, mmap.mmap] = {}

    def alloc(self, size: int) -> int:
        block = mmap.mmap(-1, size + _SLACK)
        address = ctypes.addressof(ctypes.c_char.from_buffer(block))
        self._blocks[address] = block
        return address

    def free(self, address: int) -> None:
        del self._blocks[address]

    def upload(self, region: Region, host: int) -> None:
        ctypes.memmove(region[0], host, region[1])

    def download(self, region: Region, host: int) -> None:
        ctypes.memmove(host, *region)

    def fill(self, region: Region, byte: int) -> None:
        ctypes.memset(region[0], byte, region[1])

    def copy(self, region: Region, source: int) -> None:
        self.upload(region, source)

    def write(self, writes: list[Write]) -> None:
        for region, source in writes:
            (self.copy if source > 0xFF else self.fill)(region, source)

    def checksums(self, regions: list[Region]) -> list[int]:
        sums = []
        for region in regions:
            data = ctypes.create_string_buffer(region[1])
            self.download(region, ctypes.addressof(data))
            sums.append(zlib.crc32(data) << 32 | zlib.adler32(data))
        return sums

    def synchronize(self) -> None:
        """There is nothing to wait for: a call on the host returns when its work is done."""

    def profile(self, on: bool) -> None:
        """Nothing counts what Python does."""


class EmulatedDevice(HostDevice):
    """The emulator's memory. Each kernel's library has its own copy of the runtime, and so its own memory."""

    def __init__(self, library: Library) -> None:
        self._runtime = library.handle
        self._runtime.cudaGetErrorName.restype = ctypes.c_char_p

    def _error(self, function: str, *arguments: Any) -> str:
        words = [ctypes.c_size_t(value) if isinstance(value, int) else value for value in arguments]
        code = self._runtime[function](*words)
        return self._runtime.cudaGetErrorName(code).decode() if code else ""

    def _call(self, function: str, *arguments: Any) -> None:
        error = self._error(function, *arguments)
        if error == "cudaErrorInvalidValue" and function != "cudaMalloc":
            raise Fault("it freed a buffer that it was given; those belong to the harness")
        if error:
            raise Refusal(f"the emulator answered {function} with {error}")

    def alloc(self, size: int) -> int:
        address = ctypes.c_size_t()
        self._call("cudaMalloc", ctypes.byref(address), size)
        return address.value

    def free(self, address: int) -> None:
        self._call("cudaFree", address)

    def upload(self, region: Region, host: int) -> None:
        self._call("cudaMemcpy", region[0], host, region[1], _TO_DEVICE)

    def download(self, region: Region, host: int) -> None:
        self._call("cudaMemcpy", host, *region, _TO_HOST)

    def fill(self, region: Region, byte: int) -> None:
        self._call("cudaMemset", region[0], byte, region[1])

    def copy(self, region: Region, source: int) -> None:
        self._call("cudaMemcpy", region[0], source, region[1], _WITHIN)

    def synchronize(self) -> None:
        if error := self._error("cudaDeviceSynchronize"):
            raise Fault(f"a kernel faulted: {error}")

    def profile(self, on: bool) -> None:
        self._call("cudaProfilerStart" if on else "cudaProfilerStop")
