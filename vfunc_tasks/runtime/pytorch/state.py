"""What a call leaves in its arguments besides writes to tensors: new tensors, numbers and attributes."""

import io
import os
import pickle
from typing import Any

import torch

from . import nests

AFTERWARDS = " afterwards"  # ends the name of a result that is read from the arguments


def attach_gradients(tensors: dict[str, Any]) -> None:
    """Each tensor gets the `.grad` that it was made with, or none."""
    for name, tensor in tensors.items():
        if tensor.is_leaf:
            tensor.grad = tensors.get(f"{name}.grad")


def leaves(arguments: dict[str, Any], function: Any, weights: dict[str, str]) -> dict[str, Any]:
    """The tensors and numbers that a call can reach now. `weights` names those of a `function` with some."""
    own = nests.weights(function) if isinstance(function, torch.nn.Module) else {}
    found = {weights.get(inner, inner): tensor for inner, tensor in own.items()}
    for top, argument in arguments.items():
        for name, value in nests.walk(argument, top):
            inner = nests.weights(value) if isinstance(value, torch.nn.Module) else {}
            found |= {name: value} | {f"{name}.{key}": tensor for key, tensor in inner.items()}
    found = {name: value for name, value in found.items() if nests.leaf_of(value)}
    tensors = ((name, value) for name, value in found.items() if isinstance(value, torch.Tensor))
    return found | {
        f"{name}.grad": each.grad for name, each in tensors if each.is_leaf and each.grad is not None
    }


def mark(value: Any) -> object:
    """It changes when a number does, or when a tensor is given other memory."""
    return value.data_ptr() if isinstance(value, torch.Tensor) else repr(value)


def fingerprint(arguments: object, tensors: dict[str, Any]) -> bytes:
    """Of all but the `tensors`. Where that cannot be told, as with a random generator, no two are equal."""
    known, file = {id(tensor): name for name, tensor in tensors.items()}, io.BytesIO()

    class Pickler(pickle.Pickler):
        def persistent_id(self, value: Any) -> object:
            return (known.get(id(value)) or os.urandom(16).hex()) if isinstance(value, torch.Tensor) else None

    try:
        Pickler(file).dump(arguments)
    except (pickle.PickleError, TypeError, AttributeError, RecursionError):
        return os.urandom(16)
    return file.getvalue()


class Attributes:
    """Those of a module and its parts, which a call may reassign."""

    def __init__(self, function: Any) -> None:
        modules = function.modules() if isinstance(function, torch.nn.Module) else ()
        tables = (table for each in modules for table in (vars(each), each._parameters, each._buffers))
        self._saved = [(table, dict(table)) for table in tables if isinstance(table, dict)]

    @property
    def numbers_changed(self) -> bool:
        pairs = ((table.get(key), value) for table, saved in self._saved for key, value in saved.items())
        return any(isinstance(before, int | float) and now is not before for now, before in pairs)

    def restore(self) -> None:
        for table, saved in self._saved:
            table.clear()
            table.update(saved)
