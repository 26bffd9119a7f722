"""The time that a caller waits for a kernel, and the cause if launching does not explain that wait."""

import math
import re
from collections.abc import Sequence
from statistics import median
from typing import NamedTuple, TypedDict


class Call(TypedDict):
    """One timed call of a kernel's entry function, by the host's clock. All times are in microseconds."""

    us: float  # until all of its work was done
    entry_us: float  # until the entry returned
    round_trip_us: float  # to launch an empty kernel and wait for it, just afterwards
    cuda_us: dict[str, float]  # spent in each CUDA function; empty without CUPTI


class Allowance(NamedTuple):
    """How much launching may add to the GPU's time. The unit is a round trip, to suit any host's speed."""

    per_call: float
    per_operation: float  # a kernel, copy or memset


COMPILED = Allowance(per_call=3, per_operation=1.5)
# Triton, torch.compile and the CuTe DSL inspect their arguments in Python on every launch.
PYTHON = Allowance(per_call=15, per_operation=4)
# A gap below this share of a long kernel's time is the waiting thread's wake-up, or too small to matter.
_SHARE_OF_GPU_TIME = 0.02
_LONG_CALL_US = 10_000
_LAUNCHES_OR_WAITS = re.compile("Launch|Synchronize|Query|Memcpy|Memset|Configuration")
# The stream-ordered allocator is left out: with a pool that keeps its memory, it costs as little as a launch.
_ALLOCATES = re.compile(r"cu(da)?(Malloc|MemAlloc|(Mem)?HostAlloc|(Mem)?HostRegister)(?!Async|FromPool)")


def with_warm_host(batch: Sequence[Call]) -> list[Call]:
    """Drop the first third of a batch's calls, except those too long for the host's speed to matter.

    The process sleeps between batches, and on waking cuBLAS or Triton takes five times as long to launch.
    """
    skipped = math.ceil(len(batch) / 3) if len(batch) > 1 else 0
    return [call for index, call in enumerate(batch) if index >= skipped or call["us"] > _LONG_CALL_US]


def delay_cause(calls: list[Call], gpu_us: list[float], operations: int, allowance: Allowance) -> str | None:
    """What the caller most likely waits for besides the GPU; None if launching explains all of it."""
    gap = median(call["us"] for call in calls) - median(gpu_us)
    # A round trip is slower after a long wait, so use the lower quartile.
    round_trip = sorted(call["round_trip_us"] for call in calls)[len(calls) // 4]
    names = {name for call in calls for name in call["cuda_us"] if not _LAUNCHES_OR_WAITS.search(name)}
    costs = {name: median(call["cuda_us"].get(name, 0) for call in calls) for name in sorted(names)}
    # A call that allocates gets no allowance: its speed depends on how much memory happens to be free.
    allocates = [name for name, cost in costs.items() if cost and _ALLOCATES.match(name)]
    explained = round_trip * (1 if allocates else allowance.per_call + allowance.per_operation * operations)
    if gap <= explained + _SHARE_OF_GPU_TIME * median(gpu_us):
        return None
    costs["host code"] = median(call["entry_us"] - sum(call["cuda_us"].values()) for call in calls)
    if sum(costs.values()) < gap / 3 and not allocates:
        return "work that the timer does not see"
    largest = sorted(costs, key=lambda name: -costs[name])[:2]
    causes = [name for name in largest if costs[name] >= costs[largest[0]] / 4]
    return " and ".join(sorted({*causes, *allocates[:1]}, key=lambda name: -costs[name]))
