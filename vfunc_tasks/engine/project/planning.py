"""From a request and a machine to the plan, with the files that the command line names."""

import os
import re
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING

from ...errors import UsageError, VfuncError, suggest
from ...manifest import MAX_BYTES, NAME
from ...model import archs
from ...model.build_paths import generated_path
from ...model.plan import Dep, Plan, function_files
from ...model.request import Request
from ...plan.context import Context, NamedFiles, Overrides, Tuning
from . import plan_cache
from .deps import CUTLASS_REPOSITORY, Deps
from .machine import Machine, mode_of
from .state import ProjectState
from .texts import admit

if TYPE_CHECKING:
    from ...plan.tuned import TunedKernel

_PURPOSES: dict[tuple[str, str | None], str] = {
    ("cpu", "sanitize"): "sanitize",
    ("cpu", "profile"): "count",
    ("cpu", "debug"): "debug",
    ("gpu", "debug"): "debug",
}


def plan_for(project: ProjectState, machine: Machine, request: Request | None = None) -> Plan:
    """Give `request` to plan another one than the project's own."""
    request, files = request or project.request, project.files
    # Record the manifest's state before anything can fail, so that `--watch` sees the next save.
    if files.size(NAME) > MAX_BYTES:
        files.watch(NAME)
    else:
        files.digest(NAME)
    if found := re.search(r'[$`"\\\n]', project.root):
        message = f"nvcc would hand the {found[0]!r} in {project.root} to a shell"
        raise VfuncError(message, "rename the folder")
    context = context_for(request, machine)
    if request.selection.like and not (
        context.sources or (request.files.paths and request.selection.targets)
    ):
        raise UsageError("--like is for a draft", "name its FILE, and the target with --target")
    if context.sources:
        admit(project, context.sources)

    def load(
        named: NamedFiles | None,
        targets: list[str] = context.source_targets,
        texts: dict[str, str] = context.sources,
    ) -> Plan:
        overrides = context.overrides._replace(named=named)
        wanted = context._replace(overrides=overrides, sources=texts, source_targets=targets)
        plan = plan_cache.load(project, wanted)
        # Most projects have no tuned kernel, and their plans do not depend on winners or on selectors.
        if _has_tuned_kernels(plan) and (tuning := _tuning(project, machine, request)) != wanted.tuning:
            return plan_cache.load(project, wanted._replace(tuning=tuning))
        return plan

    if request.files.problem is not None:
        plan = _with_problem(project, machine, load)
    elif request.files.paths:
        return _with_named_files(project, machine, load)
    else:
        plan = load(None)
    # These are part of the plan, so that a remote gets them.
    if request.selection.chosen:
        plan["chosen"] = request.selection.chosen
    if request.grading and request.grading.submission:
        plan["submission"] = request.grading.submission
    return plan


def open_space(
    project: ProjectState, machine: Machine, target: str, kernel: str
) -> "AbstractContextManager[TunedKernel]":
    """The space of one of the plan's kernels, with its stored winners."""
    request = project.request
    context = context_for(request, machine)._replace(tuning=_tuning(project, machine, request))
    if request.files.problem is not None:
        context = context._replace(overrides=context.overrides._replace(named=_solutions(project, machine)))
    return plan_cache.tuned_kernel(project, context, target, kernel)


def _has_tuned_kernels(plan: Plan) -> bool:
    return any("tunable" in variant for target in plan["targets"].values() for variant in target["kernels"])


def _tuning(project: ProjectState, machine: Machine, request: Request) -> Tuning:
    from . import tuned_file

    selection, searching = request.selection, request.command.searches
    if selection.trial:
        return Tuning(trial=selection.trial)
    winners = tuned_file.read(project)
    return Tuning(
        gpu=machine.gpu["name"] if machine.gpu and winners else None,
        winners=tuple(winners),
        selectors=tuple(each for each in selection.kernels if "[" in each and not searching),
        sample=(selection.sample, request.run.seed) if selection.sample else None,
        every_winner=selection.every_winner,
        searching=searching,
    )


def context_for(request: Request, machine: Machine) -> Context:
    cuda, gpu, mode, sources = machine.cuda, machine.gpu, mode_of(request, machine), request.selection.sources
    try:
        chosen = [archs.normalize(arch) for text in request.build.archs for arch in text.split(",")]
    except ValueError as error:
        raise UsageError(*str(error).split("; ")) from None
    hidden = (
        {name: list(cases) for name, cases in request.grading.hidden_cases.items()}
        if request.grading
        else None
    )
    for_debugger = ["-g", "-G"] if request.command.tool == "debug" and mode == "gpu" else []
    return Context(
        mode=mode,
        purpose=_PURPOSES.get((mode, request.command.tool), ""),
        capability=gpu["capability"] if gpu else None,
        supported=cuda["archs"] if cuda else [],
        nvcc=cuda["title"] if cuda else "",
        cuda_major=cuda["version"][0] if cuda else 12,
        archs=chosen,
        emit=sorted(set(request.build.emit)),
        sources=dict(sources or {}),
        source_targets=list(request.selection.targets) if sources else [],
        overrides=Overrides(
            flags=[*request.build.flags, *for_debugger],
            params=dict(request.run.params or {}),
            hidden_cases=hidden,
            like=request.selection.like,
        ),
        tuning=Tuning(searching=request.command.searches, trial=request.selection.trial),
    )


