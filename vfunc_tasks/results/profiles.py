"""Reads the reports of Nsight Compute and Nsight Systems."""

import contextlib
import glob
import json
import os
import sqlite3
import subprocess
import sys
from typing import Literal

from ..errors import VfuncError
from ..model.results import ProfiledLaunch
from . import ncu
from .counters import added_up

_MODULE_FOLDERS = (
    "/opt/nvidia/nsight-compute/*",
    "/usr/local/cuda/nsight-compute*",
    "/usr/local/NVIDIA-Nsight-Compute*",
)
_AVERAGED: dict[str, Literal["occupancy_percent", "dram_percent", "compute_percent"]] = {
    "occupancy": "occupancy_percent",
    "dram_throughput": "dram_percent",
    "sm_throughput": "compute_percent",
}
_KERNELS = """
    select short.value, count(*), sum(end - start), max(registersPerThread)
    from CUPTI_ACTIVITY_KIND_KERNEL join StringIds as short on short.id = shortName
    group by demangledName order by 3 desc
"""


def read_ncu(path: str) -> list[ProfiledLaunch]:
    """One row for each launch, with its raw `counts`, its `counters` and its `device` as well."""
    if not os.path.isfile(path):
        raise VfuncError(f"there is no file `{path}`")
    matches = (sorted(glob.glob(f"{each}/extras/python"), reverse=True) for each in _MODULE_FOLDERS)
    folders = [folder for newest_first in matches for folder in newest_first]
    argv = [sys.executable, "-P", ncu.__file__, os.path.abspath(path), *folders]
    done = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    if done.returncode == ncu.NO_MODULE:
        raise VfuncError("reading a report needs NVIDIA's `ncu_report`", "pip install ncu-report")
    rows = [] if done.returncode else json.loads(done.stdout.splitlines()[-1])
    if not rows:
        why = done.stderr.strip().rpartition("\n")[2]
        raise VfuncError(f"{path} is not a Nsight Compute report with a kernel in it", why[:300])
    return [row | {"counters": added_up(row["counters"])} if "counters" in row else row for row in rows]


def read_nsys(database: str) -> list[ProfiledLaunch]:
    """One row for each kernel in a report that `nsys export` has turned into SQLite."""
    with contextlib.closing(sqlite3.connect(database)) as connection:
        tables = {name for (name,) in connection.execute("select name from sqlite_master")}
        rows = connection.execute(_KERNELS).fetchall() if "CUPTI_ACTIVITY_KIND_KERNEL" in tables else []
    return [
        {"name": name, "count": count, "duration_us": total / 1000, "registers": registers}
        for name, count, total, registers in rows
    ]


def totals(rows: list[ProfiledLaunch]) -> dict[str, float]:
    """Counts are summed over the launches, and percentages averaged by duration."""
    found: dict[str, float] = {}
    for row in rows:
        for key, count in row.get("counts", {}).items():
            found[key] = found.get(key, 0) + count
    for key, field in _AVERAGED.items():
        if timed := [row for row in rows if field in row and row.get("duration_us")]:
            weighted = sum(row[field] * row["duration_us"] for row in timed)
            found[key] = round(weighted / sum(row["duration_us"] for row in timed), 2)
    return found
