"""Reads a Nsight Compute report through NVIDIA's `ncu_report`, which needs no GPU.

It runs as a script, `ncu.py REPORT [FOLDER...]`, so that a damaged report cannot crash vfunc.
The folders are where to look for the module if it is not installed.
"""

import json
import re
import sys
from collections import Counter, defaultdict
from os.path import normpath
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from ..model.results import Counter as Row
    from ..model.results import CounterKind, HotLine, ProfiledLaunch, Stall

NO_MODULE = 3
SHOWN = 5
_OF_PEAK = ".avg.pct_of_peak_sustained_elapsed"
_SAMPLED = "smsp__pcsamp_warps_issue_stalled_"  # followed by the reason for the stall
_COUNTS = {
    "duration": ["gpu__time_duration.sum"],
    "cycles": ["gpc__cycles_elapsed.max"],
    "instructions": ["smsp__inst_executed.sum"],
    "dram_read_bytes": ["dram__bytes_read.sum", "dram__bytes_op_read.sum"],
    "dram_write_bytes": ["dram__bytes_write.sum", "dram__bytes_op_write.sum"],
    "loads": ["sass__inst_executed_global_loads"],
    "stores": ["sass__inst_executed_global_stores"],
    "ldgsts": ["smsp__inst_executed_op_ldgsts.sum"],
    "l2_write_sectors": ["lts__t_sectors_op_write.sum"],
}
_MEMORY_UNITS = {"DRAM bandwidth": "gpu__dram", "L2 bandwidth": "lts_", "L1 and shared memory": "l1tex_"}
LIMITS = {
    "warps": "the block size",
    "registers": "registers",
    "shared_mem": "shared memory",
    "barriers": "barriers",
    "blocks": "the number of blocks that a multiprocessor holds",
}
_STALLS = {
    "long_scoreboard": "waiting for global or local memory",
    "short_scoreboard": "waiting for shared memory or a special function",
    "mio_throttle": "the queue for shared memory and special functions is full",
    "lg_throttle": "the queue for global and local memory is full",
    "tex_throttle": "the queue for textures is full",
    "math_pipe_throttle": "an arithmetic pipeline is busy",
    "barrier": "waiting for other warps at a barrier",
    "membar": "waiting at a memory fence",
    "wait": "waiting out an instruction's fixed latency",
    "not_selected": "ready, but another warp went first",
    "no_instruction": "waiting for instructions to be fetched",
    "imc_miss": "waiting for constant memory",
    "branch_resolving": "waiting for a branch's target",
    "dispatch_stall": "held back by the dispatcher",
    "drain": "finishing its writes after exit",
    "gmma": "waiting for a warpgroup's matrix product",
    "sleeping": "asleep",
}
_BY_SPACE = {"global": "memory_l2_theoretical_sectors_global", "shared": "memory_l1_wavefronts_shared"}
_DIVERGENT = "smsp__branch_targets_threads_divergent"
# The headers that define atomicAdd, __ldg and others.
_BUILT_IN = re.compile(r"/(sm_\d+|device|cuda)_\w+\.hpp$")
_BUSY_PERCENT = 60
_OF_THE_WHOLE_KERNEL = 2  # a type of speedup estimate; the other type applies to one hardware unit only


def _value(action: Any, *names: str) -> Any:
    """The value of the first of these metrics that the report has, and that is not NaN; otherwise None."""
    values = (metric.value() for metric in map(action.metric_by_name, names) if metric)
    return next((value for value in values if value is not None and value == value), None)


def _rounded(action: Any, name: str, digits: int | None = None) -> Any:
    """Without `digits` this gives an integer, since older reports store counts as floats."""
    value = _value(action, name)
    return None if value is None else round(value, digits)


