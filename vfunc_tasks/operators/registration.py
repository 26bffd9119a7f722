"""Registers a bundle's operators with torch: each one's schema, fake implementation and gradient."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch.autograd import forward_ad

from ..model.layout import INPUT_ROLES
from . import description as described
from . import emulation
from .arguments import Arguments, check_types
from .calls import Calls
from .description import GRADIENT, Description, argument_names, identifier, with_roles

_is_compiling = torch.compiler.is_dynamo_compiling
_has_torch_function = torch.overrides.has_torch_function
_has_dispatch_mode = torch._C._len_torch_dispatch_stack
_is_transformed = torch._C._are_functorch_transforms_active
_is_traced = torch._C._is_tracing


def _schema(description: Description) -> str:
    inputs = enumerate(with_roles(description, *INPUT_ROLES))
    types = [f"Tensor(a{index}!)" if p["role"] == "inout" else "Tensor" for index, p in inputs]
    names = map(identifier, argument_names(description))
    arguments = ", ".join(map("{} {}".format, [*types, *description["numbers"].values()], names))
    outputs = ["Tensor"] * len(with_roles(description, "out", "zeroed"))
    return f"({arguments}) -> {outputs[0] if len(outputs) == 1 else '(' + ', '.join(outputs) + ')'}"


def _tags(description: Description) -> list[Any]:
    """Inductor leaves an operator with this tag out of its CUDA graphs."""
    codes = (code for choice in description["choices"] for code in choice["codes"])
    safe = all(code["streams"] == "current" for code in codes if code["archs"] != [described.CPU])
    return [] if safe else [torch.Tag.cudagraph_unsafe]


def _has_tangent(value: object) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


class Operator(torch.library.CustomOpDef):  # type: ignore[misc]
    """A target's checked kernel as a torch operator."""

    def __init__(
        self, qualified: str, target: str, description: Description, folder: str, on_cpu: Callable[[], str]
    ) -> None:
        """`on_cpu` gives the folder of the bundle that has its emulated code."""
        self._target, self._description = target, description
        self._calls = Calls(target, description, folder, emulation.runner(target, on_cpu))
        inputs = with_roles(description, *INPUT_ROLES)
        self._changed = [index for index, parameter in enumerate(inputs) if parameter["role"] == "inout"]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = map(identifier, argument_names(description))
        self.__signature__ = inspect.Signature([inspect.Parameter(name, kind) for name in names])
        namespace, _, name = qualified.partition("::")
        super().__init__(namespace, name, _schema(description), self._calls.run, _tags(description))
        self.register_kernel(None, self._calls.run)
        self.register_fake(self._fake)

    def __repr__(self) -> str:
        kernels = ", ".join(dict.fromkeys(choice["kernel"] for choice in self._description["choices"]))
        return f"<operator {self._target}{self.__signature__} of {kernels}: torch.ops.{self._opoverload}>"

    def __reduce__(self) -> tuple[object, ...]:
        """A model that holds an operator can be copied, and pickled for a process that has it too."""
        return _registered, (self._qualname,)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        if self._changed:
            self._refuse_gradient([*arguments, *named.values()])
        if _is_compiling():
            return self._opoverload(*arguments, **named)
        if named:
            arguments = self._in_order(arguments, named)
        if forward_ad._current_level >= 0 and any(map(_has_tangent, arguments)):
            raise RuntimeError(f"{self._target} has no forward-mode derivative")
        # torch's dispatcher takes longer than a launch, so it is left out where it has nothing to do.
        if not (_has_torch_function(arguments) or _has_dispatch_mode() or _is_transformed() or _is_traced()):
            call = self._calls.find(arguments)
            if call and not (call.wants_gradient and torch.is_grad_enabled()):
                if self._changed:
                    torch.autograd.graph.increment_version([arguments[index] for index in self._changed])
                return call.run(arguments)
            if not call:
                check_types(self._target, self._description, self._in_order(arguments, {}))
        return self._opoverload(*arguments)

    def _in_order(self, arguments: tuple[Any, ...], named: dict[str, Any]) -> tuple[Any, ...]:
        try:
            return self.__signature__.bind(*arguments, **named).args
        except TypeError as error:
            raise TypeError(f"{self._target}{self.__signature__}: {error}") from None

    def _refuse_gradient(self, arguments: list[Any]) -> None:
        if torch.is_grad_enabled() and any(getattr(each, "requires_grad", False) for each in arguments):
            message = "it works in place and has no gradient, so call it under `torch.no_grad()`"
            raise RuntimeError(f"{self._target}: an argument requires a gradient, but {message}")

    def _fake(self, *arguments: Any) -> Any:
        checked = Arguments(self._target, self._description, arguments)
        layouts = (checked.layout(p, checked.values) for p in with_roles(self._description, "out", "zeroed"))
        outputs = tuple(layout.allocate(checked.device) for layout in layouts)
        return outputs[0] if len(outputs) == 1 else outputs or None

    def differentiate_with(self, backward: "Operator") -> None:
        forward, names = self._description, argument_names(self._description)
        outputs = [parameter["name"] for parameter in with_roles(forward, "out", "zeroed")]
        taken, numbers = argument_names(backward._description), backward._description["numbers"]
        saved = [name for name in taken if name in (*names, *outputs) and name not in numbers]
        computed = [parameter["name"] for parameter in with_roles(backward._description, "out", "zeroed")]

        def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
            results = dict(zip(outputs, _as_tuple(output), strict=True))
            known = dict(zip(names, inputs, strict=True)) | results
            if not known.keys() >= numbers.keys():
                known = Arguments(self._target, forward, inputs).values | known
            ctx.save_for_backward(*(known[name] for name in saved))
            ctx.numbers = {name: known[name] for name in numbers}
            ctx.mark_non_differentiable(*(t for name, t in results.items() if GRADIENT + name not in taken))

        def differentiate(ctx: Any, *gradients: Any) -> tuple[Any, ...]:
            for name, needed in zip(names, ctx.needs_input_grad, strict=True):
                if needed and GRADIENT + name not in computed:
                    lacking = f"{backward._target} has no output `{GRADIENT}{name}`"
                    raise RuntimeError(f"{self._target}: `{name}` requires a gradient, but {lacking}")
            known = dict(zip(saved, ctx.saved_tensors, strict=True)) | ctx.numbers
            known |= {GRADIENT + name: gradient for name, gradient in zip(outputs, gradients, strict=True)}
            found = dict(zip(computed, _as_tuple(backward(*(known[name] for name in taken))), strict=True))
            return tuple(found.get(GRADIENT + name) for name in names)

        self.register_autograd(differentiate, setup_context=save)


def _as_tuple(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


_OPERATORS: dict[str, Operator] = {}  # by qualified name


def _registered(qualified: str) -> Operator:
    if qualified not in _OPERATORS:
        raise RuntimeError(f"the operator {qualified} has not been loaded in this process")
    return _OPERATORS[qualified]


def register(folder: str, namespace: str, on_cpu: Callable[[], str] | None = None) -> dict[str, Operator]:
    """The bundle's operators by target. `on_cpu` gives another bundle, if that has their emulated code."""
    descriptions, operators = described.read(folder), {}
    for target, description in descriptions.items():
        qualified = f"{namespace}::{identifier(target)}"
        operator = Operator(qualified, target, description, folder, on_cpu or (lambda: folder))
        operators[target] = _OPERATORS[qualified] = operator
    for target, description in descriptions.items():
        if backward := description["backward"]:
            operators[target].differentiate_with(operators[backward])
    return operators
