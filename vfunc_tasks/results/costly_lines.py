"""Picks the rows of counters that are well above their ideal, and says in a sentence what each line does."""

import statistics
from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING

from ..model.results import CostlyLine, Counter
from .counters import key_of, ratio, unit_of

if TYPE_CHECKING:
    from ..measure.counter import Site, WorstRequest

SECTOR, WORD, BANKS = 32, 4, 32
# A line is costly from this multiple of its ideal, if it wastes this share of all that its unit counts.
_LEAST_RATIO, _LEAST_SHARE = 1.2, 0.02
_MOST_LINES = 12
_COALESCE = "give neighbouring threads (by threadIdx.x) neighbouring elements, or go through shared memory"
_PAD = "pad each row by one element, or let neighbouring threads use neighbouring words"
_SPREAD = (
    "a warp may span several rows of the array: make the block 32 threads wide, or choose a row length that "
    "puts those rows in different banks"
)
_FEWER_ATOMICS = "add up within the thread or the warp first, or keep several copies"


def explain(rows: list[Counter], sites: Iterable["Site"] = ()) -> list[CostlyLine]:
    """The most wasteful first. Without the emulator's `sites`, a line gets a sentence about its averages."""
    worst = {key_of(site): site for site in sorted(sites, key=lambda site: site["actual"] - site["ideal"])}
    totals: dict[str, int] = {}
    for row in rows:
        totals[unit_of(row["kind"])] = totals.get(unit_of(row["kind"]), 0) + row["actual"]

    def waste(row: Counter) -> float:
        return (row["actual"] - row["ideal"]) / max(1, totals[unit_of(row["kind"])])

    costly = [row for row in rows if ratio(row) >= _LEAST_RATIO and waste(row) >= _LEAST_SHARE]
    costly.sort(key=lambda row: (row["kind"] == "branch", -waste(row)))
    return [_explained(row, worst.get(key_of(row))) for row in costly[:_MOST_LINES]]


def _explained(row: Counter, site: "Site | None") -> CostlyLine:
    kind, unit, request = row["kind"], unit_of(row["kind"]), site["worst"] if site else None
    if kind == "branch":
        message = f"splits its warps: they take {ratio(row):.1f} paths on average, one after the other"
        help = "let each 32 consecutive threads decide alike, as when the first threads get the work"
    else:
        verb = "updates" if request and request["atomic"] else "reads" if kind.endswith("load") else "writes"
        how, help = _in_sectors(request) if unit == "sector" else _in_banks(request)
        actual, ideal, bound = row["actual"] / row["requests"], row["ideal"] / row["requests"], ""
        if site:
            actual, ideal = site["worst"]["actual"], site["worst"]["ideal"]
            bound = "" if site["actual"] >= 0.95 * actual * site["requests"] else "up to "
        message = f"{verb} {how}: {bound}{actual:.3g} {unit}s a request, where {ideal:.3g} would do"
    line = CostlyLine(file=row["file"], line=row["line"], kind=kind, message=message, help=help)
    return line | {"lanes": request["lanes"], "bytes": request["bytes"]} if request else line


def _addresses(request: "WorstRequest") -> list[int]:
    return [address for address in request["lanes"] if address is not None]


def _stride(request: "WorstRequest") -> int:
    """The step from each lane to the next, apart from the ends of a block's rows; 0 if there is none."""
    steps = [after - before for before, after in pairwise(_addresses(request)) if after != before]
    usual = statistics.mode(steps or [0])
    return abs(usual) if 3 * steps.count(usual) >= 2 * len(steps) else 0


def _in_sectors(request: "WorstRequest | None") -> tuple[str, str]:
    if not request:
        return "global memory with gaps between the lanes", _COALESCE
    stride, size, addresses = _stride(request), request["bytes"], sorted(set(_addresses(request)))
    if stride > size:
        fix = "use an array for each member or part, or access all of them at once, as a float4 does"
        return f"with a stride of {stride:,} bytes", fix if stride <= 16 else _COALESCE
    if not stride:
        return "scattered addresses", _FEWER_ATOMICS if request["atomic"] else _COALESCE
    starts = [address for address in addresses if address - size not in addresses]
    if len(addresses) * size < SECTOR * len(starts) and len(starts) > 1:
        run = len(addresses) * size // len(starts)
        return (
            f"in {len(starts)} pieces of {run} bytes",
            "make the block wider in x, or access more bytes at once",
        )
    offset = next((start % SECTOR for start in starts if start % SECTOR), 0)
    fix = "start each warp at a multiple of 32 bytes, as padded rows do; a cache hides much of this for reads"
    return f"from {offset} bytes past the start of a sector" if offset else "parts of sectors", fix


def _in_banks(request: "WorstRequest | None") -> tuple[str, str]:
    if not request:
        return "shared memory with bank conflicts", _PAD
    words, stride = [address // WORD for address in _addresses(request)], _stride(request)
    if request["atomic"] and (most := words.count(statistics.mode(words))) > 1:
        return f"one word of shared memory from {most} lanes", _FEWER_ATOMICS
    banks = [word % BANKS for word in set(words)]
    crowd = f"{banks.count(statistics.mode(banks))} words"
    # An odd number of elements as the stride has no conflict of its own, so padding cannot help there.
    if stride > request["bytes"] and not stride // request["bytes"] % 2:
        return f"shared memory with a stride of {stride:,} bytes, which puts {crowd} in one bank", _PAD
    return f"{crowd} of shared memory that are in one bank", _SPREAD if stride else _PAD
