"""Imports a Python kernel's files as a private package.

The kernel's `import helpers` then finds its own file, whatever the program or another kernel has imported
under that name, and neither `sys.path` nor the program's modules change.
"""

import builtins
import importlib.machinery
import importlib.util
import itertools
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

_NUMBERS = itertools.count()


class _Loader(importlib.machinery.SourceFileLoader):
    def __init__(self, name: str, path: str, package: "_Package") -> None:
        super().__init__(name, path)
        self._package = package

    def get_code(self, fullname: str) -> CodeType:
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._package.import_}
        super().exec_module(module)


class _Package:
    """It is the finder of its own modules."""

    def __init__(self, folders: list[str]) -> None:
        owner = __name__.partition(".")[0]  # several wheels have a copy of this module
        self.name, self._folders = f"_{owner}_kernel_{next(_NUMBERS)}", folders
        self._is_own: dict[str, bool] = {}
        spec = ModuleSpec(self.name, None, is_package=True)
        spec.submodule_search_locations = folders
        sys.modules[self.name] = importlib.util.module_from_spec(spec)
        sys.meta_path.insert(0, self)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(f"{self.name}."):
            return None
        spec = importlib.machinery.PathFinder.find_spec(fullname, path)
        if spec and spec.origin:
            spec.loader = _Loader(fullname, spec.origin, self)
        return spec

    def _owns(self, name: str) -> bool:
        """As in Python's own search, a folder without an `__init__.py` yields to an installed package."""
        if name not in self._is_own:
            spec = importlib.machinery.PathFinder.find_spec(name, self._folders)
            installed = spec and not spec.origin and importlib.machinery.PathFinder.find_spec(name)
            self._is_own[name] = bool(spec) and not (installed and installed.origin)
        return self._is_own[name]

    def import_(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        # A file is never its own import: in `triton.py`, `import triton` means the package.
        if (
            level
            or os.path.basename((globals or {}).get("__file__", "")) == f"{top}.py"
            or not self._owns(top)
        ):
            return builtins.__import__(name, globals, locals, fromlist, level)
        module = builtins.__import__(f"{self.name}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{self.name}.{top}"]


def import_kernel(path: str, folders: list[str]) -> ModuleType:
    """A new copy of the module, and of those that it imports from `folders`."""
    package = _Package(folders)
    name = f"{package.name}.__kernel__"
    spec = importlib.util.spec_from_loader(name, loader := _Loader(name, path, package))
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module
