"""The process that makes a case's inputs, calls its reference and judges outputs. Kernels never run here."""

import ctypes
import os
from typing import Any

from . import python_kernel
from .arrays import HOST
from .case import Case
from .messages import Refusal
from .serve import Service, serve
from .usercode import UserCode

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class Oracle(Service):
    def __init__(self) -> None:
        super().__init__()
        self._user = UserCode()
        self._cases: dict[int, Case] = {}
        self._arrays, self._root = HOST, "/"

    def use_torch(self, on_gpu: bool) -> None:
        """From now on, make inputs and compare outputs with torch."""
        python_kernel.import_torch(emulated=not on_gpu, for_harness=True)
        from .pytorch.tensors import Tensors

        self._arrays = Tensors("cuda" if on_gpu else "cpu")

    def reset(self, root: str) -> None:
        self._root = root
        self._cases.clear()
        self._user.reset(root)
        self._arrays.finish()

    def add_case(self, case: int, tensors: bool, problem: bool) -> None:
        kind = Case
        if problem:
            from .problems.cases import ProblemCase, TensorProblemCase

            kind = TensorProblemCase if tensors else ProblemCase
        elif tensors:
            from .pytorch.case import TensorCase

            kind = TensorCase
        self._cases[case] = kind(self._user, self._arrays)

    def on_case(self, case: int, action: str, **arguments: Any) -> Any:
        os.chdir(self._root)
        try:
            reply = getattr(self._cases[case], action)(**arguments)
            self._arrays.finish()
        except RuntimeError as error:
            if type(error).__name__ != "OutOfMemoryError":  # torch's
                raise
            raise Refusal("the case does not fit in the GPU's memory") from None
        finally:
            os.chdir("/")  # an idle process must not keep the project's file system busy
        return reply


def _keep_freed_memory() -> None:
    """glibc would map each chunk's temporaries anew, and the threads would wait on page faults."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_TRIM_THRESHOLD, 16 << 20)
        mallopt(_M_MMAP_THRESHOLD, 8 << 20)


if __name__ == "__main__":
    _keep_freed_memory()
    serve(Oracle())
