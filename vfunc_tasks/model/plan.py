"""The plan: a manifest with its sweeps expanded and its command lines rendered, as JSON.

A plan is cached, and sent to remotes. It has targets; a target has cases and variants; a variant has the
artifacts that are built for it, and a job for each case.
"""

from typing import Any, Literal, NotRequired, TypedDict

from .expressions import Tree
from .winners import Won

Value = bool | int | float | str
Values = dict[str, Value]
CaseSet = Literal["test", "bench"]
Role = Literal["in", "out", "inout", "zeroed", "scratch", "scalar", "stream"]
# `build` compiles for every arch, `gpu` for the one that the GPU runs, and `cpu` for the emulator.
Mode = Literal["build", "gpu", "cpu"]


class Parameter(TypedDict):
    """One entry of a declared harness's signature. Only buffers have a shape and strides."""

    name: str
    role: Role
    dtype: str
    shape: NotRequired[list[Tree]]
    strides: NotRequired[list[Tree] | None]
    fill: Tree | None  # the distribution of an input's values
    fixed: bool  # it keeps its contents throughout a case
    unordered: bool  # its elements may be shuffled to make new inputs
    rtol: float | None
    atol: float | None
    param: NotRequired[bool]  # a scalar for which a variant's param takes the place of the case's value
    struct: NotRequired[str]  # compiled code gets it as a field of this struct


class Tolerance(TypedDict):
    """Each is one number, or a table by output."""

    rtol: float | dict[str, float] | None
    atol: float | dict[str, float] | None


class TensorSpec(Tolerance):
    """What a tensor harness says of the parameters, which are known only once its functions have run."""

    fixed: list[str]
    phase: Literal["forward", "backward"] | None  # None unless gradients are checked


class ProblemSpec(TypedDict):
    """A public problem, whose code takes the place of a harness's functions."""

    format: str  # its module in runtime/problems/
    site: str
    files: list[str]  # the first has the reference
    score: str  # `last`, `mean` or `geom` of the bench cases, or `speed-up`; empty if the site has none
    settable: list[str]  # by `--param`
    params: NotRequired[Values]  # the case's values that differ from the problem's own
    modules: NotRequired[dict[str, str]]  # the files that its code and a solution's import, by module name
    gpus: NotRequired[list[str]]  # the models that it is meant for
    skip: NotRequired[str]  # why none of its cases can run


class SurveyedArgument(TypedDict):
    name: str
    role: Role
    dtype: str
    rank: int


class SurveyedTest(TypedDict):
    arguments: list[SurveyedArgument]
    scalars: Values


class Survey(TypedDict):
    """What running a LeetGPU challenge tells of its tests."""

    tests: list[SurveyedTest]
    rtol: float
    atol: float
    takes_pointers: bool  # False if an argument is a Python object


class Harness(TypedDict):
    """A declared harness in one case. Functions are named as `FILE:NAME` or `kernel:NAME`."""

    parameters: list[Parameter]
    generator: str | None
    reference: str | None
    check: str | None
    arrays: str
    reference_on: str
    flops: Tree | None
    bytes: Tree | None
    tensors: NotRequired[TensorSpec]  # in place of `parameters`
    problem: NotRequired[ProblemSpec]


class Case(TypedDict):
    label: str
    name: str | None
    values: Values
    sets: list[CaseSet]
    harness: Harness | None  # None if the target's kernels are programs
    hidden: NotRequired[int]  # its number among the cases of `grade --hidden`


class ProgramSpec(TypedDict):
    """How a program is run in one case, and what counts as a pass."""

    args: list[str]
    env: dict[str, str]
    data: dict[str, str]  # the project's files, by their names in the program's working folder
    outputs: list[str]
    expect: str | None
    skip_exit: list[int]
    timed: str | None


class Job(TypedDict, total=False):
    """What one variant does in one case. If a `requires` rules the case out, it has no artifact."""

    artifact: str
    values: Values  # of its defines and params
    arguments: Values  # those params that are scalars of the signature
    compiled_in: list[str]  # the case values that the artifact is built for, if there are any
    program: ProgramSpec
    skip: str
    # For a kernel with `tune = true`.
    name: str  # of the variant that is used in this case
    tuned_code: str  # the `code` of its winner, which may be empty; absent if no winner is used


