"""Notices when a long-lived process holds a module whose file has changed since."""

import sys
import time
from types import ModuleType

from ..cache.disk import Signature, signature


def is_read_anew(module: ModuleType) -> bool:
    """Whether it is a project's module, whose loader reads its source for each use."""
    return bool(getattr(vars(module).get("__loader__"), "reads_anew", False))


class LoadedModules:
    def __init__(self, ignored: tuple[str, ...] = ()) -> None:
        """`ignored` are folders of generated modules."""
        self._ignored = ignored
        self._checked_ns = time.time_ns()
        self._signatures: dict[str, Signature] = {}
        self.outdated()

    def outdated(self) -> bool:
        """A module that was imported since the last call counts if its file has changed since that call."""
        since, self._checked_ns = self._checked_ns, time.time_ns()
        changed = False
        for module in list(sys.modules.values()):
            names = vars(module) if isinstance(module, ModuleType) else {}
            file = names.get("__file__")
            if not isinstance(file, str) or file.startswith(self._ignored) or is_read_anew(module):
                continue
            now = signature(file)
            if file in self._signatures:
                changed |= self._signatures[file] != now
            else:
                self._signatures[file] = now
                changed |= bool(now and since < now[4] <= self._checked_ns)
        return changed
