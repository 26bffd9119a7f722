"""`%%vfunc` and `%vfunc` for IPython and Jupyter. They take the command's own options."""

import atexit
import contextlib
import shlex
from argparse import Namespace
from typing import Any

from IPython.core import error as ipython
from IPython.display import display

from ..api.session_pool import SessionPool
from ..cli import parsing
from ..cli.output import files
from ..cli.output.report import Form
from ..cli.request import path_of, request_for
from ..errors import UsageError, VfuncError, file_errors_explained
from ..model.commands import COMMANDS
from ..model.request import Request
from ..system.supported import require_unix
from .notebook_output import CellReport, Results

_WITH_KERNELS = [name for name, command in COMMANDS.items() if command.tool != "debug"]
_loaded = contextlib.ExitStack()  # ends the processes that are kept from one cell to the next
atexit.register(_loaded.close)


def load_ipython_extension(shell: Any) -> None:
    sessions = _loaded.enter_context(SessionPool())

    def vfunc(line: str, cell: str | None = None) -> Results | None:
        """%%vfunc COMMAND [OPTIONS]: build, run, test, bench, sanitize, profile or tune the cell's kernel.

        %vfunc COMMAND [OPTIONS] does that for the project's own kernels. `%vfunc report` shows the report.
        `%vfunc test --help` lists the options, which are those of the command.
        """
        # Only a notebook can replace a line that it has shown.
        status = display({"text/plain": ""}, raw=True, display_id=True) if hasattr(shell, "kernel") else None
        try:
            with file_errors_explained():
                return _carry_out(line, cell, sessions, status)
        except VfuncError as error:
            raise ipython.UsageError(str(error)) from None  # IPython shows this without a traceback
        except KeyboardInterrupt:
            pass
        finally:
            if status:
                status.update({"text/plain": ""}, raw=True)
        raise KeyboardInterrupt  # a new one, without vfunc's frames

    shell.register_magic_function(vfunc, "line_cell")


def unload_ipython_extension(shell: Any) -> None:
    for magics in shell.magics_manager.magics.values():
        magics.pop("vfunc", None)
    _loaded.close()


def _parse(line: str, has_cell: bool) -> Namespace | None:
    """None if the line only asks for help."""
    try:
        argv = shlex.split(line, comments=True)
    except ValueError:
        raise UsageError("a quote is not closed") from None
    allowed = _WITH_KERNELS if has_cell else [*_WITH_KERNELS, "report"]
    command = parsing.split(argv)
    if command.name not in allowed or command.action:
        raise UsageError(f"the magic takes one of {', '.join(allowed)}", "run other commands as `!vfunc ...`")
    try:
        options = parsing.parse(argv)
    except SystemExit:
        return None
    if not options.row.handler.startswith("commands."):
        raise UsageError("this folder is an exercise with its own runner", "run `!vfunc ...`")
    if getattr(options, "watch", False):
        raise UsageError("--watch is for a terminal", "run the cell again after an edit")
    return options


def _carry_out(line: str, cell: str | None, sessions: SessionPool, status: Any) -> Results | None:
    require_unix()  # before the imports that need it
    if not (options := _parse(line, cell is not None)):
        return None
    form: Form = "json" if options.json else "jsonl" if options.jsonl else "text"
    report = CellReport(
        options.row.name, form, getattr(options, "verbose", False), options.row.command, status
    )
    if options.row.command:
        from .cells import with_cell

        request = request_for(options)
        request = request if cell is None else with_cell(request, cell, report.warn)
        page = _run_kernels(request, options, sessions, report)
    else:
        page = _write_report(options, report)
    if form != "text":
        print(report.json.getvalue(), end="")
        return None
    return Results(report, page)


def _run_kernels(request: Request, options: Namespace, sessions: SessionPool, report: CellReport) -> str:
    """Returns the page of a profile. An error that follows results is shown with them."""
    with sessions.lend(request.jobs) as session:
        try:
            with contextlib.closing(session.events(request, ticks=True)) as events:
                for event in events:
                    report.show(event)
        except VfuncError as error:
            if not report.results and report.form == "text":
                raise
            report.finish(error)
            return ""
        finally:
            session.rest()  # other cells may want the GPU
        title = session.title
    exports = [path_of(options, path) for path in getattr(options, "export", ())]
    for path in exports:
        files.write_text(path, files.rendered(path, title, report.observations))
        report.err.status("Wrote", path)
    report.finish(None, None, **({"paths": exports} if exports else {}))
    profiled = [each for each in report.observations if "profiles" in each]
    return files.rendered("profile.html", title, profiled) if profiled else ""


def _write_report(options: Namespace, report: CellReport) -> str:
    from ..cli.commands.report import write_report

    write_report(options, report)
    if not report.paths[0].lower().endswith(".html"):
        return ""
    with open(report.paths[0], encoding="utf-8") as file:
        return file.read()
