"""The events with which a session answers a request.

`--jsonl` prints each `StepFinished` and `ResultReady` as its record, with a `type`.
"""

import threading
from collections.abc import Callable
from typing import Any, Literal, NamedTuple, Required, TypedDict, cast

from .plan import Values
from .results import Result

StepStatus = Literal["ran", "cached", "failed", "skipped"]


class StepName(TypedDict, total=False):
    """Which step an event is about."""

    kind: Required[str]  # compile, link, or the command that runs a kernel
    target: str
    kernel: str
    source: str
    revision: str
    archs: list[str]
    case: Values
    case_label: str
    on: str


class StepRecord(StepName, total=False):
    status: Required[StepStatus]
    reason: Required[str]
    seconds: Required[float]
    command: str
    output: str
    submission: str


def step_record(step: StepName, status: StepStatus, reason: str, seconds: float = 0) -> StepRecord:
    return cast(StepRecord, {**step, "status": status, "reason": reason, "seconds": round(seconds, 3)})


class DeviceChosen(NamedTuple):
    device: str  # a GPU's name, or `cpu`
    why: str = ""  # there is no GPU
    remote: str = ""
    observed_at: float = 0  # when the remote last reported its device


class StepPlanned(NamedTuple):
    """From `explain`: a step that is not in the cache."""

    step: StepName
    reasons: list[str]
    command: str = ""


class StepStarted(NamedTuple):
    step: StepName
    reason: str
    command: str = ""


class StepMeasured(NamedTuple):
    """The step's work is done. Its `StepFinished` may have to wait, since timings are ranked first."""

    step: StepName


class StepFinished(NamedTuple):
    step: StepRecord


class ResultReady(NamedTuple):
    result: Result


class CaseFinished(NamedTuple):
    """All results of one target and case have been sent."""


class BackendsCompared(NamedTuple):
    """With `--on a,b`: the results of one target and case, by backend."""

    results: dict[str, list[Result]]


class Notice(NamedTuple):
    level: Literal["note", "warning"]
    message: str


class Fetching(NamedTuple):
    what: str


class Activity(NamedTuple):
    """Work that is no step, such as a slow import, has begun or is `done`."""

    what: str
    done: bool


class SearchProgress(NamedTuple):
    """From `tune`, when a search begins and after each batch."""

    step: StepName  # its `kernel` has no values
    space: str  # what is searched, in words
    tried: int  # variants, in earlier runs too
    failed: int
    best: str = ""  # the variant with the lowest rough time
    best_us: float = 0


class Tick(NamedTuple):
    """Nothing has happened for a moment. It is sent only on request, so that progress can be shown."""


class TerminalWanted(NamedTuple):
    """A program is about to use the terminal. It starts once `released` is set."""

    released: threading.Event


class ProgramOutput(NamedTuple):
    """What a program writes on a remote, as it writes it."""

    stream: str
    text: str


class CallSubmitted(NamedTuple):
    call_id: str
    remote: str
    pool: str
    resumed: bool
    probe: bool  # it only asks what the worker has


class CallUpdate(NamedTuple):
    event: dict[str, Any]  # as the service sent it


class CallDetached(NamedTuple):
    """The Call goes on after this command has ended."""


Event = (
    DeviceChosen
    | StepPlanned
    | StepStarted
    | StepMeasured
    | StepFinished
    | ResultReady
    | CaseFinished
    | BackendsCompared
    | Notice
    | Fetching
    | Activity
    | SearchProgress
    | Tick
    | TerminalWanted
    | ProgramOutput
    | CallSubmitted
    | CallUpdate
    | CallDetached
)
Emit = Callable[[Event], None]


def ignore(event: Event) -> None:
    """An `Emit` for work that nobody watches."""
