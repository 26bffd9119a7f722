"""GPU MODE's tasks have their tolerances only in their own checkers, so those decide."""

import json
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

import torch

from ..pytorch import nests
from .adapter import Adapter, is_unwritten

_SEED_STEP = 13
_EMPTY_IS_NAN = (
    "; the task's `torch.empty` buffer holds NaN here, so a solution must not add to it or leave a part "
    "unwritten, though on GPU MODE that may pass by chance"
)


class Problem(Adapter):
    any_dtype = True

    def _function(self, name: str) -> Callable[..., Any]:
        with self._user.running(self._spec["files"][0]):
            function: Callable[..., Any] = getattr(import_module("reference"), name)
        return function

    def _inputs(self, draw: int) -> Any:
        case = {k: json.loads(str(v)) if str(v).startswith("[") else v for k, v in self._values.items()}
        if isinstance(seed := case.get("seed"), int):
            case["seed"] = seed + _SEED_STEP * draw
        return [import_module("reference").generate_input(**case)]

    def reference(self) -> Callable[..., Any]:
        return self._function("ref_kernel")

    def may_change(self, name: str, tensor: Any) -> bool:
        """Some tasks hand over an empty buffer for the answer."""
        return is_unwritten(tensor)

    def check(self, arguments: list[Any], result: Any, pairs: Mapping[str, tuple[Any, Any]]) -> str:
        """A checker returns a verdict and a message or, in older tasks, only a complaint."""
        checker = self._function("check_implementation")
        tensors = (each for _, each in nests.walk(arguments, "") if torch.is_tensor(each))
        has_empty = any(map(is_unwritten, tensors))
        with self._user.running(f"{self._spec['files'][0]}:check_implementation"):
            answer = checker(*arguments, result)
        passed, message = answer if isinstance(answer, tuple) else (not answer, answer)
        if passed:
            return ""
        shows_empty = has_empty and any(got.float().isnan().any() for got, _ in pairs.values())
        return str(message or "the task's checker rejects it") + (_EMPTY_IS_NAN if shows_empty else "")
