"""Checks `[grading]` against the planned targets, and works out which kernels and cases each item scores."""

import re

from ..cache.files import is_glob
from ..errors import suggest
from ..manifest import NAME, Place, Problem
from ..manifest.model import Grading, Item, Speed
from ..model.expressions import as_text
from ..model.plan import (
    Case,
    Rubric,
    RubricItem,
    RubricPart,
    RubricStep,
    Rules,
    SpeedScale,
    Target,
    Variant,
    function_files,
)
from .context import Tree
from .kinds.build import Part
from .problems import require_known, suggest_file

_Parts = dict[str, dict[str, Part]]  # by target and then by kernel; a driver's name is empty

_DEFAULT_STEPS: tuple[RubricStep, ...] = ("test", "sanitize", "bench")
_ON_BENCH_CASES = ("profile", "bench")
_CUDA_SOURCES = (".cu", ".cuh")
MAX_ITEMS = 1000
_NO_EXIT = "${vfunc}/runtime/native/no_exit.h"


def without_exit(part: Part) -> Part:
    """Keep a graded kernel from ending the program, which would skip the driver's check of its answer."""
    if part.framework.command or any(file.endswith(".c") for file in part.files):
        return part
    return part._replace(settings=part.settings._replace(preinclude=[*part.settings.preinclude, _NO_EXIT]))


def plan(grading: Grading, targets: dict[str, Target], parts: _Parts, tree: Tree) -> Rubric:
    fixed, submitted = _fixed_and_submitted(grading, targets, parts, tree)
    own = {name: _student_kernels(target, submitted, tree) for name, target in targets.items()}
    items = _items(grading, targets, own) if grading.items else _default_items(targets, own, bool(submitted))
    described: list[RubricPart] = []
    for name, target in targets.items():
        scored = {kernel for item in items if item["target"] == name for kernel in item["kernels"]}
        students = {*own[name], *(kernel["base"] for kernel in target["kernels"] if kernel["name"] in scored)}
        for base, part in parts[name].items():
            described.append(_rubric_part(name, base, part, own=base in students))
    return Rubric(
        submit=grading.submit, scored=bool(grading.items), items=items, parts=described, fixed=sorted(fixed)
    )


def _rubric_part(target: str, kernel: str, part: Part, own: bool) -> RubricPart:
    front, folders = part.settings.preinclude, [path for path in part.settings.include if "${" not in path]
    return RubricPart(target=target, kernel=kernel, files=part.files, front=front, folders=folders, own=own)


def _items(grading: Grading, targets: dict[str, Target], own: dict[str, list[str]]) -> list[RubricItem]:
    place = ("grading", "items")
    if len(grading.items) > MAX_ITEMS:
        raise Problem(place, f"there are more than {MAX_ITEMS:,} items, the limit", at_key=True)
    items: dict[str, RubricItem] = {}
    for index, item in enumerate(grading.items):
        if item.name in items:
            raise Problem((*place, index, "name"), f"two items are called `{item.name}`")
        require_known(item.target, targets, (*place, index, "target"), f"unknown target `{item.target}`")
        items[item.name] = _item(item, (*place, index), targets[item.target], own[item.target])
    return list(items.values())


def _default_items(targets: dict[str, Target], own: dict[str, list[str]], submits: bool) -> list[RubricItem]:
    """Without a rubric, each target with a student's kernel must pass every step."""
    items = []
    for name, target in targets.items():
        for step in _DEFAULT_STEPS if own[name] or (not submits and _listed(target)) else ():
            item = Item.model_construct(name=f"{name}: {step}", target=name, step=step, points=1)
            items.append(_item(item, ("targets", name), target, own[name]))
    return items


def functions(target: Target) -> list[str]:
    """The Python files of the target's reference, check and generator."""
    harness = target["cases"][0]["harness"]
    return function_files(harness) if harness else []


def _fixed_and_submitted(
    grading: Grading, targets: dict[str, Target], parts: _Parts, tree: Tree
) -> tuple[set[str], set[str]]:
    """The files that stay the teacher's even if a glob matches them, and those that a submission replaces."""
    judges, baselines = {NAME, "vfunc.lock"}, set[str]()  # `judges` decide whether a kernel is correct
    for name, target in targets.items():
        judges.update(functions(target), parts[name][""].files if "" in parts[name] else ())
        for kernel in target["kernels"]:
            judges.update(kernel["files"] if kernel["name"] == target["reference"] else ())
            baselines.update(kernel["files"] if kernel["name"] == target["baseline"] else ())
    submitted = set()
    for index, pattern in enumerate(grading.submit):
        place = ("grading", "submit", index)
        if pattern in judges:
            raise Problem(place, f"`{pattern}` judges submissions, so it cannot be taken from one")
        if tree.is_file(pattern):
            submitted.add(pattern)
        elif is_glob(pattern):
            submitted.update(set(tree.glob(pattern)) - judges - baselines)
        else:
            help = f"for the files in it, write `{pattern}/*`" if tree.is_folder(pattern) else ""
            help = help or suggest_file(pattern, tree) or "commit a starter for each file that is handed in"
            raise Problem(place, f"there is no file `{pattern}`", help)
    return judges | (baselines - submitted), submitted


def _listed(target: Target) -> list[str]:
    return list(dict.fromkeys(kernel["base"] for kernel in target["kernels"] if kernel["listed"]))


def _contenders(target: Target) -> list[str]:
    """The listed kernels other than the baseline and the reference."""
    aside = {k["base"] for k in target["kernels"] if k["name"] in (target["baseline"], target["reference"])}
    return [base for base in _listed(target) if base not in aside]


