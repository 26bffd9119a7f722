"""Runs, checks, times or inspects kernels that are whole programs."""

import threading
from collections.abc import Iterator
from functools import partial
from typing import cast

from ...measure import interleave, program
from ...measure.executor import Executor
from ...measure.measurement import Candidate, Measurement
from ...model.events import TerminalWanted
from ...model.plan import ProgramSpec
from ...runtime.messages import Script
from ..actions import CaseRun
from ..builds.steps import Builds
from ..project.context import BuildContext
from . import timing_support, tools
from .candidates import Staged
from .dependencies import Recorder


def _program(
    context: BuildContext, run: CaseRun, candidate: Candidate, spec: ProgramSpec, tracer: str | None
) -> program.Program:
    options, script = context.request.run, None
    spec = spec | {"args": [*spec["args"], *options.args], "env": spec["env"] | dict(options.env or {})}
    if candidate.python:
        if run.command.tool == "sanitize" and not context.gpu:
            spec["env"]["VFUNC_SANITIZE"] = "1"  # for Triton's interpreter
        on_cpu = not context.gpu and bool({"torch", "triton"} & set(candidate.python["slow"]))
        params, named = run.case["values"] | candidate.values, list(options.params or ())
        script = cast(Script, candidate.python) | {"params": params, "named": named, "on_cpu": on_cpu}
    timeout = run.timeout if run.command.tool == "run" else tools.timeout(context, run)
    cwd = context.project.cwd if context.plan["alone"] else None
    return program.Program(
        candidate.path, spec, timeout, candidate.swept, tracer, script, (), cwd, options.streams
    )


def measure(
    builds: Builds, executor: Executor, folder: str, recorder: Recorder, run: CaseRun, staged: Staged
) -> Iterator[tuple[str, Measurement, list[str]]]:
    """Yields each kernel's name and measurement, and the paths of its `data`."""
    context, project = builds.context, builds.context.project
    tracer = timing_support.stage_tracer(builds, folder)
    specs = {name: kernel.job["program"] for name, kernel in staged.kernels.items()}
    specs |= {each.previous.name: specs[name] for name, each in staged.candidates.items() if each.previous}
    recorder.hash_ahead(path for spec in specs.values() for path in spec["data"].values())

    def timed(candidate: Candidate) -> program.TimedProgram:
        return program.TimedProgram(
            executor, project.root, _program(context, run, candidate, specs[candidate.name], tracer)
        )

    def once(name: str) -> tuple[str, Measurement]:
        runnable = _program(context, run, staged.candidates[name], specs[name], tracer)
        if run.command.tool == "run":
            project.emit(TerminalWanted(threading.Event()))
            return name, program.run_once(
                executor, project.root, runnable, attached=project.request.run.attached
            )[0]
        check = partial(program.test, executor, project.root, runnable)
        under_tool = partial(program.under_tool, executor, project.root, runnable)
        return name, tools.inspect(builds, run, staged.kernels[name], check, under_tool)

    measured: Iterator[tuple[str, Measurement]] = map(once, staged.due)
    if run.timing:
        due = [staged.candidates[name] for name in staged.due]
        measured = interleave.run(
            timed, due, staged.baseline, executor.conditions, best_us=project.request.run.best_us
        )
    with executor.hold_gpu(alone=run.command.gpu == "exclusive"):
        for name, measurement in measured:
            if untraced := measurement.pop("untraced", ""):
                unseen = f"a launch error that the program ignores would go unseen: {untraced}"
                measurement["notes"] = [*measurement.get("notes", ()), unseen]
            yield name, measurement, list(map(project.files.absolute, specs[name]["data"].values()))
