"""The work that a request asks for, before it is known what is cached or which backend does it."""

import contextlib
from typing import NamedTuple

from ..model import layout
from ..model.commands import Command
from ..model.events import StepName
from ..model.expressions import ExpressionError
from ..model.plan import Artifact, Case, Job, ProfileSpec, Target, Variant
from ..model.request import Request
from .project.selection import TargetSelection, profiles_for


class KernelCase(NamedTuple):
    """One variant in one case."""

    name: str
    variant: Variant
    job: Job
    artifact: Artifact | None  # None if the job is skipped

    @classmethod
    def of(cls, variant: Variant, case: int) -> "KernelCase":
        job = variant["jobs"][case]
        return cls(
            job.get("name", variant["name"]), variant, job, variant["artifacts"].get(job.get("artifact", ""))
        )

    @property
    def built(self) -> Artifact:
        """The artifact of a kernel that is known to have one."""
        assert self.artifact
        return self.artifact

    @property
    def launch(self) -> object:
        """What decides how the kernel is called, besides its code. None if the case alone decides that."""
        artifact = self.built
        if not (self.variant["launch"] or artifact["kind"] in ("python", "script", "extension")):
            return self.job.get("arguments")
        return [self.variant["launch"], self.job["values"], artifact.get("entry"), artifact.get("setup")]

    def geometry(self, case: Case) -> list[int] | None:
        """Its grid, block and dynamic shared bytes, if vfunc launches it and needs no generator to tell."""
        with contextlib.suppress(ExpressionError):
            if launch := self.variant["launch"]:
                return layout.geometry(launch, case["values"] | self.job["values"])
        return None

    def launch_in(self, run: "CaseRun") -> object:
        """For rough times, this is equal for variants whose values differ but lead to the same launch."""
        if run.command.rough and (sizes := self.geometry(run.case)):
            return [sizes, self.job.get("arguments"), self.built.get("entry")]
        return self.launch


class CaseRun(NamedTuple):
    """The kernels of one target that run together in one case. A build covers all selected cases at once."""

    command: Command
    target_name: str
    target: Target
    indexes: list[int]  # of its cases in the target
    kernels: list[KernelCase]  # in the manifest's order; when timing, the baseline is among them
    reference: KernelCase | None = None
    baseline: KernelCase | None = None
    profiles: list[ProfileSpec] | None = None
    timeout: float | None = None

    @property
    def name(self) -> str:
        return f"{self.target_name}: case {self.indexes[0]}"

    @property
    def case(self) -> Case:
        return self.target["cases"][self.indexes[0]]

    @property
    def timing(self) -> bool:
        return self.command.tool == "time"

    def with_companions(self, kernel: KernelCase) -> list[KernelCase]:
        """The kernel, and those whose code can change its result."""
        return [each for each in (kernel, self.reference, self.baseline) if each and each.artifact]

    def artifacts(self) -> list[Artifact]:
        return [each.artifact for each in (*self.kernels, self.reference) if each and each.artifact]

    def label(self, kernel: KernelCase) -> str:
        """Names the kernel and case in a project's memory."""
        return f"{self.target_name}/{kernel.name} {self.case['label']}"

    def step(self, kernel: KernelCase, kind: str) -> StepName:
        if not self.command.tool:
            return StepName(kind="compile", target=self.target_name, kernel=kernel.name)
        values, label = self.case["values"], self.case["label"]
        return StepName(kind=kind, target=self.target_name, kernel=kernel.name, case=values, case_label=label)


def case_runs(selected: TargetSelection, command: Command, request: Request) -> list[CaseRun]:
    if not command.tool:
        return [CaseRun(command, selected.name, selected.target, selected.cases, _to_build(selected))]
    return [_case_run(selected, command, request, index) for index in selected.cases]


def _to_build(selected: TargetSelection) -> list[KernelCase]:
    """One for each artifact, under the artifact's name."""
    kernels: dict[str, KernelCase] = {}
    for variant in selected.variants:
        in_cases = [KernelCase.of(variant, index) for index in selected.cases]
        built = [kernel._replace(name=kernel.built["name"]) for kernel in in_cases if kernel.artifact]
        for kernel in built or in_cases[:1]:
            kernels.setdefault(kernel.name, kernel)
    return list(kernels.values())


def _case_run(selected: TargetSelection, command: Command, request: Request, index: int) -> CaseRun:
    target = selected.target
    baseline = target["baseline"] if command.tool == "time" else None
    wanted = {baseline, *(variant["name"] for variant in selected.variants)}
    kernels = {
        variant["name"]: KernelCase.of(variant, index)
        for variant in target["kernels"]
        if variant["name"] in wanted or variant["name"] == target["reference"]
    }
    # A tuned kernel's winner may also be named as a variant, and is then run once.
    to_run = {kernel.name: kernel for name, kernel in reversed(kernels.items()) if name in wanted}
    return CaseRun(
        command,
        selected.name,
        target,
        [index],
        list(reversed(to_run.values())),
        reference=kernels.get(target["reference"] or ""),
        baseline=kernels.get(baseline or ""),
        profiles=profiles_for(target, target["cases"][index], named=bool(request.selection.cases)),
        timeout=request.run.timeout or target["timeout"],
    )
