"""Writes observations as CSV and as Markdown, and has the grouping and formatting that all reports share."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Hashable, Iterable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Literal, TypeVar

from ..model.commands import BENCH, COMMANDS
from ..model.results import Comparison, Observation
from ..results.rates import BYTES, FLOPS, Metric
from ..results.timing import counted_us, warnings

Key = TypeVar("Key", bound=Hashable)

_COMPARISONS: tuple[Literal["vs_baseline", "vs_previous"], ...] = ("vs_baseline", "vs_previous")
# Scripts rely on this order, so new columns go at the end. Each is the field of that name, except that `case`
# is JSON, `samples` is a count, `notes` are joined by "; ", and a comparison has a column for each part.
COLUMNS = (
    *("target", "kernel", "case_label", "case", "device", "driver", "command", "status"),
    *("median_us", "mad_us", "margin_us", "samples", "settled", "timer", "l2"),
    *("flops_per_second", "flops_share_of_peak", "peak_flops_per_second"),
    *("bytes_per_second", "bytes_share_of_peak", "peak_bytes_per_second"),
    *("baseline", "speed_vs_baseline"),
    *(
        f"{comparison}_{part}"
        for comparison in _COMPARISONS
        for part in ("against", "median_us", "speed", "low", "high", "verdict")
    ),
    *("too_slow", "rank", "registers", "spill_bytes", "shared_bytes"),
    *("observed_at", "cached", "emulated", "commit", "dirty", "code", "message", "notes"),
    *("call_us", "delayed_by", "vs_baseline_call_us", "vs_previous_call_us"),
)

_STATUSES = {"timeout": "timed out", "build_failed": "not built"}
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
# Spreadsheets skip leading space, and some read the full-width signs as the plain ones.
_FORMULA = re.compile(r"[\t\n]|\s*[-=+@\uff0d\uff1d\uff0b\uff20]")
# An underscore within a word is not markup, so the many in kernels' names are left unescaped.
_MARKUP = re.compile(r"[\\`*\[\]<>|&~$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")


def grouped(rows: Iterable[Observation], key: Callable[[Observation], Key]) -> dict[Key, list[Observation]]:
    groups: dict[Key, list[Observation]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def is_bench(row: Observation) -> bool:
    """Whether it is from a run that times kernels, as opposed to one that profiles them."""
    return COMMANDS[row.get("command", BENCH.name)].tool == "time"


def is_timed(row: Observation) -> bool:
    return row["status"] == "passed" and 0 < row.get("median_us", 0) < math.inf


def case_of(row: Observation) -> str:
    return row.get("case_label") or ""


def latest(observations: list[Observation]) -> list[Observation]:
    """The last `bench` of each target, kernel, case and device, failed or not, whatever its timer."""
    benches = filter(is_bench, observations)
    return list({(o["target"], o["kernel"], case_of(o), o.get("device")): o for o in benches}.values())


def method(row: Observation) -> str:
    """How a time was taken. Times are comparable only where this is equal."""
    timer = row.get("timer", "an unknown timer")
    return f"by {'CUPTI' if timer == 'cupti' else timer}" + (f", L2 {row['l2']}" if "l2" in row else "")


def by_method(rows: list[Observation]) -> dict[str, list[Observation]]:
    """The timed rows, grouped by `method`, with the fastest first in each group."""
    groups = grouped(filter(is_timed, rows), method)
    return {how: sorted(group, key=counted_us) for how, group in groups.items()}


def figure(value: float, digits: int = 3) -> str:
    """At least `digits` significant digits, and never an exponent."""
    size = math.floor(math.log10(abs(value))) if value and math.isfinite(value) else 0
    return f"{value:,.{max(0, digits - 1 - size)}f}"


def time_unit(least_us: float) -> tuple[str, float]:
    return ("s", 1e6) if least_us >= 1e6 else ("ms", 1e3) if least_us >= 1e3 else ("µs", 1)


def status(row: Observation) -> str:
    return _STATUSES.get(row["status"], row["status"])


def interval(comparison: Comparison) -> str:
    return f"{figure(comparison['low'])} to {figure(comparison['high'])}"


def moment(row: Observation) -> str:
    if "observed_at" not in row:
        return ""
    return f"{datetime.fromtimestamp(row['observed_at'], UTC):%Y-%m-%d %H:%M} UTC"


def revision(row: Observation) -> str:
    return row["commit"][:7] + (" + edits" if row.get("dirty") else "") if row.get("commit") else ""


def visible(text: str) -> str:
    """Spell out control characters: a bare CR would end a row, and ESC could control a terminal."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def _csv_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{Decimal(repr(value)):f}" if math.isfinite(value) else ""
    # In locales that separate cells by semicolons, a spreadsheet starts a new cell after each one.
    parts = visible(str(value)).split(";")
    return ";".join(f"'{part}" if _FORMULA.match(part) else part for part in parts)


