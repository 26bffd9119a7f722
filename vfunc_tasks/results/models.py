"""The documents that `--json` prints, and the objects that `Project` yields. Absent fields are None."""

from typing import TYPE_CHECKING, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from ..model.commands import COMMANDS
from ..model.events import StepStatus
from ..model.plan import Values
from ..model.results import CounterKind, Status

if TYPE_CHECKING:
    StepKind = str
    KeptCommand = str
else:
    StepKind = Literal["compile", "link", *(name for name, command in COMMANDS.items() if command.tool)]
    KeptCommand = Literal[*(name for name, command in COMMANDS.items() if command.history)]


def about(description: str, default: Any = None) -> Any:
    return Field(default, description=description)


class Model(BaseModel):
    model_config = ConfigDict(frozen=True)


class Step(Model):
    """One piece of work, done or found in the cache."""

    kind: StepKind
    target: str | None = about("Absent for vfunc's own parts.")
    kernel: str | None = about("Absent for a driver, which all kernels share.")
    status: StepStatus
    reason: str = about("What changed since the step was last done here; or `unchanged`.", ...)
    seconds: float
    source: str | None = about("The file that is compiled.")
    revision: str | None = about("The git revision, if the step builds the kernel for `--against`.")
    archs: list[str] | None = None
    case: Values | None = None
    case_label: str | None = None
    command: str | None = about("The command line, for a shell in the project's root.")
    output: str | None = about("The tool's messages. A cache hit repeats them.")
    submission: str | None = about("From `grade`: the submission's name.")
    on: str | None = about("With `--on a,b`: the backend on which it ran.")


class Progress(Model):
    """What `Project` tells its `progress` function: a step has started, or has got further."""

    kind: str = about("`compile`, `link`, or the command that runs a kernel.", ...)
    status: Literal["started", "measured"] | StepStatus = about(
        "A timing is `measured` before it is `ran` or `failed`, since it waits to be ranked.", ...
    )
    target: str | None = None
    kernel: str | None = None
    case: Values | None = None
    case_label: str | None = None
    on: str | None = None
    reason: str | None = None
    seconds: float | None = None
    output: str | None = None


class Launch(Model):
    """The GPU operations of one name within a timed call."""

    name: str = about("A kernel, `[memcpy]` or `[memset]`.", ...)
    count: int
    median_us: float = about("The median time of all of them together.", ...)
    registers: int | None = None
    spill_bytes: int | None = None
    shared_bytes: int | None = about("Static shared memory.")


class Finding(Model):
    """A fault that the emulator or compute-sanitizer found in a kernel."""

    kind: str = about("Such as `out-of-bounds` or `barrier`.", ...)
    message: str
    file: str | None = None
    line: int | None = None
    kernel: str | None = None
    block: list[int] | None = None
    thread: list[int] | None = None
    tool: str | None = about("memcheck, racecheck, initcheck or synccheck, as compute-sanitizer names them.")
    count: int | None = about("How often it was reported; `block` and `thread` are the first report's.")


class Diagnostic(Model):
    """One error that kept a kernel from being built."""

    file: str | None = about("Relative to the project. A kernel that was given as text has its own name.")
    line: int | None = about("Absent if no line is to blame, as for a linker's error.")
    message: str


class Comparison(Model):
    """A comparison of this kernel with another, whose samples were interleaved with its own."""

    against: str = about("The baseline's name, `previous`, or a git revision.", ...)
    median_us: float = about("The other kernel's median time.", ...)
    call_us: float | None = about("The other's call time, if either has `delayed_by`. `speed` then uses it.")
    speed: float = about("The other's median divided by this one's: above 1 means this one is faster.", ...)
    low: float = about("The lower end of the interval for `speed`; `high` is the upper.", ...)
    high: float
    verdict: Literal["faster", "slower", "same"] | None = about("Absent if there were too few samples.")


class Stall(Model):
    reason: str = about("Nsight Compute's name, such as `long_scoreboard`.", ...)
    share: float = about("Its share of all the cycles that warps spent, from 0 to 1.", ...)
    meaning: str | None = None


