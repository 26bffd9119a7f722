"""The records of running a kernel, as JSON. `results/models.py` describes each field that users see.

An `Outcome` is what running a kernel observed, and is cached. A `Result` is what is reported: the outcome
with its rates, rank, comparisons and the paths of its files.
"""

from typing import Any, Literal, NotRequired, Required, TypedDict

from .plan import Feature, RubricStep, Values

Status = Literal["passed", "wrong", "crashed", "timeout", "build_failed", "skipped", "error"]
TOO_LARGE = "exceeds the GPU's resources"  # begins the message of a variant that is skipped for that reason
CounterKind = Literal["global_load", "global_store", "shared_load", "shared_store", "branch"]


class Resources(TypedDict, total=False):
    registers: int
    spill_bytes: int
    shared_bytes: int


class Launch(Resources):
    name: str
    count: int
    median_us: float
    symbol: NotRequired[str]  # only in an outcome, to look up ptxas's figures


class Finding(TypedDict, total=False):
    kind: Required[str]
    message: Required[str]
    file: str
    line: int
    kernel: str
    block: list[int]
    thread: list[int]
    tool: str
    count: int


class Diagnostic(TypedDict):
    file: NotRequired[str]
    line: NotRequired[int]
    message: str


class Comparison(TypedDict):
    against: NotRequired[str]  # absent in an outcome
    median_us: float
    call_us: NotRequired[float]
    speed: float
    low: float
    high: float
    verdict: NotRequired[Literal["faster", "slower", "same"]]


class Stall(TypedDict):
    reason: str
    share: float
    meaning: NotRequired[str]


class HotLine(TypedDict):
    file: str
    line: int
    share: float
    text: NotRequired[str]
    stall: NotRequired[str]


class Counter(TypedDict):
    file: str
    line: int
    kind: CounterKind
    requests: int
    actual: int
    ideal: int


class CostlyLine(TypedDict):
    file: str
    line: int
    kind: CounterKind
    message: str
    help: str
    lanes: NotRequired[list[int | None]]  # these two are only known under emulation
    bytes: NotRequired[int]


class SourceLine(TypedDict):
    file: str
    line: int
    text: str


class PreviousCounts(TypedDict):
    counters: list[Counter]
    occupancy: NotRequired[float]


class ProfiledLaunch(TypedDict, total=False):
    name: Required[str]
    symbol: str
    duration_us: float
    count: int
    bottleneck: str
    compute_percent: float
    memory_percent: float
    dram_percent: float
    occupancy_percent: float
    theoretical_occupancy_percent: float
    occupancy_limit: str
    registers: int
    grid: list[int]
    block: list[int]
    stalls: list[Stall]
    hot_lines: list[HotLine]
    hot_lines_by: Literal["samples", "instructions"]
    advice: list[str]
    arch: str
    blocks_counted: int
    dynamic_shared_bytes: int
    counters: list[Counter]  # only until they are added up for the result
    # Only `report summary` shows these.
    counts: dict[str, float]
    device: str


class Profile(TypedDict):
    name: str
    tool: Literal["ncu", "nsys", "emulator"]
    path: NotRequired[str]  # the emulator writes no report
    launches: list[ProfiledLaunch]
    costly_lines: NotRequired[list[CostlyLine]]
    source: NotRequired[list[SourceLine]]


class Work(TypedDict):
    """What one call does, from which its rates are computed."""

    flops: float | None
    bytes: float
    dtype: str | None  # the type whose peak applies


class Timing(TypedDict, total=False):
    median_us: float
    call_us: float
    delayed_by: str
    mad_us: float
    margin_us: float
    samples_us: list[float]
    settled: bool
    timer: Literal["cupti", "events"]
    l2: str
    measure_seconds: float
    launches: list[Launch]


class Rates(TypedDict, total=False):
    flops_per_second: float
    flops_share_of_peak: float
    peak_flops_per_second: float
    bytes_per_second: float
    bytes_share_of_peak: float
    peak_bytes_per_second: float


class Method(TypedDict, total=False):
    """How a kernel goes about its work, for a rubric's rules. What cannot be told is absent."""

    launched: dict[str, int]  # the most threads in a launch, by the function's name
    compiled: list[str]  # the names of its __global__ functions
    features: dict[str, list[Feature]]  # by those names
    libraries: list[Feature]  # that its host code calls


class Observed(Timing, Resources, total=False):
    """The fields that an outcome passes on to its result."""

    status: Required[Status]
    message: str
    notes: list[str]
    findings: list[Finding]
    diagnostics: list[Diagnostic]
    observed_at: float  # absent if the kernel did not run
    output: str
    exit_code: int
    vs_baseline: Comparison
    vs_previous: Comparison
    profiles: list[Profile]
    counters: list[Counter]
    occupancy: float
    unchecked: bool
    path: str
    method: Method  # only for `grade`, which takes it out
    # For gfaas's JSON.
    streams: list[str]
    ncu_csv: str | None


class Version(TypedDict):
    """A timed kernel, kept in the cache so that it can be timed beside its next version."""

    files: dict[str, str]  # digests, by name
    python: bool
    candidate: list[Any]  # the fields of its `Candidate`


class Outcome(Observed, total=False):
    work: Work
    used: Resources  # as the driver reports them, for a kernel that vfunc launches
    cuda_unused: bool
    uncompared: str  # why there is no `vs_previous`
    version: Version
    own_files: list[str]  # the project's files that a Python kernel read in its own process
    code: str  # a digest of the kernel's code, for the history
    # Digests of files in the cache.
    kept: dict[str, str]  # outputs and profiler reports, by name
    listings: dict[str, str]  # by path
    program: str


class FailedVariant(TypedDict):
    kernel: str
    cause: str
    message: str


class Search(TypedDict):
    """How `tune` found a winner, over all runs on the present code."""

    combinations: int
    complete: bool
    counts: dict[str, int]
    failures: list[FailedVariant]
    improved_at: list[int]
    improved_to_us: list[float]
    importance: dict[str, float]
    vs_first: NotRequired[Comparison]


class Result(Observed, Rates, total=False):
    target: Required[str]
    kernel: Required[str]
    params: Values
    search: Search
    case: Values
    case_label: str
    device: str
    driver: str
    emulated: bool
    seed: int
    cached: bool
    files: list[str]
    baseline: str
    speed_vs_baseline: float
    too_slow: bool
    previous_counts: PreviousCounts
    rank: int
    on: str
    # From `grade`.
    step: str
    submission: str


class Observation(Result, total=False):
    """One line of a project's history."""

    format: int
    command: str
    code: str
    commit: str
    dirty: bool


class GradedItem(TypedDict):
    name: str
    target: str
    step: RubricStep
    status: Literal["passed", "partial", "failed", "not_graded"]
    score: NotRequired[float]  # absent if it is not graded
    max_score: float
    reasons: list[str]


class Grade(TypedDict):
    name: str
    id: NotRequired[str]  # these two are set for a class
    late: NotRequired[bool]
    score: float
    max_score: float
    not_graded: float
    items: list[GradedItem]
    notes: list[str]
