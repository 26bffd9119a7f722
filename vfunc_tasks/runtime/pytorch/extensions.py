"""Loads torch extensions, and has vfunc build those that a kernel asks of `torch.utils.cpp_extension`."""

import functools
import importlib.machinery
import importlib.util
import inspect
import json
import os
import re
import shlex
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

import torch

from ...model.plan import ExtensionOrder
from ..messages import BuiltExtension, PythonKernel, Refusal
from ..usercode import UserCode
from .process_state import ProcessState

CPP_EXTENSION = "torch.utils.cpp_extension"


class NotBuilt(BaseException):
    """Not an `Exception`: a kernel that catches those and falls back to torch would pass in its place."""

    def __init__(self, refusal: Refusal) -> None:
        self.refusal = refusal


def _load(path: str) -> ModuleType | None:
    """Register the library's operators. Returns its Python module, if it has one."""
    try:
        if not (found := re.search(rb"\0PyInit_(\w+)\0", Path(path).read_bytes())):
            torch.ops.load_library(path)
            return None
        loader = importlib.machinery.ExtensionFileLoader(found[1].decode(), path)
        spec = importlib.util.spec_from_loader(loader.name, loader)
        assert spec
        loader.exec_module(module := importlib.util.module_from_spec(spec))
    except (ImportError, OSError) as error:
        cause = str(error.__cause__ or error).replace(f"{path}: ", "")
        if re.search(r"undefined symbol: \w*(cuda|CUDA)", cause) and not torch.cuda.is_available():
            raise Refusal(f"needs a GPU: torch's CUDA library ({cause})", skip=True) from None
        raise Refusal(f"the extension could not be loaded: {cause}", mismatch=True) from None
    if sys.modules.get(loader.name) is module:  # or its file would count among those that the kernel read
        del sys.modules[loader.name]
    return module


def entry_of(path: str, name: str, source: str) -> Callable[..., Any]:
    """The function or operator of that name, or else the only one that the library has."""
    before = set(torch._C._dispatch_get_all_op_names())
    module = _load(path)
    found = {key: value for key, value in vars(module).items() if inspect.isbuiltin(value)} if module else {}
    for operator in sorted(set(torch._C._dispatch_get_all_op_names()) - before):
        space, _, short = operator.partition(".")[0].partition("::")
        found[f"{space}::{short}"] = getattr(getattr(torch.ops, space), short)
    wanted = name.removeprefix("torch.ops.").replace(".", "::")
    matches = [key for key in found if key == wanted] or [key for key in found if key.endswith(f"::{wanted}")]
    if len(matches := matches or list(found)) != 1:
        listed = ", ".join(f"`{key}`" for key in found) or "nothing"
        raise Refusal(f"{source} exports {listed}: name one in the kernel's `entry`", mismatch=True)
    function: Callable[..., Any] = found[matches[0]]
    return function


def _words(flags: list[str] | None) -> list[str]:
    """torch joins the flags into a line for a shell."""
    return shlex.split(" ".join(flags or ()))


def _arch_flags(flags: list[str]) -> list[str]:
    """As in torch, the variable counts only if no flag names an arch."""
    listed = "" if any("arch" in flag for flag in flags) else os.environ.get("TORCH_CUDA_ARCH_LIST", "")
    return [f"-arch=sm_{major}{minor}" for major, minor in re.findall(r"(\d+)\.(\d[af]?)", listed)]


class Builder:
    """Takes the place of torch's own compile step. torch still writes the sources of `load_inline`."""

    def __init__(self, user: UserCode, state: ProcessState, ask_parent: Callable[[object], Any]) -> None:
        self._user, self._state, self._ask_parent = user, state, ask_parent
        self._kernel: PythonKernel | None = None
        self._installed = False
        self._inline_folder = ""
        self._loaded: dict[str, Any] = {}  # by order; the process serves one kernel once it has any

    def serve(self, kernel: PythonKernel) -> None:
        self._kernel = kernel
        if CPP_EXTENSION in kernel["python"]["slow"] and kernel["extensions"] is not None:
            self._install()

    def _install(self) -> None:
        if self._installed:
            return
        module: Any = importlib.import_module(CPP_EXTENSION)
        self._installed = True
        for name, replacement in (("load", self._load), ("load_inline", self._load_inline)):
            setattr(module, name, self._replaced(getattr(module, name), replacement))
        module._jit_compile = self._replaced(module._jit_compile, self._compile)

    def _replaced(self, original: Any, replacement: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(original)
        def call(*arguments: Any, **keywords: Any) -> Any:
            named = inspect.signature(original).bind(*arguments, **keywords).arguments
            with self._user.tracker.unobserved():
                return replacement(original, named)

        return call

    def _load(self, original: Any, named: dict[str, Any]) -> Any:
        return original(**named | {"build_directory": tempfile.gettempdir()})

    def _load_inline(self, original: Any, named: dict[str, Any]) -> Any:
        with tempfile.TemporaryDirectory() as self._inline_folder:
            return original(**named | {"build_directory": self._inline_folder, "use_pch": False})

    def _located(self, path: str | os.PathLike[str]) -> str:
        """A relative path starts beside the kernel's file, or else at the project's root."""
        assert self._kernel
        beside = os.path.join(os.path.dirname(self._user.path_of(self._kernel["python"]["file"])), path)
        return os.path.normpath(beside) if os.path.exists(beside) else self._user.path_of(os.fspath(path))

    def _order(self, named: dict[str, Any]) -> ExtensionOrder:
        sources = list(map(self._located, named["sources"]))
        inline = [path for path in sources if os.path.dirname(path) == self._inline_folder]
        cuda_flags = _words(named["extra_cuda_cflags"])
        return ExtensionOrder(
            key="",
            name=named["name"],
            files=[path for path in sources if path not in inline],
            texts={os.path.basename(path): Path(path).read_text() for path in inline},
            cuda_flags=[*cuda_flags, *_arch_flags(cuda_flags)],
            host_flags=_words(named["extra_cflags"]),
            link_flags=_words(named["extra_ldflags"]),
            include=list(map(self._located, named["extra_include_paths"] or ())),
        )

    def _compile(self, original: Any, named: dict[str, Any]) -> Any:
        if named.get("is_standalone"):
            raise NotBuilt(
                Refusal("an extension with `is_standalone` is a program, not a kernel", mismatch=True)
            )
        order = self._order(named)
        if (known := json.dumps(order)) not in self._loaded:
            self._state.has_operators = True
            try:
                module = _load(path := self._library(order | {"key": f"{len(self._loaded)} {order['name']}"}))
            except Refusal as refusal:
                refusal.details["read"] = self._user.files_read()
                raise NotBuilt(refusal) from None
            self._loaded[known] = module if named["is_python_module"] else path
        return self._loaded[known]

    def _library(self, order: ExtensionOrder) -> str:
        assert self._kernel
        if path := (self._kernel["extensions"] or {}).get(order["key"]):
            return path
        built: BuiltExtension = self._ask_parent(order)
        if built["status"] != "passed":
            status = built["status"]
            raise Refusal(built["message"], skip=status == "skipped", mismatch=status == "build_failed")
        return built["path"]
