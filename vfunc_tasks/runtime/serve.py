"""The child's end of `measure/channel.py`: it answers each JSON request with one JSON reply."""

import ctypes
import json
import mmap
import os
import sys
import traceback
from collections.abc import Callable
from typing import Any

from ..model import environment
from ..system.loaded_modules import LoadedModules
from .messages import Refusal


class Service:
    """Each public method is a request."""

    ask_parent: Callable[[object], Any]  # sends a question in the middle of a request, and returns the answer

    def __init__(self) -> None:
        self._modules = LoadedModules(tuple(filter(None, environment.pick(environment.JIT_CACHES).values())))

    def holds_outdated_module(self) -> bool:
        return self._modules.outdated()


def missing_module(name: str, python: str = sys.executable) -> str:
    """A dotted name is missing from a package that is installed, or that many share, as `cuda` is."""
    advice = "" if "." in name else f"; if it is a package: {python} -m pip install {name}"
    return f"there is no module `{name}`{advice}"


def _file_argument(position: int) -> int | str:
    """A descriptor, or a path under a sanitizer or profiler, which may not pass descriptors on."""
    return int(sys.argv[position]) if sys.argv[position].isdigit() else sys.argv[position]


def arena(size: int) -> mmap.mmap:
    where = _file_argument(3)
    with open(where, "r+b", closefd=isinstance(where, str)) as file:
        return mmap.mmap(file.fileno(), size)


def serve(service: Service) -> None:
    """Each request names a method of `service`. Standard output stays free for kernels and references."""
    flush = ctypes.CDLL(None).fflush
    with open(_file_argument(1)) as requests, open(_file_argument(2), "w") as replies:
        for file in (requests, replies):
            os.set_inheritable(file.fileno(), False)

        def ask_parent(question: object) -> Any:
            print(json.dumps({"question": question}), file=replies, flush=True)
            return json.loads(requests.readline())

        service.ask_parent = ask_parent
        for line in requests:
            method, arguments = json.loads(line)
            try:
                reply = {"value": getattr(service, method)(**arguments)}
            except Refusal as refusal:
                reply = {"refusal": str(refusal), "details": refusal.details}
            except MemoryError:
                reply = {"refusal": "the case does not fit in this machine's memory", "details": {}}
            except Exception:
                reply = {"refusal": f"the harness failed:\n{traceback.format_exc()}", "details": {}}
            sys.stdout.flush()
            flush(None)
            print(json.dumps(reply), file=replies, flush=True)
