"""Prints a LeetGPU challenge's tests as JSON: `model/plan.py` has the record. It is a program of its own."""

import ctypes
import json
import os
import runpy
import sys
from typing import Any

import numpy as np
import torch

from ...model.dtypes import DTYPES
from ...model.plan import Role, Survey, SurveyedArgument, SurveyedTest
from ..without_gpu import torch_cuda
from .adapter import Allocations, is_unwritten
from .leetgpu import functional_tests

_NAMES = {dtype.numpy: name for name, dtype in DTYPES.items()}


def _role(declared: str, tensor: Any) -> Role:
    """Solutions may rely on what an output holds at first, unless the test leaves it empty."""
    if declared != "out":
        return "in" if declared == "in" else "inout"
    return "out" if is_unwritten(tensor) else "inout" if tensor.ne(0).any() else "zeroed"


def _argument(name: str, kind: Any, declared: str, value: Any) -> SurveyedArgument:
    if not isinstance(value, torch.Tensor):
        return {"name": name, "role": "scalar", "dtype": _NAMES[np.dtype(kind).name], "rank": 0}
    dtype = _NAMES[str(value.dtype).removeprefix("torch.")]
    return {"name": name, "role": _role(declared, value), "dtype": dtype, "rank": value.ndim}


def survey(path: str, base: str) -> Survey:
    sys.path.append(os.path.dirname(os.path.dirname(base)))
    torch_cuda.install("cpu")
    torch.manual_seed(0)
    challenge = runpy.run_path(path)["Challenge"](device="cpu")
    signature, tests = challenge.get_solve_signature(), []
    takes_pointers = all(
        issubclass(kind, ctypes._Pointer | ctypes._SimpleCData) for kind, _ in signature.values()
    )
    with Allocations():
        for test in functional_tests(challenge, "cpu"):
            pairs = signature.items() if takes_pointers else ()
            arguments = [_argument(name, kind, role, test[name]) for name, (kind, role) in pairs]
            scalars = {name: test[name] for name in signature if type(test[name]) is int}
            tests.append(SurveyedTest(arguments=arguments, scalars=scalars))
    return Survey(tests=tests, rtol=challenge.rtol, atol=challenge.atol, takes_pointers=takes_pointers)


if __name__ == "__main__":
    sys.dont_write_bytecode = True  # the challenge's folder is not vfunc's
    try:
        answer: Survey | str = survey(*sys.argv[1:])
    except (Exception, SystemExit) as error:
        answer = f"{type(error).__name__}: {error}"
    print(f"\n{json.dumps(answer)}")
