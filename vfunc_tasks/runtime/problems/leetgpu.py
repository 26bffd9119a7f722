"""LeetGPU's tests are tables of arguments, which the reference and the solution write into."""

import ast
import os
import sys
from collections.abc import Callable
from functools import cached_property
from typing import Any

import torch

from ...model.dtypes import DTYPES
from ...model.expressions import evaluate
from .adapter import MOST_EMULATED, Adapter, with_values


def materialized(value: Any, device: str) -> Any:
    """Large tests describe a tensor, instead of holding it."""
    kind = type(value).__name__
    if kind not in ("RandTensor", "RandnTensor", "RandIntTensor", "FullTensor", "OutTensor"):
        return value
    dtype = getattr(torch, value.dtype)
    if kind == "RandIntTensor":
        return torch.randint(value.low, value.high, value.shape, device=device).to(dtype)
    tensor = torch.empty(value.shape, dtype=dtype, device=device)
    if kind == "RandTensor":
        return tensor.uniform_(value.low, value.high)
    if kind == "RandnTensor":
        return tensor.normal_(value.mean, value.std)
    return tensor.fill_(value.value) if kind == "FullTensor" else tensor


def functional_tests(challenge: Any, device: str) -> list[dict[str, Any]]:
    tests = [challenge.generate_example_test(), *challenge.generate_functional_test()]
    return [{name: materialized(value, device) for name, value in test.items()} for test in tests]


class Problem(Adapter):
    """Where solutions take pointers, the harness has a signature, and its functions go by name."""

    @cached_property
    def _challenge(self) -> Any:
        path, base = self._spec["files"]
        if (top := os.path.dirname(os.path.dirname(self._user.path_of(base)))) not in sys.path:
            sys.path.append(top)
        kind = self._user.execute(path, self._resized)["Challenge"]
        with self._user.running(f"{path}:Challenge"):
            return kind(device=self._device)

    def _resized(self, module: ast.Module) -> None:
        for node in ast.walk(module):
            if isinstance(node, ast.FunctionDef) and node.name == "generate_performance_test":
                node.body = with_values(node.body, self._params)

    @cached_property
    def _roles(self) -> dict[str, str]:
        return {name: role for name, (_, role) in self._challenge.get_solve_signature().items()}

    def inputs(self, input_set: int) -> Any:
        """The functional tests are made all at once, and one that is too large must not stop the others."""
        self._limits_allocations = not isinstance(self._values["test"], int)
        return super().inputs(input_set)

    def _test(self) -> dict[str, Any]:
        if isinstance(number := self._values["test"], int):
            test = functional_tests(self._challenge, self._device)[number - 1]
            largest = max(value.numel() for value in test.values() if isinstance(value, torch.Tensor))
            if self._device == "cpu" and largest > MOST_EMULATED:
                raise self._too_large(largest)
        else:
            test = self._challenge.generate_performance_test()
        return {name: materialized(test[name], self._device) for name in self._roles}

    def _inputs(self, draw: int) -> Any:
        test = self._test()
        if not self.parameters:
            return list(test.values())
        roles = {each["name"]: each["role"] for each in self.parameters}
        tensors = {name: value for name, value in test.items() if isinstance(value, torch.Tensor)}
        sizes = {f"{name}.{axis}": n for name, each in tensors.items() for axis, n in enumerate(each.shape)}
        return sizes | {name: value for name, value in test.items() if roles[name] not in ("out", "zeroed")}

    def reference(self) -> Callable[..., Any]:
        implementation: Callable[..., Any] = self._challenge.reference_impl
        return self._by_name if self.parameters else implementation

    def _by_name(self, **given: Any) -> dict[str, Any]:
        for output in (each for each in self.parameters if each["role"] in ("out", "zeroed")):
            shape = [evaluate(size, given) for size in output["shape"]]
            dtype = getattr(torch, DTYPES[output["dtype"]].numpy)
            given[output["name"]] = torch.zeros(shape, dtype=dtype, device=self._device)
        self._challenge.reference_impl(*(given[name] for name in self._roles))
        return given
