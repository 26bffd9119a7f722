"""Loads and calls the project's Python functions, while a tracker notes what they depend on."""

import ast
import contextlib
import functools
import importlib.machinery
import importlib.util
import inspect
import linecache
import os
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from itertools import accumulate
from types import CodeType, ModuleType
from typing import Any, cast

from ..system import triton_keys
from ..system.installed import is_installed
from ..system.loaded_modules import is_read_anew
from .messages import Refusal
from .serve import missing_module
from .tracking import Log, Tracker


def _distrust_bytecode(tracker: Tracker) -> None:
    """Python trusts a `.pyc` by its source's size and mtime, and an edit can keep both.

    This also covers the modules that other finders load, as those of editable installs do.
    """
    trusting = SourceFileLoader.get_code

    def get_code(loader: SourceFileLoader, fullname: str) -> CodeType | None:
        path = os.path.abspath(loader.path)
        if not isinstance(loader, _FromSource) and is_installed(path, tracker.log.root):
            return trusting(loader, fullname)
        return loader.source_to_code(loader.get_data(loader.path), loader.path)

    SourceFileLoader.get_code = get_code  # type: ignore[method-assign, assignment]


class _FromSource(SourceFileLoader):
    """Loads a module of the project."""

    reads_anew = True  # in each scope, so `LoadedModules` need not watch its files


class _Finder(importlib.machinery.FileFinder):
    """Searches a folder that is not installed, and records each search, even if it finds nothing."""

    def __init__(self, folder: str, tracker: Tracker) -> None:
        extensions = importlib.machinery.ExtensionFileLoader, importlib.machinery.EXTENSION_SUFFIXES
        super().__init__(folder, extensions, (_FromSource, [".py"]))
        self._tracker = tracker

    def find_spec(self, fullname: str, target: ModuleType | None = None) -> ModuleSpec | None:
        self._tracker.look_for_module(os.path.abspath(self.path), fullname)
        spec = super().find_spec(fullname, target)
        loader = spec and spec.loader
        if spec and isinstance(loader, _FromSource) and is_installed(loader.path, self._tracker.log.root):
            spec.loader = SourceFileLoader(fullname, loader.path)  # a package beside the project's modules
        return spec


class Scope:
    """One kernel's `sys.path` and modules. Two kernels may each import their own `helpers` when called."""

    def __init__(self, root: str, path: list[str], log: Log) -> None:
        self.root, self.path, self.log = root, path, log
        self.modules: dict[str, ModuleType] = {}
        self.named: dict[str, str] = {}  # the files of modules that are not found on the path, by name


