"""The theoretical occupancy of a launch, by the rules of the toolkit's `cuda_occupancy.h`."""

from typing import NamedTuple

from .ncu import LIMITS

_REGISTERS, _PARTITIONS, _REGISTER_UNIT = 65536, 4, 256


class Multiprocessor(NamedTuple):
    warps: int
    blocks: int
    shared_kib: int


# By compute capability.
MULTIPROCESSORS = {
    70: Multiprocessor(64, 32, 96),
    72: Multiprocessor(64, 32, 96),
    75: Multiprocessor(32, 16, 64),
    80: Multiprocessor(64, 32, 164),
    86: Multiprocessor(48, 16, 100),
    87: Multiprocessor(48, 16, 164),
    88: Multiprocessor(48, 16, 100),
    89: Multiprocessor(48, 24, 100),
    90: Multiprocessor(64, 32, 228),
    100: Multiprocessor(64, 32, 228),
    103: Multiprocessor(64, 32, 228),
    110: Multiprocessor(48, 24, 228),
    120: Multiprocessor(48, 24, 100),
    121: Multiprocessor(48, 24, 100),
}


class Occupancy(NamedTuple):
    share: float  # of a multiprocessor's warps
    limit: str  # empty if the share is 1


def _round_up(number: int, unit: int) -> int:
    return -(-number // unit) * unit


def theoretical(capability: int, threads: int, registers: int, shared_bytes: int) -> Occupancy:
    """`registers` are a thread's; `shared_bytes` are a block's, static and dynamic."""
    processor, warps = MULTIPROCESSORS[capability], _round_up(threads, 32) // 32
    per_warp = _round_up(32 * max(1, registers), _REGISTER_UNIT)
    # From 8.0 on, the driver reserves 1 KiB for each block.
    shared = _round_up(shared_bytes + 1024, 128) if capability >= 80 else _round_up(shared_bytes, 256)
    blocks = {
        "warps": processor.warps // warps,
        "registers": _REGISTERS // _PARTITIONS // per_warp * _PARTITIONS // warps,
        "shared_mem": (processor.shared_kib << 10) // max(1, shared),
        "blocks": processor.blocks,
    }
    resident = min(blocks.values())
    share = resident * warps / processor.warps
    limits = (LIMITS[name] for name, most in blocks.items() if most == resident and share < 1)
    return Occupancy(share, " and ".join(limits))
