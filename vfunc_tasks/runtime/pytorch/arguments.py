"""Carries a tensor harness's arguments from the oracle to the runner. Their tensors travel in the arena."""

import base64
import inspect
import io
import os
import pickle
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from ..messages import Argument, Refusal
from ..usercode import UserCode, module_name_of
from . import nests

MAX_PICKLED_BYTES = 64 << 20
_IMPORT_SEED = 0


class Packed(NamedTuple):
    pickled: str
    names: list[str]  # of the positional arguments
    tensors: dict[str, Any]
    in_modules: set[str]  # the tensors that are a module's parameters or buffers, or another's `.grad`


def _is_subclass(value: object, base: type) -> bool:
    return inspect.isclass(value) and issubclass(value, base)


def _parameter_names(function: Callable[..., Any], count: int) -> list[str]:
    """What the function calls its first `count` arguments, as far as it tells."""
    owner = getattr(function, "__self__", None)
    is_apply = _is_subclass(owner, torch.autograd.Function)
    try:
        found = inspect.signature(getattr(owner if is_apply else function, "forward", function))
        kinds = inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD
        names = [p.name for p in found.parameters.values() if p.kind in kinds and p.name != "ctx"]
    except (TypeError, ValueError):
        names = []
    return [*names, *(f"args[{index}]" for index in range(len(names), count))][:count]


def pack(made: Any, reference: Callable[..., Any], keeps: Callable[[Any], bool]) -> Packed:
    """`made` is a tuple or list of arguments, a dict of keywords, or the only argument.

    Tensors for which `keeps` is true are pickled by value.
    """
    keywords = made if isinstance(made, dict) else {}
    positional = [] if made is keywords else list(made) if isinstance(made, tuple | list) else [made]
    names, module_tensors = dict[int, str](), set[int]()
    given = zip(tops := _parameter_names(reference, len(positional)), positional, strict=True)
    for top, argument in (*given, *keywords.items()):
        for name, value in nests.walk(argument, str(top)):
            names.setdefault(id(value), name)
            for inner, tensor in nests.weights(value).items() if isinstance(value, torch.nn.Module) else ():
                names.setdefault(id(tensor), f"{name}.{inner}")
                module_tensors.add(id(tensor))
    tensors: dict[str, Any] = {}

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> str | None:
            if not isinstance(value, torch.Tensor) or keeps(value):
                return None
            name = names.setdefault(id(value), f"tensor {len(tensors) + 1}")
            if not nests.is_dense(value):
                raise Refusal(f"`{name}` is {nests.describe(value)}; pass its parts as dense tensors")
            tensors[name] = value
            return name

    file = io.BytesIO()
    try:
        Pickler(file).dump((positional, keywords))
    except (pickle.PickleError, TypeError, AttributeError, RecursionError) as error:
        raise Refusal(f"the arguments cannot be pickled for the kernel's process: {error}") from None
    if file.tell() > MAX_PICKLED_BYTES:
        limit = f"{MAX_PICKLED_BYTES >> 20} MiB"
        raise Refusal(f"apart from their tensors on `device`, the arguments exceed {limit}, the limit")
    in_modules = {name for name, tensor in tensors.items() if id(tensor) in module_tensors}
    gradients = {
        f"{name}.grad": t.grad for name, t in tensors.items() if t.is_leaf and nests.is_dense(t.grad)
    }
    pickled = base64.b64encode(file.getvalue()).decode()
    return Packed(pickled, tops, tensors | gradients, in_modules | gradients.keys())


def unpack(
    pickled: str, tensors: dict[str, Any], user: UserCode, files: list[str]
) -> tuple[list[Any], dict[str, Any]]:
    """One of the harness's `files` is imported only if it defines the class of an argument."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> Any:
            return tensors[name]

        def find_class(self, module: str, name: str) -> Any:
            for file in files:
                if module == module_name_of(file):
                    user.module(file)
                elif (folder := os.path.dirname(user.path_of(file))) not in sys.path:
                    sys.path.append(folder)
            return super().find_class(module, name)

    with user.running("unpickling the arguments"):
        positional, keywords = Unpickler(io.BytesIO(base64.b64decode(pickled))).load()
    return positional, keywords


def as_given(tensor: Any, argument: Argument) -> Any:
    """A buffer's tensor with the type and the autograd settings of the argument that it stands for."""
    tensor = tensor.view(nests.torch_type(argument)).detach()
    if argument["is_parameter"]:
        return torch.nn.Parameter(tensor, argument["requires_grad"])
    return tensor.requires_grad_(argument["requires_grad"])


def seed_torch(seed: int) -> None:
    """Much quicker than `torch.manual_seed`, which also visits every other kind of device."""
    torch.default_generator.manual_seed(seed % (1 << 63))
    if torch.cuda.is_initialized():
        torch.cuda.default_generators[0].manual_seed(seed % (1 << 63))


def load_callable(user: UserCode, name: str, values: dict[str, Any], seed: int) -> Any:
    """A module's class is called with those `values` that it names. Both processes seed torch alike."""
    if values["device"] == "cuda":
        torch.cuda.init()
    seed_torch(_IMPORT_SEED)
    found: Any = user.load(name)
    if _is_subclass(found, torch.autograd.Function):
        return found.apply
    if _is_subclass(found, torch.nn.Module):
        seed_torch(seed)
        has_constructor = found.__init__ is not torch.nn.Module.__init__
        found = user.call(name, values if has_constructor else {})
    with user.running(name):
        return found.to(values["device"]) if isinstance(found, torch.nn.Module) else found
