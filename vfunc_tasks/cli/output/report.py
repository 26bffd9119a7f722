"""Shows a command's events, collects its steps and results, and ends it with a summary or a JSON document."""

import json
import time
from collections import Counter
from collections.abc import Mapping
from importlib import import_module
from typing import Literal, assert_never, get_args

from ...errors import ManifestError, VfuncError
from ...model import events
from ...model.commands import BUILD, Command
from ...model.request import Request
from ...model.results import Result, Status
from ...results import exit_codes
from .names import age, plural, result_name
from .progress import Progress
from .search import show_search
from .terminal import Terminal

Form = Literal["text", "json", "jsonl"]

_SAMPLED = "Sampled"  # in place of "Passed", if the answer was not checked
_VERDICTS: dict[Status, tuple[str, str]] = {
    "passed": ("Passed", "green"),
    "wrong": ("Wrong", "red"),
    "crashed": ("Crashed", "red"),
    "timeout": ("Timed out", "red"),
    "build_failed": ("Not built", "red"),
    "skipped": ("Skipped", "yellow"),
    "error": ("Error", "red"),
}
_SHOWN_OUTPUT_LINES = 30


def _resources(result: Result) -> list[str]:
    if "registers" not in result:
        return []
    sizes = {"shared": result.get("shared_bytes"), "spilled": result.get("spill_bytes")}
    return [f"{result['registers']} registers", *(f"{n:,} B {what}" for what, n in sizes.items() if n)]


def _error_record(error: VfuncError) -> Mapping[str, str | int]:
    record = {"message": error.message, "help": error.help} if error.help else {"message": error.message}
    if isinstance(error, ManifestError):
        return {**record, "file": error.file, "line": error.line, "column": error.column}
    return record


def _verb(result: Result) -> str:
    is_sampled = result["status"] == "passed" and result.get("unchecked")
    return _SAMPLED if is_sampled else _VERDICTS[result["status"]][0]


