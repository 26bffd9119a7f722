"""Chooses the targets to ship, the variants of each, and the cases in which they are checked."""

import posixpath

from ...errors import UsageError, VfuncError
from ...model.commands import BUILD
from ...model.layout import INPUT_ROLES
from ...model.plan import Plan, Target, Variant
from ...plan.operators import signature_of
from ..project.selection import require_targets, select
from ..project.state import ProjectState


def _obstacle(target: Target) -> str:
    if not (parameters := signature_of(target)):
        return "it has no harness with a `signature`"
    if not any(parameter["role"] in INPUT_ROLES for parameter in parameters):
        return "it has no input buffer, so a call would not say which device to use"
    return ""


def _targets(project: ProjectState, plan: Plan) -> list[str]:
    """Those that were named, or else all that can be operators; and those that compute their gradients."""
    named, names = project.request.selection.targets, []
    require_targets(plan, named)
    for name in dict.fromkeys(named or plan["targets"]):
        if not (why := _obstacle(plan["targets"][name])):
            names.append(name)
        elif named:
            raise UsageError(f"target `{name}` cannot be an operator: {why}")
        else:
            project.note(f"target `{name}` is left out: {why}")
    if not names:
        raise VfuncError("no target can be an operator")
    for name in names:
        if (backward := plan["targets"][name]["backward"]) and backward not in names:
            names.append(backward)
    return names


def _default_kernel(target: Target, forward: Variant | None) -> str:
    """The first that is neither baseline nor reference. A backward target prefers one like the forward's."""

    def merit(variant: Variant) -> tuple[object, ...]:
        plain = variant["name"] not in (target["baseline"], target["reference"])
        if not forward:
            return (plain,)
        mine, theirs = variant["files"][0], forward["files"][0]
        same_language = mine.endswith(".py") == theirs.endswith(".py")
        same_folder = posixpath.dirname(mine) == posixpath.dirname(theirs)
        return variant["base"] == forward["base"], mine == theirs, same_language, same_folder, plain

    return max(_listed(target), key=merit)["base"]


def _listed(target: Target) -> list[Variant]:
    return [each for each in target["kernels"] if each["listed"] and not each.get("is_reference")]


def _needed(target: Target, variants: list[Variant]) -> list[Variant]:
    """Every tuned winner, and for each kernel and case the first variant whose `requires` hold."""
    first: dict[tuple[str, int], str] = {}
    for variant in (each for each in variants if each.get("default", True)):
        for index in (index for index, job in enumerate(variant["jobs"]) if "artifact" in job):
            first.setdefault((variant["base"], index), variant["name"])
    names = set(first.values())
    return [variant for variant in variants if variant["name"] in names or variant.get("won")]


def choose(project: ProjectState, plan: Plan) -> dict[str, list[Variant]]:
    """By target. Where the request selects none of a target's kernels, one is chosen for it."""
    names, request, selected = _targets(project, plan), project.request, {}
    if request.selection.kernels:
        request = request._replace(selection=request.selection._replace(targets=names))
        selected = {each.name: each.variants for each in select(plan, request, project.root, BUILD)}
    forwards = {plan["targets"][name]["backward"]: name for name in names}
    chosen: dict[str, list[Variant]] = {}
    for name in sorted(names, key=lambda name: name in forwards):
        target = plan["targets"][name]
        if not (variants := selected.get(name)):
            forward = chosen.get(forwards.get(name, ""))
            base = _default_kernel(target, forward[0] if forward else None)
            variants = [variant for variant in _listed(target) if variant["base"] == base]
        if any(variant.get("is_reference") for variant in variants):
            raise UsageError(f"`{name}/reference` is the harness's reference, and not a kernel")
        if not (needed := _needed(target, variants)):
            raise VfuncError(
                f"{name}/{variants[0]['name']} cannot be checked: its `requires` rules out every case"
            )
        chosen[name] = needed
    return chosen


def cases_to_check(target: Target, variants: list[Variant], on_gpu: bool) -> list[int]:
    """The test cases. A GPU also runs one bench case for each build that no test case uses."""
    indexes = [index for index, case in enumerate(target["cases"]) if "test" in case["sets"]]
    for variant in variants if on_gpu else ():
        for index, job in enumerate(variant["jobs"]):
            if "artifact" in job and all(
                variant["jobs"][i].get("artifact") != job["artifact"] for i in indexes
            ):
                indexes.append(index)
    return sorted(indexes)
