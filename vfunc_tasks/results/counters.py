"""Arithmetic on rows of counters, and their comparison with those of the last profile."""

from collections.abc import Iterable, MutableMapping
from typing import Any, get_args

from ..model.results import Counter, CounterKind, PreviousCounts, Result

KINDS: tuple[CounterKind, ...] = get_args(CounterKind)
TITLES: dict[CounterKind, str] = {kind: kind.replace("_", " ") for kind in KINDS}
Key = tuple[str, int, CounterKind]


def unit_of(kind: CounterKind) -> str:
    return "path" if kind == "branch" else "sector" if kind.startswith("global") else "wavefront"


def key_of(row: Counter) -> Key:
    return row["file"], row["line"], row["kind"]


def ratio(row: Counter) -> float:
    return row["actual"] / max(1, row["ideal"])


def added_up(rows: Iterable[Counter]) -> list[Counter]:
    """One row for each line and kind, in the order of the source."""
    found: dict[Key, Counter] = {}
    for row in rows:
        file, line, kind = key_of(row)
        total = found.setdefault(
            key_of(row), Counter(file=file, line=line, kind=kind, requests=0, actual=0, ideal=0)
        )
        for figure in ("requests", "actual", "ideal"):
            total[figure] += row[figure]
    return [found[key] for key in sorted(found, key=lambda key: (*key[:2], KINDS.index(key[2])))]


def by_kind(rows: Iterable[Counter]) -> dict[CounterKind, Counter]:
    return {row["kind"]: row for row in added_up(row | {"file": "", "line": 0} for row in rows)}


def traffic(rows: Iterable[Counter]) -> int:
    """Sectors and wavefronts together, to tell which launch does the most."""
    return sum(row["actual"] for row in rows if row["kind"] != "branch")


def add_previous(result: Result, code: str, memory: MutableMapping[str, Any], name: str) -> None:
    """Remember this profile under `name`. If the last was of another version, the result gets its counts."""
    counts = PreviousCounts(counters=result["counters"])
    if "occupancy" in result:
        counts["occupancy"] = result["occupancy"]
    last_code, last = memory.get(name) or (code, counts)
    if last_code != code or last.get("occupancy") != counts.get("occupancy"):
        result["previous_counts"] = last
    memory[name] = [code, counts]


def changes(result: Result) -> list[str]:
    """A phrase for each total that differs from `previous_counts`. Lines move, so they are not compared."""
    previous, found = result["previous_counts"], []
    before, now = by_kind(previous["counters"]), by_kind(result["counters"])
    for kind in KINDS:
        if kind == "branch":
            old, new = (
                each[kind]["actual"] - each[kind]["ideal"] if kind in each else 0 for each in (before, now)
            )
            found += [f"branches: {old:,} -> {new:,} extra paths"] if old != new else []
            continue
        old, new = (each[kind]["actual"] if kind in each else 0 for each in (before, now))
        ratios = " -> ".join(f"{ratio(each[kind]):.1f}×" for each in (before, now) if kind in each)
        if old != new or (old and before[kind]["ideal"] != now[kind]["ideal"]):
            found.append(f"{TITLES[kind]}s: {old:,} -> {new:,} {unit_of(kind)}s ({ratios} the ideal)")
    if "occupancy" in previous and previous["occupancy"] != result.get("occupancy", previous["occupancy"]):
        found.append(f"occupancy: {previous['occupancy']:.0%} -> {result['occupancy']:.0%}")
    return found or ["no total has changed"]
