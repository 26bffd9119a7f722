"""The charts of `vfunc tune`: how the best time fell, and which parameters mattered."""

from collections.abc import Iterator

from ...model.results import Observation
from ..tables import case_of, is_timed, time_unit
from .plot import Chart, Point, Spec, axis, duration, hover, log_axis, plain, series


def _progress(row: Observation, subtitle: str, colour: str) -> Chart:
    search, times = row["search"], row["search"]["improved_to_us"]
    tried, (unit, scale) = sum(search["counts"].values()), time_unit(times[-1])
    steps = [*zip(search["improved_at"], times, strict=True), (tried, times[-1])]
    points: list[Point] = [
        (at, us / scale, hover(duration(us), f"after {at:,} variants")) for at, us in steps
    ]
    trace = series(row["kernel"], colour, points, line={"color": colour, "width": 2, "shape": "hv"})
    title = f"best time ({unit})"
    layout = {
        "xaxis": axis("variants tried", rangemode="tozero"),
        "yaxis": log_axis(title, times[-1], times[0]) if times[0] >= 8 * times[-1] else axis(title),
    }
    caption = "The search's rough times. If the line still falls near its end, a larger budget may gain more."
    if search["complete"]:
        caption = "The search's rough times. Every valid variant was tried."
    if first := search.get("vs_first"):
        caption += f" The winner has {first['speed']:.2f}× the speed of the first variant."
    return Chart("search", "Search", subtitle, caption, [trace], layout, case=case_of(row))


def _importance(row: Observation, subtitle: str, colour: str) -> Chart:
    shares, values = (
        sorted(row["search"]["importance"].items(), key=lambda pair: pair[1]),
        row.get("params", {}),
    )
    bars: Spec = {
        "type": "bar",
        "orientation": "h",
        "x": [round(100 * share, 1) for _, share in shares],
        "y": [plain(name) for name, _ in shares],
        "hovertext": [
            hover(f"{name}: {share:.0%}", f"the winner has {values.get(name)}") for name, share in shares
        ],
        "hoverinfo": "text",
        "marker": {"color": colour},
    }
    layout = {
        "xaxis": axis("share of the variation in time", ticksuffix="%"),
        "yaxis": {"type": "category", "showgrid": False, "fixedrange": True},
    }
    caption = "An estimate, from the variants that were timed."
    return Chart("importance", "What mattered", subtitle, caption, [bars], layout, case=case_of(row))


def searches(benches: list[Observation], colours: dict[str, str]) -> Iterator[Chart]:
    """`benches` are all timings of one case on one device. Each kernel's latest search is charted."""
    latest = {row["kernel"].partition("[")[0]: row for row in benches if "search" in row and is_timed(row)}
    for kernel, row in latest.items():
        subtitle, colour = ", ".join(filter(None, [kernel, case_of(row)])), colours[row["kernel"]]
        if row["search"]["improved_at"]:
            yield _progress(row, subtitle, colour)
        if row["search"]["importance"]:
            yield _importance(row, subtitle, colour)