def csv_text(rows: Iterable[Iterable[object]]) -> str:
    """CSV in which no text can be taken for a formula. Every CSV file that vfunc writes is made here."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_csv_cell, row) for row in rows)
    return text.getvalue()


def as_csv(observations: list[Observation]) -> str:
    """A header of `COLUMNS`, and a row for each observation. An absent field gives an empty cell."""
    rows: list[Iterable[object]] = [COLUMNS]
    for row in observations:
        flat = {
            **row,
            "case": json.dumps(row["case"], ensure_ascii=False) if row.get("case") else None,
            "samples": len(row["samples_us"]) if "samples_us" in row else None,
            "notes": "; ".join(row.get("notes", ())),
        }
        flat |= {f"{name}_{part}": cell for name in _COMPARISONS for part, cell in row.get(name, {}).items()}
        rows.append([flat.get(column) for column in COLUMNS])
    return csv_text(rows)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(visible(text).split()))


def _rate(row: Observation, metric: Metric) -> str:
    if metric.rate not in row:
        return ""
    share = f" ({row[metric.share]:.0%})" if metric.share in row else ""
    return figure(row[metric.rate] / metric.scale) + share


def _speed(comparison: Comparison) -> str:
    verdict = f"{comparison['verdict']}: " if "verdict" in comparison else ""
    return f"{verdict}{figure(comparison['speed'])}× ({interval(comparison)})"


def _timing_cells(row: Observation, unit: str, scale: float) -> dict[str, str]:
    """The heading of a comparison names what it is against, which can differ between rows."""
    spread = f" ± {figure(row['mad_us'] / scale, 2)}" if "mad_us" in row else ""
    cells = {
        f"time ({unit})": figure(row["median_us"] / scale, 4) + spread,
        f"call ({unit})": figure(row["call_us"] / scale, 4) if row.get("delayed_by") else "",
        **{f"{metric.unit} (of peak)": _rate(row, metric) for metric in (FLOPS, BYTES)},
    }
    baseline = row.get("baseline", "baseline")
    if comparison := row.get("vs_baseline"):
        baseline, speed = comparison.get("against", baseline), _speed(comparison)
    elif row["kernel"] == row.get("baseline"):
        speed = "baseline"
    else:
        speed = f"{figure(row['speed_vs_baseline'])}×" if "speed_vs_baseline" in row else ""
    comparison = row.get("vs_previous")
    previous = comparison.get("against", "previous") if comparison else "previous"
    title = f"speed vs {previous}" + (" (earlier version)" if previous == baseline else "")
    return cells | {f"speed vs {baseline}": speed, title: _speed(comparison) if comparison else ""}


def _cells(row: Observation, unit: str, scale: float) -> dict[str, str]:
    """A row's cells, by the heading of their column."""
    cells = {"kernel": row["kernel"]}
    remarks = ["too slow"] if row.get("too_slow") else []
    if is_timed(row):
        cells |= _timing_cells(row, unit, scale)
        remarks += warnings(row)
    else:
        remarks.append(": ".join(filter(None, [status(row), row.get("message")])))
    return cells | {
        "regs": str(row.get("registers", "")),
        "spills": f"{row['spill_bytes']:,} B" if row.get("spill_bytes") else "",
        "measured": moment(row),
        "commit": revision(row),
        "notes": "; ".join([*remarks, *row.get("notes", ())]),
    }


def table_cells(rows: list[Observation]) -> tuple[list[str], list[dict[str, str]]]:
    """The titles of the columns that are not empty, and each row's cells by those."""
    unit = time_unit(min((row["median_us"] for row in rows if is_timed(row)), default=0))
    cells = [_cells(row, *unit) for row in rows]
    last = ("regs", "spills", "measured", "commit", "notes")
    titles = [*dict.fromkeys(title for row in cells for title in row if title not in last), *last]
    return [title for title in titles if any(row.get(title) for row in cells)], cells


def _table(heading: str, rows: list[Observation]) -> str:
    titles, cells = table_cells(rows)
    lines = [
        [_escaped(title) for title in titles],
        [":--" if title in ("kernel", "measured", "commit", "notes") else "--:" for title in titles],
        *([_escaped(row.get(title, "")) for title in titles] for row in cells),
    ]
    return f"### {_escaped(heading)}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def timing_tables(observations: list[Observation]) -> list[tuple[str, list[Observation]]]:
    """A heading and rows for each target, case, device and method, fastest first. Profiles are left out."""
    tables: list[tuple[str, list[Observation]]] = []
    groups = grouped(filter(is_bench, observations), lambda o: (o["target"], case_of(o), o.get("device")))
    for (target, case, device), rows in groups.items():
        what = " ".join(filter(None, [target, case, device and f"on {device}"]))
        parts = {f"{what}: median ± MAD {how}": timed for how, timed in by_method(rows).items()} or {what: []}
        last_table = list(parts.values())[-1]
        last_table += [row for row in rows if not is_timed(row)]
        tables += parts.items()
    return tables


def as_markdown(observations: list[Observation]) -> str:
    return "\n".join(_table(heading, rows) for heading, rows in timing_tables(observations))
