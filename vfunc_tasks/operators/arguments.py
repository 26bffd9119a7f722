"""Checks a call's arguments against the signature, and reads the sizes from them. Sizes may be symbolic."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch

from ..model.dtypes import DTYPES, fits
from ..model.expressions import ExpressionError, Tree, count, evaluate, names_in
from ..model.layout import INPUT_ROLES
from ..model.plan import Parameter
from .description import Description, NumberType, Typing, argument_names, size_name, with_roles

# For each type of number: what a message calls it, and the Python types that are accepted for it.
_NUMBERS: dict[NumberType, tuple[str, tuple[type, ...]]] = {
    "SymInt": ("an integer", (numbers.Integral, torch.SymInt)),
    "float": ("a real number", (numbers.Real, torch.SymInt, torch.SymFloat)),
    "complex": ("a number", (numbers.Complex,)),
    "bool": ("a bool", (bool, torch.SymBool)),
    "str": ("a str", (str,)),
}


class Layout(NamedTuple):
    """A buffer as the kernel expects it. These are the arguments of `torch.empty_strided`."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any

    def matches(self, tensor: Any) -> bool:
        """Whether the kernel would read this tensor's values from its memory, given the right shape."""
        steps = zip(self.shape, self.strides, tensor.stride(), strict=True)
        in_order = 0 in self.shape or all(size == 1 or wanted == given for size, wanted, given in steps)
        return in_order and not (tensor.is_neg() or tensor.is_conj())

    @property
    def span(self) -> int:
        """The elements from its first to its last, including gaps."""
        ends = ((size - 1) * stride for size, stride in zip(self.shape, self.strides, strict=True))
        return 0 if 0 in self.shape else 1 + sum(ends)

    @property
    def may_overlap(self) -> bool:
        reach = 0
        for stride, size in sorted(zip(self.strides, self.shape, strict=True)):
            if size > 1 and stride <= reach:
                return 0 not in self.shape
            reach += (size - 1) * stride
        return False

    def allocate(self, device: Any) -> Any:
        return torch.empty_strided(self.shape, self.strides, dtype=self.dtype, device=device)

    def copy_of(self, tensor: Any) -> Any:
        """A new tensor with this layout and those values."""
        copy = self.allocate(tensor.device)
        if self.matches(tensor):  # its elements may overlap, which `copy_` refuses
            memory_of(copy).copy_(memory_of(tensor))
            return copy
        return copy.copy_(tensor)


def torch_dtype(name: str) -> Any:
    return getattr(torch, DTYPES[name].numpy)


def check_types(title: str, description: Description, arguments: Sequence[Any]) -> None:
    for name, value in zip(argument_names(description), arguments, strict=True):
        kind = description["numbers"].get(name)
        wanted, accepted = _NUMBERS[kind] if kind else ("a tensor", (torch.Tensor,))
        if not isinstance(value, accepted):
            raise TypeError(f"{title}: `{name}` must be {wanted}, not {type(value).__name__}")


def require_fit(title: str, name: str, value: Any, dtype: str) -> None:
    if not (DTYPES[dtype].is_float or fits(_plain(value), dtype)):
        raise ValueError(f"{title}: `{name}` is {value}, which is not a value of {dtype}")