def _with_named_files(project: ProjectState, machine: Machine, load: Callable[..., Plan]) -> Plan:
    """A named file is one of the manifest's kernels, or joins the selected targets, or is run alone."""
    options, selected = project.request.files, project.request.selection.targets
    plan: Plan = load(NamedFiles(files=[]), texts={})
    deps = plan["deps"]
    files = list(dict.fromkeys(_locate(project, machine, deps, path) for path in options.paths))
    declared = {
        file
        for name, target in plan["targets"].items()
        if name in selected or not selected
        for variant in target["kernels"]
        if variant["listed"]
        for file in variant["files"]
    }
    alone = options.alone or options.harness or options.function or options.profile
    if selected and alone:
        raise UsageError("with --target, the target says how its kernels are run")
    if project.request.selection.like and declared.issuperset(files):
        raise UsageError(f"--like is for a draft, and `{files[0]}` is one of the target's kernels")
    if alone or not declared.issuperset(files):
        named = NamedFiles(
            files=[file for file in files if not (selected and file in declared)],
            harness=options.harness and _locate(project, machine, deps, options.harness),
            function=options.function,
            profile=options.profile,
        )
        plan = load(named, list(selected))
        plan["alone"] = not selected
        if project.request.command.searches and selected:
            _refuse_to_tune(plan, named.files)
    plan["files"] = files
    return plan


def _refuse_to_tune(plan: Plan, drafts: Sequence[str]) -> None:
    for variant in (each for target in plan["targets"].values() for each in target["kernels"]):
        if "tunable" in variant and variant["files"][0] in drafts:
            raise UsageError(f"`{variant['files'][0]}` cannot be tuned as a draft", f"add it to {NAME}")


def _solutions(project: ProjectState, machine: Machine) -> NamedFiles:
    request, options = project.request, project.request.files
    if not options.paths or request.selection.targets or options.harness or options.function:
        raise UsageError("--problem needs the files of solutions, and takes neither --target nor --harness")
    files = list(dict.fromkeys(_locate(project, machine, {}, path) for path in options.paths))
    path = os.path.join(os.path.realpath(request.directory), str(options.problem))
    return NamedFiles(files, problem=os.path.relpath(path, project.root))


def _with_problem(project: ProjectState, machine: Machine, load: Callable[..., Plan]) -> Plan:
    """The named files are the only target's kernels."""
    plan = load(_solutions(project, machine), [])
    [target] = plan["targets"].values()
    own = (file for case in target["cases"] if case["harness"] for file in function_files(case["harness"]))
    plan["files"] = list(
        dict.fromkeys([*(file for each in target["kernels"] for file in each["files"]), *own])
    )
    return plan


def _locate(project: ProjectState, machine: Machine, deps: dict[str, Dep], given: str) -> str:
    """A named file's path, relative to the root if it is inside. `repos/NAME/...` is in the dep NAME."""
    files, texts = project.files, project.request.selection.sources or {}
    if given in texts:
        return generated_path(given, texts[given])
    path = os.path.normpath(os.path.join(os.path.realpath(project.request.directory), given))
    top, name, rest = [*given.removeprefix("./").split("/", 2), "", ""][:3]
    in_dep = top == "repos" and name in deps and not files.is_file(path)
    if in_dep and (folder := _source_folder(project, name, deps[name])):
        path = os.path.normpath(f"{folder}/{rest}")
    if not files.is_file(path):
        near = suggest(os.path.basename(path), files.listing(os.path.dirname(path)))
        help = "select with --target or --kernel" if "." not in given else ""
        raise UsageError(f"there is no file `{given}`", near if near.startswith("did") else help)
    if machine.is_remote:  # there, an absolute path would mean the worker's own file
        return os.path.relpath(path, project.root)
    return path.removeprefix(project.root.rstrip("/") + "/")


def _source_folder(project: ProjectState, name: str, dep: Dep) -> str | None:
    """Where a dep's examples are. A package has none."""
    if not dep["declared"]:
        return Deps(project).repository(name, *CUTLASS_REPOSITORY)
    if dep["git"]:
        return Deps(project).repository(name, dep["git"], str(dep["rev"]))
    return dep["path"] and project.files.absolute(dep["path"])
