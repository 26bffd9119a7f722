"""Calls a Python kernel on tensors over the harness's buffers, and copies its results into the outputs."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from ...model.layout import OUTPUT_ROLES, Resolved
from ..device import Fault, Kernel
from ..messages import Leaf, PythonKernel, Refusal, TensorCall
from ..usercode import UserCode
from ..workspace import Workspace
from . import arguments, entries, nests
from .allocator import Allocator
from .extensions import NotBuilt


class Function(NamedTuple):
    """A kernel's entry or `setup`."""

    title: str
    call: Callable[..., Any]


class Caller:
    """What the two kinds of harness share. `buffers` are the arguments that the signature describes."""

    def __init__(
        self, user: UserCode, allocator: Allocator, buffers: dict[str, Any], kernel: PythonKernel
    ) -> None:
        self._user, self._allocator, self._buffers = user, allocator, buffers
        self._params, self._for_kwargs = kernel["params"], kernel["python"].get("for_kwargs", [])
        self._returned: Any = None

    @contextlib.contextmanager
    def _running(self, title: str) -> Iterator[None]:
        try:
            with self._user.running(title):
                yield
        except NotBuilt as failure:
            raise failure.refusal from None
        except Refusal as refusal:
            excess = str(refusal) if "OutOfResources" in str(refusal) else ""
            raise Fault(str(refusal), excess=excess, read=refusal.details["read"]) from None

    def _finish(self) -> None:
        self._returned = None
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()


def _wrong(message: str) -> Refusal:
    return Refusal(message, wrong=True)


def _require_device(name: str, value: Any, buffer: Any) -> None:
    if value.device != buffer.device:
        raise _wrong(f"`{name}` is on {value.device}, not on {buffer.device}")


class DeclaredCaller(Caller):
    """Under a signature. An output that the entry does not write is taken from what it returns."""

    def bind(
        self, entry: Function, setup: Function | None, parameters: list[Resolved], workspace: Workspace
    ) -> Kernel:
        state = None
        if setup:
            call = self._bound(setup, [], parameters)
            with self._running(setup.title):
                state = call()
        call = self._bound(entry, [] if state is None else [state], parameters)
        return self._kernel(entry.title, call, parameters, workspace, is_reference=False)

    def bind_reference(
        self, title: str, values: dict[str, Any], parameters: list[Resolved], workspace: Workspace
    ) -> Kernel:
        """It takes its arguments by name, and may return a wider type than the outputs have."""
        inputs = {p["name"]: self._buffers[p["name"]] for p in parameters if p["role"] in ("in", "inout")}
        call, self._given = self._user.bind(title, values | inputs), set(inputs)
        title = f"{title}, which as the baseline gets torch tensors on the GPU,"
        return self._kernel(title, call, parameters, workspace, is_reference=True)

    def _bound(self, function: Function, leading: list[Any], parameters: list[Resolved]) -> Callable[[], Any]:
        signature = entries.signature_of(function.call)
        keywords: dict[str, Any] = entries.keywords_for(signature, self._params, self._for_kwargs)
        by_position, by_name = entries.choose(function.title, signature, len(leading), parameters, keywords)
        self._given = {*by_position, *by_name}
        keywords |= {name: self._buffers[name] for name in by_name}
        call = entries.with_triton_options(function.call, self._params, keywords)
        return partial(call, *leading, *(self._buffers[name] for name in by_position), **keywords)

    def _kernel(
        self,
        title: str,
        call: Callable[[], Any],
        parameters: list[Resolved],
        workspace: Workspace,
        is_reference: bool,
    ) -> Kernel:
        self._outputs = [each for each in parameters if each["role"] in OUTPUT_ROLES]
        self._workspace, self._is_reference, self._may_return = workspace, is_reference, True

        def launch() -> None:
            with self._running(title):
                self._returned = call()

        return Kernel(launch, self._prepare, self._collect)

    def _prepare(self, poison: int, input_set: int) -> None:
        self._returned = None
        self._allocator.poison(poison)
        self._before = self._workspace.output_checksums() if self._may_return else []

    def _collect(self) -> None:
        roles = {each["name"]: each["role"] for each in self._outputs if self._may_return}
        returned = entries.by_output(self._returned, roles, self._given, self._is_reference)
        returned = {name: value for name, value in returned.items() if value is not self._buffers[name]}
        self._may_return = bool(returned)
        for output in self._outputs:
            if (name := output["name"]) not in self._given and name not in returned:
                raise _wrong(f"it neither takes the output `{name}` nor returns a tensor for it")
        if returned:
            sums = zip(self._outputs, self._before, self._workspace.output_checksums(), strict=True)
            for output, before, now in sums:
                if output["name"] in returned and (before == now or self._is_reference):
                    self._store(output["name"], returned[output["name"]])
            self._finish()

    def _store(self, name: str, value: Any) -> None:
        buffer = self._buffers[name]
        if self._is_reference:
            value = torch.as_tensor(value).to(buffer)
        if not nests.is_dense(value):
            raise _wrong(f"it returned `{name}` {nests.describe(value)}, not a dense tensor")
        if [n for n in value.shape if n != 1] != [n for n in buffer.shape if n != 1]:
            raise _wrong(
                f"it returned shape {[*value.shape]} for `{name}`, which has shape {[*buffer.shape]}"
            )
        if value.dtype != buffer.dtype:
            raise _wrong(f"it returned {value.dtype} for `{name}`, which is {buffer.dtype}")
        _require_device(name, value, buffer)
        nests.bits(buffer).copy_(nests.bits(value.reshape(buffer.shape)).clone())


