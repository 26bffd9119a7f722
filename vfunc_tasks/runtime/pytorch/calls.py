"""Calls a Python kernel on tensors over a signature's buffers, and copies its results into the outputs."""

import contextlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from ...model.layout import OUTPUT_ROLES, Resolved
from ..device import Fault, Kernel
from ..messages import PythonKernel, Refusal
from ..usercode import UserCode
from ..workspace import Workspace
from . import entries, nests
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
        self.notes: list[str] = []  # for the kernel's result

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


def wrong(message: str) -> Refusal:
    return Refusal(message, wrong=True)


def require_device(name: str, value: Any, buffer: Any) -> None:
    if value.device != buffer.device:
        raise wrong(f"`{name}` is on {value.device}, not on {buffer.device}")


class DeclaredCaller(Caller):
    """Under a signature. An output that the entry does not write is taken from what it returns."""

    _site = ""

    def bind(
        self,
        entry: Function,
        setup: Function | None,
        parameters: list[Resolved],
        workspace: Workspace,
        site: str,
    ) -> Kernel:
        """A `site` that has a signature looks only at the buffers."""
        state, self._site = None, site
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
                raise wrong(f"it neither takes the output `{name}` nor returns a tensor for it")
        if returned:
            sums = zip(self._outputs, self._before, self._workspace.output_checksums(), strict=True)
            for output, before, now in sums:
                if output["name"] in returned and (before == now or self._is_reference):
                    self._store(output["name"], returned[output["name"]])
            self._finish()

    def _store(self, name: str, value: Any) -> None:
        buffer = self._buffers[name]
        if self._site:
            raise wrong(f"it returned `{name}`, which {self._site} ignores: write into the argument")
        if self._is_reference:
            value = torch.as_tensor(value).to(buffer).contiguous()
        if not nests.is_dense(value):
            raise wrong(f"it returned `{name}` {nests.describe(value)}, not a dense tensor")
        if [n for n in value.shape if n != 1] != [n for n in buffer.shape if n != 1]:
            raise wrong(f"it returned shape {[*value.shape]} for `{name}`, which has shape {[*buffer.shape]}")
        if value.dtype != buffer.dtype:
            raise wrong(f"it returned {value.dtype} for `{name}`, which is {buffer.dtype}")
        require_device(name, value, buffer)
        if not (value.is_contiguous() or value.squeeze().stride() == buffer.squeeze().stride()):
            strides = f"{[*value.stride()]} for `{name}`, which has {[*buffer.stride()]}"
            raise wrong(f"it returned a view with strides {strides}; make it contiguous")
        nests.bits(buffer).copy_(nests.bits(value.reshape(buffer.shape)).clone())
