"""`build`, `run`, `test`, `bench`, `sanitize` and `profile`: one request to the engine."""

import contextlib
import io
import os
import time
from argparse import Namespace
from functools import partial
from typing import TYPE_CHECKING, cast

from ...api.helper import client as helper
from ...cache import stamp
from ...model.events import ResultReady, StepFinished
from ...model.request import Request
from ...model.results import Observation
from .. import invocation
from ..output import files
from ..output.report import Report
from ..output.terminal import Terminal
from ..request import path_of, request_for

if TYPE_CHECKING:  # a command that the helper carries out does not import the engine
    from ...api.session import Session
    from ...engine.project.state import ProjectState


def run(options: Namespace, report: Report) -> int:
    """A file that is run without a target gets gfaas's output and exit codes."""
    if options.files and not (options.target or options.problem or options.jsonl):
        from ..gfaas.files import run_file

        report.request = request_for(options)
        return run_file(options, report)
    return carry_out(options, report)


def carry_out(options: Namespace, report: Report) -> int:
    request = report.request = request_for(options)
    request = request._replace(run=request.run._replace(attached=report.form == "text"))
    run_once = partial(_run_once, [path_of(options, path) for path in getattr(options, "export", ())])
    if getattr(options, "watch", False):
        from .watch import watch

        watch(request, report, run_once)
    if helper.takes(request):
        return run_once(helper.HelpedSession(), request, report)
    from ...api.session import Session

    with Session(request.jobs) as session:
        code = run_once(session, request, report)
        if code == 0 and not (request.command.tool or request.fresh):
            _leave_stamp(session.projects[0], options.argv, report)
        return code


def _run_once(
    exports: list[str], session: "Session | helper.HelpedSession", request: Request, report: Report
) -> int:
    with contextlib.closing(session.events(request, ticks=True)) as events:
        for event in events:
            report.show(event)
    if not exports:
        return report.finish()
    defaults = {"command": request.command.name, "observed_at": time.time()}
    observations = [cast(Observation, {**defaults, **result}) for result in report.results]
    for path in exports:
        files.write_text(path, files.rendered(path, session.title, observations))
        report.err.status("Wrote", path)
    return report.finish(paths=exports)


def _leave_stamp(project: "ProjectState", argv: list[str], report: Report) -> None:
    """Record what this build would print if it were repeated now."""
    if not (project.repeatable and project.store.lasting and (seen := project.files.current())):
        return
    out, err = io.StringIO(), io.StringIO()
    again = report.anew(Terminal(out, os.isatty(1)), Terminal(err, os.isatty(2)))
    for step in report.steps:
        cached = step | {"status": "cached", "reason": "unchanged", "seconds": 0}
        cached.pop("command", None)
        again.show(StepFinished(cached))
    for result in report.results:
        again.show(ResultReady(result))
    again.finish()
    asked = invocation(argv)
    project.store.write(stamp.name(asked), stamp.encode(asked, seen, out.getvalue(), err.getvalue()))
