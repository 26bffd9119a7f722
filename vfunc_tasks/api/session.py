"""Carries out requests on the backend that each asks for, and answers them with events."""

import contextlib
import os
import queue
import threading
from collections.abc import Callable, Generator, Iterator
from functools import partial
from typing import TYPE_CHECKING

from ..engine import pipeline
from ..engine.local_backend import LocalBackend
from ..engine.pipeline import Planned
from ..engine.project.context import BuildContext
from ..engine.project.machine import LocalMachine
from ..engine.project.state import ProjectState
from ..engine.run.runner_pool import RunnerPool
from ..errors import UsageError, file_errors_explained
from ..model.events import CallDetached, Emit, Event, TerminalWanted, Tick
from ..model.request import Request
from ..system.process import Processes, default_jobs
from ..system.scratch import Scratch
from .backends import remote_for

if TYPE_CHECKING:
    from ..client.calls import Client
    from ..client.settings import Remote

_POLL_SECONDS, _TICK_SECONDS = 0.02, 0.04
LocalPipeline = Callable[[ProjectState, LocalBackend], Planned]


class Superseded(Exception):
    """A file was saved during the run, so its results would be out of date."""


class Session:
    """Holds the processes, connections and scratch space that requests share. One request runs at a time."""

    def __init__(self, jobs: int | None = None, watching: bool = False, kept: bool = False) -> None:
        """A `kept` session lives on while the user works, so it checks its processes before each request.

        A `watching` one also ends a run when a file is saved, and prepares for the next.
        """
        if jobs is not None and jobs < 1:
            raise UsageError("the number of jobs must be at least 1")
        self.processes, self.scratch = Processes(jobs or default_jobs()), Scratch()
        self._watching, self._kept = watching, kept
        # Of the latest request. With `--on a,b` there is a project for each backend.
        self.projects: list[ProjectState] = []
        self.planned: Planned | None = None
        # What carries out a request on this machine. Shipping puts its own work around the pipeline.
        self.local_pipeline: LocalPipeline = pipeline.carry_out
        self._runners: dict[str, RunnerPool] = {}  # by `Request.subfolder`
        self._clients: dict[Remote, Client] = {}

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def title(self) -> str:
        """The name of the latest request's project."""
        return (self.planned and self.planned.plan["name"]) or os.path.basename(self.projects[0].root) or "/"

    def rest(self) -> None:
        """Stop all work, and leave the GPU until the next request."""
        self._interrupt(None)
        for runners in self._runners.values():
            runners.rest()

    def close(self) -> None:
        self._interrupt(None)
        for runners in self._runners.values():
            runners.close()
        for client in self._clients.values():
            client.close()
        self.processes.close()
        self.scratch.close()

    @contextlib.contextmanager
    def open(self, request: Request, emit: Emit) -> Iterator[BuildContext]:
        """The project on this machine, for a command that runs no step."""
        project = ProjectState(request, self.scratch, emit)
        yield BuildContext(project)
        project.save()

    def events(self, request: Request, ticks: bool = False) -> Generator[Event, None, None]:
        """The work goes on in another thread. Leaving the iterator early ends it, and its processes."""
        events: queue.SimpleQueue[Event | BaseException | None] = queue.SimpleQueue()

        def emit(event: Event) -> None:
            events.put(event)
            # A program must not write to the terminal before the earlier events have been shown.
            while isinstance(event, TerminalWanted) and not event.released.wait(_POLL_SECONDS):
                self.processes.check()

        def work() -> None:
            try:
                with file_errors_explained():
                    self._carry_out(request, emit)
            except BaseException as error:
                events.put(error)
            events.put(None)

        self.projects, self.planned = [], None
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        try:
            while (event := self._next(events, ticks)) is not None:
                if isinstance(event, BaseException):
                    raise event
                yield event
                if isinstance(event, TerminalWanted):
                    event.released.set()
        except BaseException:
            self._interrupt(thread)
            raise
        thread.join()

    def outdated(self, system: bool = False) -> bool:
        """Whether a file that the latest request looked at has changed."""
        return any(project.files.outdated(system=system) for project in self.projects)

    def _next(
        self, events: "queue.SimpleQueue[Event | BaseException | None]", ticks: bool
    ) -> Event | BaseException | None:
        while True:
            try:
                return events.get(timeout=_TICK_SECONDS if self._watching or ticks else None)
            except queue.Empty:
                if self._watching and self.outdated():
                    raise Superseded from None
                if ticks:
                    return Tick()

    def _interrupt(self, thread: threading.Thread | None) -> None:
        self.processes.cancelled.set()
        if thread:
            thread.join()
        for runners in self._runners.values():
            runners.wait()
        self.processes.cancelled.clear()

    def _carry_out(self, request: Request, emit: Emit) -> None:
        if "," in (request.on or ""):
            from . import multi_backend

            return multi_backend.carry_out(request, emit, self._carry_out)
        remote = remote_for(request)
        project = ProjectState(request, self.scratch, emit)
        self.projects.append(project)
        try:
            if remote:
                self._on_remote(project, remote)
            else:
                self._here(project)
        finally:
            project.save()

    def _here(self, project: ProjectState) -> None:
        request = project.request
        runners = RunnerPool(self.processes, self.scratch, warm=self._watching, kept=self._kept)
        runners = self._runners.setdefault(request.subfolder, runners)
        if request.fresh and runners.kept:
            runners.close()
        try:
            if request.command.searches:
                from ..tuning import batches, command

                machine = LocalMachine(project)
                site = batches.Site(
                    lambda each: LocalBackend(BuildContext(each, machine), runners), self.processes, machine
                )
                self.planned = command.carry_out(project, site)
            else:
                self.planned = self.local_pipeline(project, LocalBackend(BuildContext(project), runners))
        finally:
            if request.grading and request.grading.submission:
                runners.end_submission()

    def _on_remote(self, project: ProjectState, remote: "Remote") -> None:
        """Targets that name different pools go to one pool after the other."""
        from ..remote.backend import RemoteBackend
        from ..remote.dispatch import Detached, Dispatcher
        from ..remote.pools import pools_for

        project.repeatable, request = False, project.request
        if request.command.searches and request.remote.detach:
            raise UsageError("a search needs each batch's times to propose the next, so it cannot --detach")
        pools = pools_for(project, Dispatcher(project, remote, self.processes, self._clients))
        for pool, targets in pools:
            backend = partial(RemoteBackend, pool=pool, warm=self._watching and not request.command.searches)
            try:
                if request.command.searches:
                    from ..tuning import batches, command

                    site = batches.Site(backend, self.processes, gpus=pool.gpus)
                    self.planned = command.carry_out(project, site, targets, share=1 / len(pools))
                else:
                    self.planned = pipeline.carry_out(project, backend(project), targets)
            except Detached:
                project.emit(CallDetached())
