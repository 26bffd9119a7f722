"""Runs the pipeline on the kernels to ship, and collects the very files that it checked or built."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

from ...errors import VfuncError
from ...manifest import NAME
from ...model import winners
from ...model.events import Notice
from ...model.plan import Artifact, Plan, Variant
from ...model.results import Outcome
from ...operators.description import INDEX, Code, Description
from ...results.exit_codes import exit_code
from .. import pipeline
from ..actions import CaseRun, KernelCase
from ..backend import Execution
from ..builds import outputs
from ..builds.steps import Builds
from ..local_backend import LocalBackend
from ..pipeline import Planned
from ..project import tuned_file
from ..project.state import ProjectState
from ..reporting import Reporter
from . import choosing, code
from .signature import Signature, require_gradient_values

# How the reasons begin for which a kernel is skipped on this machine, but may run on another.
_NEEDS_GPU = ("needs a GPU", "it is built for", "it is for", "its `cluster` needs")


class NotPassed(VfuncError):
    """A kernel did not pass. The exit code is the one that `vfunc test` would give."""

    def __init__(self, message: str, outcome: Outcome) -> None:
        super().__init__(message)
        self.exit_code = exit_code([outcome])


@dataclass
class Shipped:
    """One artifact of a variant."""

    target: str
    variant: Variant
    name: str
    passed: list[int] = field(default_factory=list)  # the indexes of those cases
    skipped: str = "needs a GPU: only bench cases use it"  # why it passed in none
    data: set[str] = field(default_factory=set)  # the project's files that it read while it was checked
    codes: list[Code] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.target}/{self.name}"

    @property
    def lacks_hardware(self) -> bool:
        return self.skipped.startswith(_NEEDS_GPU)

    @property
    def cases(self) -> list[int]:
        return [index for index, job in enumerate(self.variant["jobs"]) if job.get("artifact") == self.name]


class Shipment:
    """`check` and `build` each take the place of the pipeline for one request. Only a wheel needs `build`."""

    plan: Plan
    device: str  # the GPU on which the kernels were checked; empty if they were emulated
    project: ProjectState

    def __init__(self, sources: Mapping[str, str | None] = {}) -> None:
        """`sources` are those of an earlier shipment, if this one must be of the same code."""
        self.artifacts: dict[tuple[str, str], Shipped] = {}
        self.variants: dict[str, list[Variant]] = {}
        self.packages: set[str] = set()  # that its Python kernels need
        self.versions: dict[str, str] = {}  # of the packages with which its Python kernels were checked
        self.sources = dict(sources)  # the digests of the project's files behind it
        self._files: code.Files = {}

    def _depend_on(self, project: ProjectState, paths: Iterable[str]) -> None:
        for path in paths:
            if self.sources.setdefault(path, digest := project.files.digest(path)) != digest:
                raise code.changed(path)

    def _plan(self, project: ProjectState, backend: LocalBackend) -> Plan:
        backend.machine()
        self._depend_on(project, [NAME, winners.FILE, *self.sources])
        return backend.plan()

    def check(self, project: ProjectState, backend: LocalBackend) -> Planned:
        """Raises `NotPassed` if a kernel fails. One that is skipped has no `passed` cases."""
        self.project, self.plan, gpu = project, self._plan(project, backend), backend.builds.context.gpu
        self.variants, self.device = choosing.choose(project, self.plan), gpu["name"] if gpu else ""
        self.plan["chosen"] = {}
        for name, variants in self.variants.items():
            cases = choosing.cases_to_check(self.plan["targets"][name], variants, bool(gpu))
            self.plan["chosen"][name] = [variant["name"] for variant in variants], cases
            self._warn_of_old_winners(name, {variant["base"] for variant in variants})
            for variant in variants:
                self._depend_on(project, variant["files"])
                for artifact in variant["artifacts"].values():
                    self.artifacts[name, artifact["name"]] = Shipped(name, variant, artifact["name"])
                    code.prepare(backend.builds, artifact)
        reporter, failures = Reporter(project, self.plan, gpu, backend.scope), list[VfuncError]()

        def deliver(run: CaseRun, finished: list[tuple[KernelCase, Execution]], last: bool) -> None:
            reporter.deliver(run, finished, last)
            failures.extend(filter(None, (self._note(run, *each) for each in finished if each[0].artifact)))

        planned = pipeline.carry_out(project, backend, deliver=deliver)
        if failures:
            raise failures[0]
        for shipped in (each for each in self.artifacts.values() if each.passed):
            self._take(backend.builds, shipped, shipped.variant["artifacts"][shipped.name])
        return planned

    def _warn_of_old_winners(self, target: str, kernels: set[str]) -> None:
        project = self.project
        for space in self.plan["targets"][target]["kernels"]:
            if "tunable" in space and (kernel := space["base"]) in kernels:
                own = (w for w in tuned_file.read(project) if (w["target"], w["kernel"]) == (target, kernel))
                now = tuned_file.code_of(project.files, space["tunable"])
                if gpus := sorted({winner["gpu"] for winner in own if winner.get("code", now) != now}):
                    message = f"{target}/{kernel} was tuned for older code on {', '.join(gpus)}"
                    project.emit(Notice("warning", f"{message}; `vfunc tune` searches on from its winners"))

    def _note(self, run: CaseRun, kernel: KernelCase, execution: Execution) -> VfuncError | None:
        shipped, outcome = self.artifacts[run.target_name, kernel.job["artifact"]], execution.outcome
        if outcome["status"] == "skipped":
            shipped.skipped = outcome["message"]
        elif outcome["status"] == "passed":
            shipped.passed.append(run.indexes[0])
            shipped.data.update(outcome.get("own_files", ()))
            for path in (path for path in shipped.data if f"{path} changed" in execution.uncacheable_reason):
                return code.changed(path)
        else:
            where = (
                f" in the case {run.case['label']}" if run.case["label"] and "observed_at" in outcome else ""
            )
            status = outcome["status"].replace("_", " ")
            message = f"{run.target_name}/{kernel.name} did not pass{where} ({status}): {outcome['message']}"
            return NotPassed(message, outcome)
        return None

    def _take(self, builds: Builds, shipped: Shipped, artifact: Artifact) -> None:
        read, codes = list[str](), list[Code]()
        if artifact["kind"] != "python":
            target, variant = self.plan["targets"][shipped.target], shipped.variant
            codes = code.compiled(builds, target, variant, artifact, self._files)
            read = [path for name in artifact["steps"] for path in builds.sources_read(name)]
        elif not shipped.codes:
            python = code.PythonFiles(builds, artifact)
            codes = [python.take(shipped.data, self._files) | {"for_kwargs": shipped.variant["params"]}]
            read = [*python.modules, *shipped.data]
            self.packages.update(artifact["packages"], self.plan["python"]["packages"])
            installed = builds.context.python.packages
            self.versions = {
                name: installed[name][0] for name in ("torch", *artifact["packages"]) if name in installed
            } | self.versions
        self._depend_on(builds.context.project, (path for path in read if not path.startswith("build/")))
        for each in codes:  # where a checked file serves an arch, no other does
            taken = {arch for earlier in shipped.codes for arch in earlier["archs"]}
            if archs := [arch for arch in each["archs"] if arch not in taken]:
                shipped.codes.append(each | {"archs": archs})

    def require_checked(self, but_for_hardware: bool = False) -> None:
        """Each target needs a kernel that passed, unless all that it lacked was the right GPU."""
        self._require(lambda each: bool(each.passed) or (but_for_hardware and each.lacks_hardware))

    def _require(self, is_usable: Callable[[Shipped], bool]) -> None:
        for name in self.variants:
            if not any(
                map(is_usable, own := [each for each in self.artifacts.values() if each.target == name])
            ):
                raise VfuncError(f"{own[0].title} was skipped: {own[0].skipped}")

    def build(self, project: ProjectState, backend: LocalBackend) -> Planned:
        """Add code for the archs that the check did not cover, and for the kernels that it could not run."""
        plan = self._plan(project, backend)
        plan["chosen"] = {}
        for name, variants in self.variants.items():
            cases = list(range(len(plan["targets"][name]["cases"])))
            plan["chosen"][name] = [variant["name"] for variant in variants], cases
        planned = pipeline.carry_out(project, backend, deliver=lambda run, finished, last: None)
        for shipped in (each for each in self.artifacts.values() if each.passed or each.lacks_hardware):
            by_name = {variant["name"]: variant for variant in plan["targets"][shipped.target]["kernels"]}
            artifact = by_name[shipped.variant["name"]]["artifacts"][shipped.name]
            if not (failure := outputs.failure(backend.builds, artifact)):
                self._take(backend.builds, shipped, artifact)
            elif failure.status == "skipped" and not shipped.passed:
                shipped.skipped = failure.message
            else:
                message = f"{shipped.title} cannot be built for all of its archs: {failure.message}"
                raise NotPassed(message, Outcome(status=failure.status))
        self._require(lambda each: bool(each.codes))
        return planned

    def omissions(self) -> list[str]:
        left_out = (each for each in self.artifacts.values() if not each.codes)
        return [f"{each.title} is left out: {each.skipped}" for each in left_out]

    def descriptions(self) -> dict[str, Description]:
        targets, found = self.plan["targets"], {}
        signatures = {name: Signature(targets[name], variants) for name, variants in self.variants.items()}
        for name, signature in signatures.items():
            if backward := targets[name]["backward"]:
                require_gradient_values(name, signature, backward, signatures[backward])
            own = (each for each in self.artifacts.values() if each.target == name and each.codes)
            found[name] = signature.describe(
                [signature.choice(e.variant, e.passed or e.cases, e.codes) for e in own]
            )
        return found

    def bundle(self) -> code.Files:
        descriptions = self.descriptions()
        used = {c["file"] for each in self.artifacts.values() for c in each.codes}
        files = {
            path: data for path, data in self._files.items() if path in used or not path.startswith("code/")
        }
        return dict(sorted(files.items())) | {INDEX: json.dumps(descriptions).encode()}
