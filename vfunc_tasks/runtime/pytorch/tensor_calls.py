"""Calls a kernel under a tensor harness, and copies its results or gradients into the outputs."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from ...model.layout import Resolved
from ..device import Kernel
from ..messages import Leaf, Refusal, TensorCall
from . import arguments, entries, nests, state
from .calls import Caller, Function, require_device, wrong


def _leaf_text(leaf: Leaf) -> str:
    return f"{leaf['type']} of shape {leaf['shape']}" if "." in leaf["type"] else f"a Python {leaf['type']}"


class TensorCaller(Caller):
    """Under a tensor harness. In the backward phase, the forward pass is part of the untimed preparation."""

    def bind(
        self, entry: Function, setup: Function | None, call: TensorCall, parameters: list[Resolved]
    ) -> Kernel:
        self._entry, self._call, self._input_set = entry, call, 0
        described, self._unshared = call["tensors"], list[str]()
        self._tensors = {name: arguments.as_given(self._buffers[name], described[name]) for name in described}
        self._share_weights(entry, {each["name"] for each in parameters if each["role"] == "inout"})
        if self._unshared:
            names = ", ".join(f"`{name}`" for name in self._unshared[:4])
            self.notes.append(
                f"its module lacks {names}, so it has only the seed in common with the reference"
            )
        self._views = {name: tensor.detach() for name, tensor in self._tensors.items()}
        varying = (each["name"] for each in parameters if each["role"] == "inout" or not each.get("fixed"))
        self._varying = [self._tensors[name] for name in varying if name in described]
        state.attach_gradients(self._tensors)
        self._leading = []
        if setup:
            with self._running(setup.title), torch.no_grad():
                made = self._bound(setup, [], *self._unpacked(call["pickled"][0]))()
            self._leading = [] if made is None else [made]
        self._attributes = state.Attributes(entry.call)
        # A compiled function compiles again for each new module, so equal arguments are unpickled once.
        self._calls = {pickled: self._new_call(pickled) for pickled in set(call["pickled"])}
        if call["gradients"]:
            return Kernel(self._backward, self._prepare_backward, self._collect_gradients)
        return Kernel(self._forward, self._prepare, self._collect)

    def _unpacked(self, pickled: str) -> tuple[list[Any], dict[str, Any]]:
        return arguments.unpack(pickled, self._tensors, self._user, self._call["files"])

    def _new_call(self, pickled: str) -> tuple[Callable[[], Any], dict[str, Any]]:
        """The entry with its arguments, and those by name."""
        positional, keywords = self._unpacked(pickled)
        named = dict(zip(self._call["names"], positional, strict=True)) | keywords
        return self._bound(self._entry, self._leading, positional, keywords), named

    def _share_weights(self, entry: Function, changing: set[str]) -> None:
        """The entry's module gets each of the reference's weights that it has by name, shape and type."""
        weights = self._call["weights"]
        if weights and not isinstance(entry.call, torch.nn.Module):
            advice = "make the entry a module too, or pass the module as an argument"
            raise Refusal(f"the reference is a module with weights: {advice}", mismatch=True)
        own = nests.weights(entry.call) if weights else {}
        for inner, name in weights.items():
            if inner in own and nests.leaf_of(own[inner]) == nests.leaf_of(self._tensors[name]):
                own[inner].data, self._tensors[name] = self._tensors[name].data, own[inner]
            elif name in changing or name in self._call["gradients"]:
                what = _leaf_text(self._call["tensors"][name])
                raise wrong(f"its module lacks the reference's `{inner}`, which is {what}")
            else:
                self._unshared.append(inner)

    def _bound(
        self, function: Function, leading: list[Any], positional: list[Any], keywords: dict[str, Any]
    ) -> Callable[[], Any]:
        signature = entries.signature_of(function.call)
        keywords = keywords | entries.keywords_for(signature, self._params, self._for_kwargs)
        try:
            if signature:
                signature.bind(*leading, *positional, **keywords)
        except TypeError as error:
            message = f"{function.title} cannot be called as the reference is: {error}"
            raise Refusal(message, mismatch=True) from None
        call = entries.with_triton_options(function.call, self._params, keywords)
        return partial(call, *leading, *positional, **keywords)

    def _prepare(self, poison: int, input_set: int) -> None:
        self._returned, self._input_set = None, input_set
        for name, tensor in self._tensors.items():  # a call may have reshaped it in place
            tensor.data = self._views[name]
        state.attach_gradients(self._tensors)
        pickled = self._call["pickled"][input_set]
        if self._call["has_state"]:
            self._attributes.restore()
            self._calls[pickled] = self._new_call(pickled)
        self._next, self._arguments = self._calls[pickled]
        torch.autograd.graph.increment_version(self._varying)  # for a kernel that caches by version
        arguments.seed_torch(self._call["seed"])
        self._allocator.poison(poison)

    def _forward(self) -> None:
        with self._running(self._entry.title), torch.set_grad_enabled(self._call["records_graph"]):
            self._returned = self._next()

    def _results(self) -> dict[str, Any]:
        """What the entry returned, by name, if it has the form of the reference's result."""
        expected = self._call["results"][self._input_set]
        try:
            found = dict(nests.walk(self._returned, nests.RESULT))
            if self._call["has_state"]:
                left = state.leaves(self._arguments, self._entry.call, self._call["weights"])
                found |= {
                    n + state.AFTERWARDS: each for n, each in left.items() if n + state.AFTERWARDS in expected
                }
        except Refusal as too_deep:
            raise wrong(str(too_deep)) from None
        if found.keys() != expected.keys():
            mine, theirs = (
                ", ".join(f"`{n}`" for n in [*each][:8]) or "nothing" for each in (found, expected)
            )
            raise wrong(f"it returned {mine}, where the reference returns {theirs}")
        for name, value in found.items():
            wanted = expected[name]
            if self._call["any_dtype"] and nests.is_dense(value) and "." in wanted["type"]:
                alike = value.is_floating_point() == (dtype := nests.torch_type(wanted)).is_floating_point
                value = found[name] = value.to(dtype) if alike else value
            leaf = nests.leaf_of(value)
            if leaf != wanted and not (type(value) is int and wanted["type"] == "float"):
                mine = _leaf_text(leaf) if leaf else nests.describe(value)
                raise wrong(f"`{name}` is {mine}, where the reference's is {_leaf_text(wanted)}")
        return found

    def _store(self, name: str, value: Any, leaf: Leaf) -> None:
        buffer = self._buffers[name]
        if isinstance(value, torch.Tensor) and name not in self._call["on_host"]:
            require_device(name, value, buffer)
        value = nests.comparable(value, leaf)
        if name in self._call["contiguous"] and not value.is_contiguous() and not self.notes:
            self.notes.append(
                f"`{name}` is not contiguous, as the reference's is, so it may have done less work"
            )
        nests.bits(buffer.view(-1)[: value.numel()].view(value.shape)).copy_(nests.bits(value))

    def _collect(self) -> None:
        for name, value in self._results().items():
            self._store(name, value, self._call["results"][self._input_set][name])
        self._finish()

    def _prepare_backward(self, poison: int, input_set: int) -> None:
        self._prepare(poison, input_set)
        self._forward()
        results, self._returned = self._results(), None
        self._outputs = [results[name] for name in self._call["result_gradients"]]
        for name in self._call["result_gradients"]:
            if not results[name].requires_grad:
                raise wrong(f"`{name}` has no gradient: wrap the kernel in a torch.autograd.Function")
        self._leaves = [self._tensors[name] for name in self._call["gradients"]]
        self._given = [self._buffers[name] for name in self._call["result_gradients"].values()]
        self._allocator.poison(poison)

    def _backward(self) -> None:
        """In this thread, since handing over to autograd's own takes longer than a short kernel does."""
        title = f"the backward pass of {self._entry.title}"
        with self._running(title), torch.autograd.set_multithreading_enabled(False):
            self._returned = torch.autograd.grad(self._outputs, self._leaves, self._given, allow_unused=True)

    def _collect_gradients(self) -> None:
        for (name, output), value in zip(self._call["gradients"].items(), self._returned, strict=True):
            if value is None:
                raise wrong(f"its backward pass gives `{name}` no gradient")
            if type(value) is not torch.Tensor:
                raise wrong(f"`{output}` is {nests.describe(value)}, not a plain tensor")
            self._store(output, value.to_dense(), self._call["tensors"][name])
        self._outputs = []
        self._finish()
