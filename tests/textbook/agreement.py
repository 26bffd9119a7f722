"""Compares the emulator's profiles of this folder's programs with Nsight Compute's."""

import json
import os
import re
from itertools import combinations
from pathlib import Path

FOLDER = Path(__file__).parent
RECORDING = FOLDER.parent / "recordings/textbook.json"
TOLERANCE = 0.1
# By program: kernels that do the same job.
LADDERS = {
    "copies": ["rows_by_thread rows_by_warp"],
    "transposes": ["transpose_naive transpose_tiled transpose_padded"],
    "reductions": ["sum_in_global sum_divergent sum_strided sum_sequential sum_unrolled"],
    "gemms": ["gemm_by_rows gemm_in_place gemm_coalesced gemm_tiled gemm_columns gemm_squares gemm_vectors"],
    "stencils": ["heat_by_columns heat_by_rows", "convolve convolve_tiled"],
    "histograms": ["histogram_sections histogram_interleaved histogram_private"],
}


def summary(result):
    """What is recorded of a result of `vfunc profile`."""
    fields = ("line", "kind", "requests", "actual", "ideal")
    rows = [[os.path.basename(row["file"]), *map(row.get, fields)] for row in result["counters"]]
    launches = result["profiles"][0]["launches"]
    return {
        "counters": rows,
        "occupancy": sorted([each["name"], each["theoretical_occupancy_percent"]] for each in launches),
    }


def recorded():
    return json.loads(RECORDING.read_text())["programs"]


def memory_lines(profile):
    """The actual and the ideal cost, by file, line and kind."""
    return {
        (file, line, kind): costs for file, line, kind, _, *costs in profile["counters"] if kind != "branch"
    }


def disagreements(ours, theirs):
    """How many rows either has, and the two ratios of each that differs. A missing row has the ratio 0."""
    ratios = [
        {key: actual / ideal for key, (actual, ideal) in memory_lines(p).items()} for p in (ours, theirs)
    ]
    pairs = {key: [each.get(key, 0) for each in ratios] for key in sorted(ratios[0] | ratios[1])}
    return len(pairs), {key: (a, b) for key, (a, b) in pairs.items() if abs(a - b) > TOLERANCE * b}


def totals(program, profile):
    """Each kernel's sectors, wavefronts and extra paths. It owns the lines since the last kernel's end."""
    source, owners = (FOLDER / f"{program}.cu").read_text(), {}
    for kernel in re.finditer(
        r"__global__ void (?:__launch_bounds__\S+ )?(\w+)(?:.*\}$|(?s:.*?)^\})", source, re.M
    ):
        owners[kernel[1]] = source.count("\n", 0, kernel.end()) + 1
    found = {name: [0, 0, 0] for name in owners}
    for file, line, kind, _, actual, ideal in profile["counters"]:
        if file == f"{program}.cu":
            owner = next(name for name, end in owners.items() if line <= end)
            column = ("global", "shared", "branch").index(kind.partition("_")[0])
            found[owner][column] += actual - ideal if kind == "branch" else actual
    return found


def rungs(program):
    """Each pair of kernels that are on one ladder."""
    return [pair for ladder in LADDERS.get(program, ()) for pair in combinations(ladder.split(), 2)]


def compare(one, other):
    """1 if `one` is clearly larger, -1 if `other` is, and otherwise 0."""
    return (one > (1 + TOLERANCE) * other) - (other > (1 + TOLERANCE) * one)


def misordered(program, ours, theirs):
    """The pairs whose sectors, or whose wavefronts, compare differently on the two."""
    sides = totals(program, ours), totals(program, theirs)
    return [
        (one, other, unit)
        for one, other in rungs(program)
        for column, unit in enumerate(("sectors", "wavefronts"))
        if len({compare(side[one][column], side[other][column]) for side in sides}) > 1
    ]


def costlier(one, other):
    """By sectors; if those are alike, by wavefronts; and then by extra paths."""
    return next(filter(None, map(compare, one, other)), 0)