class Report:
    def __init__(
        self, name: str, form: Form, verbose: bool, out: Terminal, err: Terminal, command: Command = BUILD
    ) -> None:
        """`name` is the document's `command`. `command` decides how results are shown."""
        self.name, self.form, self.verbose, self.out, self.err = name, form, verbose, out, err
        self.command = command
        self.request: Request | None = None  # if it is set, a failure is followed by the command to try next
        self.steps: list[events.StepRecord] = []
        self.results: list[Result] = []
        self.call_id: str | None = None  # of the latest Call
        self.detached = False
        self._progress, self._began = Progress(err, verbose), time.monotonic()
        self._warnings: list[str] = []
        self._calls: list[dict[str, str]] = []
        self._timed: list[Result] = []  # of the current case, waiting for its table
        self._changed: set[str] = set()  # the kernels with a step that did not stay the same
        self._shown: set[tuple[object, ...]] = set()

    def anew(self, out: Terminal, err: Terminal) -> "Report":
        """An empty report for another run of the same command."""
        report = Report(self.name, self.form, self.verbose, out, err, self.command)
        report.request = self.request
        return report

    @property
    def for_people(self) -> Terminal:
        """Where results go as text: stdout, unless that is for JSON."""
        return self.out if self.form == "text" else self.err

    def show(self, event: events.Event) -> None:
        self._show(event)
        self._progress.show_running()

    def _show(self, event: events.Event) -> None:
        match event:
            case events.DeviceChosen():
                self._progress.device_chosen(event)
            case events.StepStarted():
                self._progress.step_started(event)
            case events.StepFinished(step):
                self._progress.step_finished(step)
                self.add_step(step)
            case events.ResultReady(result):
                self._show_result(result)
                self.add_result(result)
            case events.CaseFinished() | events.BackendsCompared():
                self._show_table(event)
            case events.Notice(level, message):
                (self.warn if level == "warning" else self.err.note)(message)
            case events.Fetching(what):
                self.err.status("Fetching", what)
            case events.TerminalWanted():
                self._progress.release_terminal()
            case events.ProgramOutput(stream, text):
                self._progress.release_terminal()
                (self.for_people if stream == "stdout" else self.err).pass_on(text)
            case events.CallSubmitted() | events.CallDetached():
                self._show_call(event)
            case events.CallUpdate():
                self._progress.call_updated(event)
            case events.Activity() | events.StepMeasured() | events.SearchProgress():
                self._progress.advance(event)
            case events.Tick():
                self._use_idle_time()
            case events.StepPlanned():
                pass  # `explain` prints these itself
            case _:
                assert_never(event)

    def _use_idle_time(self) -> None:
        if self.command.tool == "time" and self.form == "text":
            import_module(".tables", __package__)

    def warn(self, message: str) -> None:
        self._warnings.append(message)
        self.err.labelled("warning", message)

    def add_step(self, step: events.StepRecord) -> None:
        """Count it and put it in the JSON, without showing it."""
        self.steps.append(step)
        if step["reason"] != "unchanged":
            self._changed.add(f"{step.get('target')}/{step.get('kernel')}")
        self.json_line("step", step)

    def add_result(self, result: Result) -> None:
        self.results.append(result)
        self.json_line("result", result)

    def json_line(self, kind: str, record: Mapping[str, object]) -> None:
        if self.form == "jsonl":
            self.out.write(json.dumps({"type": kind, **record}) + "\n")

    def _show_call(self, event: events.CallSubmitted | events.CallDetached) -> None:
        if isinstance(event, events.CallDetached):
            self.detached = True
            if self.form == "text":
                self.out.write(f"{self.call_id}\n")
            return
        self.call_id = event.call_id
        if not event.probe:
            self._calls.append({"call_id": event.call_id, "remote": event.remote, "pool": event.pool})
        self._progress.call_submitted(event)

    def _first_time(self, *what: object) -> bool:
        is_new = what not in self._shown
        self._shown.add(what)
        return is_new

    def _show_result(self, result: Result) -> None:
        passed, name = result["status"] == "passed", result_name(result)
        if "search" in result:
            self.err.clear_progress()
            show_search(self.for_people, result)
        if passed and self.form == "text" and "median_us" in result:
            self._timed.append(result)
        elif passed and not self.command.tool:
            if result.get("spill_bytes") or name in self._changed:
                details = ", ".join(filter(None, [result.get("path"), *_resources(result)]))
                self.err.status("Built", f"{name}: {details}" if details else name)
            for path in result.get("files", ()):
                self.err.status("Wrote", path)
        elif "observed_at" in result:
            self._show_verdict(result)
            self._show_notes(result)
        # A kernel that cannot run at all has the same message in every case, so it is shown once.
        elif self._first_time(result["target"], result["kernel"], result.get("on"), result["message"]):
            self._show_verdict(result | {"case_label": ""})
            self._show_notes(result)

    def _remarks(self, result: Result) -> str:
        passed, tool = result["status"] == "passed", self.command.tool
        remarks = ["emulated"] if result.get("emulated") and "observed_at" in result else []
        if tool == ("time" if passed else "profile"):  # there is no table or profile to show the resources
            remarks += _resources(result)
        remarks += [f"seed {result['seed']}"] if result.get("seed") and not passed else []
        remarks += [f"checked {age(result['observed_at'])}"] if result.get("cached") else []
        return f" ({', '.join(remarks)})" if remarks else ""

    def _show_verdict(self, result: Result) -> None:
        passed, interactive = result["status"] == "passed", self.command.interactive
        terminal = self.for_people if self.command.tool and not interactive else self.err
        self.err.clear_progress()
        lines = result.get("output", "").splitlines()
        if interactive and self.form == "text":
            self.out.quote("\n".join(lines))
            lines = []
        if interactive and passed:
            return
        text, (_, style) = result_name(result) + self._remarks(result), _VERDICTS[result["status"]]
        terminal.status(_verb(result), text if passed else f"{text}: {result['message']}", style)
        for profile in result.get("profiles", ()) if self.form == "text" else ():
            from .profiles import show_profile

            show_profile(terminal, result, profile, self.verbose)
        if self.verbose or not (passed or result.get("findings")):
            terminal.quote("\n".join(lines if self.verbose else lines[-_SHOWN_OUTPUT_LINES:]), indent=15)

    def _show_notes(self, result: Result) -> None:
        """A note about the kernel is shown once for each kernel, and any other once for each target."""
        for note in result.get("notes", ()):
            kernel = result["kernel"] if note.startswith(("it ", "its ")) else None
            if self._first_time(result["target"], kernel, note):
                self.err.note(f"{result_name(result)}: {note}")

    def _show_table(self, event: events.CaseFinished | events.BackendsCompared) -> None:
        compared = event.results if isinstance(event, events.BackendsCompared) else None
        if self.form != "text" or not (compared or self._timed):
            return
        from .tables import side_by_side, timings  # rich is slow to import

        self.err.clear_progress()
        self.out.write(side_by_side(compared, self.out) if compared else timings(self._timed, self.out))
        for result in self._timed:
            self._show_notes(result)
        self._timed = []

    def finish(self, error: VfuncError | None = None, code: int | None = None, **fields: object) -> int:
        """Print the end of the run, and return its exit code. `fields` are added to the document."""
        self.err.clear_progress()
        if code is None and error:
            code = error.exit_code
        elif code is None:
            code = 0 if self.detached else exit_codes.exit_code(self.results, self.command.interactive)
        for result in (result for result in self.results if result.get("too_slow")):
            before = result["vs_previous"]
            longer = f"takes {1 / before['speed'] - 1:.1%} longer than at {before['against']}"
            self.err.status("Too slow", f"{result_name(result)} {longer}", "red")
        if self.results and (self.verbose or not self.command.interactive):
            self.err.status("Finished", self._summary(), "red" if code else "green")
        self._show_next_step()
        if not error and code == exit_codes.SETUP and {r["status"] for r in self.results} == {"skipped"}:
            error = VfuncError("everything was skipped")
        if self.call_id:
            fields |= {"call_id": self.call_id, "calls": self._calls}
        if error:
            self.err.error(error)
            fields["error"] = _error_record(error)
        head = {"schema": exit_codes.SCHEMA, "command": self.name, "ok": code == 0, "exit_code": code}
        tail = {"warnings": self._warnings, **fields} if self._warnings else fields
        self.json_line("summary", {**head, **tail})
        if self.form == "json":
            self.out.write(json.dumps({**head, "steps": self.steps, "results": self.results, **tail}) + "\n")
        return code

    def _show_next_step(self) -> None:
        failed = [result for result in self.results if result["status"] in ("wrong", "crashed")]
        if failed and self.request and self.form == "text":
            from .next_step import next_step

            if advice := next_step(self.request, failed[0]):
                self.err.labelled("help", advice)

    def _summary(self) -> str:
        steps, verbs = Counter(s["status"] for s in self.steps), Counter(map(_verb, self.results))
        text = f"{len(self.steps)} {plural(len(self.steps), 'step')}"
        if self._changed or steps.keys() - {"cached"}:
            counts = (f"{steps[status]} {status}" for status in get_args(events.StepStatus) if steps[status])
            text += f" in {time.monotonic() - self._began:.1f}s: {', '.join(counts)}"
        else:
            text += ": nothing to do"
        in_order = [_SAMPLED, *(verb for verb, _ in _VERDICTS.values())]
        verdicts = (f"{verbs[verb]} {verb.lower()}" for verb in in_order if verbs[verb])
        return f"{text}; {', '.join(verdicts)}" if self.command.tool else text
