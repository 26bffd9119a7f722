"""Precompiles the headers of a kernel's host code, on which g++ spends most of its time.

The host code that nvcc generates starts with all of CUDA's headers, already preprocessed. Once several
compiles have started with the same bytes, g++ saves its state after them, and later ones load that.
If g++ says anything at all about this, the caller compiles the whole text in the usual way.
"""

import os
import re
import threading
from collections.abc import Callable

from ..cache.disk import read_bytes, write_bytes
from ..system.process import Finished, Processes

_MOST_KEPT = 3  # each holds about 25 MB
_WORTH_IT_AT = 3  # compiles with the same headers; saving them takes as long as two
_PROJECT_FILE = re.compile(rb'\n# \d+ "[^/<]')
_PRAGMA = re.compile(rb"\n[ \t]*(#[ \t]*pragma\b.*)")
# g++ saves no pragma's effect. These can be given again, and headers with any other are not saved.
_REPEATABLE = (b"#pragma GCC diagnostic ", b"#pragma GCC visibility ")


def end_of_headers(text: bytes) -> int:
    """Where the project's own code starts in preprocessed host code; 0 if that is not known."""
    start = text.rfind(b'/cuda_runtime.h"')
    found = _PROJECT_FILE.search(text, start) if start >= 0 else None
    return found.start() + 1 if found else 0


class _Headers:
    def __init__(self) -> None:
        self.uses = 0
        self.stand_in = b""  # the lines that load them; empty unless they are saved
        self.file: int | None = None  # in memory, so that nothing is left behind

    def __del__(self) -> None:
        if self.file is not None:
            os.close(self.file)


class HostHeaders:
    def __init__(self, processes: Processes) -> None:
        self._known: dict[object, _Headers] = {}  # the most recently used is last
        self._lock = threading.Lock()

    def compile(
        self, argv: list[str], folder: str, identity: object, run: Callable[[list[str]], Finished]
    ) -> Finished | None:
        """`argv` ends with `INPUT -o OUTPUT`, both in `folder`. None if the job was not done.

        `identity` stands for all else that decides what the compiler does.
        """
        options, text = argv[:-3], read_bytes(argv[-3])
        if not (end := end_of_headers(text)) or not hasattr(os, "memfd_create"):
            return None
        start = text[:end].replace(os.fsencode(folder), b"")
        key = (*options, repr(identity).replace(folder, ""), start)
        with self._lock:
            headers = self._known[key] = self._known.pop(key, _Headers())
            headers.uses += 1
            is_due = headers.uses == _WORTH_IT_AT
            if len(self._known) > _MOST_KEPT:
                del self._known[next(iter(self._known))]
        if is_due:  # no other compile waits for this
            _save(headers, start, options, folder, run)
        if not headers.stand_in:
            return None
        # The first line names the file in the object's symbol table.
        write_bytes(
            rest := f"{folder}/rest.ii", text[: text.index(b"\n") + 1] + headers.stand_in + text[end:]
        )
        finished = run([*options, rest, *argv[-2:]])
        return None if finished.code or finished.output else finished

    def reap(self) -> None:
        self._known.clear()


def _save(
    headers: _Headers, text: bytes, options: list[str], folder: str, run: Callable[[list[str]], Finished]
) -> None:
    pragmas = _PRAGMA.findall(text)
    if not all(pragma.startswith(_REPEATABLE) for pragma in pragmas):
        return
    write_bytes(source := f"{folder}/headers.ii", text)
    as_header = ["c++-header" if each == "c++-cpp-output" else each for each in options if each != "-S"]
    finished = run([*as_header, "-fpreprocessed", source, "-o", saved := f"{folder}/headers.gch"])
    if finished.code or finished.output:
        return
    headers.file = os.memfd_create("vfunc-headers")
    with open(headers.file, "wb", closefd=False) as file:
        file.write(read_bytes(saved))
    load = b'#pragma GCC pch_preprocess "/proc/%d/fd/%d"' % (os.getpid(), headers.file)
    headers.stand_in = b"\n".join([load, *pragmas, b""])
