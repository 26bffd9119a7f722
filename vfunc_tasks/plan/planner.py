"""Joins each target's kernels, harness and cases into the plan. `model/plan.py` describes the result."""

from functools import partial
from typing import NamedTuple, cast

from ..manifest import Place, Problem
from ..manifest.expressions import expression
from ..manifest.model import Dep as DepTable
from ..manifest.model import Harness as HarnessTable
from ..manifest.model import Manifest, Profile
from ..model.expressions import evaluate
from ..model.plan import (
    Case,
    CaseSet,
    Dep,
    Job,
    LaunchSpec,
    Plan,
    ProfileSpec,
    Target,
    Values,
    Variant,
)
from ..model.step import Step
from . import arguments, frameworks, harnesses, operators, rubric, sources, sweeps
from .context import Context, Tree
from .kinds import module, plan_artifact
from .kinds.build import Build, Part
from .overrides import apply_overrides
from .problems import reported_at, require_known
from .settings import Layer, join, merge
from .space import Point
from .sweeps import Setting, Sweep
from .tuned import TunedKernel

MAX_JOBS = 200_000  # variants times cases, in one target
_SIZE_KEYS = ("grid", "block", "shared_bytes", "cluster")
_LAUNCH_KEYS = ("entry", *_SIZE_KEYS, "setup", "rtol", "atol")


def plan(manifest: Manifest, context: Context, tree: Tree) -> Plan:
    overrides, declared = context.overrides, manifest.deps
    manifest = frameworks.with_built_ins(apply_overrides(manifest, context, tree))
    if not manifest.targets and overrides.named is None:
        raise Problem((), "the manifest has no target", 'add `[targets.NAME]` with `kernels = ["file.cu"]`')
    for name, harness in manifest.harnesses.items():
        harnesses.check_keys(harness, ("harnesses", name))
    steps: dict[str, Step] = {}
    trial = context.tuning.trial
    names = [trial.target] if trial else manifest.targets
    planners = {name: _TargetPlanner(name, manifest, context, tree, steps) for name in names}
    targets = {name: planner.plan() for name, planner in planners.items()}
    for name in () if trial else targets:
        operators.check_backward(name, targets)
    result: Plan = {
        "name": manifest.project.name,
        "version": manifest.project.version,
        "python": {"interpreter": manifest.python.interpreter, "packages": manifest.python.packages},
        "deps": {name: _dep(table, name in declared) for name, table in manifest.deps.items()},
        "targets": targets,
        "steps": {name: list(step) for name, step in steps.items()},
        "files": [],
        "alone": False,
    }
    # Files and values from the command line change the kernels and cases that the rubric names.
    rubric_applies = manifest.grading.model_fields_set and overrides.named is None and not overrides.params
    rubric_applies = rubric_applies and not (trial or context.tuning.searching)
    if rubric_applies or overrides.hidden_cases is not None:
        parts = {name: planner.parts for name, planner in planners.items()}
        result["grading"] = rubric.plan(manifest.grading, targets, parts, tree)
    return result


def tuned_kernel(manifest: Manifest, context: Context, tree: Tree, target: str, name: str) -> TunedKernel:
    """The space of one of a plan's kernels, for a search."""
    manifest = frameworks.with_built_ins(apply_overrides(manifest, context, tree))
    return _TargetPlanner(target, manifest, context, tree, {}).tuned_kernel(name)


def _dep(d: DepTable, declared: bool) -> Dep:
    return Dep(git=d.git, rev=d.rev, path=d.path, package=d.package, include=d.include, declared=declared)


