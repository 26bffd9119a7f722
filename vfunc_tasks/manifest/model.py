"""The manifest's tables and keys. Descriptions and docstrings go into the JSON schema, for editors."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from . import fields as f

FORMAT = 1


def key(description: str, default: Any = None, **limits: Any) -> Any:
    return Field(default, description=description, **limits)


class Table(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)


class BuildSettings(Table):
    archs: f.Archs | None = key(
        'GPU archs to compile for, such as "sm_90a". "compute_80" embeds PTX. The default, "native", is the '
        "GPU at hand, or sm_80 without one. The innermost list wins."
    )
    std: f.Std | None = key('The C++ standard. The default is "c++20", or "c++17" before CUDA 12.')
    flags: f.Flags = key("nvcc options for compiling, added to `-O3 -lineinfo`. They may hold `{{ R }}`.", [])
    defines: f.SweepTables = key(
        "Macros. A list of values or of tables sweeps; text may use case values as `{{ n }}`.", {}
    )
    include: f.Paths = key("Folders to search for headers.", [])
    preinclude: f.Paths = key("Headers to include before each source.", [])
    libs: f.Libraries = key('Libraries to link, such as "cublas". Without one the kernel is skipped.', [])
    link_flags: f.Flags = key("nvcc options for linking.", [])
    rdc: bool | None = key("Compile relocatable device code, for device calls between files.")
    deps: f.Texts = key("Names of `[deps]` tables whose headers or modules to use.", [])


class Project(BuildSettings):
    """The project's name, and build settings for all of it."""

    name: str | None = key("Shown in listings. The default is the folder's name.")
    version: str | None = key("Of an exported wheel. The default is 0+ and a digest of its contents.")


class Kernel(BuildSettings):
    """One implementation: a bare __global__ function, a host launcher, or a whole program."""

    source: f.Paths = key("A path, glob or list: .cu, .cpp, a header, .py, .ptx or .cubin.", ...)
    entry: f.Code | None = key('Overrides the harness\'s. May be an instance: "sgemm<{{ BM }}, {{ BN }}>".')
    grid: f.Expressions | None = key("1 to 3 expressions. With `block`, vfunc launches the entry itself.")
    block: f.Expressions | None = key("1 to 3 expressions: the threads of a block.")
    shared_bytes: f.Expression | None = key("An expression: dynamic shared memory for each block.")
    cluster: f.Expressions | None = key("1 to 3 expressions: the blocks of a cluster, on sm_90 and later.")
    rtol: f.Tolerance | None = key("Replaces the harness's, for this kernel alone.")
    atol: f.Tolerance | None = key("Replaces the harness's, for this kernel alone.")
    params: f.SweepTables = key(
        "Swept like `defines`, but for `entry`, `flags`, expressions, scalar arguments and Python keywords.",
        {},
    )
    tune: bool = key("The sweep is a space for `vfunc tune` to search. Other commands use its winner.", False)
    where: f.Expressions = key('Expressions that prune the sweep, such as "BM * BN <= 4096".', [])
    requires: f.Expressions = key('Cases for which this is false are skipped: "m % BM == 0".', [])
    setup: f.Code | None = key(
        "A host function called once per case, untimed. `entry` gets its result first."
    )
    compiler: Literal["nvcc", "nvrtc"] = key(
        "NVRTC compiles faster, to other machine code. It needs a kernel that vfunc launches.", "nvcc"
    )
    framework: str | None = key(
        "cuda, cute, cutlass, triton, cute_dsl, quack, or a `[frameworks]` table. Default: detected."
    )


class Harness(BuildSettings):
    """How kernels are run: by your driver (`source`), or by vfunc, with a `signature` or with tensors."""

    source: f.Paths = key("Your driver, with main(). It is compiled once and linked with each kernel.", [])
    entry: f.Code | None = key("The function that each kernel defines. The default is the harness's name.")
    signature: f.Signature | None = key(
        'The entry\'s parameters: "a: in f32[m, k]", "n: i32", "s: stream", "p: {x: i32, y: i32}". Roles: '
        "in, out, zeroed, inout, scratch. Types: bool, i8 to i64, u8 to u64, f16, bf16, f32, f64, f8e4m3, "
        "f8e5m2, c64, c128, or a case value."
    )
    inputs: f.Inputs = key(
        'For each buffer "normal(0, 1)", "uniform(0, 1)", "integers(0, n)" or "zeros"; or one '
        '"gen.py:function" that returns buffers and derived scalars by name. Without a `signature`, it '
        "returns the reference's arguments.",
        {},
    )
    fixed: f.Texts = key(
        "Inputs that keep their contents throughout a case, so that `setup` may read them. The others "
        "change from launch to launch.",
        [],
    )
    reference: f.Reference | None = key('"file.py:function" that returns the outputs, or "kernel:NAME".')
    check: f.Function | None = key('Instead of `reference`: "file.py:function", given inputs and outputs.')
    backward: bool = key("Without a `signature`: check and time the gradients too.", False)
    arrays: Literal["numpy", "torch"] = key("What `reference` and `check` receive.", "numpy")
    reference_on: Literal["cpu", "gpu"] = key(
        "Where inputs are made, the reference runs and outputs are compared. On the GPU, or on the CPU where "
        "there is none, the functions get torch tensors.",
        "cpu",
    )
    rtol: f.Tolerance | None = key("Relative tolerance, or a table by output. The default follows the type.")
    atol: f.Tolerance | None = key("Absolute tolerance. The default is `rtol` times the mean expected size.")
    flops: f.Expression | None = key("An expression: the operations that one launch performs.")
    bytes: f.Expression | None = key("An expression: the bytes that one launch moves. Default: the buffers'.")