def _bottleneck(action: Any, compute: float, memory: float) -> str:
    if max(compute, memory) < _BUSY_PERCENT:
        few = (_value(action, "launch__grid_size") or 0) < (_value(action, "launch__sm_count") or 0)
        return "too few blocks to fill the GPU" if few else "latency: neither compute nor memory is busy"
    if compute > memory:
        return "compute"
    loads = {unit: _value(action, f"{key}_throughput{_OF_PEAK}") or 0 for unit, key in _MEMORY_UNITS.items()}
    l1 = _value(action, "l1tex__throughput.avg.pct_of_peak_sustained_active")
    loads["L1 and shared memory"] = loads["L1 and shared memory"] or l1 or 0
    return f"memory: {max(loads, key=loads.__getitem__)}" if any(loads.values()) else "memory"


def _stalls(action: Any) -> "list[Stall]":
    pattern = re.compile(r"smsp__average_warps_issue_stalled_(\w+)_per_issue_active\.ratio")
    matches = filter(None, map(pattern.fullmatch, action.metric_names()))
    cycles = Counter({match[1]: _value(action, match[0]) or 0 for match in matches})
    total = cycles.total()
    del cycles["selected"]  # the only state that is not a stall
    return [
        {"reason": reason, "share": round(count / total, 4), "meaning": _STALLS.get(reason, "")}
        for reason, count in cycles.most_common(SHOWN)
        if count > 0.02 * total
    ]


def _by_instruction(action: Any, name: str) -> dict[int, int]:
    metric = action.metric_by_name(name)
    if not (metric and metric.has_correlation_ids() and (addresses := metric.correlation_ids())):
        return {}
    return {addresses.as_uint64(index): metric.as_uint64(index) for index in range(metric.num_instances())}


def _counters(action: Any) -> "list[Row]":
    """A row for each instruction and kind. One in a built-in function gets the line of the code before it."""
    costs = {
        space: (_by_instruction(action, name), _by_instruction(action, f"{name}_ideal"))
        for space, name in _BY_SPACE.items()
    }
    divergent, rows, place = _by_instruction(action, _DIVERGENT), list["Row"](), None
    for address, executed in sorted(_by_instruction(action, "inst_executed").items()):
        if (own := action.source_info(address)) and not (place and _BUILT_IN.search(own.file_name())):
            place = normpath(own.file_name()), own.line()
        if not (place and executed):
            continue
        figures = {"branch": (executed + divergent[address], executed)} if address in divergent else {}
        for space, (actual, ideal) in costs.items():
            if actual.get(address):
                opcode = re.sub(r"^\s*(@\S+\s+)?", "", action.sass_by_pc(address))
                copies_in = space == "shared" and opcode.startswith("LDGSTS")
                way = "load" if opcode.startswith("LD") and not copies_in else "store"
                figures[f"{space}_{way}"] = actual[address], ideal.get(address, actual[address])
        # `executed` includes warps whose lanes were all switched off. A real request costs at least 1.
        for name, (spent, least) in figures.items():
            (file, line), kind, requests = place, cast("CounterKind", name), min(executed, least)
            rows.append(
                {
                    "file": file,
                    "line": line,
                    "kind": kind,
                    "requests": requests,
                    "actual": spent,
                    "ideal": least,
                }
            )
    return rows


def _hot_lines(action: Any, names: list[str]) -> "list[HotLine] | None":
    """The source lines with the largest counts of these metrics; None if the report has no such counts."""
    lines: dict[tuple[str, int], Counter[str]] = defaultdict(Counter)
    total = 0
    for name in names:
        reason = name.partition(_SAMPLED)[2]  # empty for instructions
        for address, count in _by_instruction(action, name).items():
            total += count
            if count and (place := action.source_info(address)):
                lines[place.file_name(), place.line()][reason] += count
    if not total:
        return None
    texts = dict(action.source_files())
    rows: list[HotLine] = []
    for (file, line), stalls in sorted(lines.items(), key=lambda item: -item[1].total())[:SHOWN]:
        text = "".join(texts.get(file, "").split("\n")[max(0, line - 1) : line]).strip()[:200]
        share, stall = round(stalls.total() / total, 4), stalls.most_common(1)[0][0]
        rows.append({"file": normpath(file), "line": line, "share": share, "text": text, "stall": stall})
    return [row for row in rows if row["share"] >= 0.01]