class _TargetPlanner:
    def __init__(
        self, name: str, manifest: Manifest, context: Context, tree: Tree, steps: dict[str, Step]
    ) -> None:
        """The target's build steps are added to `steps`."""
        self.name, self.manifest, self.context, self.tree = name, manifest, context, tree
        self.new_build = partial(Build, name, context=context, tree=tree, steps=steps, driver_steps={})
        self.table = table = manifest.targets[name]
        self.place: Place = ("targets", name)
        self.layers = [Layer(manifest.project, ("project",)), Layer(table, self.place, table.dir)]
        self.declared: harnesses.DeclaredHarness | None = None
        self.declared_table: HarnessTable | None = None
        self.driver: Part | None = None
        self.parts: dict[str, Part] = {}  # by kernel; the driver's name is empty
        self.reference: str | None = None  # the kernel that the harness names as its reference
        trial = context.tuning.trial
        self.baseline = trial.baseline if trial else table.baseline
        self.job_count = 0
        if not tree.is_folder(table.dir):
            raise Problem((*self.place, "dir"), f"there is no folder `{table.dir}`")
        for index, profile in enumerate(table.profiles):
            place = (*self.place, "profiles", index)
            require_known(profile, manifest.profiles, place, f"unknown profile `{profile}`")
        if table.harness is not None:
            self._use_harness(table.harness)
        self.listed = sources.kernels(name, table, manifest, context, tree)
        if table.problem:
            self._use_problem()
        self.kernels = dict(self.listed)
        reference = (self.reference or "").partition("[")[0]
        if reference in manifest.kernels and reference not in self.listed:
            self.kernels[reference] = sources.declared(reference, manifest, tree)
        if self.baseline == "reference" and "reference" not in self.kernels:
            self.kernels["reference"] = sources.reference(self.declared_table, (*self.place, "baseline"))
        self.cases = self._cases()
        if trial:
            self.kernels = {
                key: each for key, each in self.kernels.items() if key in (trial.kernel, reference)
            }

    def _use_harness(self, name: str) -> None:
        message = f"target `{self.name}` uses an unknown harness `{name}`"
        require_known(name, self.manifest.harnesses, (*self.place, "harness"), message)
        harness, place = self.manifest.harnesses[name], ("harnesses", name)
        self.layers.append(Layer(harness, place))
        if harness.source:
            files = sources.expand(harness.source, (*place, "source"), self.manifest, self.tree)
            self.driver = self.parts[""] = self._part(files, {}, None, [])
        else:
            harnesses.refuse_program_keys(self.table, self.place)
            self.declared, self.declared_table = harnesses.DeclaredHarness(name, harness, self.tree), harness
        if harness.reference and harness.reference.startswith("kernel:"):
            self.reference = harness.reference.removeprefix("kernel:")

    def _use_problem(self) -> None:
        from . import formats

        self.table, self.declared, self.declared_table = formats.adopt(
            self.table, self.place, self.context, self.tree
        )
        self.listed = {name: formats.solution(found, self.tree) for name, found in self.listed.items()}
        self.baseline = self.baseline if self.context.tuning.trial else self.table.baseline

    def _part(
        self, files: list[str], generated: dict[str, str], framework: str | None, own: list[Layer]
    ) -> Part:
        """`framework` is detected if it is None. `own` are the settings that come after the framework's."""
        folders = [join(base, folder) for table, _, base in [*self.layers, *own] for folder in table.include]
        if files[0].endswith(".py"):
            folders.append(".")
        name = framework or frameworks.detect(files, folders, self.manifest.frameworks, self.tree)
        table = self.manifest.frameworks[name]
        layers = [*self.layers, Layer(table, ("frameworks", name)), *own]
        settings = merge(layers, self.manifest, self.context, self.tree)
        return Part(files, generated, folders, name, table, settings, values={})

    def _cases(self) -> list[Case]:
        """The test, bench and hidden cases. A case that is in both sets is listed once."""
        cases: dict[str, Case] = {}

        def add(case_set: CaseSet, label: str, name: str | None, values: Values) -> Case:
            new = Case(label=label, name=name, values=values, sets=[], harness=None)
            case = cases.setdefault(repr((label, values)), new)
            if case_set not in case["sets"]:
                case["sets"].append(case_set)
            return case

        tests = sweeps.cases(self.table.test, (*self.place, "test"))
        benches = sweeps.cases(self.table.bench, (*self.place, "bench"))
        empty = [sweeps.ExpandedCase("", None, {}, self.place)]
        sets: dict[CaseSet, list[sweeps.ExpandedCase]] = {"test": tests or benches, "bench": benches or tests}
        for case_set, listed in sets.items():
            for label, name, values in (each for case in listed or empty for each in self._phases(*case[:3])):
                if params := self.context.overrides.params:
                    values = {**values, **params}
                    label = f"{name}[{sweeps.label(params)}]" if name else sweeps.label(values)
                add(case_set, label, name, values)
        public = len(cases)
        given = (self.context.overrides.hidden_cases or {}).get(self.name, ())
        hidden = [(case[0], *each) for case in given for each in self._phases(*case[1:])]
        for case_set, label, name, values in hidden:
            before, number = len(cases), len(cases) - public + 1
            if any(other["label"] == label and other["values"] != values for other in cases.values()):
                label = f"{label}[hidden {number}]"
            case = add(case_set, label, name, values)
            if len(cases) > before:
                case["hidden"] = number
        if self.declared and self.declared_table:
            supplied = arguments.supplied(self.declared_table, (each.table for each in self.kernels.values()))
            for case in cases.values():
                case["harness"] = arguments.harness_for(self.declared, case, supplied)
        return list(cases.values())

    def _phases(self, label: str, name: str | None, values: Values) -> list[tuple[str, str | None, Values]]:
        """A case whose gradients are checked becomes two."""
        found = []
        for added in self.declared.phases(values) if self.declared else [{}]:
            title = sweeps.titled(label, added) if name else sweeps.label(values | added)
            found.append((title if added else label, name, values | added))
        return found

    def plan(self) -> Target:
        table, reference_place = self.table, ("harnesses", self.table.harness or "", "reference")
        variants = [
            v for name, each in self.kernels.items() for v in self._variants(name, each, name in self.listed)
        ]
        return {
            "dir": table.dir,
            "harness": "declared" if self.declared else "driver" if self.driver else "none",
            "baseline": _only_variant(self.baseline, variants, (*self.place, "baseline")),
            "reference": _only_variant(self.reference, variants, reference_place),
            "backward": table.backward,
            "formulas": operators.formulas(table),
            "timeout": table.timeout,
            "gpu_type": table.gpu_type,
            "data": list(harnesses.data(table, self.place, {}, self.tree).values()) if self.declared else [],
            "profiles": [self._profile(name, self.manifest.profiles[name]) for name in table.profiles]
            or [self._profile("default", Profile())],
            "cases": self.cases,
            "kernels": variants,
        }

    def _profile(self, name: str, profile: Profile) -> ProfileSpec:
        place = ("profiles", name)
        titles = [title for case in self.cases for title in (case["label"], case["name"]) if title]
        for index, case in enumerate(profile.cases):
            message = f"target `{self.name}` has no case `{case}`"
            require_known(case, titles, (*place, "cases", index), message)
        if profile.set and profile.tool != "ncu":
            raise Problem((*place, "set"), "`set` is for ncu", at_key=True)
        return cast(ProfileSpec, {"name": name, **profile.model_dump()})

    def _launch(self, found: sources.FoundKernel, part: Part) -> LaunchSpec | None:
        """The kernel's launch sizes; None if vfunc does not launch it."""
        kernel, place, device_code = found.table, found.place, module.is_device_code(part)
        if not self.declared or self.declared.takes_tensors:
            if device_code:
                message = "PTX and cubins are launched by vfunc, so they need a harness with a `signature`"
                raise Problem(place, message)
            for key in _LAUNCH_KEYS:
                if getattr(kernel, key) is not None and (key in _SIZE_KEYS or not self.declared):
                    message = f"`{key}` needs a harness with a `signature`, and target `{self.name}` has none"
                    raise Problem((*place, key), message, at_key=True)
        if not device_code and all(getattr(kernel, key) is None for key in _SIZE_KEYS):
            return None
        if not kernel.grid or not kernel.block:
            raise Problem(place, "a kernel that vfunc launches needs both `grid` and `block`", at_key=True)
        if device_code and (len(found.files) > 1 or kernel.setup):
            raise Problem((*place, "source"), "a .ptx or .cubin file stands alone, without `setup`")
        for key, sizes in (("grid", kernel.grid), ("block", kernel.block), ("cluster", kernel.cluster)):
            if len(sizes or ()) > 3:
                raise Problem((*place, key), f"`{key}` has at most 3 dimensions")
        grid, block = list(map(expression, kernel.grid)), list(map(expression, kernel.block))
        launch = LaunchSpec(grid=grid, block=block, shared_bytes=[expression(kernel.shared_bytes or 0)])
        return launch | {"cluster": list(map(expression, kernel.cluster))} if kernel.cluster else launch

    def _kernel(self, name: str, found: sources.FoundKernel) -> "_Kernel":
        kernel, place = found.table, found.place
        if kernel.framework is not None:
            message = f"unknown framework `{kernel.framework}`"
            require_known(kernel.framework, self.manifest.frameworks, (*place, "framework"), message)
        part = self._part(found.files, found.generated, kernel.framework, [Layer(kernel, place)])
        part = self.parts[name] = part._replace(compiler=kernel.compiler)
        if self.driver and self.context.overrides.hidden_cases is not None:
            part = rubric.without_exit(part)
        defines = [{}] if found.is_reference else part.settings.define_tables
        params = sweeps.tables_of(kernel.params, (*place, "params"))
        macros = {key for table in defines for key in table}
        for key, param in (item for table in params for item in table.items()):
            if key in macros:
                raise Problem(param.place, f"`{key}` is both a define and a param", at_key=True)
        where, requires = (
            [Setting(condition, (*place, key, index)) for index, condition in enumerate(conditions)]
            for key, conditions in (("where", kernel.where), ("requires", kernel.requires))
        )
        launch = self._launch(found, part)
        if part.compiler == "nvrtc":
            module.require_fit_for_nvrtc(part, bool(launch), bool(kernel.setup), (*place, "compiler"))
        sweep = Sweep(sweeps.crossed(defines, params, (*place, "params")), where, place)
        if kernel.tune and not sweep.names:
            help = "give a define or a param a list of values"
            raise Problem((*place, "tune"), f"`{name}` has no sweep to tune", help, at_key=True)
        tuned = TunedKernel(self.name, name, sweep, requires, self.context.tuning)
        return _Kernel(name, found, part, launch, arguments.param_names(kernel), sweep, tuned)

    def tuned_kernel(self, name: str) -> TunedKernel:
        return self._kernel(name, self.listed[name]).tuned

    def _variants(self, name: str, found: sources.FoundKernel, listed: bool) -> list[Variant]:
        kernel, tuning = self._kernel(name, found), self.context.tuning
        sweep, searched = kernel.sweep, tuning.searching or bool(tuning.trial and tuning.trial.kernel == name)
        if found.table.tune or (searched and sweep.names):
            return self._tuned_variants(kernel, listed)
        help = "with `tune = true` it is a space to search, which may be of any size"
        points = sweep.listed(sweep.space, sweeps.MAX_VARIANTS, help) or [sweep.start]
        return self._at_points(kernel, points, listed, swept=len(points) > 1)

    def _tuned_variants(self, kernel: "_Kernel", listed: bool) -> list[Variant]:
        """One that stands for the whole space, and those that the command or the manifest names."""
        tuning, tuned = self.context.tuning, kernel.tuned
        defaults = sorted(tuned.default(case["values"]) for case in self.cases if tuning.every_winner)
        defaults += tuned.named(tuning.selectors) if tuning.every_winner else ()
        points = list(dict.fromkeys([*defaults, *(tuned.wanted() if listed else ())]))
        variants = self._at_points(kernel, points, listed)
        for point, variant in zip(points, variants, strict=True) if tuning.every_winner else ():
            variant |= {"won": tuned.wins_of(point), "default": point in defaults}
        named = tuned.named([None if tuning.trial else self.baseline, self.reference])
        companions = [point for point in named if point not in points]
        variants += self._at_points(kernel, companions, listed=False)
        if tuning.trial and kernel.name != self.reference:
            return variants
        replaced = tuning.trial or tuning.every_winner or tuning.sample
        return [self._whole_space(kernel, listed and not replaced), *variants]

    def _whole_space(self, kernel: "_Kernel", listed: bool) -> Variant:
        variant = self._empty_variant(kernel, {}, listed, swept=True)
        variant["tunable"] = kernel.tuned.tunable(
            kernel.found.table,
            kernel.part,
            self.driver,
            [*(layer.settings for layer in self.layers), *self.manifest.deps.values()],
        )
        for case in self.cases:
            winner, point = kernel.tuned.used_in(case["values"])
            job = self._job(variant, kernel, point, case)
            if self.context.overrides.hidden_cases is None:  # a rubric knows the kernel by its own name
                job["name"] = sweeps.titled(kernel.name, kernel.sweep.texts(point))
            if winner:
                job["tuned_code"] = winner.get("code", "")
            variant["jobs"].append(job)
        return variant

    def _at_points(
        self, kernel: "_Kernel", points: list[Point], listed: bool, swept: bool = True
    ) -> list[Variant]:
        variants = {p: self._empty_variant(kernel, kernel.sweep.texts(p), listed, swept) for p in points}
        for point, variant in variants.items():
            variant["jobs"] = [self._job(variant, kernel, point, case) for case in self.cases]
        return list(variants.values())

    def _empty_variant(
        self, kernel: "_Kernel", choices: dict[str, str], listed: bool, swept: bool
    ) -> Variant:
        self.job_count += len(self.cases)
        if self.job_count > MAX_JOBS:
            raise Problem(self.place, f"variants times cases exceed {MAX_JOBS:,}, the limit", at_key=True)
        variant: Variant = {
            "name": sweeps.titled(kernel.name, choices),
            "base": kernel.name,
            "choices": choices,
            "swept": swept,
            "listed": listed,
            "files": kernel.found.files,
            "launch": kernel.launch,
            "conditions": {str(each): expression(each) for each in kernel.found.table.requires},
            "has_setup": bool(kernel.found.table.setup),
            "params": kernel.params,
            "artifacts": {},
            "jobs": [],
        }
        table, place = kernel.found.table, kernel.found.place
        if self.declared and (table.rtol, table.atol) != (None, None):
            variant["tolerance"] = self.declared.tolerance(table, place)
        if kernel.found.is_reference:
            variant["is_reference"] = True
        return variant

    def _job(self, variant: Variant, kernel: "_Kernel", point: Point, case: Case) -> Job:
        """Also adds the job's artifact to the variant, unless an earlier job has added it."""
        found, part, chosen = kernel.found, kernel.part, kernel.sweep.settings(point)
        values, used = sweeps.fill_in(chosen, case["values"])
        known = case["values"] | values
        job: Job = {"values": values}
        if case["harness"] and (unfit := harnesses.why_unfit(case["harness"])):
            return job | {"skip": unfit}
        for index, condition in enumerate(found.table.requires):
            with reported_at((*found.place, "requires", index), known):
                if not evaluate(expression(condition), known):
                    return job | {"skip": f"requires {condition}"}
        entry, params = None, {key: chosen[key] for key in kernel.params if key in chosen}
        if self.declared and self.declared_table:
            entry, for_entry = self.declared.entry(found.table, found.place, kernel.launch, case, values)
            written = found.table.entry or self.declared_table.entry, found.table.setup
            entry = arguments.with_cpp_types(entry, written, known)
            used |= for_entry
            if given := arguments.of_variant(case, params, values, found.place):
                job["arguments"] = given
        else:
            job["program"] = harnesses.program(self.table, self.place, known, self.tree)
        # A variant is built once for each set of case values that reaches the compiler.
        used |= part.settings.names_in_flags() - values.keys()
        compiled_in = {key: value for key, value in case["values"].items() if key in used}
        if compiled_in:
            job["compiled_in"] = list(compiled_in)
        name = job["artifact"] = sweeps.titled(kernel.name, {**kernel.sweep.texts(point), **compiled_in})
        if name not in variant["artifacts"]:
            defines = {key: setting for key, setting in chosen.items() if key not in params}
            part = part._replace(values=values, settings=part.settings.for_variant(defines, known))
            if part.compiler == "nvrtc":  # again, now that its flags are filled in
                module.require_fit_for_nvrtc(part, True, False, (*found.place, "compiler"))
            driver = self._driver_for(chosen, case, known)
            variant["artifacts"][name] = plan_artifact(self.new_build(name, part, driver, entry))
        return job

    def _driver_for(self, chosen: sweeps.Table, case: Case, known: Values) -> Part | None:
        """The driver with its defines evaluated. A swept define has the value that the variant chose."""
        if not self.driver:
            return None
        settings = self.driver.settings
        swept = {key for table in settings.define_tables for key in sweeps.swept(table)}
        defines = {key: each for table in settings.define_tables for key, each in table.items()}
        defines = {
            k: chosen[k] if k in swept else v for k, v in defines.items() if k in chosen or k not in swept
        }
        values = sweeps.fill_in(defines, case["values"])[0]
        return self.driver._replace(values=values, settings=settings.for_variant(defines, known | values))


class _Kernel(NamedTuple):
    """What all variants of a kernel share."""

    name: str
    found: sources.FoundKernel
    part: Part
    launch: LaunchSpec | None
    params: list[str]
    sweep: Sweep
    tuned: TunedKernel


def _only_variant(name: str | None, variants: list[Variant], place: Place) -> str | None:
    """The name of the single variant that a kernel's or a variant's name stands for."""
    if name is None or any(variant["name"] == name for variant in variants):
        return name
    known = [title for variant in variants for title in (variant["base"], variant["name"])]
    require_known(name, known, place, f"`{name}` is not a kernel of this target")
    matches = [variant["name"] for variant in variants if name == variant["base"]]
    if len(matches) > 1:
        raise Problem(place, f"`{name}` has {len(matches)} variants", f"name one, such as `{matches[0]}`")
    return matches[0]
