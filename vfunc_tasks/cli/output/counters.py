"""A profile's counters as a table, with a sentence for each costly line, and the change since an edit."""

import textwrap

from ...model.results import Counter, Profile, Result
from ...results import counters
from .terminal import Terminal

_SHOWN_ROWS, _SHOWN_SENTENCES, _WIDTH = 12, 5, 100


def _cells(row: Counter) -> list[str]:
    unit, each = counters.unit_of(row["kind"]), max(1, row["requests"])
    return [
        f"{row['file']}:{row['line']}",
        counters.TITLES[row["kind"]],
        f"{row['requests']:,}",
        f"{row['actual'] / each:.1f}",
        f"{unit}s",
        f"{row['ideal'] / each:.1f}",
        f"{counters.ratio(row):.1f}×",
    ]


def _table(rows: list[Counter], verbose: bool) -> str:
    """Unless it is verbose, this leaves out branches that never diverge, and all but the heaviest rows."""
    worthy = [row for row in rows if verbose or row["kind"] != "branch" or row["actual"] > row["ideal"]]
    heaviest = sorted(worthy, key=lambda row: (row["ideal"] - row["actual"], -row["actual"]))[:_SHOWN_ROWS]
    shown = [row for row in worthy if verbose or row in heaviest]
    if not shown:
        return "it accesses neither global nor shared memory"
    cells = [["line", "", "requests", "each", "", "ideal", "ratio"], *map(_cells, shown)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = [
        "  ".join(f"{cell:{align}{width}}" for cell, align, width in zip(row, "<<>><>>", widths, strict=True))
        for row in cells
    ]
    more = len(worthy) - len(shown)
    return "\n".join([*lines, f"and {more} more, which -v shows"] if more else lines)


def show_counters(terminal: Terminal, result: Result, profile: Profile, verbose: bool) -> None:
    terminal.status("counters", _table(result["counters"], verbose), "cyan")
    costly, advised = profile["costly_lines"], set()
    for line in costly if verbose else costly[:_SHOWN_SENTENCES]:
        sentences = [f"{line['file']}:{line['line']} {line['message']}"]
        sentences += [] if line["help"] in advised else [f"  help: {line['help']}"]
        advised.add(line["help"])
        wrapped = (textwrap.fill(each, _WIDTH, subsequent_indent="  ") for each in sentences)
        terminal.status("costly", "\n".join(wrapped), "yellow")
    if not costly:
        terminal.status("costly", "no line wastes much", "green")
    if "previous_counts" in result:
        terminal.status("since edit", "\n".join(counters.changes(result)), "cyan")
