"""From the outcomes of any backend to what users see: steps, results, kept files and the history."""

import os
import time
from functools import cached_property
from typing import Any, cast

from ..model.build_paths import program_path, safe
from ..model.events import CaseFinished, ResultReady, StepFinished, step_record
from ..model.gpu import Gpu
from ..model.plan import Plan
from ..model.results import Diagnostic, Observation, Observed, Outcome, Result
from .actions import CaseRun, KernelCase
from .backend import Execution
from .folders.build_folder import Kind
from .folders.output_folder import OutputFolder
from .project import tuned_file
from .project.state import ProjectState
from .scores import Scores

# The fields of an outcome that are not copied to its result as they are.
_INTERNAL = {"notes", *(Outcome.__annotations__.keys() - Observed.__annotations__.keys())}


def ranks(timed: list[tuple[KernelCase, Outcome]]) -> dict[str, int]:
    """The place of each timed variant within its sweep."""
    from ..results.timing import counted_us

    swept = [
        (kernel, outcome)
        for kernel, outcome in timed
        if kernel.variant["swept"] and "tunable" not in kernel.variant and "median_us" in outcome
    ]
    found, counts = {}, dict[str, int]()
    for kernel, _ in sorted(swept, key=lambda pair: counted_us(pair[1])):
        base = kernel.variant["base"]
        found[kernel.name] = counts[base] = counts.get(base, 0) + 1
    return found


def _diagnostics(kernel: KernelCase, outcome: Outcome) -> list[Diagnostic]:
    """There is at least one. An error that has no place of its own is put down to the kernel's file."""
    from ..toolchain.messages import diagnostic_of

    errors = outcome.get("diagnostics") or [diagnostic_of(outcome["message"])]
    return [{"file": kernel.variant["files"][0], **error} for error in errors]


def _with_given_names(value: Any, root: str) -> Any:
    """Messages, findings and profiles all name a kernel's file."""
    from ..toolchain.messages import with_given_names

    if isinstance(value, dict):
        return {key: _with_given_names(each, root) for key, each in value.items()}
    if isinstance(value, list) and value and not isinstance(value[0], float):
        return [_with_given_names(each, root) for each in value]
    return with_given_names(value, root) if isinstance(value, str) else value


