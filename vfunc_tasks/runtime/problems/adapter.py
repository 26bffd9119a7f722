"""What the four formats share."""

import ast
import contextlib
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from ...model.plan import Parameter, ProblemSpec, Values
from ..messages import Refusal
from ..usercode import UserCode

MOST_EMULATED = 1 << 22  # elements of one tensor
_UNWRITTEN = 0xFF
_LARGE, _SMALL = 128, 32
_EMPTY = (torch.empty, torch.empty_like, torch.empty_strided, torch.Tensor.new_empty)
_FACTORIES = (*_EMPTY, torch.rand, torch.randn, torch.randint, torch.zeros, torch.ones, torch.full, torch.eye)


class _TooLarge(BaseException):
    """Not an `Exception`, so that it is not reported as a failure of the problem's code."""


class Allocations(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Refuses a tensor above the limit before it takes any memory, and marks those that are left empty."""

    def __init__(self, limit: int | None = None) -> None:
        super().__init__()
        self._limit = limit

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if self._limit and function in _FACTORIES:
            count = function(
                *args, **{"device": "meta", "dtype": kwargs.get("dtype")} | _sizes(kwargs)
            ).numel()
            if count > self._limit:
                raise _TooLarge(count)
        made = function(*args, **kwargs)
        if function in _EMPTY and not made.is_meta:
            made.untyped_storage().fill_(_UNWRITTEN)
        return made


def is_unwritten(tensor: Any) -> bool:
    """Whether it is as `torch.empty` made it under `Allocations`."""
    if not (tensor.numel() and tensor.is_contiguous()):
        return False
    return bool(tensor.view(-1).as_strided([tensor.numel()], [1]).view(torch.uint8).eq(_UNWRITTEN).all())


def _sizes(keywords: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in keywords.items() if key in ("size", "low", "high", "fill_value")}


def with_values(body: list[ast.stmt], values: Values) -> list[ast.stmt]:
    """These statements, with each of the names set to its value again wherever one of them assigns it."""
    changed = []
    for statement in body:
        targets = statement.targets if isinstance(statement, ast.Assign) else []
        names = {node.id for target in targets for node in ast.walk(target) if isinstance(node, ast.Name)}
        added = (ast.parse(f"{name} = {values[name]!r}").body[0] for name in sorted(names & values.keys()))
        changed += [statement, *added]
    return changed


class Adapter:
    """One case of a problem. `inputs` and `reference` take the place of a harness's functions."""

    any_dtype = False  # the site does not compare the results' types
    rejects_zeros = False  # the site itself fails an answer of all zeros
    parameters: Sequence[Parameter] = ()  # the harness's, if it has a signature
    _limits_allocations = True

    def __init__(self, spec: ProblemSpec, user: UserCode, values: Values, device: str, seed: int) -> None:
        self._spec, self._user, self._values, self._device, self._seed = spec, user, values, device, seed
        self._params = spec.get("params", {})
        user.name_modules(spec.get("modules", {}))

    @property
    def _axes(self) -> dict[str, Any]:
        """The case's values, with any other sizes that `--param` can set."""
        return self._values

    def _inputs(self, draw: int) -> Any:
        raise NotImplementedError

    def reference(self) -> Callable[..., Any]:
        raise NotImplementedError

    def inputs(self, input_set: int) -> Any:
        """The first set of the default seed is the problem's own, as far as the problem fixes that."""
        draw = 2 * self._seed + input_set
        random.seed(draw)
        np.random.seed(draw % (1 << 32))
        with self._watching_allocations():
            return self._inputs(draw)

    def entry(self, title: str) -> Callable[..., Any]:
        """A solution's function, to be called as the reference is."""
        return self.adapted(self._user.load(title))

    def adapted(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return function

    def may_change(self, name: str, tensor: Any) -> bool:
        """Whether an argument is there for the solution to write to, even if the reference does not."""
        return False

    def check(self, arguments: list[Any], result: Any, pairs: Mapping[str, tuple[Any, Any]]) -> str:
        """The site's complaint, if it has a checker. `pairs` are each result's values and the reference's."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _watching_allocations(self) -> Iterator[None]:
        try:
            with Allocations(MOST_EMULATED if self._device == "cpu" and self._limits_allocations else None):
                yield
        except _TooLarge as error:
            raise self._too_large(error.args[0]) from None

    def _too_large(self, count: int) -> "Unfit":
        sizes = (name for name, value in self._axes.items() if type(value) is int and value >= _LARGE)
        settable = set(self._spec["settable"]) - {"seed"}
        options = " ".join(f"--param {name}={_SMALL}" for name in sizes if name in settable)
        message = (
            f"too large to emulate: it has a tensor of {count:,} elements, and the limit is {MOST_EMULATED:,}"
        )
        return Unfit(f"{message}; shrink it, as with {options}" if options else message)

    def explained(self, refusal: Refusal) -> Refusal:
        """The problem's own code has failed. That is no error if the problem is meant for other hardware."""
        gpus = self._spec.get("gpus", [])
        if self._device == "cpu":
            why = "needs a GPU, or other sizes: the problem's own code fails on the CPU"
        # GPU MODE calls its pool of Blackwell GPUs "NVIDIA".
        elif gpus and not any(name in torch.cuda.get_device_name().removeprefix("NVIDIA") for name in gpus):
            why = f"the problem is for other GPUs ({', '.join(gpus)}), and its own code fails on this one"
        else:
            return refusal
        return Refusal(f"{why}: {refusal}", **refusal.details | {"skip": True})


class Unfit(BaseException):
    """The case cannot run here. It passes through the problem's own code, and becomes a skip."""
