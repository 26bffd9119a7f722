"""Tells from the compiler's figures that a GPU would refuse a launch."""

import math

from ...model.gpu import Gpu
from ...model.results import Resources

# As in the toolkit's cuda_occupancy.h. A block is given registers for a multiple of four warps.
_REGISTERS_PER_BLOCK, _REGISTER_STEP, _THREAD_STEP = 65_536, 8, 128


def excess(gpu: Gpu, geometry: list[int], used: Resources) -> str:
    """Empty if the launch fits. `geometry` is the grid, the block and the dynamic shared bytes."""
    threads, shared = math.prod(geometry[3:6]), geometry[6] + used["shared_bytes"]
    registers = math.ceil(used["registers"] / _REGISTER_STEP) * _REGISTER_STEP
    if threads > gpu["max_threads"]:
        return f"{threads:,} threads a block, where this GPU allows {gpu['max_threads']:,}"
    if registers * math.ceil(threads / _THREAD_STEP) * _THREAD_STEP > _REGISTERS_PER_BLOCK:
        return f"{threads:,} threads of {used['registers']} registers, where a block has 64K registers"
    if shared > gpu["max_shared_bytes"]:
        return f"{shared:,} bytes of shared memory a block, where this GPU has {gpu['max_shared_bytes']:,}"
    return ""
