"""The runner's side of the arena, from which it loads a case's inputs and to which it returns outputs."""

import ctypes
import mmap
from typing import TYPE_CHECKING

from ..model.layout import INPUT_ROLES, Resolved
from .cpu import HostDevice
from .device import Device, Region, Write
from .serve import arena

if TYPE_CHECKING:
    from .gpu import GpuDevice


def _input_sizes(parameters: list[Resolved]) -> dict[int, int]:
    """The bytes of each input set of each buffer, by offset in the arena."""
    return {at: p["bytes"] for p in parameters if p["role"] in INPUT_ROLES for at in p["input_offsets"]}


class HostArena:
    """With `copies`, the device keeps a copy of each input set, so that changing sets needs no upload."""

    def __init__(self, device: Device, parameters: list[Resolved], size: int, copies: bool) -> None:
        self._device, self._memory = device, arena(size)
        self._host = ctypes.addressof(ctypes.c_char.from_buffer(self._memory))
        if isinstance(device, HostDevice):
            self._allow_writes_to_outputs_only(parameters, size)
        self.on_device: dict[int, Region] = {}  # the inputs that are there, by offset
        for offset, length in _input_sizes(parameters).items() if copies else ():
            self.on_device[offset] = device.alloc(max(1, length)), length
            device.upload(self.on_device[offset], self._host + offset)

    def _allow_writes_to_outputs_only(self, parameters: list[Resolved], size: int) -> None:
        """A kernel that runs on the CPU could otherwise change the inputs of those that come after it."""
        mprotect = ctypes.CDLL(None).mprotect
        mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
        mprotect(self._host, size, mmap.PROT_READ)
        for output in (each for each in parameters if "output_offset" in each):
            lead = output["output_offset"] % mmap.PAGESIZE
            start = self._host + output["output_offset"] - lead
            mprotect(start, lead + output["bytes"], mmap.PROT_READ | mmap.PROT_WRITE)

    def load(self, region: Region, offset: int) -> list[Write]:
        """Returns the copies within the device, which are left to the caller."""
        if offset in self.on_device:
            return [(region, self.on_device[offset][0])]
        self._device.upload(region, self._host + offset)
        return []

    def store(self, region: Region, offset: int) -> None:
        self._device.download(region, self._host + offset)

    def close(self) -> None:
        for address, _ in self.on_device.values():
            self._device.free(address)


class GpuArena:
    """A block of the GPU's memory that the oracle owns. It holds no expected outputs."""

    def __init__(self, gpu: "GpuDevice", parameters: list[Resolved], handle: str) -> None:
        self._gpu, self._base = gpu, gpu.open_shared(handle)
        self.on_device = {at: (self._base + at, length) for at, length in _input_sizes(parameters).items()}

    def load(self, region: Region, offset: int) -> list[Write]:
        return [(region, self._base + offset)]

    def store(self, region: Region, offset: int) -> None:
        self._gpu.copy((self._base + offset, region[1]), region[0])
        self._gpu.synchronize()

    def close(self) -> None:
        self._gpu.close_shared(self._base)


class EmptyArena:
    """For a call whose values do not matter. It leaves the buffers as they are."""

    def __init__(self) -> None:
        self.on_device: dict[int, Region] = {}

    def load(self, region: Region, offset: int) -> list[Write]:
        """There are no inputs."""
        return []

    def store(self, region: Region, offset: int) -> None:
        """Nobody judges the outputs."""


Arena = HostArena | GpuArena
