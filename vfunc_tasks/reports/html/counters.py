"""Lays out a profile's counters for the page: the marked source, and drawings of what a warp touches."""

from typing import NamedTuple

from ...model.results import CostlyLine, Counter, Observation, Profile
from ...results import counters
from ...results.costly_lines import BANKS, SECTOR, WORD

WIDTH, LANE = 800, 25  # of a drawing, and of one of its 32 lanes or banks
_TOP, _BOTTOM, _ROW = 18, 62, 5  # where lanes end and memory begins; the height of a word in its bank


class Box(NamedTuple):
    style: str  # a class of page.css
    x: float
    y: float
    width: float
    height: float
    label: str = ""


class Drawing(NamedTuple):
    caption: str
    boxes: list[Box]
    links: list[tuple[float, float, float, float]]
    height: float


class Figure(NamedTuple):
    text: str
    title: str
    is_costly: bool


class Line(NamedTuple):
    number: int
    text: str
    follows_gap: bool
    figures: list[Figure]
    costly: list[tuple[CostlyLine, Drawing | None]]


class View(NamedTuple):
    files: dict[str, list[Line]]
    changes: list[str]


def _lane_boxes(lanes: list[int | None], styles: dict[int, str]) -> list[Box]:
    return [
        Box(
            "idle" if value is None else styles.get(value, "lane"),
            LANE * lane + 1,
            0,
            LANE - 2,
            _TOP,
            str(lane),
        )
        for lane, value in enumerate(lanes)
    ]


def _sectors(lanes: list[int | None], size: int) -> Drawing:
    """The touched sectors in order, with a gap where they are not adjacent."""
    active = {lane: address for lane, address in enumerate(lanes) if address is not None}
    sectors = sorted({address // SECTOR for address in active.values()})
    slots: dict[int, float] = {}
    at = 0.0
    for sector in sectors:
        at += 0.25 if slots and sector - 1 not in slots else 0
        slots[sector], at = at, at + 1
    scale = WIDTH / max(at, 4)

    def x_of(address: int) -> float:
        return (slots[address // SECTOR] + address % SECTOR / SECTOR) * scale

    used = size / SECTOR * scale
    boxes = [Box("fetched", slots[sector] * scale, _BOTTOM, scale, _TOP) for sector in sectors]
    boxes += [Box("used", x_of(address), _BOTTOM, used, _TOP) for address in set(active.values())]
    links = [
        (LANE * (lane + 0.5), _TOP * 1.0, x_of(a) + used / 2, _BOTTOM * 1.0) for lane, a in active.items()
    ]
    share = len(set(active.values())) * size / (len(sectors) * SECTOR)
    caption = (
        f"One warp's lanes, and the {len(sectors)} sectors that it moves. It uses {share:.0%} of their bytes."
    )
    return Drawing(caption, _lane_boxes(lanes, {}) + boxes, links, _BOTTOM + _TOP + 1)


def _banks(lanes: list[int | None], size: int) -> Drawing:
    """Under each bank, a stack of the words that it must deliver."""
    starts = {lane: address // WORD for lane, address in enumerate(lanes) if address is not None}
    words = {start + step for start in starts.values() for step in range(max(1, size // WORD))}
    depths = [sum(word % BANKS == bank for word in words) for bank in range(BANKS)]
    boxes = [Box("fetched", LANE * bank + 1, _BOTTOM, LANE - 2, _TOP, str(bank)) for bank in range(BANKS)]
    boxes += [
        Box("used", LANE * bank + 1, _BOTTOM + _TOP + 2 + _ROW * row, LANE - 2, _ROW - 1)
        for bank, depth in enumerate(depths)
        for row in range(depth)
    ]
    links = [
        (LANE * (lane + 0.5), _TOP * 1.0, LANE * (word % BANKS + 0.5), _BOTTOM * 1.0)
        for lane, word in starts.items()
    ]
    caption = (
        "One warp's lanes, the 32 banks, and the words that each bank must serve, one in each wavefront."
    )
    return Drawing(caption, _lane_boxes(lanes, {}) + boxes, links, _BOTTOM + _TOP + 2 + _ROW * max(depths))


def _drawing(line: CostlyLine) -> Drawing | None:
    if "lanes" not in line:
        return None
    if line["kind"] != "branch":
        return (_sectors if line["kind"].startswith("global") else _banks)(line["lanes"], line["bytes"])
    paths = sorted({path for path in line["lanes"] if path is not None})
    styles = {path: f"path{index % 4}" for index, path in enumerate(paths)}
    return Drawing(
        "One warp's lanes, coloured by the path that each takes.",
        _lane_boxes(line["lanes"], styles),
        [],
        _TOP,
    )


def _figure(row: Counter, is_costly: bool) -> Figure:
    unit = counters.unit_of(row["kind"])
    title = f"{row['requests']:,} requests took {row['actual']:,} {unit}s; the ideal is {row['ideal']:,}"
    return Figure(f"{counters.TITLES[row['kind']]} {counters.ratio(row):.1f}×", title, is_costly)


def view(observation: Observation, profile: Profile) -> View:
    """A line whose source is unknown, as in a library's header, is shown without its text."""
    rows = [row for row in observation["counters"] if row["kind"] != "branch" or row["actual"] > row["ideal"]]
    texts = {(row["file"], row["line"]): "" for row in rows}
    texts |= {(each["file"], each["line"]): each["text"] for each in profile.get("source", ())}
    files: dict[str, list[Line]] = {}
    for (file, number), text in sorted(texts.items()):
        costly = [each for each in profile["costly_lines"] if (each["file"], each["line"]) == (file, number)]
        kinds = {each["kind"] for each in costly}
        figures = [
            _figure(row, row["kind"] in kinds) for row in rows if (row["file"], row["line"]) == (file, number)
        ]
        follows_gap = file in files and (file, number - 1) not in texts
        line = Line(number, text, follows_gap, figures, [(each, _drawing(each)) for each in costly])
        files.setdefault(file, []).append(line)
    return View(files, counters.changes(observation) if "previous_counts" in observation else [])
