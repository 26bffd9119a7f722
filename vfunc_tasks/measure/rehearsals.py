"""Compiles the variants of a Triton kernel on all cores, where the runner would compile one at a time."""

import contextlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from ..runtime.messages import Refusal
from .cases import PreparedCase
from .channel import ChildLost
from .declared import python_kernel
from .executor import Executor
from .measurement import Candidate

_FEWEST = 3  # for fewer, the processes cost about what they save
_MOST_BYTES = 1 << 30  # of a case, since each process may touch that much of the host's memory


def rehearse(executor: Executor, case: PreparedCase, candidates: Iterable[Candidate], timeout: float) -> None:
    """A variant that fails here fails again in the runner, and is reported then."""
    variants = [each for each in candidates if each.swept and each.python and "triton" in each.python["slow"]]
    jobs, gpu = min(executor.processes.jobs, len(variants)), executor.gpu
    if not gpu or jobs < _FEWEST or executor.config.submissions or case.layout["size"] > _MOST_BYTES:
        return

    def one(candidate: Candidate) -> None:
        channel = executor.start_child("rehearsal", ["torch", "triton"])
        with contextlib.closing(channel), contextlib.suppress(Refusal, ChildLost):
            channel.call(
                "rehearse", timeout, gpu=gpu, case=case.layout, kernel=python_kernel(candidate, case)
            )

    with executor.activity(f"compiling {len(variants)} variants"), ThreadPoolExecutor(jobs) as pool:
        list(pool.map(one, variants))
