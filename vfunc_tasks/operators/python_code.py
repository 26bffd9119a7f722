"""Calls a Python kernel as a declared harness does, and takes the outputs that it returns."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch

from ..model.dtypes import DTYPES
from ..model.layout import OUTPUT_ROLES, Resolved
from ..runtime import python_kernel
from ..runtime.pytorch import entries
from ..system import triton_keys
from .arguments import memory_of
from .binding import Binding, Bound
from .imports import import_kernel

_POISON = 0xFF


@functools.cache
def _use_cpu() -> None:
    """Only the process that emulates kernels gets here."""
    python_kernel.import_torch(emulated=True)


def _import(folder: str, file: str, folders: tuple[str, ...], kernel: str) -> Any:
    """`kernel` tells the cached modules of two variants apart."""
    triton_keys.complete()
    return import_kernel(f"{folder}/{file}", [f"{folder}/{each}" for each in folders])


_import_once = functools.cache(_import)


def _find(binding: Binding, module: Any, name: str) -> Callable[..., Any]:
    found = functools.reduce(getattr, name.split("."), module)
    kind = found if isinstance(found, type) else type(found)
    if issubclass(kind, torch.nn.Module):  # its weights would not be those that were checked
        raise RuntimeError(f"{binding.title}: `{name}` is a torch module; make the entry a function")
    return cast(Callable[..., Any], found.apply if issubclass(kind, torch.autograd.Function) else found)


class _Function:
    """A kernel's entry or `setup`, with the arguments that it takes."""

    def __init__(self, binding: Binding, module: Any, name: str, leading: list[Any]) -> None:
        function = _find(binding, module, name)
        signature, parameters = entries.signature_of(function), cast(list[Resolved], binding.parameters)
        keywords = entries.keywords_for(signature, binding.params, binding.code["for_kwargs"])
        self._by_position, self._by_name = entries.choose(
            binding.title, signature, len(leading), parameters, keywords
        )
        self.given = {*self._by_position, *self._by_name}
        function = entries.with_triton_options(function, binding.params, keywords)
        self._call, self._buffers = functools.partial(function, *leading, **keywords), list(binding.layouts)
        scalars = {p["name"]: DTYPES[p["dtype"]] for p in parameters if p["role"] == "scalar"}
        types = {name: complex if t.part else float if t.is_float else int for name, t in scalars.items()}
        self._numbers = [(name, types[name]) for name in binding.numbers]
        self._values = {name: types[name](value) for name, value in binding.values.items()}
        self._streams = [p["name"] for p in parameters if p["role"] == "stream"]
        self._stream = torch.cuda.current_stream if binding.device.type == "cuda" else lambda: None

    def __call__(self, buffers: list[Any], numbers: Sequence[Any]) -> Any:
        known = dict(zip(self._buffers, buffers, strict=True))
        for (name, convert), number in zip(self._numbers, numbers, strict=True):
            known[name] = convert(number)
        for name in self._streams:
            known[name] = self._stream()
        known |= self._values
        positional, named = [known[name] for name in self._by_position], {n: known[n] for n in self._by_name}
        if not torch._C._is_any_autocast_enabled():
            return self._call(*positional, **named)
        with torch._C._DisableAutocast():  # as it was when the kernel was checked
            return self._call(*positional, **named)


def _owners(tensor: Any) -> int:
    return int(torch._C._storage_Use_Count(tensor.untyped_storage()._cdata))