class Arguments:
    """One call's, checked. Raises TypeError or ValueError, naming the operator and the argument."""

    def __init__(self, title: str, description: Description, arguments: Sequence[Any]) -> None:
        check_types(title, description, arguments)
        self.title, self.description = title, description
        self._inputs = with_roles(description, *INPUT_ROLES)
        given = dict(zip(argument_names(description), arguments, strict=True))
        self.tensors = {p["name"]: given.pop(p["name"]) for p in self._inputs}
        self.device = self._common_device()
        self.values: dict[str, Any] = {name: _plain(value) for name, value in given.items()}
        typing = self._typing()
        self.dtypes = typing["dtypes"]
        self.values |= typing["values"]
        self._read_sizes()

    def refusal(self, message: str) -> ValueError:
        return ValueError(f"{self.title}: {message}")

    def _common_device(self) -> Any:
        first, device = next((name, tensor.device) for name, tensor in self.tensors.items())
        for name, tensor in self.tensors.items():
            if tensor.layout != torch.strided or tensor.is_nested:
                raise TypeError(f"{self.title}: `{name}` must be a dense tensor")
            if tensor.device != device:
                raise self.refusal(f"`{name}` is on {tensor.device}, but `{first}` is on {device}")
        return device

    def _typing(self) -> Typing:
        typings = self.description["typings"]
        for name, tensor in self.tensors.items():
            allowed = [torch_dtype(typing["dtypes"][name]) for typing in typings]
            if tensor.dtype not in allowed:
                listed = " or ".join(map(str, dict.fromkeys(allowed)))
                raise TypeError(f"{self.title}: `{name}` must be {listed}, not {tensor.dtype}")
            typings = [each for each, dtype in zip(typings, allowed, strict=True) if dtype == tensor.dtype]
        for name in sorted(self.values.keys() & typings[0]["values"].keys()):
            allowed = [typing["values"][name] for typing in typings]
            if self.values[name] not in allowed:
                listed = " or ".join(map(repr, dict.fromkeys(allowed)))
                raise self.refusal(f"`{name}` must be {listed}, not {self.values[name]!r}")
            typings = [typing for typing in typings if typing["values"][name] == self.values[name]]
        return typings[0]

    def _read_sizes(self) -> None:
        sizes: dict[str, Any] = {}
        for parameter in self._inputs:
            name, rank = parameter["name"], len(parameter["shape"])
            if len(shape := self.tensors[name].shape) != rank:
                raise self.refusal(f"`{name}` must have {rank} dimensions, but has the shape {list(shape)}")
            sizes |= {size_name(name, axis): size for axis, size in enumerate(shape)}
        for name, tree in self.description["derived"].items():
            self.values[name] = self.evaluate(f"`{name}`", tree, sizes | self.values)
        for parameter in self._inputs:
            name, wanted = parameter["name"], self.shape(parameter, self.values)
            if (shape := tuple(self.tensors[name].shape)) != wanted:
                because = self.listing(["list", *parameter["shape"]])
                message = f"`{name}` must have the shape {list(wanted)}, not {list(shape)}"
                raise self.refusal(f"{message}, as {because}" if because else message)

    def listing(self, tree: Tree) -> str:
        """This call's values of the names in an expression."""
        used = names_in(tree)
        return ", ".join(f"{name} = {value}" for name, value in self.values.items() if name in used)

    def evaluate(self, what: str, tree: Tree, values: Mapping[str, Any]) -> Any:
        try:
            return evaluate(tree, values)
        except ExpressionError as error:
            raise self.refusal(f"{what} cannot be computed for these arguments: {error}") from None

    def _sizes(self, what: str, trees: list[Tree], values: Mapping[str, Any]) -> tuple[int, ...]:
        sizes = self.evaluate(what, ["list", *trees], values)
        try:
            return tuple(size if isinstance(size, torch.SymInt) else count(size) for size in sizes)
        except ExpressionError as error:
            raise self.refusal(f"{what} is impossible for these arguments: {error}") from None

    def shape(self, parameter: Parameter, values: Mapping[str, Any]) -> tuple[int, ...]:
        return self._sizes(f"the shape of `{parameter['name']}`", parameter["shape"], values)

    def layout(self, parameter: Parameter, values: Mapping[str, Any]) -> Layout:
        name, shape = parameter["name"], self.shape(parameter, values)
        if trees := parameter["strides"]:
            strides = self._sizes(f"a stride of `{name}`", trees, values)
        else:
            lengths = [torch.sym_max(size, 1) for size in shape]
            strides = tuple(math.prod(lengths[axis + 1 :]) for axis in range(len(shape)))
        return Layout(shape, strides, torch_dtype(self.dtypes[name]))


def _plain(number: Any) -> Any:
    """numpy's numbers as Python's."""
    is_numpy = isinstance(number, numbers.Number) and hasattr(number, "item")
    return number.item() if is_numpy else number


def memory_of(tensor: Any) -> Any:
    """The bytes from its first element to its last."""
    span = Layout(tensor.shape, tensor.stride(), tensor.dtype).span
    return tensor.detach().as_strided([span], [1]).view(torch.uint8)


def overlap(one: Any, other: Any) -> bool:
    """Whether the ranges of addresses of two tensors intersect."""
    spans = [Layout(t.shape, t.stride(), t.dtype).span * t.element_size() for t in (one, other)]
    distance = other.data_ptr() - one.data_ptr()
    return all(spans) and -spans[1] < distance < spans[0]