def _advice(action: Any) -> list[str]:
    if not hasattr(action, "rule_results_as_dicts"):  # Nsight Compute 2025.1 and older
        return []
    found = []
    for rule in action.rule_results_as_dicts():
        said, gain = rule.get("rule_message"), rule.get("speedup_estimation", {}).get("speedup", 0)
        if said and gain >= 5 and rule["speedup_estimation"]["type"] == _OF_THE_WHOLE_KERNEL:
            text = re.sub(r"@(?:url:([^:@]*):[^@]*|\w+:[^:@]*:([^@]*))@", r"\1\2", said["message"])
            found.append((gain, f"{said['title'] or rule['name']} (up to {gain:.0f}%): {text}"))
    return [text for _, text in sorted(found, reverse=True)[:3]]


def _present(value: object) -> object:
    """Drop the fields that are None or empty, at any depth."""
    if isinstance(value, dict):
        return {key: _present(item) for key, item in value.items() if item not in (None, "", [])}
    return list(map(_present, value)) if isinstance(value, list) else value


def _launch(action: Any) -> "ProfiledLaunch":
    """What the report did not collect is None here, until `_present` drops it."""
    counts = {key: _value(action, *names) for key, names in _COUNTS.items()}
    row: ProfiledLaunch = {
        "name": action.name(),
        "symbol": action.name(action.NameBase_MANGLED),
        "duration_us": counts["duration"] and counts["duration"] / 1000,
        "compute_percent": _rounded(action, f"sm__throughput{_OF_PEAK}", 2),
        "memory_percent": _rounded(action, f"gpu__compute_memory_throughput{_OF_PEAK}", 2),
        "dram_percent": _rounded(action, f"gpu__dram_throughput{_OF_PEAK}", 2),
        "occupancy_percent": _rounded(action, "sm__warps_active.avg.pct_of_peak_sustained_active", 2),
        "theoretical_occupancy_percent": _rounded(action, "sm__maximum_warps_per_active_cycle_pct", 2),
    }
    if None not in (row["compute_percent"], row["memory_percent"]):
        row["bottleneck"] = _bottleneck(action, row["compute_percent"], row["memory_percent"])
    if (row["theoretical_occupancy_percent"] or 100) < 100:
        limits = {what: _value(action, f"launch__occupancy_limit_{key}") for key, what in LIMITS.items()}
        lowest = min(filter(None, limits.values()), default=-1)
        row["occupancy_limit"] = " and ".join(what for what, limit in limits.items() if limit == lowest)
    row["registers"] = _rounded(action, "launch__registers_per_thread")
    for key in ("grid", "block"):
        sizes = [_rounded(action, f"launch__{key}_dim_{axis}") for axis in "xyz"]
        row[key] = sizes if all(sizes) else []
    row["stalls"] = _stalls(action)
    # Rank lines by where warps were sampled or, if the GPU cannot sample, by instructions executed.
    names = [name for name in action.metric_names() if name.startswith(_SAMPLED) and "not_issued" not in name]
    sampled = _hot_lines(action, names)
    lines = _hot_lines(action, ["inst_executed"]) if sampled is None else sampled
    if lines:
        row["hot_lines"], row["hot_lines_by"] = lines, "instructions" if sampled is None else "samples"
    row["advice"], row["counts"] = _advice(action), counts
    row["counters"] = _counters(action)
    row["device"] = _value(action, "device__attribute_display_name")
    return row


def main() -> None:
    sys.path += sys.argv[2:]
    try:
        import ncu_report
    except ImportError:
        sys.exit(NO_MODULE)
    actions = (action for part in ncu_report.load_report(sys.argv[1]) for action in part)
    print("\n" + json.dumps(_present(list(map(_launch, actions)))))


if __name__ == "__main__":
    main()
