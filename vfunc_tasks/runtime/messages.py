"""The JSON records that pass between `measure` and the child processes."""

from typing import TYPE_CHECKING, NotRequired, TypedDict, Unpack

if TYPE_CHECKING:
    from ..model.layout import Resolved
    from ..model.plan import ProblemSpec, Values
    from ..model.results import Finding, Resources, Status
    from ..model.trace import Record, Times

Checksums = list[int]  # one for each output of a launch


class PythonEntry(TypedDict):
    """Where the function of a Python kernel or script is."""

    root: str
    path: list[str]  # folders to add to `sys.path`
    file: str
    entry: str | None
    setup: str | None
    slow: list[str]  # modules that are worth importing ahead of time
    for_kwargs: NotRequired[list[str]]  # the values that a function with `**kwargs` gets: params, not defines
    is_reference: NotRequired[bool]  # it is the harness's reference, and is called as the oracle calls that
    is_extension: NotRequired[bool]  # the function is in the candidate's library, and `file` is its source


class PythonKernel(TypedDict):
    """A Python kernel or an extension, for the runner to load."""

    python: PythonEntry
    library: str  # of an extension
    params: "Values"
    values: "Values"  # the case's
    # The libraries that were built for its calls of `cpp_extension.load`, by key. None leaves those to torch.
    extensions: dict[str, str] | None


class BuiltExtension(TypedDict):
    status: "Status"
    message: str
    path: str


class Script(PythonEntry, total=False):
    params: "Values"
    named: list[str]  # the params that were given with `--param`
    on_cpu: bool  # torch and Triton must do without a GPU
    # `measure` adds these for each run.
    args: list[str]
    cwd: str
    env: dict[str, str]
    report: str  # where to write the `ScriptReport`


class ScriptReport(TypedDict, total=False):
    read: list[str]
    only_defines: bool  # the file had nothing to run
    raised: str
    missing_module: str | None


class Leaf(TypedDict):
    """A tensor or number among a tensor harness's arguments or results."""

    type: str  # torch's name of its dtype, or `int`, `float`, `bool` or `complex` for a Python number
    shape: list[int]


class Argument(Leaf):
    is_parameter: bool
    requires_grad: bool


class TensorCall(TypedDict):
    """How the kernels of a tensor harness are called in one case. Each name is that of a buffer."""

    pickled: list[str]  # for each input set, the arguments with names in place of their tensors
    names: list[str]  # of the positional arguments
    files: list[str]  # the harness's, which may define the arguments' classes
    tensors: dict[str, Argument]
    weights: dict[str, str]  # the tensors of a reference that is a module, by their names in it
    has_state: bool  # a call changes more of its arguments than their tensors' contents
    results: list[dict[str, Leaf]]  # for each input set
    on_host: list[str]  # the results that the reference leaves on the CPU
    contiguous: list[str]  # the results that the reference makes contiguous
    result_gradients: dict[str, str]  # in the backward phase: the input that holds each result's gradient
    gradients: dict[str, str]  # in the backward phase: the output for each tensor's gradient
    records_graph: bool
    seed: int
    any_dtype: bool  # a result may be of another float type than the reference's, or of another integer type
    problem: NotRequired["ProblemSpec"]


class CaseLayout(TypedDict):
    """Where the runner finds a prepared case."""

    number: int
    parameters: list["Resolved"]
    scalars: list[str]  # their bytes, in hex
    size: int  # of the arena, up to the end of this case
    handle: str  # of an arena on the GPU; empty if the case is in the host's
    copies: bool  # of the host's input sets are kept on the GPU
    call: TensorCall | None
    site: str  # whose problem it is; empty for an ordinary harness


class OracleReport(TypedDict):
    complaint: str  # empty if the outputs are right
    notes: list[str]
    own_notes: list[str]  # on the kernel's own tolerance
    read: list[str]


class RunnerReply(TypedDict, total=False):
    used: "Resources"
    read: list[str]
    violations: list[str]  # writes outside the kernel's outputs
    checksums: Checksums  # of the outputs; from `sample`, of those that the oracle must judge
    input_set: int  # the one that gave those outputs
    times: "Times"
    launching_seconds: float  # from the first of those launches to the last, with the work between them
    notes: list[str]  # from the trace
    launched: dict[str, int]  # see `trace.launched`; only if launches are traced
    claims_process: bool  # the kernel has changed it in a way that would affect other kernels


class Details(TypedDict, total=False):
    skip: bool  # this machine cannot run the kernel
    mismatch: bool  # the kernel does not fit the signature
    fault: bool  # the kernel failed
    wrong: bool  # it returned something else than the reference does
    assertion: bool  # the project's Python failed an `assert`
    excess: str  # the resource of which the launch asked too much
    error: "Record"  # the CUDA error
    findings: list["Finding"]
    read: list[str]


class Refusal(Exception):
    """A request failed for a reason that the user should read. It is raised again in the parent."""

    def __init__(self, message: str, **details: Unpack[Details]) -> None:
        super().__init__(message)
        self.details = details