def _student_kernels(target: Target, submitted: set[str], tree: Tree) -> list[str]:
    """The kernels with a submitted file; if there are none, those that include a submitted file."""
    files = {kernel["base"]: kernel["files"] for kernel in target["kernels"]}
    return [base for base in _listed(target) if submitted & set(files[base])] or [
        base
        for base in _contenders(target)
        if any(tree.includes(file, other) for file in files[base] for other in sorted(submitted))
    ]


def _matches(case: Case, selector: str) -> bool:
    values = {f"{key}={as_text(value)}" for key, value in case["values"].items()}
    return selector in (case["name"], case["label"]) or values >= set(re.sub(r"\s", "", selector).split(","))


def _cases(item: Item, place: Place, cases: list[Case]) -> list[int]:
    """The indexes of the item's cases. A selector prefers the cases that the item's step usually runs."""
    case_set = "bench" if item.step in _ON_BENCH_CASES else "test"
    usual = [index for index, case in enumerate(cases) if case_set in case["sets"]]
    chosen: set[int] = set()
    for position, selector in enumerate(item.cases):
        matching = {index for index, case in enumerate(cases) if _matches(case, selector)}
        if not matching:
            titles = [title for case in cases for title in (case["name"], case["label"]) if title]
            message = f"target `{item.target}` has no case `{selector}`"
            raise Problem((*place, "cases", position), message, suggest(selector, titles))
        chosen |= matching.intersection(usual) or matching
    return sorted(chosen) or usual


def _item(item: Item, place: Place, target: Target, own: list[str]) -> RubricItem:
    titles = [title for k in target["kernels"] if k["listed"] for title in (k["base"], k["name"])]
    for position, name in enumerate(item.kernel):
        message = f"`{name}` is not a kernel of the target `{item.target}`"
        require_known(name, titles, (*place, "kernel", position), message)
    wanted = set(item.kernel or own or _contenders(target) or _listed(target))
    kernels = [k["name"] for k in target["kernels"] if k["listed"] and wanted & {k["name"], k["base"]}]
    tests = [index for index, case in enumerate(target["cases"]) if "test" in case["sets"]]
    return {
        "name": item.name,
        "target": item.target,
        "step": item.step,
        "points": item.points,
        "per_case": item.per_case,
        "speed": _speed(item, item.speed, (*place, "speed"), target, kernels) if item.speed else None,
        "at_most": _limits(item, place),
        "rules": _rules(item, (*place, "rules"), [k for k in target["kernels"] if k["name"] in kernels]),
        "kernels": kernels,
        "cases": _cases(item, place, target["cases"]),
        "checks": tests if item.step in _ON_BENCH_CASES else [],
    }


def _limits(item: Item, place: Place) -> dict[str, float]:
    limits = item.at_most.model_dump(exclude_none=True) if item.at_most else {}
    if item.at_most and item.step != "profile":
        raise Problem((*place, "at_most"), '`at_most` is for items with `step = "profile"`', at_key=True)
    if item.step == "profile" and not limits:
        help = "add some, as in `at_most = { global_store = 1.25, shared_load = 1.0 }`"
        raise Problem((*place, "step"), "a `profile` item has nothing to score without limits", help)
    return limits


def _is_cuda(kernel: Variant) -> bool:
    """Whether all of its launches can be seen. Without a GPU, torch's operators launch nothing."""
    kinds = {artifact["kind"] for artifact in kernel["artifacts"].values()}
    has_source = any(file.endswith(_CUDA_SOURCES) for file in kernel["files"])
    return has_source and kinds.isdisjoint(("python", "script", "extension"))


def _rules(item: Item, place: Place, kernels: list[Variant]) -> Rules:
    given, names = item.rules, [kernel["name"] for kernel in kernels if _is_cuda(kernel)]
    if not given:
        return Rules(min_threads=1, uses=[], forbids=[], kernels=names)
    for kernel in kernels:
        if not _is_cuda(kernel) and (given.min_threads or given.uses or given.forbids):
            message = f"`rules` are for kernels in CUDA C++, and `{kernel['base']}` is not one"
            raise Problem(place, message, "they need a .cu or .cuh file that is no torch extension", True)
    for position, feature in enumerate(given.forbids):
        if feature in given.uses:
            raise Problem((*place, "forbids", position), f"`{feature}` is in both `uses` and `forbids`")
    if "thrust" in given.uses and "cub" in given.forbids:
        message = "Thrust's algorithms are built on CUB, so no kernel could keep both rules"
        raise Problem((*place, "forbids", given.forbids.index("cub")), message)
    return Rules(min_threads=given.min_threads, uses=given.uses, forbids=given.forbids, kernels=names)


def _speed(item: Item, speed: Speed, place: Place, target: Target, kernels: list[str]) -> SpeedScale:
    unit, harness = speed.unit, target["cases"][0]["harness"]
    if item.step != "bench":
        raise Problem(place, '`speed` is for items with `step = "bench"`', at_key=True)
    if speed.zero > speed.full:
        raise Problem((*place, "zero"), "`zero` is above `full`", "these are speeds, so higher is better")
    if unit == "baseline" and not target["baseline"]:
        help = 'give it one, or give `speed` a `unit` such as "GB/s"'
        raise Problem(place, f"the target `{item.target}` has no `baseline`", help, at_key=True)
    if unit == "baseline" and kernels == [target["baseline"]]:
        message = f"`{kernels[0]}` is the baseline, so it would be timed against itself"
        raise Problem(place, message, at_key=True)
    if unit != "baseline" and (not harness or ("FLOP" in unit and not harness["flops"])):
        needs = "`flops` in the harness" if harness else "a harness with a `signature`"
        raise Problem((*place, "unit"), f"a rate in {unit} needs {needs}")
    return {"zero": speed.zero, "full": speed.full, "unit": unit}
