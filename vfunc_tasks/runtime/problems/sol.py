"""SOL-ExecBench describes its inputs instead of making them, and lets a share of the elements be off."""

import json
import os
from collections.abc import Callable, Mapping
from functools import cached_property
from inspect import Parameter, Signature
from pathlib import Path
from typing import Any

import torch

from ..messages import Refusal
from ..pytorch.entries import signature_of
from .adapter import Adapter
from .sol_inputs import drawn, dtype_of

_TOLERANCE = {"max_atol": 1e-2, "max_rtol": 1e-2, "required_matched_ratio": 0.99}


class Problem(Adapter):
    """Every solution is called with the inputs and then zeroed outputs, of which it takes what it needs."""

    rejects_zeros = True

    def _text(self, index: int) -> str:
        return Path(self._user.path_of(self._spec["files"][index])).read_text(encoding="utf-8-sig")

    @cached_property
    def _definition(self) -> dict[str, Any]:
        return dict(json.loads(self._text(0)))

    @cached_property
    def _workload(self) -> dict[str, Any]:
        return dict(json.loads(self._text(1).split("\n")[int(self._values["workload"]) - 1]))

    @cached_property
    def _functions(self) -> dict[str, Any]:
        return self._user.execute(self._spec["files"][0], text=self._definition["reference"])

    @property
    def _axes(self) -> dict[str, Any]:
        axes = self._definition["axes"]
        found = {name: axis["value"] for name, axis in axes.items() if axis["type"] == "const"}
        found |= {name: value for name, value in self._values.items() if name in axes}
        for name in (name for name, axis in axes.items() if axis["type"] == "expr" and name not in found):
            found[name] = int(eval(axes[name]["expression"], {}, found))  # the reference is its code too
        return found

    @property
    def _buffers(self) -> list[str]:
        return [f"{name}_buffer" for name in self._definition["outputs"]]

    def _shape(self, described: dict[str, Any]) -> list[int]:
        return [self._axes[axis] if axis in self._axes else int(axis) for axis in described["shape"] or ()]

    def _stored(self, given: dict[str, Any]) -> Any:
        """The file is looked for in the problem's folder and in each above it."""
        from safetensors.torch import load_file

        places = (
            folder / given["path"] for folder in Path(self._user.path_of(self._spec["files"][0])).parents
        )
        if not (found := next(filter(os.path.isfile, places), None)):
            raise FileNotFoundError(f"{given['path']} is not in the problem's folder or in any above it")
        return load_file(found)[given["tensor_key"]]

    def _inputs(self, draw: int) -> Any:
        given, arguments = self._workload["inputs"], {}
        made = {name: each["value"] for name, each in given.items() if each["type"] == "scalar"}
        if any(each["type"] == "custom" for each in given.values()):
            make = self._functions[self._definition["custom_inputs_entrypoint"]]
            made = make(self._axes | made, torch.device(self._device)) | made
        for name, described in self._definition["inputs"].items():
            if name in made:
                arguments[name] = made[name]
            elif given.get(name, {}).get("type") == "safetensors":
                arguments[name] = self._stored(given[name])
            else:
                tensor = drawn(name, self._shape(described), described, self._device)
                arguments[name] = tensor.item() if described["shape"] is None else tensor
        outputs = self._definition["outputs"].values()
        zeros = [torch.zeros(self._shape(o), dtype=dtype_of(o), device=self._device) for o in outputs]
        return [*arguments.values(), *zeros]

    def _returning(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Its results by name, however it returns them."""
        count, names = len(self._definition["inputs"]), list(self._definition["outputs"])

        def call(*arguments: Any) -> dict[str, Any]:
            returned = function(*arguments[:count])
            if isinstance(returned, dict):
                return returned
            values = returned if isinstance(returned, tuple | list) else [returned]
            tensors = [
                torch.as_tensor(v, device=self._device) if isinstance(v, int | float) else v for v in values
            ]
            return dict(zip([*names, *range(len(values))], tensors, strict=False))

        named = (
            Parameter(name, Parameter.POSITIONAL_ONLY)
            for name in (*self._definition["inputs"], *self._buffers)
        )
        call.__signature__ = Signature(list(named))  # type: ignore[attr-defined]
        return call

    def reference(self) -> Callable[..., Any]:
        if "run" not in self._functions:
            raise Refusal(f"the reference in {self._spec['files'][0]} defines no function `run`")
        return self._returning(self._functions["run"])

    def adapted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Its JSON file says whether it takes its outputs. A bare source does if it cannot do without."""
        count, names = len(self._definition["inputs"]), list(self._definition["outputs"])
        stated, signature = self._values.get("destination_passing_style"), signature_of(function)
        takes_outputs = not _accepts(signature, count) if stated is None else stated
        passed = count + len(names) if takes_outputs else count
        if stated is not None and not _accepts(signature, passed):
            what = "its inputs and then its outputs" if stated else "only its inputs"
            why = "true (the default)" if stated else "false"
            message = f"the entry must take {passed} arguments, {what}: `destination_passing_style` is {why}"
            raise Refusal(message, mismatch=True)

        def call(*arguments: Any) -> dict[str, Any]:
            function(*arguments)
            return dict(zip(names, arguments[count:], strict=True))

        return call if takes_outputs else self._returning(function)

    def may_change(self, name: str, tensor: Any) -> bool:
        return name in self._buffers

    def check(self, arguments: list[Any], result: Any, pairs: Mapping[str, tuple[Any, Any]]) -> str:
        tolerance = _TOLERANCE | {
            k: v for k, v in (self._workload.get("tolerance") or {}).items() if v is not None
        }
        complaints = (
            _complaint(name, got.float(), right.float(), tolerance) for name, (got, right) in pairs.items()
        )
        return "\n".join(filter(None, complaints))


def _accepts(signature: Signature | None, count: int) -> bool:
    try:
        return signature is None or bool(signature.bind(*range(count)))
    except TypeError:
        return False


def _complaint(name: str, got: Any, expected: Any, tolerance: dict[str, Any]) -> str:
    if tolerance.get("allow_negative_inf"):
        compared = ~(got.isneginf() & expected.isneginf())
        got, expected = got[compared], expected[compared]
    if count := int((~(got.isfinite() & expected.isfinite())).sum()):
        whose = "" if expected.isfinite().all() else " in the reference, which fails every solution"
        return f"{count:,} of {len(got):,} elements of `{name}` are not finite{whose}"
    error = (got - expected).abs()
    wrong = int((error > tolerance["max_atol"] + tolerance["max_rtol"] * expected.abs()).sum())
    if wrong and 1 - wrong / len(got) < tolerance["required_matched_ratio"]:
        limits = f"rtol {tolerance['max_rtol']:.3g}, atol {tolerance['max_atol']:.3g}"
        share = f"{tolerance['required_matched_ratio']:.1%} must match"
        return f"{wrong:,} of {len(got):,} elements of `{name}` differ ({limits}), and {share}"
    if len(got) and error.max() > tolerance.get("max_error_cap", float("inf")):
        cap = tolerance["max_error_cap"]
        return f"an element of `{name}` is off by {error.max():.3g}, and the cap is {cap:.3g}"
    return ""
