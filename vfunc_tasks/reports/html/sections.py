"""Sorts a history into what the page shows for each target and device."""

from typing import NamedTuple

from ...model.results import Observation, Profile
from ..tables import by_method, case_of, grouped, is_bench, is_timed, latest, time_unit
from . import plot, rate_charts, search_charts, time_charts
from .plot import Chart


class Table(NamedTuple):
    """Kernels that were timed in the same way, fastest first."""

    method: str
    rows: list[Observation]
    unit: str
    scale: float


class Case(NamedTuple):
    label: str
    tables: list[Table]
    untimed: list[Observation]
    failures: int


class Profiled(NamedTuple):
    observation: Observation
    profile: Profile | None  # None if profiling failed
    code: str  # `older` or `newer` than the code that was last timed; empty if it is the same


class Section(NamedTuple):
    target: str
    device: str
    colours: dict[str, str]
    kernels: int
    cases: list[Case]
    first_case: str  # the one that is shown when the page opens
    codes: dict[str, str | None]  # by kernel, the code that was last timed
    charts: list[Chart]
    profiles: list[Profiled]
    hints: list[str]


def _case(label: str, rows: list[Observation]) -> Case:
    tables = [Table(how, timed, *time_unit(timed[0]["median_us"])) for how, timed in by_method(rows).items()]
    untimed = [row for row in rows if not is_timed(row)]
    return Case(label, tables, untimed, sum(row["status"] not in ("passed", "skipped") for row in untimed))


def _profiles(rows: list[Observation]) -> list[Profiled]:
    """The last profile of each kernel, case and name, newest first."""
    timings = {row["kernel"]: (at, row) for at, row in enumerate(rows) if is_bench(row) and is_timed(row)}
    found: dict[tuple[str, str, str | None], Profiled] = {}
    for index, row in enumerate(rows):
        if is_bench(row):
            continue
        timed_at, timing = timings.get(row["kernel"], (index, row))
        differs = "code" in row and timing.get("code", row["code"]) != row["code"]
        code = ("older" if index < timed_at else "newer") if differs else ""
        subject = row["kernel"], case_of(row)
        found.pop((*subject, None), None)  # an earlier failure
        for profile in row.get("profiles") or (None,):
            key = (*subject, profile["name"] if profile else None)
            found.pop(key, None)
            found[key] = Profiled(row, profile, code)
    return list(reversed(found.values()))


def _hints(current: list[Observation], charts: list[Chart], profiled: bool) -> list[str]:
    if not current:
        return ["Run `vfunc bench` to time these kernels."]
    if not any(map(is_timed, current)):
        return []
    kinds = {chart.kind for chart in charts}
    # Only a declared harness has `flops` and `bytes`, so do not suggest them for programs.
    program = all("exit_code" in row for row in current if is_timed(row))
    hints = {
        "Time cases of several sizes to see how the kernels scale.": "size" not in kinds,
        "Declare `flops` and `bytes` to get a roofline.": "roofline" not in kinds and not program,
        "Run `vfunc bench` again after an edit to start a history.": "history" not in kinds,
        "Run `vfunc profile` to see what holds a kernel back.": not profiled,
    }
    return [hint for hint, needed in hints.items() if needed]


def _section(target: str, device: str, rows: list[Observation], colours: dict[str, str]) -> Section:
    benches, current = list(filter(is_bench, rows)), latest(rows)
    cases, past = grouped(current, case_of), grouped(benches, case_of)
    charts = [*rate_charts.over_size(current, colours), *rate_charts.rooflines(current, colours)]
    for label, case in cases.items():
        charts += [*time_charts.distributions(case, colours), *time_charts.histories(past[label], colours)]
        charts += search_charts.searches(past[label], colours)
    profiles = _profiles(rows)
    return Section(
        target=target,
        device=device,
        colours=colours,
        kernels=len({row["kernel"] for row in rows}),
        cases=[_case(label, case) for label, case in cases.items()],
        first_case=case_of(benches[-1]) if benches else "",
        codes={row["kernel"]: row.get("code") for row in benches if is_timed(row)},
        charts=charts,
        profiles=profiles,
        hints=_hints(current, charts, bool(profiles)),
    )


def _charted_first(rows: list[Observation]) -> list[str]:
    """All kernels, with the charted ones first, so that those get the most distinct colours."""
    current = latest(rows)
    charted, _ = plot.best(current)
    return list(dict.fromkeys([*charted, *plot.ranked(current), *(row["kernel"] for row in rows)]))


def sections(observations: list[Observation]) -> list[Section]:
    targets = grouped(observations, lambda row: row["target"])
    colours = plot.colours({target: _charted_first(rows) for target, rows in targets.items()})
    return [
        _section(target, device, on_device, colours[target])
        for target, rows in targets.items()
        for device, on_device in grouped(rows, lambda row: row.get("device", "")).items()
    ]
