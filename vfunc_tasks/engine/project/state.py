"""A project's files, cache and build folder, as one request sees them."""

import copy
import os
import threading
from functools import cached_property
from typing import Any

from ...cache.disk import cache_dir
from ...cache.files import Files
from ...cache.reads import Reads
from ...cache.store import Store, key_of
from ...errors import UsageError, VfuncError
from ...manifest import NAME
from ...model.digests import digest_of
from ...model.events import Emit, Notice
from ...model.request import Request
from ...system.scratch import Scratch
from ..folders.build_folder import BuildFolder, Kind
from . import own_code

_SAVING = threading.Lock()

# What steps last succeeded with, by names that their owners choose. It explains reruns and is in no key.
Memory = dict[str, Any]


def _way_to_a_manifest(start: str) -> str:
    import glob

    if below := sorted(glob.glob(f"*/{NAME}", root_dir=start)):
        return f"there is one in `{os.path.dirname(below[0])}`: go there, or name it with -C"
    return "`vfunc init` writes one"


def find_root(directory: str, needed: bool = True, outermost: str = "") -> str:
    """The folder of the nearest manifest. If there is none and none is `needed`, the folder itself."""
    if not os.path.isdir(directory):
        raise UsageError(f"there is no folder `{directory}`")
    folder = start = os.path.realpath(directory)
    while folder != outermost and not os.path.isfile(f"{folder}/{NAME}"):
        if folder == "/" and needed:
            raise VfuncError(f"there is no {NAME} in {start} or above it", _way_to_a_manifest(start))
        if folder == "/":
            return start
        folder = os.path.dirname(folder)
    return folder


class ProjectState:
    files_class = Files

    def __init__(self, request: Request, scratch: Scratch, emit: Emit, root: str | None = None) -> None:
        """Give `root` for work that needs no manifest."""
        self.request, self.scratch, self.emit = request, scratch, emit
        needs_manifest = not (request.files.paths or request.files.problem) or bool(request.selection.targets)
        self.root = root or find_root(request.directory, needs_manifest, request.outermost_root)
        self.store = Store(cache_dir(), scratch.new, self.warn)
        if "VFUNC_CACHE_SIZE" in os.environ:  # refuse a bad value before the work, not after it
            from ...cache.upkeep import size_limit

            size_limit()
        self._record = f"projects/{key_of([request.copy_of] if request.copy_of else self.root)[:32]}"
        stored: Any = self.store.load(self._record) or ({}, {}, {})
        # The third has the digests of the programs that a version without a ledger placed in build/.
        digests, memory, self._old_programs = stored
        self.memory: Memory = memory
        self._loaded = dict(digests), dict(memory)
        self.files = self.files_class(self.root, digests)
        self.reads = Reads(self.files, self.store)
        self.cwd = os.path.abspath(request.directory)  # where a file that is run alone starts
        # Each project has its own JIT caches, since what Triton compiles holds its sources' paths.
        self.jit_name = key_of(request.copy_of or self.root)[:16]
        self.keys_built: set[str] = set()  # of the compiles and links that this request has run
        self.repeatable = True  # the same command would now have nothing to do
        self._watch_for_nearer_manifest()

    def _watch_for_nearer_manifest(self) -> None:
        """A manifest that appears between the starting folder and the root would change the project."""
        folder = os.path.realpath(self.request.directory)
        while folder != "/" and not (folder == self.root and self.has_manifest):
            self.files.exists(f"{folder}/{NAME}")
            folder = os.path.dirname(folder)

    def for_request(self, request: Request, emit: Emit, memory: Memory) -> "ProjectState":
        """For one of the many requests that a search makes. All of them see the files as this one does."""
        _ = self.vfunc_digest, self.build
        other = copy.copy(self)
        other.request, other.emit, other.memory = request, emit, memory
        return other

    def label(self, name: str) -> str:
        """How messages name a file in the project's root."""
        return os.path.relpath(f"{self.root}/{name}", os.path.realpath(self.request.directory))

    def warn(self, message: str) -> None:
        self.emit(Notice("warning", message))

    def note(self, message: str) -> None:
        self.emit(Notice("note", message))

    @property
    def has_manifest(self) -> bool:
        return self.files.exists(NAME)

    @cached_property
    def vfunc_digest(self) -> str:
        return own_code.digest(self.files)

    @cached_property
    def build(self) -> BuildFolder:
        return BuildFolder(self.files, self.warn, self.store.has, self._old_programs)

    def place(self, path: str, data: bytes, kind: Kind = "file") -> None:
        """Make a file below build/ hold `data`."""
        self.build.place(path, digest_of(data), lambda: data, kind)

    def save(self) -> None:
        """Store only what this run changed, since another run may have saved its changes meanwhile."""
        digests, memory = self.files.memo, self.memory
        if self.request.copy_of:  # the copy is temporary, so keep only the digests of files outside it
            digests = {path: known for path, known in digests.items() if not path.startswith(f"{self.root}/")}
            memory = {}
        if self._loaded != (digests, memory):
            with _SAVING:
                stored: Any = self.store.load(self._record) or ({}, {}, {})
                _apply_changes(self._loaded[0], digests, stored[0])
                _apply_changes(self._loaded[1], memory, stored[1])
                existing = {
                    path: known
                    for path, known in stored[0].items()
                    if path in self.files.seen or os.path.exists(path)
                }
                self.store.save(self._record, (existing, *stored[1:]))
        if self.store.written:
            from ...cache.upkeep import keep_within_limit

            keep_within_limit(self.store)


def _apply_changes(before: Memory, after: Memory, to: Memory) -> None:
    to |= {key: value for key, value in after.items() if before.get(key) != value}
    for key in before.keys() - after.keys():
        to.pop(key, None)
