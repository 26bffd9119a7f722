"""The cache on disk: `blobs/` by digest, `actions/` by key, and small sealed records.

Everything is written atomically and verified when read, so any number of processes may share the folder,
and deleting or damaging any file in it costs only a miss.
"""

import contextlib
import json
import os
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ..model.digests import digest_of
from .disk import FORMAT, names_in, read_sealed, remove, seal, write_atomic

USE_STAMP_SECONDS = 3600  # reading a file refreshes its mtime, by which the cache is trimmed, this often


def canonical(value: object) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":")).encode()


def key_of(value: object) -> str:
    return digest_of(canonical([FORMAT, value]))


def decode_entry(data: bytes) -> Any:
    """An entry's file holds a digest, a newline and JSON. Returns None if it is damaged."""
    return json.loads(data[65:]) if digest_of(data[65:]).encode() == data[:64] else None


def stored_format(root: str) -> int | None:
    try:
        with open(f"{root}/format", "rb") as file:
            return int(file.read(20))
    except (OSError, ValueError):
        return None


class Store:
    """If `root` cannot be written, new entries go to the temporary folder that `spill()` returns."""

    def __init__(self, root: str, spill: Callable[[], str], warn: Callable[[str], None]) -> None:
        self.root = root
        self.written = 0
        self.used: set[str] = set()  # the names of what was found or written
        self._spill, self._warn = spill, warn
        self._roots = [root]
        found = stored_format(root)
        if found is not None and found > FORMAT:
            self._roots = []
            self._start_spilling(f"was written by a newer vfunc (format {found})")
        elif not os.path.lexists(f"{root}/format"):  # a file of that name may be the user's
            self.write("format", b"%d\n" % FORMAT)

    @property
    def lasting(self) -> bool:
        return self._roots == [self.root]

    def write(self, name: str, data: bytes) -> None:
        self.used.add(name)
        try:
            write_atomic(f"{self._roots[0]}/{name}", data)
            self.written += len(data)
        except OSError as error:
            if self.lasting:
                self._start_spilling(f"cannot be written ({error.strerror})")
            write_atomic(f"{self._roots[0]}/{name}", data)

    def _start_spilling(self, why: str) -> None:
        self._roots.insert(0, self._spill())
        self._warn(f"the cache at {self.root} {why}; this run's work will not be kept")

    def put(self, data: bytes) -> str:
        digest = digest_of(data)
        if self.get(digest) is None:
            self.write(f"blobs/{digest[:2]}/{digest}", data)
        return digest

    def get(self, digest: str) -> bytes | None:
        for root in self._roots:
            path = f"{root}/blobs/{digest[:2]}/{digest}"
            data = _read_and_touch(path)
            if data is not None:
                if digest_of(data) == digest:
                    self.used.add(path.removeprefix(f"{root}/"))
                    return data
                remove(path)
        return None

    def has(self, digest: str) -> bool:
        return any(os.path.isfile(f"{root}/blobs/{digest[:2]}/{digest}") for root in self._roots)

    def entries(self, key: str) -> Iterator[Any]:
        """The entries recorded under `key`, one for each read set. Their blobs may have been trimmed."""
        for root in self._roots:
            for name in _entry_names(root, key):
                if entry := decode_entry(_read_and_touch(f"{root}/{name}") or b""):
                    self.used.add(name)
                    yield entry

    def record(self, key: str, entry: Mapping[str, object]) -> None:
        """Store `entry`, replacing any with the same `reads`. Its blobs must be stored first."""
        body = canonical(entry)
        name = f"actions/{key[:2]}/{key}/{key_of(entry.get('reads'))[:32]}"
        self.write(name, digest_of(body).encode() + b"\n" + body)

    def forget(self, key: str) -> None:
        for root in self._roots:
            for name in _entry_names(root, key):
                remove(f"{root}/{name}")

    def load(self, name: str) -> Any:
        found = (read_sealed(f"{root}/{name}") for root in self._roots)
        return next((value for value in found if value is not None), None)

    def save(self, name: str, value: object) -> None:
        self.write(name, seal(value))


def _entry_names(root: str, key: str) -> list[str]:
    folder = f"actions/{key[:2]}/{key}"
    return [f"{folder}/{name}" for name in names_in(f"{root}/{folder}") if name[0] != "."]


def _read_and_touch(path: str) -> bytes | None:
    data = None
    with contextlib.suppress(OSError), open(path, "rb") as file:
        data = file.read()
        if os.fstat(file.fileno()).st_mtime < time.time() - USE_STAMP_SECONDS:
            os.utime(path)
    return data