class HotLine(Model):
    file: str
    line: int
    share: float = about("The line's share of what `hot_lines_by` names, from 0 to 1.", ...)
    text: str | None = None
    stall: str | None = about("The most common reason for stalls on this line.")


class Counter(Model):
    """What warps spent on one source line, for one kind of work. A sample is scaled to the whole grid."""

    file: str
    line: int
    kind: CounterKind
    requests: int = about("How often a warp did it. An atomic counts as a store.", ...)
    actual: int = about("Sectors for global memory, wavefronts for shared memory, paths for a branch.", ...)
    ideal: int = about("The same with perfect coalescing, no bank conflict and no divergence.", ...)


class CostlyLine(Model):
    """A row of `counters` that is well above its ideal, explained."""

    file: str
    line: int
    kind: CounterKind
    message: str = about("What the line does. It reads on from `FILE:LINE`.", ...)
    help: str
    lanes: list[int | None] | None = about(
        "Under emulation, the worst request: each lane's offset from a multiple of 128 bytes, or its path. "
        "Null for a lane that is idle."
    )
    bytes: int | None = about("How much each of those lanes accesses.")


class SourceLine(Model):
    file: str
    line: int
    text: str


class PreviousCounts(Model):
    counters: list[Counter]
    occupancy: float | None = None


class ProfiledLaunch(Model):
    """A profiler's findings for one kernel launch. Fields that it did not collect are absent."""

    name: str
    symbol: str | None = about("The mangled name.")
    duration_us: float | None = about("Measured under the profiler, so do not compare it with `bench`.")
    count: int | None = about("From Nsight Systems or the emulator: how many launches this is the total of.")
    bottleneck: str | None = about("What limits the kernel's speed, in a few words.")
    compute_percent: float | None = about("The busiest compute unit's throughput, in percent of its peak.")
    memory_percent: float | None = about("The busiest memory unit's throughput, in percent of its peak.")
    dram_percent: float | None = None
    occupancy_percent: float | None = about("The achieved occupancy.")
    theoretical_occupancy_percent: float | None = None
    occupancy_limit: str | None = about("What caps the theoretical occupancy.")
    registers: int | None = None
    grid: list[int] | None = None
    block: list[int] | None = None
    stalls: list[Stall] | None = None
    hot_lines: list[HotLine] | None = None
    hot_lines_by: Literal["samples", "instructions"] | None = about("What the hot lines are ranked by.")
    advice: list[str] | None = about("Advice from Nsight Compute's rules, the largest estimated gain first.")
    arch: str | None = about("From the emulator: the arch that the registers and the occupancy are for.")
    blocks_counted: int | None = about("From the emulator, if it sampled: how many of the grid's blocks ran.")
    dynamic_shared_bytes: int | None = None


class Profile(Model):
    name: str = about("The name of its table in the manifest, or `default`.", ...)
    tool: Literal["ncu", "nsys", "emulator"]
    path: str | None = about("The report, relative to the project.")
    launches: list[ProfiledLaunch]
    costly_lines: list[CostlyLine] | None = about("The most wasteful first.")
    source: list[SourceLine] | None = about("The lines that have counters, and those around them.")


class FailedVariant(Model):
    kernel: str
    cause: str = about("One of the keys of `counts`.", ...)
    message: str


class Search(Model):
    """How `tune` found a winner, over all runs on the present code."""

    combinations: int = about("The size of the space, before `where` and `requires`.", ...)
    complete: bool = about("Whether every valid variant was tried.", ...)
    counts: dict[str, int] = about(
        "The variants that were tried, by what became of them: `timed`, `dropped` (after a few launches), "
        "`same_code` (as another), `pruned` (by what the compiler said), `too_large`, or a failure's status.",
        ...,
    )
    failures: list[FailedVariant] = about("The first variant that failed for each cause.", ...)
    improved_at: list[int] = about("How many variants had been tried at each new best time.", ...)
    improved_to_us: list[float] = about("Those times. They are rough, unlike the result's own.", ...)
    importance: dict[str, float] = about("Each swept name's estimated share of the variation in time.", ...)
    vs_first: Comparison | None = about("Against the first valid variant, if that is another and passed.")


