"""What a cell shows: a line of progress while it runs, and then tables and pages."""

import io
import time
from importlib.resources import files
from typing import Any, NamedTuple, cast

import jinja2

from ..cli.output.report import Form, Report
from ..cli.output.terminal import Terminal
from ..errors import VfuncError
from ..model import events
from ..model.commands import BUILD, Command
from ..model.results import Observation
from ..reports import tables
from ..results.models import Result
from ..toolchain.messages import as_line

_REFRESH_SECONDS = 0.25


class Table(NamedTuple):
    heading: str
    titles: list[str]
    rows: list[dict[str, str]]
    statuses: list[str]


class CellReport(Report):
    """Keeps all that the command would print, and shows its latest line in `status`, a display's handle."""

    def __init__(self, name: str, form: Form, verbose: bool, command: Command | None, status: Any) -> None:
        self.text, self.json = io.StringIO(), io.StringIO()
        terminal = Terminal(self.text, interactive=False)
        out = terminal if form == "text" else Terminal(self.json, interactive=False)
        super().__init__(name, form, verbose, out, terminal, command or BUILD)
        self.paths: list[str] = []  # that were written
        self.alerts: list[str] = []  # the warnings, and the error that ended the command
        self._status, self._shown_line, self._shown_at = status, "", 0.0

    def show(self, event: events.Event) -> None:
        super().show(event)
        if self._status and time.monotonic() > self._shown_at + _REFRESH_SECONDS:
            line = self.text.getvalue().rstrip().rpartition("\n")[2].strip()
            if line != self._shown_line:
                self._shown_line, self._shown_at = line, time.monotonic()
                self._status.update({"text/plain": line}, raw=True)

    def warn(self, message: str) -> None:
        super().warn(message)
        self.alerts.append(f"warning: {message}")

    def finish(self, error: VfuncError | None = None, code: int | None = None, **fields: object) -> int:
        self.paths = cast(list[str], fields.get("paths", []))
        self.alerts += [f"error: {error}"] if error else []
        return super().finish(error, code, **fields)

    @property
    def observations(self) -> list[Observation]:
        defaults = {"command": self.command.name, "observed_at": time.time()}
        return [cast(Observation, {**defaults, **result}) for result in self.results]


def _verdict(row: Observation) -> dict[str, str]:
    errors = list(map(as_line, row.get("diagnostics", ())))
    # A message starts with the first error, and may go on with advice.
    first = row["diagnostics"][0]["message"] if errors else ""
    message = row.get("message", "")
    rest = message.partition(first)[2].removeprefix("; ") if first and first in message else message
    return {
        "target": row["target"],
        "kernel": row["kernel"],
        "case": tables.case_of(row),
        "result": tables.status(row) + (" (emulated)" if "emulated" in row else ""),
        "on": "" if "emulated" in row else row.get("device", ""),
        "regs": str(row.get("registers", "")),
        "notes": "\n".join(filter(None, [*errors, rest, *row.get("notes", ())])),
    }


def _tables(rows: list[Observation]) -> list[Table]:
    """Times as reports have them, and then one table of all other results."""
    found = [
        Table(heading, *tables.table_cells(group), [row["status"] for row in group])
        for heading, group in tables.timing_tables(list(filter(tables.is_timed, rows)))
    ]
    if others := [row for row in rows if not tables.is_timed(row)]:
        cells = list(map(_verdict, others))
        titles = [title for title in cells[0] if any(row[title] for row in cells)]
        found.append(Table("", titles, cells, [row["status"] for row in others]))
    return found


def _render(**values: object) -> str:
    template = (files(__package__) / "notebook_output.html.jinja").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["visible"] = tables.visible
    return environment.from_string(template).render(**values)


class Results(list[Result]):
    """The value of a cell. A notebook shows it as tables, and a terminal as the command's text."""

    def __init__(self, report: CellReport, page: str = "") -> None:
        """`page` is a whole HTML report, which is shown in a frame."""
        super().__init__(map(Result.model_validate, report.results))
        self._log, rows = report.text.getvalue().rstrip(), report.observations
        printed = {row["output"]: None for row in rows if row.get("output")}
        self._html = _render(
            tables=_tables(rows), printed=printed, alerts=report.alerts, page=page, log=self._log
        )

    def _repr_html_(self) -> str:
        return self._html

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self._log)
