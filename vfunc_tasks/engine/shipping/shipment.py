"""Runs the pipeline on the kernels to ship, and collects the very files that it checked or built."""

import json
import os
from dataclasses import dataclass, field

from ...errors import VfuncError
from ...model.plan import Plan, Variant
from ...model.results import Outcome
from ...operators.description import ANY_GPU, CPU, INDEX, Code, Description
from ...results.exit_codes import exit_code
from .. import pipeline
from ..actions import CaseRun, KernelCase
from ..backend import Execution
from ..builds import outputs
from ..builds.steps import Builds
from ..local_backend import LocalBackend
from ..pipeline import Planned
from ..project.state import ProjectState
from ..reporting import Reporter
from . import choosing, code
from .signature import Signature, require_gradient_values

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
    skipped: str = "only a bench case uses it, and those are not emulated"  # why it passed in none
    data: set[str] = field(default_factory=set)  # the project's files, besides modules, that its checks read
    codes: list[Code] = field(default_factory=list)

    @property
    def title(self) -> str:
        return f"{self.target}/{self.name}"

    @property
    def cases(self) -> list[int]:
        return [index for index, job in enumerate(self.variant["jobs"]) if job.get("artifact") == self.name]


class Shipment:
    """`check` and `build` each take the place of the pipeline for one request. Only a wheel needs `build`."""

    plan: Plan
    device: str  # the GPU on which the kernels were checked; empty if they were emulated
    project: ProjectState

    def __init__(self) -> None:
        self.artifacts: dict[tuple[str, str], Shipped] = {}
        self.variants: dict[str, list[Variant]] = {}
        self.packages: set[str] = set()  # that its Python kernels need
        self.sources: dict[str, str | None] = {}  # the digests of the project's files behind it
        self._files: code.Files = {}

    def check(self, project: ProjectState, backend: LocalBackend) -> Planned:
        """Raises `NotPassed` if a kernel fails. One that is skipped has no `passed` cases."""
        backend.machine()
        self.project, self.plan, gpu = project, backend.plan(), backend.builds.context.gpu
        self.variants, self.device = choosing.choose(project, self.plan), gpu["name"] if gpu else ""
        self.plan["chosen"] = {}
        for name, variants in self.variants.items():
            cases = choosing.cases_to_check(self.plan["targets"][name], variants, bool(gpu))
            self.plan["chosen"][name] = [variant["name"] for variant in variants], cases
            self.artifacts |= {
                (name, a): Shipped(name, each, a) for each in variants for a in each["artifacts"]
            }
            for variant in variants:
                project.files.hashed(variant["files"])
        reporter, failures = Reporter(project, self.plan, gpu, backend.scope), list[NotPassed]()

        def deliver(run: CaseRun, finished: list[tuple[KernelCase, Execution]], last: bool) -> None:
            reporter.deliver(run, finished, last)
            failures.extend(filter(None, (self._note(run, *each) for each in finished if each[0].artifact)))

        planned = pipeline.carry_out(project, backend, deliver=deliver)
        if failures:
            raise failures[0]
        for shipped in (each for each in self.artifacts.values() if each.passed):
            self._take(backend.builds, self.plan, shipped)
        self._require_unchanged()
        return planned

    def _note(self, run: CaseRun, kernel: KernelCase, execution: Execution) -> NotPassed | None:
        shipped, outcome = self.artifacts[run.target_name, kernel.job["artifact"]], execution.outcome
        if outcome["status"] == "skipped":
            shipped.skipped = outcome["message"]
        elif outcome["status"] == "passed":
            shipped.passed.append(run.indexes[0])
            read = {path for kind, path in execution.looked_at if kind == "contents"} - {*run.target["data"]}
            shipped.data |= {p for p in read if not (os.path.isabs(p) or p.endswith(".py"))}
        else:
            where = (
                f" in the case {run.case['label']}" if run.case["label"] and "observed_at" in outcome else ""
            )
            status = outcome["status"].replace("_", " ")
            message = f"{run.target_name}/{kernel.name} did not pass{where} ({status}): {outcome['message']}"
            return NotPassed(message, outcome)
        return None

    def _take(self, builds: Builds, plan: Plan, shipped: Shipped) -> None:
        """`plan` is the one that `builds` carried out."""
        target, files = plan["targets"][shipped.target], builds.context.project.files
        variant = next(each for each in target["kernels"] if each["name"] == shipped.variant["name"])
        artifact, read = variant["artifacts"][shipped.name], list(variant["files"])
        if artifact["kind"] == "python":
            archs = [ANY_GPU, CPU] if builds.context.mode == "cpu" else [ANY_GPU]
            codes = [] if shipped.codes else [code.python(builds, artifact, shipped.data, archs, own := {})]
            if codes:
                self._files |= own
                read += (path.removeprefix("project/") for path in own if path.startswith("project/"))
            self.packages.update(artifact["packages"], plan["python"]["packages"])
        else:
            codes = code.compiled(builds, target, artifact, variant["has_setup"], self._files)
            read += (path for name in artifact["steps"] for path in builds.sources_read(name))
        for each in codes:  # where a checked file serves an arch, no other does
            taken = {arch for earlier in shipped.codes for arch in earlier["archs"]}
            if archs := [arch for arch in each["archs"] if arch not in taken]:
                shipped.codes.append(each | {"archs": archs})
        self.sources |= {path: files.digest(path) for path in read if not path.startswith("build/")}

    def _require_unchanged(self) -> None:
        if self.project.files.outdated(system=False):
            raise VfuncError(
                "a file of the project changed while its kernels were being checked", "try again"
            )

    def require_checked(self, but_for_hardware: bool = False) -> None:
        """Each target needs a kernel that passed, unless all that it lacked was the right GPU."""
        for name in self.variants:
            own = [each for each in self.artifacts.values() if each.target == name]
            excused = but_for_hardware and all(each.skipped.startswith(_NEEDS_GPU) for each in own)
            if not (excused or any(each.passed for each in own)):
                raise VfuncError(f"{own[0].title} could not be checked: {own[0].skipped}")

    def build(self, project: ProjectState, backend: LocalBackend) -> Planned:
        """Add code for the archs that the check did not cover."""
        backend.machine()
        plan = backend.plan()
        self._require_unchanged()
        plan["chosen"] = {
            name: (
                [variant["name"] for variant in variants],
                list(range(len(plan["targets"][name]["cases"]))),
            )
            for name, variants in self.variants.items()
        }
        planned = pipeline.carry_out(project, backend, deliver=lambda run, finished, last: None)
        for shipped in self.artifacts.values():
            variants = plan["targets"][shipped.target]["kernels"]
            artifact = next(v for v in variants if v["name"] == shipped.variant["name"])["artifacts"][
                shipped.name
            ]
            if failure := outputs.failure(backend.builds, artifact):
                outcome = Outcome(status=failure.status)
                raise NotPassed(f"{shipped.title} cannot be built for all archs: {failure.message}", outcome)
            if not shipped.skipped.startswith("exceeds") or shipped.passed:
                self._take(backend.builds, plan, shipped)
        self._require_unchanged()
        return planned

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