class UserCode:
    def __init__(self) -> None:
        self.tracker = Tracker()
        self._path = list(sys.path)
        self._scope = Scope("", self._path, self.tracker.log)
        sys.path_hooks.insert(0, self._finder)
        sys.meta_path.insert(0, self)
        _distrust_bytecode(self.tracker)
        triton_keys.complete()

    def name_modules(self, files: Mapping[str, str]) -> None:
        """In the current scope, import each of these names from its file."""
        self._scope.named |= {name: self.path_of(file) for name, file in files.items()}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        file = self._scope.named.get(name)
        return importlib.util.spec_from_loader(name, _FromSource(name, file)) if file else None

    def _finder(self, folder: str) -> _Finder:
        if is_installed(os.path.abspath(folder), self._scope.root) or not os.path.isdir(folder):
            raise ImportError
        return _Finder(folder, self.tracker)

    def reset(self, root: str, folders: Sequence[str] = ()) -> Scope:
        """Enter a new scope, in which the project's modules are read anew."""
        self.enter(scope := Scope(root, [*folders, *self._path], Log(os.path.abspath(root))))
        sys.path_importer_cache.clear()
        return scope

    def enter(self, scope: Scope) -> None:
        if scope is self._scope:
            return
        self._scope.path, self._scope.modules = list(sys.path), {}
        for name, module in list(sys.modules.items()):
            if type(module) is ModuleType and is_read_anew(module):
                # Take its parent packages too: they hold it as an attribute, even without an __init__.py.
                for each in accumulate(name.split("."), "{}.{}".format):
                    if each in sys.modules:
                        self._scope.modules[each] = sys.modules.pop(each)
        sys.path[:], self._scope, self.tracker.log = scope.path, scope, scope.log
        sys.modules.update(scope.modules)

    def files_read(self) -> list[str]:
        """All that the current scope depends on, as encoded observations."""
        return self.tracker.report()

    def describe(self, error: BaseException) -> str:
        """The error, and the innermost line of the project in its traceback."""
        frames = [f for f in traceback.extract_tb(error.__traceback__) if os.path.isabs(f.filename)]
        own = [f for f in frames if not is_installed(f.filename, self._scope.root)]
        where = f" at {os.path.relpath(own[-1].filename, self._scope.root)}:{own[-1].lineno}" if own else ""
        return f"{type(error).__name__}{where}: {error}"

    @contextlib.contextmanager
    def running(self, what: str) -> Iterator[None]:
        if self.tracker.listening:  # the outer one reports
            yield
            return
        self.tracker.listening = True
        try:
            yield
        except (Exception, SystemExit) as error:
            self.tracker.listening = False
            message = f"{what} raised {self.describe(error)}"
            if isinstance(error, ModuleNotFoundError) and error.name:
                message = f"{what}: {missing_module(error.name)}"
            assertion = isinstance(error, AssertionError)
            raise Refusal(message, assertion=assertion, read=self.files_read()) from None
        finally:
            self.tracker.listening = False

    def call(self, name: str, available: dict[str, Any]) -> Any:
        """Call `file.py:function` with those of the `available` values that it names."""
        bound = self.bind(name, available)
        with self.running(name):
            return bound()

    def bind(self, name: str, available: dict[str, Any]) -> Callable[[], Any]:
        function = self.load(name)
        parameters = inspect.signature(function).parameters.values()
        named = {p.name: p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)}
        if lacking := [key for key, p in named.items() if key not in available and p.default is p.empty]:
            raise Refusal(f"{name} takes `{lacking[0]}`, which is none of: {', '.join(available)}")
        takes_all = any(p.kind == p.VAR_KEYWORD for p in parameters)
        chosen = {key: value for key, value in available.items() if takes_all or key in named}
        positional = [key for key, p in named.items() if p.kind == p.POSITIONAL_ONLY and key in chosen]
        leading = [chosen.pop(key) for key in positional]
        return functools.partial(function, *leading, **chosen)

    def load(self, name: str) -> Callable[..., Any]:
        """`file.py:function`. The function may be an attribute of something in the file, as in `Op.apply`."""
        file, _, attribute = name.rpartition(":")
        found: Any = self.module(file)
        for part in attribute.split("."):
            found = getattr(found, part, None)
        if not callable(found):
            raise Refusal(f"{file} defines no function `{attribute}`")
        return cast(Callable[..., Any], found)

    def path_of(self, file: str) -> str:
        return os.path.abspath(os.path.join(self._scope.root, file))

    def execute(
        self, file: str, edit: Callable[[ast.Module], None] | None = None, text: str | None = None
    ) -> dict[str, Any]:
        """Run the file anew, or `text` as if it were in it, after `edit`. Returns its globals."""
        path, name = self.path_of(file), f"{module_name_of(file)}_executed"
        module = sys.modules[name] = ModuleType(name)
        module.__file__, module.__loader__ = path, (loader := _FromSource(name, path))
        if text is not None:  # Triton reads a kernel's source from there
            linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path
        with self.running(file):
            parsed = ast.parse(loader.get_data(path) if text is None else text, path)
            if edit:
                edit(parsed)
            exec(compile(parsed, path, "exec", dont_inherit=True), vars(module))
        return vars(module)

    def module(self, file: str, known: Mapping[str, Any] = {}) -> ModuleType:
        """`known` are names that it has before its first line runs."""
        path, module_name = self.path_of(file), module_name_of(file)
        if module_name not in sys.modules:
            spec = importlib.util.spec_from_loader(module_name, loader := _FromSource(module_name, path))
            assert spec
            sys.path[:0] = [os.path.dirname(path), self._scope.root]
            sys.modules[module_name] = importlib.util.module_from_spec(spec)
            vars(sys.modules[module_name]).update(known)
            try:
                with self.running(file):
                    loader.exec_module(sys.modules[module_name])
            except Refusal:
                del sys.modules[module_name]
                raise
        return sys.modules[module_name]


def module_name_of(file: str) -> str:
    return "vfunc_user_" + "".join(c if c.isalnum() else "_" for c in file)