class Target(BuildSettings):
    """Kernels, the harness that runs them, and the cases to run."""

    kernels: f.Paths = key("Names of `[kernels]` tables, or paths and globs of files.", ...)
    harness: str | None = key("The name of a `[harnesses]` table. Without one, kernels are whole programs.")
    problem: f.Path | None = key(
        "A problem of LeetGPU, GPU MODE, KernelBench or SOL-ExecBench, in place of a harness and cases."
    )
    baseline: str | None = key('The kernel against which speed is given, or "reference".')
    backward: str | None = key("The target that computes this one's gradients when it is a torch operator.")
    test: f.Cases = key("Cases for `vfunc test`: tables of values with an optional `name`. Lists sweep.", [])
    bench: f.Cases = key(
        "Cases for `vfunc bench`. Without them it uses the `test` cases, and the reverse.", []
    )
    dir: f.Path = key("The base of this target's paths. From inside it, the target is the default.", ".")
    timeout: float | None = key("Seconds for each case. The default is 60.", gt=0, le=86400)
    gpu_type: str | None = key("The pool for remote runs. Local runs ignore it.")
    args: f.Templates = key('For programs: arguments, such as "--size={{ n }}".', [])
    env: dict[f.Identifier, f.Template] = key("For programs: environment variables.", {})
    data: f.Templates = key(
        "Files, folders or globs: for a program's working folder, or for a reference on a remote.",
        [],
    )
    outputs: f.Outputs = key("For programs: files or globs kept from the working folder.", [])
    expect: f.Code | None = key(
        "For programs: a regular expression for the output; a template over the case."
    )
    skip_exit: f.ExitCodes = key('For programs: exit codes that mean "skipped".', [])
    timed: f.Pattern | None = key("For programs: a regular expression for the kernel names that count.")
    profiles: f.Texts = key("Names of `[profiles]` tables.", [])


class Profile(Table):
    """How `vfunc profile` runs a profiler."""

    tool: Literal["ncu", "nsys"] = key("Nsight Compute or Nsight Systems.", "ncu")
    set: str | None = key('Nsight Compute\'s section set, such as "full". Default: what the summary needs.')
    args: f.Texts = key("More arguments for the tool.", [])
    kernel_regex: f.Pattern | None = key("Which kernels to capture, by function name.")
    nvtx_range: str | None = key("Capture only inside this NVTX range.")
    cases: f.Texts = key("The cases to profile, by name or label. Default: the bench cases.", [])


class Dep(Table):
    """Outside code: from git, a folder, or an installed wheel."""

    git: f.Address | None = key("A repository. It is fetched once, and vfunc.lock pins the commit.")
    rev: f.Revision | None = key("With `git`: a commit, tag or branch.")
    path: f.Path | None = key("A folder.")
    package: f.Package | None = key("An installed Python package.")
    include: f.Paths = key(
        "Its folders of headers or modules. Default: its top; for a package, NAME/include.",
        [],
    )


class Framework(BuildSettings):
    """A kind of kernel: how to recognise it, the build settings that it adds, and perhaps its compiler."""

    includes: f.Texts = key(
        'A source that includes a header starting with one of these is of it: "cute/".', []
    )
    imports: f.Texts = key("A Python file that imports one of these modules is of it.", [])
    folders: f.Texts = key("Failing those, a source in a folder of one of these names is of it.", [])
    suffixes: f.Suffixes = key("Sources that only `command` can compile.", [])
    packages: f.Requirements = key("Python packages that its kernels need.", [])
    emulated: bool = key("Whether its kernels can run on the CPU.", True)
    command: f.Command = key(
        "Instead of nvcc, argument by argument, with {{ source }}, {{ output }}, {{ depfile }}, {{ arch }}, "
        "{{ std }}, and the lists {{ defines }}, {{ includes }}, {{ flags }} and {{ nvcc }}.",
        [],
    )
    produces: Literal["object", "ptx", "cubin"] = key("What `command` writes.", "object")


