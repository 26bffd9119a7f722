"""Chooses which of a signature's parameters a Python or C++ entry is given."""

import inspect
import re
import sys
from collections.abc import Callable, Collection, Mapping
from inspect import Parameter, Signature
from typing import Any

import torch

from ...model.layout import INPUT_ROLES, Resolved
from ...model.plan import Values
from ..messages import Refusal

_PYBIND_SIGNATURE = re.compile(r"\w+\((.*)\) -> ")
_TRITON_OPTIONS = ("num_warps", "num_stages", "num_ctas", "maxnreg")
_TENSOR = "Tensor"  # the annotation of a native function's parameter that takes one


def _native_parameters(function: Any) -> list[tuple[str, bool]] | None:
    """For an operator or a pybind11 function: each parameter's type, and whether it has a default."""
    if isinstance(function, torch._ops.OpOverloadPacket) and len(function.overloads()) == 1:
        function = getattr(function, function.overloads()[0])
    if isinstance(function, torch._ops.OpOverload):
        return [(str(each.type), each.has_default_value()) for each in function._schema.arguments]
    if inspect.isbuiltin(function) and (found := _PYBIND_SIGNATURE.match(function.__doc__ or "")):
        return [(text, " = " in text) for text in re.split(r"(?:^|, )\w+: ", found[1])[1:]]
    return None


def signature_of(function: Callable[..., Any]) -> Signature | None:
    """None for one of torch's built-in functions, which do not tell."""
    if (native := _native_parameters(function)) is not None:
        return Signature(
            [
                Parameter(
                    f"_{index}",
                    Parameter.POSITIONAL_ONLY,
                    default=None if has_default else Parameter.empty,
                    annotation=_TENSOR if _TENSOR in kind else "number",
                )
                for index, (kind, has_default) in enumerate(native)
            ]
        )
    try:
        return inspect.signature(function.forward if isinstance(function, torch.nn.Module) else function)
    except (TypeError, ValueError):
        return None


def keywords_for(signature: Signature | None, values: Values, for_kwargs: list[str]) -> Values:
    """The variant's values that the function names. Its `**kwargs` gets those in `for_kwargs`."""
    own = signature.parameters.values() if signature else ()
    names = [name for each in own for name in (for_kwargs if each.kind is each.VAR_KEYWORD else [each.name])]
    return {key: value for key, value in values.items() if key in names}


def with_triton_options(function: Callable[..., Any], values: Values, taken: Values) -> Callable[..., Any]:
    """Triton's launch options that the function has not `taken` are set on each launch that it makes."""
    options = {name: values[name] for name in _TRITON_OPTIONS if name in values and name not in taken}
    if not (options and (jit := sys.modules.get("triton.runtime.jit"))):
        return function

    def call(*arguments: Any, **named: Any) -> Any:
        run = jit.JITFunction.run
        jit.JITFunction.run = lambda kernel, *args, **kwargs: run(kernel, *args, **kwargs | options)
        try:
            return function(*arguments, **named)
        finally:
            jit.JITFunction.run = run

    return call


def _names_its_inputs(own: list[Parameter], parameters: list[Resolved]) -> bool:
    """Whether the entry leaves something out by name, so that passing all by position would misplace them."""
    names = [parameter["name"] for parameter in parameters]
    variadic = any(each.kind is Parameter.VAR_POSITIONAL for each in own)
    if variadic or any(each.name not in names and each.default is Parameter.empty for each in own):
        return False
    if {each.name for each in own}.issuperset(names):
        return False
    misplaced = (
        (each.name != given["name"] and each.name in names)
        or ("shape" in given and isinstance(each.default, int | float))
        for each, given in zip(own, parameters, strict=False)
    )
    return len(own) < len(names) or any(misplaced)


def _misfit(signature: Signature, leading: int, chosen: list[Resolved], keywords: Values) -> str:
    try:
        signature.bind(*range(leading + len(chosen)), **keywords)
    except TypeError as error:
        return str(error)
    for own, given in zip(list(signature.parameters.values())[leading:], chosen, strict=False):
        is_native = own.kind is Parameter.POSITIONAL_ONLY and own.annotation in (_TENSOR, "number")
        if is_native and (own.annotation == _TENSOR) != ("shape" in given):
            return f"it takes a {own.annotation.lower()} for `{given['name']}`"
    return ""


def choose(
    title: str, signature: Signature | None, leading: int, parameters: list[Resolved], keywords: Values
) -> tuple[list[str], list[str]]:
    """The parameters to pass by position, after `leading` others, and those to pass by name."""
    inputs = [each for each in parameters if each["role"] in INPUT_ROLES]
    if not signature:
        return [each["name"] for each in inputs], []
    own = [each for each in list(signature.parameters.values())[leading:] if each.name not in keywords]
    own = [each for each in own if each.kind is not Parameter.VAR_KEYWORD]
    by_name = all(each.kind is not Parameter.POSITIONAL_ONLY for each in own)
    if by_name and _names_its_inputs(own, parameters):
        return [], [each["name"] for each in parameters if each["name"] in signature.parameters]
    choices = [parameters, inputs]
    if not by_name:  # the types of a native function's parameters tell these two apart
        choices.append([each for each in parameters if each["role"] in (*INPUT_ROLES, "scalar")])
        choices.append([each for each in parameters if "shape" in each])
    for chosen in choices:
        if not _misfit(signature, leading, chosen, keywords):
            return [each["name"] for each in chosen], []
    why = _misfit(signature, leading, parameters, keywords)
    raise Refusal(f"{title} cannot be called as the signature says: {why}", mismatch=True)


def by_output(
    returned: Any, roles: Mapping[str, str], given: Collection[str], any_type: bool = False
) -> dict[str, Any]:
    """The returned values, if there is one for each output, or for each that is not also an input."""
    names = list(roles)
    if isinstance(returned, dict):
        return {name: returned[name] for name in names if name in returned}
    values = list(returned) if isinstance(returned, tuple | list) else [returned]
    if not (any_type or all(isinstance(value, torch.Tensor) for value in values)):
        return {}
    new = [name for name in names if roles[name] != "inout"]
    absent = [name for name in names if name not in given]
    matching = next((each for each in (names, new, absent) if len(each) == len(values)), [])
    return dict(zip(matching, values, strict=False))
