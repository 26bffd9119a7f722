"""A bundle: the files of checked kernels, and `operators.json`, which says how to call them."""

import json
import keyword
import re
from typing import Literal, NotRequired, TypedDict

from ..model.expressions import Tree
from ..model.layout import INPUT_ROLES
from ..model.plan import LaunchSpec, Parameter, Values
from ..model.winners import Won

INDEX = "operators.json"
GRADIENT = "grad_"  # before the name of a buffer
# Among a code's `archs`: it runs emulated; it compiles itself for the GPU that it finds, or does not say.
CPU, ANY_GPU = "cpu", "gpu"

# Where a kernel's work goes: to the `current` stream; probably to the one that it is `given`; to the
# `default` stream, since it is given none; or to streams of its `own`.
Streams = Literal["current", "given", "default", "own"]
NumberType = Literal["SymInt", "float", "bool", "complex", "str"]  # as a torch schema spells them


class Code(TypedDict):
    """One runnable form of a kernel."""

    kind: Literal["module", "library", "python"]
    file: str  # relative to the bundle
    archs: list[str]
    streams: Streams
    has_setup: bool
    entry: NotRequired[str]  # a module's symbol, or a Python function
    setup: NotRequired[str]  # a Python function
    folders: NotRequired[list[str]]  # in which a Python kernel's imports are looked for
    for_kwargs: NotRequired[list[str]]  # the variant's values that a Python function's `**kwargs` gets


class Choice(TypedDict):
    """A variant of a kernel, as it was built for some of the cases."""

    kernel: str
    values: Values  # of its defines and params
    arguments: Values  # those of them that take the place of a scalar
    conditions: dict[str, Tree]  # what a call must satisfy, by a phrase that says so
    launch: LaunchSpec | None
    won: list[Won]  # where `vfunc tune` found it the fastest
    default: bool  # it may be used where no winner can be
    codes: list[Code]


class Typing(TypedDict):
    """One of the combinations of types that the cases give the signature."""

    dtypes: dict[str, str]  # by parameter
    values: Values  # the case values that stand for types


class Description(TypedDict):
    """An operator takes its `in` and `inout` buffers, then its `numbers`, with the signature's first."""

    parameters: list[Parameter]
    numbers: dict[str, NumberType]
    derived: dict[str, Tree]  # the other values, each from those before it and from names like `x.shape[0]`
    deciding: list[str]  # the numbers on which a size, a launch or the choice of a kernel depends
    typings: list[Typing]
    choices: list[Choice]
    backward: str | None


def identifier(name: str) -> str:
    """The name as Python and torch's schemas accept it."""
    word = re.sub(r"\W|^(?=\d)", "_", name, flags=re.ASCII)
    return f"{word}_" if keyword.iskeyword(word) else word


def size_name(buffer: str, axis: int) -> str:
    return f"{buffer}.shape[{axis}]"


def with_roles(description: Description, *roles: str) -> list[Parameter]:
    return [parameter for parameter in description["parameters"] if parameter["role"] in roles]


def argument_names(description: Description) -> list[str]:
    return [*(p["name"] for p in with_roles(description, *INPUT_ROLES)), *description["numbers"]]


def read(folder: str) -> dict[str, Description]:
    """A bundle's operators, by their targets' names."""
    with open(f"{folder}/{INDEX}", "rb") as file:
        return dict(json.load(file))