class Reporter:
    def __init__(self, project: ProjectState, plan: Plan, gpu: Gpu | None, scope: str) -> None:
        self._project, self._request, self._plan = project, project.request, plan
        self._gpu, self._scope = gpu, scope
        self._history_failed, self._scores = False, Scores()

    def deliver(self, run: CaseRun, finished: list[tuple[KernelCase, Execution]], last: bool) -> None:
        emit = self._project.emit
        places = ranks([(kernel, each.outcome) for kernel, each in finished]) if run.timing else {}
        for kernel, (outcome, status, reason, seconds, *_) in finished:
            result = self._result(run, kernel, outcome)
            if status:
                step = run.step(kernel, self._request.command.name)
                emit(StepFinished(step_record(step, status, reason, seconds)))
            if run.command.tool and outcome["status"] == "passed":
                result["cached"] = status == "cached"
            if kernel.name in places:
                result["rank"] = places[kernel.name]
            if run.timing and (score := self._scores.add(run, result)):
                result["notes"] = [*result.get("notes", ()), score]
            if run.command.history and result["status"] != "skipped":
                self._add_to_history(run, kernel, result, outcome.get("code"))
            emit(ResultReady(result))
        if last:
            emit(CaseFinished())

    def _result(self, run: CaseRun, kernel: KernelCase, outcome: Outcome) -> Result:
        public = {key: value for key, value in outcome.items() if key not in _INTERNAL and value != ""}
        if outcome["status"] == "build_failed":
            public["diagnostics"] = _diagnostics(kernel, outcome)
        if any(file.startswith("build/.gen/") for file in kernel.variant["files"]):
            public = _with_given_names(public, self._project.root)
        result = cast(Result, {"target": run.target_name, "kernel": kernel.name, **public})
        if listings := outcome.get("listings"):
            result["files"] = [self._keep(path, digest, "listing") for path, digest in listings.items()]
        if values := kernel.job.get("values"):
            result["params"] = values
        notes = [*outcome.get("notes", ()), *self._tuning_notes(run, kernel)]
        if run.command.tool:
            notes += self._describe_run(run, kernel, outcome, result)
        return result | {"notes": notes} if notes else result

    def _tuning_notes(self, run: CaseRun, kernel: KernelCase) -> list[str]:
        tunable, code = kernel.variant.get("tunable"), kernel.job.get("tuned_code")
        if not (tunable and kernel.artifact and "name" in kernel.job):
            return []
        if code is None and run.timing:
            return ["it has no winner for this GPU and case, so this is its first variant; run `vfunc tune`"]
        if not code or code == tuned_file.code_of(self._project.files, tunable):
            return []
        note = "it was tuned for older code; `vfunc tune` searches on from this variant"
        if not run.command.tool:  # a build shows no notes of results that passed
            self._project.note(f"{run.target_name}/{kernel.name}: {note}")
            self._project.repeatable = False
        return [note]

    def _describe_run(self, run: CaseRun, kernel: KernelCase, outcome: Outcome, result: Result) -> list[str]:
        """Add the case, device, rates, comparisons and kept files to `result`. Returns notes on them."""
        gpu, options, work, notes = self._gpu, self._request.run, outcome.get("work"), []
        result |= {"case": run.case["values"], "case_label": run.case["label"]}
        result |= (
            {"device": gpu["name"], "driver": gpu["driver"]} if gpu else {"device": "cpu", "emulated": True}
        )
        if work:
            result["seed"] = options.seed
        if outcome.get("cuda_unused") and "registers" in outcome:
            notes.append(
                "it never started CUDA, so none of its kernels ran; `vfunc doctor` checks the driver"
            )
        if gpu and "median_us" in outcome:
            from ..results import timed

            notes += timed.complete(result, outcome, gpu, run.baseline and run.baseline.name, options)
        if "counters" in outcome:
            from ..results.counters import add_previous

            name = f"{self._scope}counted {run.label(kernel)} {result['device']}"
            add_previous(result, outcome.get("code", ""), self._project.memory, name)
        if kept := outcome.get("kept"):
            self._keep_files(run, kernel, kept, result)
        if run.reference and kernel.name == run.reference.name and result["status"] == "passed":
            notes.append("it is the reference, so nothing checks its answer")
        return notes

    def _keep_files(self, run: CaseRun, kernel: KernelCase, kept: dict[str, str], result: Result) -> None:
        folder = (
            f"{program_path(run.target_name, kernel.name)}.{'profiles' if 'profiles' in result else 'out'}"
        )
        if label := run.case["label"]:
            folder += f"/{safe(label)}"
        paths = {name: self._keep(f"{folder}/{name}", digest, "file") for name, digest in kept.items()}
        if "profiles" in result:
            result["profiles"] = [each | {"path": paths[each["path"]]} for each in result["profiles"]]
        else:
            result["files"] = list(paths.values())

    def _keep(self, path: str, digest: str, kind: Kind) -> str:
        """Copy a file from the cache to where the user will look for it. Returns that path."""
        project, request = self._project, self._request
        if request.subfolder:
            path = os.path.join(os.path.dirname(path), safe(request.subfolder), os.path.basename(path))
        if (data := project.store.get(digest)) is None:
            return path
        if folder := request.artifact_dir:
            name = path.removeprefix("build/")
            OutputFolder(folder, project.warn, project.store.has).write(name, data)
            if self._plan["alone"]:  # a file that is run alone leaves no build/ if it need not
                return os.path.join(folder, name)
        project.place(path, data, kind)
        return path

    @cached_property
    def _commit(self) -> tuple[str, bool] | None:
        from .project.git import commit_of

        return commit_of(self._project.root)

    def _add_to_history(self, run: CaseRun, kernel: KernelCase, result: Result, code: str | None) -> None:
        """Unless it is the latest entry for this kernel, case and device already."""
        from ..results import history

        project = self._project
        name = f"{self._scope}observed {run.command.name} {run.label(kernel)} {result['device']}"
        mark = [result.get("observed_at"), result.get("message")]
        if project.memory.get(name) == mark or self._request.copy_of:
            return
        project.memory[name] = mark
        observation = cast(Observation, {**result, "command": run.command.name})
        observation.setdefault("observed_at", round(time.time(), 3))
        if code:
            observation["code"] = code
        if self._commit:
            observation["commit"], observation["dirty"] = self._commit
        try:
            history.append(project.root, observation)
        except OSError as error:
            if not self._history_failed:
                project.warn(f"timings are not kept in the history: {error}")
            self._history_failed = True