class ArtifactBase(TypedDict):
    name: str
    stem: str  # the path of its files in build/, without a suffix
    path: NotRequired[str]  # where a program is placed
    steps: list[str]  # the first one's output is the artifact
    nvcc_checks: list[str]  # compiles that must pass, though their output is not run
    listings: dict[str, str]  # for `--emit`: the path of each, and the step that makes its PTX or cubin
    libs: list[str]
    library_folders: list[str]
    deps: dict[str, list[str]]  # by dep: the folders of it that are searched
    cannot_run: NotRequired[str]  # why it cannot run here; it is then compiled but not linked


class LinkedArtifact(ArtifactBase):
    """A program, or a library that a declared harness calls."""

    kind: Literal["program", "library"]


class ModuleArtifact(ArtifactBase):
    """A cubin or PTX file, whose kernel vfunc launches."""

    kind: Literal["module"]
    entry: NotRequired[str]  # absent if the kernel's symbol is read from the compiled file
    file: NotRequired[str]  # a cubin of the project's, which needs no step


class PythonArtifact(ArtifactBase):
    """A function that a declared harness calls (`python`), or a whole program (`script`)."""

    kind: Literal["python", "script"]
    file: str
    entry: str | None
    setup: str | None
    slow: list[str]  # modules that are worth importing ahead of time
    packages: list[str]
    imports: list[str]
    module_folders: list[str]
    generated: dict[str, str]  # by path below build/: its files, if they were given as text


class ExtensionArtifact(ArtifactBase):
    """A torch extension: a library whose entry takes tensors, and is called from Python."""

    kind: Literal["extension"]
    entry: str


class ExtensionOrder(TypedDict):
    """An extension that a Python kernel asks of `torch.utils.cpp_extension` while it runs."""

    key: str  # tells it from the kernel's other extensions, wherever its files are
    name: str
    files: list[str]
    texts: dict[str, str]  # the sources of `load_inline`, by file name
    cuda_flags: list[str]
    host_flags: list[str]
    link_flags: list[str]
    include: list[str]


class UnavailableArtifact(ArtifactBase):
    """An artifact that the planner already knows cannot be built."""

    kind: Literal["unavailable"]
    status: Literal["skipped", "build_failed", "error"]
    message: str


Artifact = LinkedArtifact | ModuleArtifact | PythonArtifact | ExtensionArtifact | UnavailableArtifact


class LaunchSpec(TypedDict):
    grid: list[Tree]
    block: list[Tree]
    shared_bytes: list[Tree]
    cluster: NotRequired[list[Tree]]


class Tunable(TypedDict):
    """What a winner, and the memory of a search, depend on."""

    used: bool  # it has `tune = true`
    settings: str  # a digest of those that are a part of a winner's `code`
    tables: str  # a digest of all that could change a verdict or a time
    driver: list[str]
    files: list[str]
    folders: list[str]  # in which its headers or modules are looked for


class Variant(TypedDict):
    """A kernel with one value for each of its swept defines and params.

    A kernel with `tune = true` is one of these too, but each of its jobs may be of another variant.
    """

    name: str  # such as `tiled[TILE=32]`
    base: str  # the kernel's name
    choices: dict[str, str]  # the value of each swept define and param
    swept: bool  # the kernel has other variants
    listed: bool  # False for a reference kernel that the target does not list
    files: list[str]
    launch: LaunchSpec | None  # if vfunc launches it
    conditions: dict[str, Tree]  # its `requires`, by their texts
    has_setup: bool
    artifacts: dict[str, Artifact]  # several, if a case's values reach the compiler
    jobs: list[Job]
    params: list[str]  # the names of those values that are no defines
    tunable: NotRequired[Tunable]  # if it stands for a whole space
    # With `Selection.every_winner`: what `winners.choose` needs. `won` is empty for a default variant.
    won: NotRequired[list[Won]]
    default: NotRequired[bool]  # it is the first valid variant in one of the cases
    tolerance: NotRequired[Tolerance]  # if it has its own
    is_reference: NotRequired[bool]  # it is the harness's Python reference, timed as the baseline


