"""Applies --target, --kernel, --case and --sample to a plan."""

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ...cache.store import key_of
from ...errors import UsageError, suggest
from ...model.build_paths import name_of_text
from ...model.commands import Command
from ...model.expressions import as_text
from ...model.plan import Artifact, Case, Plan, ProfileSpec, Target, Variant
from ...model.request import Request, Selection
from ...plan.selectors import holds, pairs, split_variant


class TargetSelection(NamedTuple):
    name: str
    target: Target
    variants: list[Variant]
    cases: list[int]

    def artifacts(self, variant: Variant) -> list[Artifact]:
        """Those that the variant needs in the selected cases."""
        names = (variant["jobs"][index].get("artifact") for index in self.cases)
        return [variant["artifacts"][name] for name in dict.fromkeys(names) if name]


def select(plan: Plan, request: Request, root: str, command: Command) -> list[TargetSelection]:
    """`command` is the one that will really run, which decides between the test and bench cases."""
    if "chosen" in plan:
        return [_as_chosen(name, plan["targets"][name], *chosen) for name, chosen in plan["chosen"].items()]
    wanted = request.selection
    targets = {name: plan["targets"][name] for name in _target_names(plan, request, root)}
    listed = [variant for target in targets.values() for variant in target["kernels"] if variant["listed"]]
    selectors = list(wanted.kernels) or [name_of_text(name) for name in wanted.sources or ()]
    matches = _kernel_matcher(listed, selectors)
    _require_cases([case for target in targets.values() for case in target["cases"]], wanted.cases)
    named_files = set() if plan["alone"] else set(plan["files"])
    selected = []
    for name, target in targets.items():
        variants = [variant for variant in target["kernels"] if variant["listed"] and matches(variant)]
        if named_files:
            variants = [variant for variant in variants if named_files.intersection(variant["files"])]
        if wanted.sample:
            variants = _sampled(variants, wanted.sample, request.run.seed)
        if variants and (cases := _cases(target, wanted.cases, command)):
            if request.command.on_cpu == "check_only" and command != request.command:
                cases = _small_enough_to_emulate(target, cases)
            selected.append(TargetSelection(name, target, variants, cases))
    if not selected:
        raise UsageError("no kernel and case match all of these selectors together")
    return selected


def _as_chosen(name: str, target: Target, names: list[str], cases: list[int]) -> TargetSelection:
    return TargetSelection(name, target, [each for each in target["kernels"] if each["name"] in names], cases)


def whole_kernels(selection: Selection) -> Selection:
    """Without the values in the selectors' brackets, by which a search narrows a space later."""
    return selection._replace(kernels=[selector.partition("[")[0] for selector in selection.kernels])


def require_targets(plan: Plan, names: Sequence[str]) -> None:
    for name in names:
        if name not in plan["targets"]:
            raise UsageError(f"unknown target `{name}`", suggest(name, plan["targets"]))


def _target_names(plan: Plan, request: Request, root: str) -> Sequence[str]:
    """By default all, or from inside a target's `dir`, that target."""
    if names := request.selection.targets:
        require_targets(plan, names)
        return names
    here = os.path.relpath(os.path.realpath(request.directory), root) + "/"
    depths = {
        name: len(target["dir"])
        for name, target in plan["targets"].items()
        if target["dir"] != "." and here.startswith(target["dir"] + "/")
    }
    if plan["files"] or not depths:
        return list(plan["targets"])
    return [name for name, depth in depths.items() if depth == max(depths.values())]


def _kernel_matcher(variants: list[Variant], selectors: list[str]) -> Callable[[Variant], bool]:
    """Raises if a selector matches none of the variants."""
    # Plain names are looked up in a set, since a program may give thousands.
    bases = {variant["base"] for variant in variants}.intersection(selectors)
    others = [selector for selector in selectors if selector not in bases]
    for selector in others:
        if not any(_kernel_matches(variant, selector) for variant in variants):
            base = selector.partition("[")[0]
            if any(variant["base"] == base and "tunable" in variant for variant in variants):
                raise UsageError(f"`{base}` has no variant `{selector}`", "see its lists and `where`")
            known = [variant["name"] if "[" in selector else variant["base"] for variant in variants]
            raise UsageError(f"unknown kernel `{selector}`", suggest(selector, known))
    return lambda variant: (
        not selectors or variant["base"] in bases or any(_kernel_matches(variant, each) for each in others)
    )


def _require_cases(cases: list[Case], selectors: Sequence[str]) -> None:
    for selector in selectors:
        if not any(_case_matches(case, [selector]) for case in cases):
            labels = [case["label"] for case in cases if case["label"]]
            raise UsageError(f"no case matches `{selector}`", suggest(selector, labels) or "none is declared")


def _cases(target: Target, selectors: Sequence[str], command: Command) -> list[int]:
    cases = target["cases"]
    matching = [index for index, case in enumerate(cases) if _case_matches(case, selectors)]
    if command.tool == "profile" and not selectors:
        return [index for index in matching if profiles_for(target, cases[index], named=False)]
    # A case from the other set is used if the selectors match nothing else.
    found = [index for index in matching if command.cases in (None, *cases[index]["sets"])] or matching
    return found[:1] if command.interactive and not selectors else found


def _small_enough_to_emulate(target: Target, cases: list[int]) -> list[int]:
    """`bench` without a GPU checks the test cases, even if it was asked for a bench case."""
    tests = [index for index, case in enumerate(target["cases"]) if "test" in case["sets"]]
    return [index for index in cases if index in tests] or tests or cases


def profiles_for(target: Target, case: Case, named: bool) -> list[ProfileSpec]:
    """A profile without `cases` is for the bench cases, and for any case that the command has `named`."""

    def applies(profile: ProfileSpec) -> bool:
        if profile["cases"]:
            return case["label"] in profile["cases"] or case["name"] in profile["cases"]
        return named or "bench" in case["sets"]

    return list(filter(applies, target["profiles"])) or (target["profiles"] if named else [])


def _sampled(variants: list[Variant], size: int, seed: int) -> list[Variant]:
    """`size` of each sweep. A larger sample with the same seed contains the smaller, so builds are reused."""
    sweeps: dict[str, list[str]] = {}
    for variant in sorted(variants, key=lambda variant: key_of([seed, variant["name"]])):
        sweeps.setdefault(variant["base"], []).append(variant["name"])
    drawn = {name for names in sweeps.values() for name in names[:size]}
    return [variant for variant in variants if variant["name"] in drawn]


def _kernel_matches(kernel: Variant, selector: str) -> bool:
    if selector in (kernel["name"], kernel["base"]) or [os.path.normpath(selector)] == kernel["files"]:
        return True
    base, wanted = split_variant(selector)
    return base == kernel["base"] and bool(wanted) and holds(wanted, kernel["choices"])


def _case_matches(case: Case, selectors: Sequence[str]) -> bool:
    """Of the selectors for one key, or of the names, any may match. Different keys must all match."""
    verdicts: dict[tuple[str, ...], bool] = {}
    for selector in selectors:
        wanted = pairs(selector) if re.match(r"\w+\s*=", selector) else {}
        values = {key: as_text(value) for key, value in case["values"].items()} | {"name": case["name"]}
        matches = holds(wanted, values) if wanted else selector in (case["name"], case["label"])
        verdicts[tuple(wanted)] = verdicts.get(tuple(wanted), False) or matches
    return all(verdicts.values())
