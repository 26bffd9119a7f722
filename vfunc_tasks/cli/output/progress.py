"""Status lines on stderr: the device, the steps as they start and finish, and a remote's Calls."""

import time

from ...model.commands import BUILD, COMMANDS
from ...model.events import (
    Activity,
    CallSubmitted,
    CallUpdate,
    DeviceChosen,
    SearchProgress,
    StepMeasured,
    StepName,
    StepRecord,
    StepStarted,
)
from .names import age, step_name
from .terminal import Terminal

LOG_IS_FULL = "the Call's log is full, so the rest of its output is dropped"
_PATIENCE_SECONDS, _MOST_NAMES = 2, 4
_BUILD_VERBS = {"compile": "Compiling", "link": "Linking"}


def _is_compile(step: StepName) -> bool:
    return step["kind"] == "compile"


def _standing(search: SearchProgress) -> str:
    failed = f", {search.failed:,} failed" if search.failed else ""
    best = f"; best {search.best_us:,.2f} µs, {search.best}" if search.best else ""
    return f"{search.tried:,} tried{failed}{best}"


class Progress:
    def __init__(self, err: Terminal, verbose: bool) -> None:
        self._err, self._verbose = err, verbose
        self._running: dict[str, None] = {}  # the names of the steps, in the order in which they began
        self._done: set[tuple[str, str]] = set()
        self._activities: dict[str, None] = {}
        self._outputs: set[str] = set()
        self._searches: dict[str | None, SearchProgress] = {}  # the latest on each backend
        self._began = time.monotonic()

    def show_running(self) -> None:
        """A terminal's line is kept up to date. A log gets a line after a silence, less and less often."""
        names, now = [*self._activities, *self._running], time.monotonic()
        if not (names or self._searches):
            return
        seconds = f"{now - self._began:.0f}s, " if now - self._began >= _PATIENCE_SECONDS else ""
        more = f" and {len(names) - _MOST_NAMES} more" if len(names) > _MOST_NAMES else ""
        text = f"{seconds}{len(self._done)} done; now {', '.join(names[:_MOST_NAMES])}{more}"
        if self._searches:
            text = seconds + "; ".join(map(_standing, self._searches.values()))
        if self._err.live:
            self._err.progress("Working", text)
        elif now - max(self._began, self._err.written_at) >= max(_PATIENCE_SECONDS, (now - self._began) / 4):
            self._err.status("Working", text, "cyan")

    def _step_done(self, step: StepName) -> None:
        self._running.pop(step_name(step), None)
        self._done.add((step["kind"], step_name(step)))

    @property
    def _quiet(self) -> bool:
        """A search has too many steps and Calls to name each."""
        return bool(self._searches) and not self._verbose

    def _search_advanced(self, search: SearchProgress) -> None:
        before = self._searches.get(on := search.step.get("on"))
        if not before or before.step != search.step:
            self._err.status("Tuning", f"{step_name(search.step)}: {search.space}")
        self._searches[on] = search

    def advance(self, event: Activity | StepMeasured | SearchProgress) -> None:
        if isinstance(event, SearchProgress):
            self._search_advanced(event)
        elif isinstance(event, StepMeasured):
            self._step_done(event.step)
        elif event.done:
            self._activities.pop(event.what, None)
        else:
            self._activities[event.what] = None

    def release_terminal(self) -> None:
        """Stop showing what is running, since a program is about to write."""
        self._running.clear()
        self._activities.clear()
        self._err.clear_progress()

    def device_chosen(self, event: DeviceChosen) -> None:
        what = "the CPU, emulated" if event.device == "cpu" else event.device
        if event.remote:
            what = f"{event.remote}: {what} (as seen {age(event.observed_at)})"
        self._err.status("Using", f"{what} ({event.why})" if event.why else what, "cyan")

    def step_started(self, event: StepStarted) -> None:
        name, command = step_name(event.step), COMMANDS.get(event.step["kind"], BUILD)
        if self._quiet:
            return
        self._running[name] = None
        if command.interactive:
            self._err.status(command.verb, name)
        elif self._verbose or _is_compile(event.step) or command.gpu == "exclusive":
            self._err.status(_BUILD_VERBS.get(event.step["kind"], command.verb), f"{name} ({event.reason})")
        if self._verbose:
            self._err.quote(event.command)

    def step_finished(self, step: StepRecord) -> None:
        name, reason, command = step_name(step), step["reason"], COMMANDS.get(step["kind"], BUILD)
        self._step_done(step)
        if self._quiet:
            return
        if step["status"] == "cached" and reason != "unchanged" and step.get("target"):
            if _is_compile(step):
                self._err.status("Restored", f"{name} from the cache ({reason})")
            elif command.tool == "time" or (command.tool == "check" and "not the code" in reason):
                self._err.status("Reusing", f"{name} ({reason})")
        # Each arch and variant would repeat the same compiler message.
        if (output := step.get("output", "")) not in self._outputs:
            self._outputs.add(output)
            self._err.quote(output)

    def call_submitted(self, call: CallSubmitted) -> None:
        what = f"{call.call_id} on {call.remote}"
        if call.probe:
            self._err.status("Asking", f"what the pool {call.pool} has, in {what}", "cyan")
        elif not self._quiet:
            self._err.status("Resuming" if call.resumed else "Submitted", what, "cyan")

    def call_updated(self, update: CallUpdate) -> None:
        event = update.event
        if event["type"] == "retention.truncated":
            self._err.note(LOG_IS_FULL)
        elif event["type"] == "state" and event["state"] in ("pending", "queued") and not self._quiet:
            self._err.progress("Waiting", "for a worker")
        elif event["type"] == "diagnostic" and (reason := (event.get("attributes") or {}).get("reason")):
            self._err.status("Waiting", str(reason), "cyan")
