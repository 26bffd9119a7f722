"""What every kind of kernel is given, and the fields that every artifact has."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from ...manifest.model import Framework
from ...model.build_paths import program_path
from ...model.plan import Artifact, ArtifactBase, Values
from ...model.step import Step, library_folders
from ..context import Context, Tree
from ..harnesses import Entry
from ..settings import Settings


class Part(NamedTuple):
    """The files of a kernel or of a driver, and how they are compiled."""

    files: list[str]
    generated: dict[str, str]  # by path: the source of a kernel that was given as text
    folders: list[str]  # the project's folders in which its headers or modules are looked for
    framework_name: str
    framework: Framework
    settings: Settings
    values: Values  # of its defines and params
    compiler: Literal["nvcc", "nvrtc"] = "nvcc"


class Build(NamedTuple):
    """One artifact to plan: a variant of a kernel, with the case values that reach the compiler."""

    target: str
    name: str
    kernel: Part
    driver: Part | None
    entry: Entry | None  # None unless the harness is declared
    context: Context
    tree: Tree
    steps: dict[str, Step]  # the whole plan's, to which the artifact's are added
    driver_steps: dict[tuple[str, ...], str]  # by command line: the compiles that the target's kernels share
    is_extension: bool = False  # it is compiled against torch

    def base(
        self, steps: Sequence[str] = (), listings: Mapping[str, str] = {}, cannot_run: str = ""
    ) -> ArtifactBase:
        """If the kernel cannot run here, its steps become checks, so that compile errors are still found."""
        settings = self.kernel.settings
        deps = settings.deps | (self.driver.settings.deps if self.driver else {})
        fields: ArtifactBase = {
            "name": self.name,
            "stem": program_path(self.target, self.name),
            "steps": list(steps),
            "nvcc_checks": [],
            "listings": dict(listings),
            "libs": settings.libs,
            "library_folders": library_folders(settings.link_flags),
            "deps": {name: folders for name, folders in deps.items() if folders[0].startswith("${")},
        }
        if cannot_run:
            fields |= {"cannot_run": cannot_run, "nvcc_checks": list(steps), "steps": []}
        return fields

    def unavailable(self, status: Literal["skipped", "error"], message: str) -> Artifact:
        return {**self.base(), "kind": "unavailable", "status": status, "message": message}
