"""`--on a,b`: one request on several backends, whose results are then set side by side."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from ..client.settings import resolve
from ..errors import UsageError, VfuncError
from ..model.events import (
    BackendsCompared,
    CaseFinished,
    Emit,
    Event,
    ResultReady,
    SearchProgress,
    StepFinished,
    StepMeasured,
    StepPlanned,
    StepStarted,
)
from ..model.request import CPU, LOCAL, Request
from ..model.results import Result


def _names(request: Request) -> list[str]:
    """Raises for a misspelt one before any of the others starts."""
    names = list(dict.fromkeys(name.strip() for name in str(request.on).split(",")))
    if "" in names:
        raise UsageError(f"`--on {request.on}` has an empty name")
    if not request.command.tool or request.remote.collect or request.run.streams or request.files.profile:
        raise UsageError("this command makes one set of files, so --on takes one place")
    for name in names:
        if not resolve(name, request.remote.api_base) and request.remote.detach:
            raise UsageError(f"--detach is for remotes, and `{name}` is this machine")
    return names


def _labelled(event: Event, name: str) -> Event:
    match event:
        case StepPlanned() | StepStarted() | StepMeasured() | SearchProgress():
            return event._replace(step=event.step | {"on": name})
        case StepFinished(step):
            return StepFinished(step | {"on": name})
        case ResultReady(result):
            return ResultReady(result | {"on": name})
    return event


def carry_out(request: Request, emit: Emit, on_one: Callable[[Request, Emit], None]) -> None:
    """An error on one backend does not stop the others."""
    names = _names(request)
    by_case: dict[tuple[str, str], dict[str, list[Result]]] = {}
    # These write to the terminal as they go, so they take turns.
    in_turn = request.command.interactive or request.remote.detach or request.explain

    def run(name: str) -> VfuncError | None:
        def relay(event: Event) -> None:
            event = _labelled(event, name)
            if isinstance(event, ResultReady) and not in_turn:
                case = event.result["target"], event.result["case_label"]
                by_case.setdefault(case, {each: [] for each in names})[name].append(event.result)
            elif not isinstance(event, CaseFinished):
                emit(event)

        remote = request.remote._replace(gpu_type=None) if name in (LOCAL, CPU) else request.remote
        try:
            on_one(request._replace(on=name, subfolder=name, remote=remote), relay)
        except VfuncError as error:
            return error
        return None

    with ThreadPoolExecutor(1 if in_turn else len(names)) as pool:
        errors = {name: error for name, error in zip(names, pool.map(run, names), strict=True) if error}
    for by_backend in by_case.values():
        for results in by_backend.values():
            for result in results:
                emit(ResultReady(result))
            emit(CaseFinished())
        emit(BackendsCompared(by_backend))
    if errors:
        first = next(iter(errors.values()))
        if len(errors) == len(names) and len({error.message for error in errors.values()}) == 1:
            raise first
        raise VfuncError(
            "; ".join(f"on {name}: {error.message}" for name, error in errors.items()), first.help
        )