class ProfileSpec(TypedDict):
    name: str
    tool: Literal["ncu", "nsys"]
    set: str | None
    args: list[str]
    kernel_regex: str | None
    nvtx_range: str | None
    cases: list[str]


class Target(TypedDict):
    dir: str
    harness: Literal["none", "driver", "declared"]
    baseline: str | None
    reference: str | None  # a variant whose outputs count as right
    backward: str | None  # the target that computes its gradients
    formulas: dict[str, Tree]  # of the values that all cases compute in the same way
    timeout: float | None
    gpu_type: str | None
    data: list[str]
    profiles: list[ProfileSpec]
    cases: list[Case]
    kernels: list[Variant]


class Dep(TypedDict):
    git: str | None
    rev: str | None
    path: str | None
    package: str | None
    include: list[str]
    declared: bool  # False if a built-in framework brought it


class PythonSpec(TypedDict):
    interpreter: str | None
    packages: list[str]


class SpeedScale(TypedDict):
    zero: float
    full: float
    unit: str


RubricStep = Literal["test", "sanitize", "profile", "bench"]
# What a rubric can ask a kernel to use or to do without.
Feature = Literal[
    "shared",
    "constant",
    "atomics",
    "shuffles",
    "tensor_cores",
    "inline_ptx",
    "thrust",
    "cub",
    "cutlass",
    "cublas",
    "cudnn",
    "cufft",
    "curand",
    "cusolver",
    "cusparse",
]


class Rules(TypedDict):
    min_threads: int
    uses: list[Feature]
    forbids: list[Feature]
    kernels: list[str]  # those of the item's kernels that the rules are for


class RubricItem(TypedDict):
    name: str
    target: str
    step: RubricStep
    points: float
    per_case: bool
    speed: SpeedScale | None
    at_most: dict[str, float]  # by the kind of counter
    rules: Rules
    kernels: list[str]
    cases: list[int]
    checks: list[int]  # the cases that a kernel must pass before its speed or its counters count


class RubricPart(TypedDict):
    """The sources of one kernel or driver."""

    target: str
    kernel: str  # empty for a driver
    files: list[str]
    front: list[str]  # headers that are included first
    folders: list[str]
    own: bool  # the student writes it


class Rubric(TypedDict):
    submit: list[str]
    scored: bool
    items: list[RubricItem]
    parts: list[RubricPart]
    fixed: list[str]  # files that a submission never replaces


class Submission(TypedDict):
    """A student's files in a copy of the project."""

    files: list[str]
    shown: list[str]  # the teacher's files that it may read
    confined: bool
    round: str  # changes when a class is graded afresh


# By target: the names of variants, and the indexes of cases.
Choice = dict[str, tuple[list[str], list[int]]]


class Plan(TypedDict):
    name: str | None
    version: str | None
    python: PythonSpec
    deps: dict[str, Dep]
    targets: dict[str, Target]
    steps: dict[str, list[Any]]  # by name: the fields of each `Step`
    grading: NotRequired[Rubric]
    files: list[str]  # those that the command line names
    alone: bool  # they are run by themselves, not as kernels of the manifest
    chosen: NotRequired[Choice]  # replaces the request's selectors
    submission: NotRequired[Submission]


def artifacts_of(plan: Plan) -> list[Artifact]:
    variants = (variant for target in plan["targets"].values() for variant in target["kernels"])
    return [artifact for variant in variants for artifact in variant["artifacts"].values()]


def function_files(harness: Harness) -> list[str]:
    """The Python files of a harness's reference, check and generator."""
    if "problem" in harness:
        return harness["problem"]["files"]
    names = harness["reference"], harness["check"], harness["generator"]
    return [name.rpartition(":")[0] for name in names if name and not name.startswith("kernel:")]