class Result(Model):
    """The result of one kernel in one case. From `build`, the result of building the kernel."""

    target: str
    kernel: str
    params: Values | None = about("The values of the variant's defines and params.")
    search: Search | None = about("From `tune`, whose results are the winners.")
    status: Status
    message: str | None = about("Why the kernel did not pass.")
    notes: list[str] = about("Things to know before trusting the result.", [])
    findings: list[Finding] | None = None
    diagnostics: list[Diagnostic] = about("With `build_failed`: each of the compiler's errors.", [])
    case: Values | None = None
    case_label: str | None = about("The case's name, or else its values.")
    device: str | None = about("The GPU's name, or `cpu` under emulation.")
    driver: str | None = None
    emulated: bool | None = None
    seed: int | None = about("The seed of the inputs, under a declared harness.")
    cached: bool | None = about("Whether this was observed in an earlier run.")
    observed_at: float | None = about("When the kernel ran, in seconds since 1970.")
    output: str | None = about("What it printed, up to 64 KiB.")
    exit_code: int | None = about("A program's exit code; negative for a signal.")
    path: str | None = about("The program, relative to the project.")
    files: list[str] | None = about("The kept `outputs`, or the files of `--emit`, relative to the project.")
    registers: int | None = about("The count of the kernel that took longest; from `build`, the highest.")
    spill_bytes: int | None = None
    shared_bytes: int | None = about("Static shared memory.")
    median_us: float | None = about("The median time for which the GPU worked on one call.")
    call_us: float | None = about("The median time from calling the entry until all of its work is done.")
    delayed_by: str | None = about(
        "The likely cause, if launching does not explain `call_us`, which rates, ranks and speeds then use."
    )
    mad_us: float | None = about("The samples' median absolute deviation.")
    margin_us: float | None = about("Half the width of a 95% interval for the median.")
    samples_us: list[float] | None = None
    settled: bool | None = about("Whether the median is known to within 1%, or 0.15 µs.")
    timer: Literal["cupti", "events"] | None = None
    l2: str | None = about("The state of L2 before each sample.")
    measure_seconds: float | None = about("The time spent warming up and sampling.")
    launches: list[Launch] | None = None
    flops_per_second: float | None = None
    flops_share_of_peak: float | None = None
    bytes_per_second: float | None = None
    bytes_share_of_peak: float | None = None
    baseline: str | None = None
    speed_vs_baseline: float | None = about("The baseline's median divided by this one's.")
    vs_baseline: Comparison | None = None
    vs_previous: Comparison | None = about(
        "Against the version before the last edit, or that of `--against`."
    )
    too_slow: bool | None = about("With `--fail-slower`: whether this result fails the run.")
    rank: int | None = about("Its place among a sweep's timed variants in this case; 1 is the fastest.")
    peak_flops_per_second: float | None = about("The device's peak for the inputs' type.")
    peak_bytes_per_second: float | None = None
    profiles: list[Profile] | None = None
    occupancy: float | None = about(
        "From `profile`: the theoretical occupancy of the busiest launch, 0 to 1."
    )
    counters: list[Counter] | None = about("From `profile`: a row for each source line and kind.")
    unchecked: bool | None = about("From `profile` on a CPU: it was too large for its answer to be checked.")
    previous_counts: PreviousCounts | None = about("Those of the last profile, if the kernel changed since.")
    step: Literal["test", "sanitize", "profile", "bench"] | None = about(
        "From `grade`: the step that was run."
    )
    submission: str | None = about("From `grade`: the submission's name.")
    on: str | None = about("With `--on a,b`: the backend on which it ran.")

    @property
    def ok(self) -> bool:
        return self.status == "passed"


