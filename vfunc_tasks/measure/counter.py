"""Runs an emulated kernel once with its counter on, and reads what `emulator/runtime/counter/` writes."""

from typing import NamedTuple, TypedDict, cast

from ..model import trace
from ..model.results import Counter
from ..system.scratch import Scratch
from .measurement import Measurement, RunUnderTool


class WorstRequest(TypedDict):
    actual: int
    ideal: int
    bytes: int
    atomic: bool
    lanes: list[int | None]


class Site(Counter):
    """The counts of one instruction."""

    worst: WorstRequest


class CountedLaunch(TypedDict):
    name: str
    symbol: str
    grid: list[int]
    block: list[int]
    shared_bytes: int  # dynamic
    blocks_counted: int
    has_all_inputs: bool  # no block of an earlier launch was left out
    sites: list[Site]


class Counted(NamedTuple):
    run: Measurement
    launches: list[CountedLaunch]
    is_partial: bool  # blocks were left out, so the answer is incomplete
    has_fault: bool  # in a launch that had all of its inputs
    has_uncounted: bool  # there were too many launches


def count(run: RunUnderTool, ranged: bool, scratch: Scratch) -> Counted:
    """If it is `ranged`, only the launches between cudaProfilerStart and cudaProfilerStop are counted."""
    with scratch.folder() as folder:
        path = f"{folder}/counts"
        env = {"VFUNC_COUNTS": path, "VFUNC_THREAD_ORDER": "forward"}
        ran = run([], env | {"VFUNC_COUNTS_RANGED": "1"} if ranged else env, 1)
        records = trace.left_in(path)
    types = {record["type"] for record in records}
    launches = [cast(CountedLaunch, record) for record in records if record["type"] == "launch"]
    return Counted(ran, launches, "partial" in types, "fault" in types, "uncounted" in types)
