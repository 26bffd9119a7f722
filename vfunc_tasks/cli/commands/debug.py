"""`vfunc debug`: one request, during which a debugger has the terminal."""

import contextlib
import re
import signal
from argparse import Namespace

from ...api.session import Session
from ...errors import UsageError
from ...model.events import TerminalWanted
from ...model.request import CPU, HERE, LOCAL
from ..output.report import Report
from ..request import request_for


def _coordinates(flag: str, text: str | None) -> list[int]:
    if not (found := re.fullmatch(r"\(?(\d{1,10}(?:, ?\d{1,10}){0,2})\)?", text or "0")):
        raise UsageError(f"{flag} takes one to three whole numbers, such as 3 or 3,1; not `{text}`")
    return [*map(int, found[1].split(",")), 0, 0][:3]


def debug(options: Namespace, report: Report) -> int:
    if options.on not in (None, LOCAL, CPU):
        raise UsageError("a debugger runs only on this machine", "use --on cpu, or log in to the remote")
    if report.form != "text":
        raise UsageError("a debugger needs the standard output for itself", "leave out --json")
    request = request_for(options)._replace(on=options.on or HERE)
    if options.block or options.thread:
        thread = [*_coordinates("--block", options.block), *_coordinates("--thread", options.thread)]
        request = request._replace(run=request.run._replace(thread=thread))
    with Session(request.jobs) as session, contextlib.closing(session.events(request)) as events:
        for event in events:
            report.show(event)
            if isinstance(event, TerminalWanted):  # from here on, Ctrl-C is for the debugger
                signal.signal(signal.SIGINT, lambda number, frame: None)
    return report.finish()
