"""`--watch`: repeats a command after each save, even while an editor or git leaves the project broken."""

import contextlib
import os
import time
from collections.abc import Callable
from typing import NoReturn

from ...api.session import Session, Superseded
from ...cache.disk import Signature, signature
from ...errors import UsageError, VfuncError
from ...manifest import NAME
from ...model.request import Request
from ..output.report import Report

_POLL_SECONDS = 0.01
_POLLS_BETWEEN_SYSTEM_CHECKS = 100  # the compilers and their headers are many, and seldom change
_SAVE_SECONDS = 0.01  # an editor may save in several writes; a later one restarts the run

RunOnce = Callable[[Session, Request, Report], int]


def _identity(folder: str) -> tuple[int, int] | None:
    found = signature(folder)
    return found[:2] if found else None


def _inputs(session: Session) -> dict[str, Signature]:
    """The signatures of the project's files, as the latest run saw them."""
    return {
        path: seen
        for project in session.projects
        for path, seen in project.files.seen.copy().items()
        if seen and path.startswith(f"{project.root}/")
        if not path.startswith(f"{project.root}/build/") and not os.path.isdir(path)
    }


def _rewritten(files: dict[str, Signature]) -> bool:
    return any(signature(path) != seen for path, seen in files.items())


class _Watch:
    def __init__(self, request: Request, report: Report, run_once: RunOnce) -> None:
        self._request, self._report, self._run_once = request, report, run_once
        self._started_in = os.getcwd()
        self._directory = os.path.abspath(request.directory)
        self._root = ""  # of the project, once a run has found it
        self._has_manifest = False
        self._retried = False
        self._last_inputs: list[str] = []  # for when a run fails before it has looked at any

    def _folders(self) -> list[tuple[int, int] | None]:
        """Changes when the project's folder is removed or replaced."""
        return [_identity(self._directory), _identity(self._root or self._directory)]

    def _manifest_is_missing(self) -> bool:
        return self._has_manifest and not os.path.isfile(f"{self._root}/{NAME}")

    def _enter_project(self) -> None:
        with contextlib.suppress(OSError):
            os.chdir(self._started_in)  # the folder that had this path may have been replaced
        if not os.path.isdir(self._directory):
            raise VfuncError(f"there is no folder `{self._directory}`")
        if self._manifest_is_missing():
            raise VfuncError(f"there is no {NAME} in {self._root}")

    def _run(self, session: Session) -> int:
        """Returns the exit code that the command would have had without --watch."""
        report = self._report.anew(self._report.out, self._report.err)
        session.projects = []
        try:
            if self._root:
                self._enter_project()
            return self._run_once(session, self._request, report)
        except VfuncError as error:
            if not (self._root or session.projects):  # there is no project to watch
                raise
            return report.finish(error)
        except (LookupError, ValueError, AssertionError):
            if _rewritten(_inputs(session)):  # the run saw two versions of one file
                raise Superseded from None
            raise
        finally:
            if session.projects and not self._has_manifest:
                self._root, self._has_manifest = session.projects[0].root, session.projects[0].has_manifest
                if self._has_manifest:  # it may vanish between `_enter_project` and the search for it
                    self._request = self._request._replace(outermost_root=self._root)

    def _wait(self, session: Session, failed: bool, project_replaced: Callable[[], bool]) -> None:
        """Wait for a change. After a failure, a file that comes back counts too: it may have been missing."""
        inputs = _inputs(session)
        self._last_inputs = list(inputs) or self._last_inputs
        # Retry at once if an input changed during a failed run, but not twice: the program may rewrite it.
        self._retried = failed and not self._retried and _rewritten(inputs)
        if self._retried:
            return
        signatures, polls = {path: signature(path) for path in self._last_inputs if failed}, 1
        self._report.err.status("Watching", "for changes; Ctrl-C stops", "cyan")
        while not (
            project_replaced()
            or _rewritten(signatures)
            or session.outdated(system=polls % _POLLS_BETWEEN_SYSTEM_CHECKS == 0)
        ):
            time.sleep(_POLL_SECONDS)
            polls += 1
        time.sleep(_SAVE_SECONDS)

    def _round(self, session: Session) -> None:
        known, before = bool(self._root), (self._folders(), self._manifest_is_missing())
        try:
            code = self._run(session)
        except Superseded:
            self._report.err.status("Restarting", "a file was saved", "cyan")
            return
        self._request = self._request._replace(fresh=False)
        if not known:
            before = [before[0][0], _identity(self._root)], False
        self._wait(session, code != 0, lambda: (self._folders(), self._manifest_is_missing()) != before)

    def forever(self) -> NoReturn:
        while True:
            # A replaced folder gets a new session, since the warm processes are still in the old folder.
            folder = _identity(self._directory)
            with Session(self._request.jobs, watching=True) as session:
                while _identity(self._directory) == folder:
                    self._round(session)


def watch(request: Request, report: Report, run_once: RunOnce) -> NoReturn:
    if report.form == "json":
        raise UsageError("--watch never ends, so there is no one document to print", "use --jsonl")
    if request.remote.detach:
        raise UsageError("--watch waits for each result, and --detach for none")
    _Watch(request, report, run_once).forever()
