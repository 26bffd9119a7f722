"""Compiles Triton kernels on spare cores. The runner would start first, and then compile one at a time."""

import contextlib
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from ..runtime.messages import Refusal
from .cases import PreparedCase
from .channel import ChildLost
from .declared import python_kernel
from .executor import Executor
from .measurement import Candidate, Measurement

_FEWEST = 3  # for fewer, the processes cost about what they save
_MOST_BYTES = 1 << 30  # of a case, since each process may touch that much of the host's memory
# A rehearsal may spend about as long on other work as it could save, by a context's start or a compile.
_SECONDS_PER_JOB, _MOST_SECONDS = 0.25, 2


def are_worthwhile(executor: Executor, compiles: int) -> bool:
    """Even one is, while the runner has yet to start its context."""
    jobs = executor.processes.jobs
    if not (compiles and executor.gpu) or executor.config.submissions:
        return False
    return min(jobs, compiles) >= _FEWEST or (jobs > 1 and not executor.has_open_runner)


def rehearse(
    executor: Executor, case: PreparedCase, candidates: Sequence[Candidate], timeout: float
) -> dict[str, str]:
    """What the compiler printed for each. One that fails here fails again in the runner, which reports it."""
    if case.layout["size"] > _MOST_BYTES:
        return {}
    jobs = min(executor.processes.jobs, len(candidates))
    request = {
        "gpu": executor.gpu,
        "case": case.layout,
        "seconds": min(_MOST_SECONDS, jobs * _SECONDS_PER_JOB),
    }

    def one(candidate: Candidate) -> tuple[str, str]:
        with contextlib.closing(executor.start_child("rehearsal", ["torch", "triton"])) as channel:
            with contextlib.suppress(Refusal, ChildLost):
                channel.call("rehearse", timeout, kernel=python_kernel(candidate, case), **request)
            return candidate.name, channel.output()

    what = f"{len(candidates)} Triton kernels" if len(candidates) > 1 else candidates[0].name
    with executor.activity(f"compiling {what}"), ThreadPoolExecutor(jobs) as pool:
        return dict(pool.map(one, candidates))


def with_output(measurement: Measurement, printed: str) -> Measurement:
    """Put what the compiler printed in a rehearsal first, apart from what it printed again in the runner."""
    output = measurement.get("output", "")
    again = set(output.splitlines(keepends=True))
    first = "".join(line for line in printed.splitlines(keepends=True) if line not in again)
    return measurement | {"output": first + output} if first else measurement