def _leaf_text(leaf: Leaf) -> str:
    return f"{leaf['type']} of shape {leaf['shape']}" if "." in leaf["type"] else f"a Python {leaf['type']}"


class TensorCaller(Caller):
    """Under a tensor harness. In the backward phase, the forward pass is part of the untimed preparation."""

    def bind(
        self, entry: Function, setup: Function | None, call: TensorCall, parameters: list[Resolved]
    ) -> Kernel:
        self._entry, self._call, self._input_set = entry, call, 0
        described = call["tensors"]
        self._tensors = {name: arguments.as_given(self._buffers[name], described[name]) for name in described}
        self._share_weights(entry, {each["name"] for each in parameters if each["role"] == "inout"})
        self._views = {name: tensor.detach() for name, tensor in self._tensors.items()}
        varying = (each["name"] for each in parameters if each["role"] == "inout" or not each.get("fixed"))
        self._varying = [self._tensors[name] for name in varying if name in described]
        # A compiled function compiles again for each new module, so equal arguments are unpickled once.
        unpack = partial(arguments.unpack, tensors=self._tensors, user=self._user, files=call["files"])
        unpacked = {pickled: unpack(pickled) for pickled in set(call["pickled"])}
        state = None
        if setup:
            with self._running(setup.title), torch.no_grad():
                state = self._bound(setup, [], *unpacked[call["pickled"][0]])()
        leading = [] if state is None else [state]
        self._forwards = [self._bound(entry, leading, *unpacked[pickled]) for pickled in call["pickled"]]
        if call["gradients"]:
            return Kernel(self._backward, self._prepare_backward, self._collect_gradients)
        return Kernel(self._forward, self._prepare, self._collect)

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
                raise _wrong(f"its module lacks the reference's `{inner}`, which is {what}")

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
        torch.autograd.graph.increment_version(self._varying)  # for a kernel that caches by version
        arguments.seed_torch(self._call["seed"])
        self._allocator.poison(poison)

    def _forward(self) -> None:
        with self._running(self._entry.title), torch.set_grad_enabled(self._call["records_graph"]):
            self._returned = self._forwards[self._input_set]()

    def _results(self) -> dict[str, Any]:
        """What the entry returned, by name, if it has the form of the reference's result."""
        try:
            found, expected = (
                dict(nests.walk(self._returned, nests.RESULT)),
                self._call["results"][self._input_set],
            )
        except Refusal as too_deep:
            raise _wrong(str(too_deep)) from None
        if found.keys() != expected.keys():
            mine, theirs = (
                ", ".join(f"`{n}`" for n in [*each][:8]) or "nothing" for each in (found, expected)
            )
            raise _wrong(f"it returned {mine}, where the reference returns {theirs}")
        for name, value in found.items():
            wanted = expected[name]
            if self._call["any_dtype"] and nests.is_dense(value) and "." in wanted["type"]:
                alike = value.is_floating_point() == (dtype := nests.torch_type(wanted)).is_floating_point
                value = found[name] = value.to(dtype) if alike else value
            leaf = nests.leaf_of(value)
            if leaf != wanted and not (type(value) is int and wanted["type"] == "float"):
                mine = _leaf_text(leaf) if leaf else nests.describe(value)
                raise _wrong(f"`{name}` is {mine}, where the reference's is {_leaf_text(wanted)}")
        return found

    def _store(self, name: str, value: Any, leaf: Leaf) -> None:
        buffer = self._buffers[name]
        if isinstance(value, torch.Tensor) and name not in self._call["on_host"]:
            _require_device(name, value, buffer)
        value = nests.comparable(value, leaf)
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
                raise _wrong(f"`{name}` has no gradient: wrap the kernel in a torch.autograd.Function")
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
                raise _wrong(f"its backward pass gives `{name}` no gradient")
            if type(value) is not torch.Tensor:
                raise _wrong(f"`{output}` is {nests.describe(value)}, not a plain tensor")
            self._store(output, value.to_dense(), self._call["tensors"][name])
        self._outputs = []
        self._finish()
