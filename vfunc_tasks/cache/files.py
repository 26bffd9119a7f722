"""One run's view of the file system. It records every path that is looked at, to detect later changes."""

import errno
import hashlib
import os
import stat
import time
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase

from ..model import winners
from ..model.digests import digest_of
from . import observations
from .disk import Signature, names_in, signature, write_atomic

# Toolkit binaries and libraries above this size are identified by their signature, not by their contents.
HASHED_SYSTEM_BYTES = 16 << 20
SCANNED_BYTES = 64 << 20

Memo = dict[str, tuple[Signature, str]]  # digests from earlier runs, each valid while its signature is equal


def is_glob(pattern: str) -> bool:
    return any(mark in pattern for mark in "*?[")


def _tick_ns(changed_ns: int) -> int:
    """How long after a write a second write could still get the same timestamp."""
    return 20_000_000 if changed_ns % 1_000_000_000 else 2_000_000_000


def _settled(sig: Signature, now_ns: int) -> bool:
    """Whether the file is old enough that any further write must change its signature."""
    return sig is None or sig[4] + _tick_ns(sig[4]) < now_ns


class Files:
    """Paths are absolute or relative to `root`. Within a run, each path is examined once."""

    def __init__(self, root: str, memo: Memo | None = None) -> None:
        self.root = root
        self.memo: Memo = memo if memo is not None else {}
        self.seen: dict[str, Signature] = {}
        self._digests: dict[str, str | None] = {}
        self._listings: dict[str, frozenset[str]] = {}
        self._racy: set[str] = set()  # paths that were not settled when they were looked at
        self._links: dict[str, str] = {}
        self._watched: set[str] = set()

    def absolute(self, path: str) -> str:
        return path if path.startswith("/") else f"{self.root}/{path}"

    def exists(self, path: str) -> bool:
        return self._look(self.absolute(path)) is not None

    def is_file(self, path: str) -> bool:
        return self.exists(path) and os.path.isfile(self.absolute(path))

    def digest(self, path: str) -> str | None:
        """None for anything but a readable regular file."""
        path = self.absolute(path)
        if path not in self._digests:
            self._digests[path] = self._hash(path, self._look(path))
        return self._digests[path]

    def read(self, path: str) -> bytes:
        """Raises OSError for anything but a regular file: a FIFO would block, and a device has no end."""
        self.digest(path)
        with open(os.open(self.absolute(path), os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                raise OSError(errno.EINVAL, "it is not a regular file", path)
            return file.read()

    def size(self, path: str) -> int:
        """Without reading the file; 0 if there is none."""
        sig = self._look(self.absolute(path))
        return sig[2] if sig else 0

    def watch(self, path: str) -> None:
        """Have `outdated` report any change to a path, without reading it."""
        self._look(path := self.absolute(path))
        self._watched.add(path)

    def watch_link(self, path: str) -> None:
        path = self.absolute(path)
        self._links.setdefault(path, observations.answer("link", path, self.root))

    def source(self, path: str) -> bytes | None:
        """Contents for the include scanner, which may name any path. None if absent; empty if huge."""
        sig = self._look(self.absolute(path))
        if sig and sig[2] > SCANNED_BYTES:
            return b""
        try:
            return (self.read(path) if sig[2] else b"") if sig and self.digest(path) else None
        except OSError:
            return None

    def listing(self, folder: str) -> frozenset[str]:
        folder = self.absolute(folder)
        if folder not in self._listings:
            self._look(folder)
            self._listings[folder] = frozenset(names_in(folder))
        return self._listings[folder]

    def glob(self, pattern: str) -> list[str]:
        """The files that match. Wildcards skip hidden names and the project's `build`."""
        start = "/" if pattern.startswith("/") else ""
        return sorted(set(self._match(start, [part for part in pattern.split("/") if part])))

    def _match(self, prefix: str, parts: list[str]) -> Iterator[str]:
        part, rest = parts[0], parts[1:]
        names = [part]
        if is_glob(part):
            listed = self.listing(prefix or ".")
            visible = (name for name in listed if name[0] != "." and prefix + name != "build")
            names = [name for name in visible if name == part or fnmatchcase(name, part)]
        if part == "**":
            yield from self._match(prefix, rest or ["*"])
            names = [name for name in names if not os.path.islink(self.absolute(prefix + name))]
            rest = parts
        for name in names:
            if rest:
                yield from self._match(f"{prefix}{name}/", rest)
            elif self.is_file(prefix + name):
                yield prefix + name

    def place(self, path: str, data: bytes, executable: bool = False) -> None:
        """Write an output, and remember its digest without waiting for its timestamp to settle."""
        path = self.absolute(path)
        write_atomic(path, data, 0o777 if executable else 0o666)
        # No later write can be given this mtime, provided that the file system keeps all its digits.
        mark = time.time_ns() - 1
        os.utime(path, ns=(mark, mark))
        sig = self.seen[path] = signature(path)
        digest = self._digests[path] = digest_of(data)
        if sig is not None and sig[3] == mark:
            self.memo[path] = sig, digest
            self._racy.discard(path)
        else:
            self._racy.add(path)

    def forget(self, path: str) -> None:
        """Forget an output that was deleted."""
        self.seen.pop(path := self.absolute(path), None)
        self._digests.pop(path, None)
        self._racy.discard(path)

    def clock(self) -> int:
        """The current time by our clock or by that of the project's file server, whichever is earlier."""
        now = time.time_ns()
        try:
            os.utime(self.absolute("build"))
            return min(now, os.stat(self.absolute("build")).st_ctime_ns + _tick_ns(1))
        except OSError:
            return now

    def unchanged_since(self, path: str, started_ns: int, known: frozenset[str]) -> bool:
        """Whether a tool started at `started_ns` saw what `digest` reports.

        `known` is what `hashed` returned before the tool started.
        """
        path = self.absolute(path)
        digest, sig = self.digest(path), signature(path)
        if digest is None or sig != self.seen[path]:
            return False
        if path in self._racy and self._hash(path, sig) != digest:
            return False
        return path in known or _settled(sig, started_ns)

    def hashed(self, paths: list[str]) -> frozenset[str]:
        return frozenset(self.absolute(path) for path in paths if self.digest(path))

    def current(self) -> dict[str, Signature] | None:
        """The signature of each path that this run looked at, for a stamp; None if one cannot be trusted."""
        signatures = dict(self.seen)
        for path in self._racy | self._listings.keys():
            now = time.time_ns()
            sig = signatures[path] = signature(path)
            if not _settled(sig, now) or (sig is None) != (self.seen[path] is None):
                return None
            if path in self._digests and self._hash(path, sig) != self._digests[path]:
                return None
            listed = self._listings.get(path)
            if listed is not None and set(names_in(path)) - {"build"} != listed - {"build"}:
                return None
        return signatures

    def outdated(self, system: bool = True) -> bool:
        """Whether an input changed after this run looked at it."""
        output, own = self.absolute("build/"), self.absolute("")
        links = self._links.copy().items()
        if any(observations.answer("link", path, self.root) != target for path, target in links):
            return True
        for path, before in self.seen.copy().items():
            if path.startswith(output) or not (system or path.startswith(own)):
                continue
            sig = signature(path)
            if sig != before and self._differs(path, before, sig):
                return True
        return False

    def _differs(self, path: str, before: Signature, sig: Signature) -> bool:
        """Whether a path with a new signature differs in any way that this run depends on."""
        if path in self._listings and _visible(names_in(path)) != _visible(self._listings[path]):
            return True
        if path in self._digests:
            # Compare sizes first, so that a file that has become huge is not read.
            resized = bool(sig and before and self._digests[path] and sig[2] != before[2])
            return resized or self._hash(path, sig) != self._digests[path]
        return path in self._watched or (path not in self._listings and (sig is None) != (before is None))

    def _look(self, path: str) -> Signature:
        if path not in self.seen:
            now = time.time_ns()
            sig = self.seen.setdefault(path, signature(path))
            if not _settled(sig, now):
                self._racy.add(path)
        return self.seen[path]

    def _hash(self, path: str, sig: Signature) -> str | None:
        if sig is None:
            return None
        remembered = self.memo.get(path)
        if remembered and remembered[0] == sig:
            return remembered[1]
        if sig[2] > HASHED_SYSTEM_BYTES and not path.startswith(self.root + "/"):
            return digest_of(repr(sig[1:]).encode())
        now = time.time_ns()
        try:
            with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
                if not stat.S_ISREG((found := os.fstat(file.fileno())).st_mode):
                    return None
                # Files in /proc report a size of 0, and reading some of them never ends.
                digest = hashlib.file_digest(file, "sha256").hexdigest() if found.st_size else digest_of(b"")
        except OSError:
            return None
        if _settled(sig, now) and signature(path) == sig:
            self.memo[path] = sig, digest
        return digest


def _visible(names: Iterable[str]) -> set[str]:
    """Leave out the files that editors, Python and vfunc itself put beside the sources."""
    ignored = ("build", "__pycache__", winners.FILE)
    return {name for name in names if name[0] not in ".#" and name[-1] != "~" and name not in ignored}