class Python(Table):
    """The Python that runs the project's kernels and references."""

    interpreter: str | None = key("A program or a virtual environment. Default: the active environment.")
    packages: f.Requirements = key("What Python kernels need, as for pip. Without them they are skipped.", [])


class Speed(Table):
    """A straight line from no points at `zero` to all of them at `full`."""

    zero: float = key("At this speed or below, no points.", ..., ge=0, allow_inf_nan=False)
    full: float = key("At this speed or above, all points.", ..., gt=0, allow_inf_nan=False)
    unit: Literal["baseline", "GB/s", "TB/s", "GFLOP/s", "TFLOP/s"] = key(
        "Multiples of the baseline's speed, or a rate from the harness's `bytes` or `flops`.", "baseline"
    )


class Rules(Table):
    """How the answer must be computed. A kernel that breaks a rule earns nothing for the item."""

    min_threads: int = key("Some launch must have this many threads. 0 allows no launch at all.", 1, ge=0)
    uses: f.Features = key("What the launched kernels must use.", [])
    forbids: f.Features = key("What they must not use.", [])


_LIMIT = {"ge": 1, "allow_inf_nan": False}


class Limits(Table):
    """The most that each kind of access may cost, in multiples of its ideal."""

    global_load: float | None = key("Sectors that are read from global memory.", **_LIMIT)
    global_store: float | None = key("Sectors that are written to global memory.", **_LIMIT)
    shared_load: float | None = key("Wavefronts that read shared memory.", **_LIMIT)
    shared_store: float | None = key("Wavefronts that write shared memory.", **_LIMIT)
    branch: float | None = key("Paths that warps take at branches.", **_LIMIT)


class Item(Table):
    """One line of the rubric."""

    name: str = key("Shown to students, and the title of its column.", ..., min_length=1, max_length=200)
    target: str = key("The name of a `[targets]` table.", ...)
    step: Literal["test", "sanitize", "profile", "bench"] = key("The command whose results are scored.", ...)
    points: float = key("What it is worth.", ..., ge=0, le=1e6)
    kernel: f.Texts = key("Default: the target's kernels that are in `submit`.", [])
    cases: f.Texts = key("By name, label or `KEY=VALUE`. Default: all of the step's.", [])
    per_case: bool = key("Each case earns its share, instead of all or nothing.", False)
    speed: Speed | None = key("For `bench`: a scale such as `{ zero = 0.2, full = 0.9 }`.")
    at_most: Limits | None = key("For `profile`: limits such as `{ global_store = 1.25 }`.")
    rules: Rules | None = key('Such as `{ min_threads = 256, uses = ["shared"], forbids = ["thrust"] }`.')


class Grading(Table):
    """What students hand in, and how `vfunc grade` scores it."""

    submit: f.Outputs = key("The files, or globs, that are taken from a submission.", [])
    items: list[Item] = key("The rubric. Without one, test, sanitize and bench must pass.", [])


class HiddenCases(Table):
    test: f.Cases = key("More cases for `test` and `sanitize` items.", [])
    bench: f.Cases = key("More cases for `bench` and `profile` items.", [])


class Hidden(Table):
    """The file of `vfunc grade --hidden`."""

    format: int = key("The version of the manifest's format.", FORMAT, ge=1, le=FORMAT)
    targets: dict[f.Name, HiddenCases] = key("Cases by target.", {})


class Manifest(Table):
    """A vfunc project: kernels, the harnesses that run them, and targets that join the two."""

    model_config = ConfigDict(title="vfunc.toml")

    format: int = key("The version of the manifest's format.", FORMAT, ge=1, le=FORMAT)
    project: Project = Field(default_factory=Project, description="The name, and settings for everything.")
    kernels: dict[f.Name, Kernel] = key("Kernels by name.", {})
    harnesses: dict[f.Name, Harness] = key("Harnesses by name.", {})
    targets: dict[f.Name, Target] = key("Targets by name.", {})
    profiles: dict[f.Name, Profile] = key("Profiler settings by name.", {})
    deps: dict[f.Name, Dep] = key("Outside code by name.", {})
    frameworks: dict[f.Name, Framework] = key("Further frameworks by name.", {})
    python: Python = Field(default_factory=Python, description="The interpreter and its packages.")
    grading: Grading = Field(default_factory=Grading, description="What is handed in, and the rubric.")


TABLES: dict[str, type[Table]] = {
    "project": Project,
    "kernels": Kernel,
    "harnesses": Harness,
    "targets": Target,
    "profiles": Profile,
    "deps": Dep,
    "frameworks": Framework,
    "python": Python,
    "grading": Grading,
    "grading.items": Item,
    "grading.items.speed": Speed,
    "grading.items.at_most": Limits,
    "grading.items.rules": Rules,
}
