"""Joins each target's kernels, harness and cases into the plan. `model/plan.py` describes the result."""

from functools import partial
from typing import cast

from ..manifest import Place, Problem
from ..manifest.expressions import expression
from ..manifest.model import Dep as DepTable
from ..manifest.model import Manifest, Profile
from ..model.expressions import as_text, evaluate
from ..model.plan import Case, CaseSet, Dep, Job, LaunchSpec, Plan, ProfileSpec, Target, Values, Variant
from ..model.step import Step
from . import frameworks, harnesses, operators, rubric, sources, sweeps
from .context import Context, Tree
from .kinds import module, plan_artifact
from .kinds.build import Build, Part
from .overrides import apply_overrides
from .problems import reported_at, require_known
from .settings import Layer, join, merge
from .sweeps import Setting

MAX_JOBS = 200_000  # variants times cases, in one target
_LAUNCH_KEYS = ("entry", "grid", "block", "shared_bytes", "setup")


def plan(manifest: Manifest, context: Context, tree: Tree) -> Plan:
    overrides, declared = context.overrides, manifest.deps
    manifest = frameworks.with_built_ins(apply_overrides(manifest, context, tree))
    if not manifest.targets and overrides.named is None:
        raise Problem((), "the manifest has no target", 'add `[targets.NAME]` with `kernels = ["file.cu"]`')
    for name, harness in manifest.harnesses.items():
        harnesses.check_keys(harness, ("harnesses", name))
    steps: dict[str, Step] = {}
    planners = {name: _TargetPlanner(name, manifest, context, tree, steps) for name in manifest.targets}
    targets = {name: planner.plan() for name, planner in planners.items()}
    for name in targets:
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
    if rubric_applies or overrides.hidden_cases is not None:
        parts = {name: planner.parts for name, planner in planners.items()}
        result["grading"] = rubric.plan(manifest.grading, targets, parts, tree)
    return result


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
        self.driver: Part | None = None
        self.parts: dict[str, Part] = {}  # by kernel; the driver's name is empty
        self.reference: str | None = None  # the kernel that the harness names as its reference
        self.job_count = 0
        if not tree.is_folder(table.dir):
            raise Problem((*self.place, "dir"), f"there is no folder `{table.dir}`")
        for index, profile in enumerate(table.profiles):
            place = (*self.place, "profiles", index)
            require_known(profile, manifest.profiles, place, f"unknown profile `{profile}`")
        if table.harness is not None:
            self._use_harness(table.harness)
        self.cases = self._cases()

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
            self.declared = harnesses.DeclaredHarness(name, harness, self.tree)
        if harness.reference and harness.reference.startswith("kernel:"):
            self.reference = harness.reference.removeprefix("kernel:")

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
            for label, name, values, _ in listed or empty:
                if params := self.context.overrides.params:
                    values = {**values, **params}
                    label = f"{name}[{sweeps.label(params)}]" if name else sweeps.label(values)
                add(case_set, label, name, values)
        public = len(cases)
        for case_set, label, name, values in (self.context.overrides.hidden_cases or {}).get(self.name, ()):
            before, number = len(cases), len(cases) - public + 1
            if any(other["label"] == label and other["values"] != values for other in cases.values()):
                label = f"{label}[hidden {number}]"
            case = add(case_set, label, name, values)
            if len(cases) > before:
                case["hidden"] = number
        if self.declared:
            for case in cases.values():
                case["harness"] = self.declared.for_case(case)
        return list(cases.values())

    def plan(self) -> Target:
        table, reference_place = self.table, ("harnesses", self.table.harness or "", "reference")
        listed = sources.kernels(self.name, table, self.manifest, self.context, self.tree)
        kernels = dict(listed)
        reference = (self.reference or "").partition("[")[0]
        if reference in self.manifest.kernels and reference not in listed:
            kernels[reference] = sources.declared(reference, self.manifest, self.tree)
        variants = [v for name in kernels for v in self._variants(name, kernels[name], name in listed)]
        return {
            "dir": table.dir,
            "harness": "declared" if self.declared else "driver" if self.driver else "none",
            "baseline": _only_variant(table.baseline, variants, (*self.place, "baseline")),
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
        if not self.declared:
            if device_code:
                message = "PTX and cubins are launched by vfunc, so they need a harness with a `signature`"
                raise Problem(place, message)
            for key in _LAUNCH_KEYS:
                if getattr(kernel, key) is not None:
                    message = f"`{key}` needs a harness with a `signature`, and target `{self.name}` has none"
                    raise Problem((*place, key), message, at_key=True)
        if not device_code and (kernel.grid, kernel.block, kernel.shared_bytes) == (None, None, None):
            return None
        if not kernel.grid or not kernel.block:
            raise Problem(place, "a kernel that vfunc launches needs both `grid` and `block`", at_key=True)
        if device_code and (len(found.files) > 1 or kernel.setup):
            raise Problem((*place, "source"), "a .ptx or .cubin file stands alone, without `setup`")
        for key, sizes in (("grid", kernel.grid), ("block", kernel.block)):
            if len(sizes) > 3:
                raise Problem((*place, key), f"`{key}` has at most 3 dimensions")
        grid, block = list(map(expression, kernel.grid)), list(map(expression, kernel.block))
        return {"grid": grid, "block": block, "shared_bytes": [expression(kernel.shared_bytes or 0)]}

    def _variants(self, name: str, found: sources.FoundKernel, listed: bool) -> list[Variant]:
        kernel, place = found.table, found.place
        if kernel.framework is not None:
            message = f"unknown framework `{kernel.framework}`"
            require_known(kernel.framework, self.manifest.frameworks, (*place, "framework"), message)
        part = self._part(found.files, found.generated, kernel.framework, [Layer(kernel, place)])
        part = self.parts[name] = part._replace(compiler=kernel.compiler)
        if self.driver and self.context.overrides.hidden_cases is not None:
            part = rubric.without_exit(part)
        settings = dict(part.settings.defines)
        for key, value in kernel.params.items():
            if key in settings:
                raise Problem((*place, "params", key), f"`{key}` is both a define and a param", at_key=True)
            settings[key] = Setting(value, (*place, "params", key))
        where = [Setting(condition, (*place, "where", i)) for i, condition in enumerate(kernel.where)]
        launch, swept = self._launch(found, part), sweeps.swept(settings)
        if part.compiler == "nvrtc":
            module.require_fit_for_nvrtc(part, bool(launch), bool(kernel.setup), (*place, "compiler"))
        combinations = sweeps.combinations(settings, where, sweeps.MAX_VARIANTS, place)
        self.job_count += len(combinations) * len(self.cases)
        if self.job_count > MAX_JOBS:
            raise Problem(self.place, f"variants times cases exceed {MAX_JOBS:,}, the limit", at_key=True)
        variants = []
        for chosen in combinations:
            choices = {k: as_text(chosen[k].value).replace("{{", "").replace("}}", "").strip() for k in swept}
            variant: Variant = {
                "name": sweeps.titled(name, choices),
                "base": name,
                "choices": choices,
                "swept": len(combinations) > 1,
                "listed": listed,
                "files": found.files,
                "launch": launch,
                "conditions": {str(each): expression(each) for each in kernel.requires},
                "has_setup": bool(kernel.setup),
                "artifacts": {},
                "jobs": [],
            }
            variant["jobs"] = [self._job(variant, found, part, chosen, case) for case in self.cases]
            variants.append(variant)
        return variants

    def _job(
        self, variant: Variant, found: sources.FoundKernel, part: Part, chosen: dict[str, Setting], case: Case
    ) -> Job:
        """Also adds the job's artifact to the variant, unless an earlier job has added it."""
        values, used = sweeps.fill_in(chosen, case["values"])
        known = case["values"] | values
        for index, condition in enumerate(found.table.requires):
            with reported_at((*found.place, "requires", index), known):
                if not evaluate(expression(condition), known):
                    return {"skip": f"requires {condition}"}
        job: Job = {"values": values}
        entry = None
        if self.declared:
            entry, for_entry = self.declared.entry(found.table, found.place, variant["launch"], case, values)
            used |= for_entry
        else:
            job["program"] = harnesses.program(self.table, self.place, known, self.tree)
        # A variant is built once for each set of case values that reaches the compiler.
        compiled_in = {key: value for key, value in case["values"].items() if key in used}
        if compiled_in:
            job["compiled_in"] = list(compiled_in)
        name = job["artifact"] = sweeps.titled(variant["base"], {**variant["choices"], **compiled_in})
        if name not in variant["artifacts"]:
            kernel, driver = part._replace(values=values), self._driver_for(chosen, case)
            variant["artifacts"][name] = plan_artifact(self.new_build(name, kernel, driver, entry))
        return job

    def _driver_for(self, chosen: dict[str, Setting], case: Case) -> Part | None:
        """The driver with its defines evaluated. A swept define has the value that the variant chose."""
        if not self.driver:
            return None
        defines = self.driver.settings.defines
        defines = defines | {key: chosen[key] for key in sweeps.swept(defines)}
        return self.driver._replace(values=sweeps.fill_in(defines, case["values"])[0])


def _only_variant(name: str | None, variants: list[Variant], place: Place) -> str | None:
    """The name of the single variant that a kernel's or a variant's name stands for."""
    if name is None:
        return None
    known = [title for variant in variants for title in (variant["base"], variant["name"])]
    require_known(name, known, place, f"`{name}` is not a kernel of this target")
    matches = [variant["name"] for variant in variants if name in (variant["name"], variant["base"])]
    if len(matches) > 1:
        raise Problem(place, f"`{name}` has {len(matches)} variants", f"name one, such as `{matches[0]}`")
    return matches[0]