class Observation(Result):
    """One line of a project's history."""

    format: Literal[1]
    command: KeptCommand
    code: str | None = about("A digest of the kernel's code: equal for two timings of one version.")
    commit: str | None = None
    dirty: bool | None = about("Whether tracked files differed from the commit.")


class GradedItem(Model):
    """One line of the rubric, scored."""

    name: str
    target: str
    step: Literal["test", "sanitize", "profile", "bench"]
    status: Literal["passed", "partial", "failed", "not_graded"]
    score: float | None = about("Absent if it is not graded.")
    max_score: float
    reasons: list[str] = about("For the student: why points were lost, or could not be judged.", [])


class Grade(Model):
    """The grade of one submission."""

    name: str = about(
        "The name of the submission's folder, or of its zip file without the suffix. "
        "For a platform's loose files, the student's name and id as the platform spells them.",
        ...,
    )
    id: str | None = about("The platform's id for the student or group, or else the same as `name`.")
    late: bool | None = about("Whether the download or the gradebook marks it as late.")
    score: float = about("The points earned on the items that were graded.", ...)
    max_score: float = about("The points that all items are worth.", ...)
    not_graded: float = about("The points of the items that could not be judged.", ...)
    items: list[GradedItem]
    notes: list[str] = about("Notes on the files that were taken from the submission.", [])


class Error(Model):
    """What stopped the command."""

    message: str
    help: str | None = None
    file: str | None = None
    line: int | None = None
    column: int | None = None


class CaseListing(Model):
    label: str
    values: Values


class TargetListing(Model):
    name: str
    harness: Literal["none", "driver", "declared"]
    baseline: str | None = None
    kernels: list[str]
    test: list[CaseListing]
    bench: list[CaseListing]


class Check(Model):
    """One thing that `doctor` looked at."""

    name: str
    ok: bool
    detail: str
    help: str | None = None


class CacheReport(Model):
    folder: str
    bytes: int
    limit_bytes: int
    files: int
    freed_bytes: int | None = None
    damaged: list[str] | None = None


class RemoteListing(Model):
    name: str
    address: str
    default: bool
    has_key: bool
    pool: str | None = None
    image: str | None = None
    allow_http: bool | None = None
    options: list[str] | None = None


class CallListing(Model):
    call_id: str
    remote: str
    pool: str


class Document(Model):
    """What `--json` prints. `--jsonl` prints steps and results with a `type`, then the rest as `summary`."""

    model_config = ConfigDict(title="vfunc --json")

    version: Literal[1] = Field(alias="schema")
    command: str
    ok: bool
    exit_code: int
    steps: list[Step]
    results: list[Result]
    warnings: list[str] = []
    call_id: str | None = about("The id of the last Call that was submitted to a remote.")
    calls: list[CallListing] | None = about("Each Call that was given steps: one for each remote and pool.")
    error: Error | None = None
    targets: list[TargetListing] | None = about("From `list` and `check`.")
    planned: list[dict[str, Any]] | None = about("From `explain`: steps, each with `will_run` and `reasons`.")
    checks: list[Check] | None = about("From `doctor`.")
    nvcc: str | None = about("From `doctor`: nvcc's path.")
    gpu: str | None = about("From `doctor`: the GPU's name.")
    cache: CacheReport | None = about("From `cache`.")
    remotes: list[RemoteListing] | None = about("From `remote`.")
    paths: list[str] | None = about("The files that were written, or that `clean` removed.")
    score: float | None = about("From `grade`: the points earned on the items that were graded.")
    max_score: float | None = about("From `grade`: the points that all items are worth.")
    not_graded: float | None = about("From `grade`: the points of the items that could not be judged.")
    items: list[GradedItem] | None = about("From `grade`.")
    notes: list[str] | None = about("From `grade SUBMISSION`: notes on the files that were taken from it.")
    seed: int | None = about("From `grade`: the seed of the inputs.")
    submissions: list[Grade] | None = about("From `grade --submissions`.")
