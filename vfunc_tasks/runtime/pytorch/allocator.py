"""Poisons the memory that torch will hand out next, so that `torch.empty` never holds an earlier answer."""

import ctypes
from typing import TYPE_CHECKING

import torch

if TYPE_CHECKING:
    from ..gpu import GpuDevice

_M_PERTURB = -6


class GpuAllocator:
    """Memory that torch takes from the driver during a call is poisoned before the next call."""

    def __init__(self, gpu: "GpuDevice") -> None:
        self._gpu = gpu

    def poison(self, byte: int) -> None:
        if not torch.cuda.memory_reserved():
            return
        self._gpu.synchronize()
        for segment in torch.cuda.memory_snapshot():
            address = segment["address"]
            for block in segment["blocks"]:
                if block["state"] != "active_allocated":
                    self._gpu.fill((address, block["size"]), byte)
                address += block["size"]
        self._gpu.synchronize()

    def release(self) -> None:
        """Give the free memory back to the driver."""
        self.poison(0xFF)
        torch.cuda.empty_cache()


class HostAllocator:
    """On the CPU torch allocates through glibc, which can fill each block as it hands it out."""

    def __init__(self) -> None:
        self._mallopt = ctypes.CDLL(None).mallopt
        self.poison(1)
        if not torch.empty(4096, dtype=torch.uint8).eq(1).all():  # some builds for Arm bring their own
            torch.use_deterministic_algorithms(True, warn_only=True)  # this fills with NaN instead
        self.release()

    def poison(self, byte: int) -> None:
        """glibc fills with the complement of the low byte. The bit above keeps the setting from being 0."""
        self._mallopt(_M_PERTURB, 0x100 | byte ^ 0xFF)

    def release(self) -> None:
        self._mallopt(_M_PERTURB, 0)


Allocator = GpuAllocator | HostAllocator