class _Entry:
    def __init__(self, binding: Binding, function: _Function) -> None:
        self._binding, self._function = binding, function
        self._roles = {p["name"]: p["role"] for p in binding.parameters if p["role"] in OUTPUT_ROLES}
        self._places = {name: index for index, name in enumerate(binding.layouts) if name in self._roles}
        self._returned: list[str] | None = None  # the outputs that it returns and does not write

    def launch(self, buffers: list[Any], numbers: Sequence[Any]) -> None:
        if self._returned is None:
            returned = self._first_call(buffers, numbers)
        elif self._returned:
            returned = self._by_output(self._function(buffers, numbers))
        else:
            self._function(buffers, numbers)
            return
        for name in self._returned or ():
            self._take(name, returned, buffers)

    def _first_call(self, buffers: list[Any], numbers: Sequence[Any]) -> dict[str, Any]:
        """Finds out which outputs it returns. As in a check, one that it has written counts as written."""
        given = {name: buffers[place] for name, place in self._places.items() if name in self._function.given}
        memory = {name: memory_of(buffer) for name, buffer in given.items()}
        before = {name: memory[name].clone() for name in given if self._roles[name] == "inout"}
        for name in (name for name in given if self._roles[name] == "out"):
            memory[name].fill_(_POISON)

        def is_unwritten(name: str) -> bool:
            return bool((memory[name] == before.get(name, _POISON * (self._roles[name] == "out"))).all())

        returned = self._by_output(self._function(buffers, numbers))
        distinct = (name for name in given if name in returned and returned[name] is not given[name])
        self._returned = [*(self._roles.keys() - given.keys()), *filter(is_unwritten, distinct)]
        return returned

    def _by_output(self, returned: Any) -> dict[str, Any]:
        return entries.by_output(returned, self._roles, self._function.given)

    def _take(self, name: str, returned: dict[str, Any], buffers: list[Any]) -> None:
        """A tensor that nothing else holds becomes the output. Any other is copied."""
        binding, value, place = self._binding, returned.pop(name, None), self._places[name]
        layout = binding.layouts[name]
        if not isinstance(value, torch.Tensor):
            raise RuntimeError(f"{binding.title} returned no tensor for `{name}`")
        sizes = [[size for size in shape if size != 1] for shape in (value.shape, layout.shape)]
        if (sizes[0], value.dtype, value.device) != (sizes[1], layout.dtype, binding.device):
            got = f"{value.dtype} of shape {list(value.shape)} on {value.device}"
            wanted = f"{layout.dtype} of shape {list(layout.shape)}"
            raise RuntimeError(f"{binding.title} returned {got} for `{name}`, which is {wanted}")
        value = value.reshape(layout.shape).detach()
        as_expected = (
            value.stride() == layout.strides and layout.matches(value) and not value.storage_offset()
        )
        if buffers[place] is None and as_expected and _owners(value) == _alone():
            buffers[place] = value
        elif buffers[place] is None:
            buffers[place] = layout.copy_of(value)
        else:
            buffers[place].copy_(value.clone())  # it may be a view of the buffer


@functools.cache
def _alone() -> int:
    """The owners of a new tensor's memory."""
    return _owners(torch.empty(1, device="cpu"))


def bind(binding: Binding) -> Bound:
    code = binding.code
    if binding.device.type == "cpu":
        _use_cpu()
    # A `setup` may keep what it makes in the module's variables.
    load = _import if code["has_setup"] else _import_once
    module = load(binding.folder, code["file"], tuple(code["folders"]), binding.title)

    def entry_with(state: Any) -> _Function:
        return _Function(binding, module, code["entry"], [] if state is None else [state])

    if not code["has_setup"]:
        function = entry_with(None)
        # On another stream than the caller's, torch could reuse a returned tensor's memory too early.
        outputs = (
            p["name"] for p in binding.parameters if p["role"] == "out" and code["streams"] == "current"
        )
        return Bound(_Entry(binding, function).launch, made=frozenset(outputs) - function.given)
    ready: list[_Entry] = []

    def setup(buffers: list[Any], numbers: Sequence[Any]) -> None:
        state = _Function(binding, module, code["setup"], [])(buffers, numbers)
        ready[:] = [_Entry(binding, entry_with(state))]

    return Bound(lambda buffers, numbers: ready[0].launch(buffers, numbers), setup)
