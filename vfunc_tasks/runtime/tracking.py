"""Observes what the project's Python depends on, through audit events and wrappers of `os` functions.

Each use of Python's own file functions is recorded, so that the cache can check it later. What happens
outside Python (a child process, a socket, unknown native code) is reported as untracked.
"""

import _posixsubprocess
import contextlib
import functools
import importlib.util
import os
import sys
import threading
from collections.abc import Callable, Iterator
from itertools import accumulate
from types import CodeType, FrameType, ModuleType
from typing import Any

from ..cache import observations
from ..cache.disk import Signature, names_in, signature
from ..cache.files import is_glob
from ..cache.observations import FILE, SPECIAL, Kind, Observation
from ..system.installed import INSTALLED, is_installed, is_standard
from ..system.loaded_modules import is_read_anew
from . import provenance
from .provenance import Actor

_UNTRACKED_EVENTS = {
    **dict.fromkeys(("subprocess.Popen", "os.system", "os.exec", "os.spawn"), "starts a child process"),
    **dict.fromkeys(("os.posix_spawn", "os.fork", "os.forkpty", "fork_exec"), "starts a child process"),
    **dict.fromkeys(("socket.connect", "socket.bind", "socket.sendto", "socket.sendmsg"), "uses a socket"),
    **dict.fromkeys(("socket.getaddrinfo", "socket.gethostbyname"), "looks up a host"),
    **dict.fromkeys(("os.getxattr", "os.listxattr"), "reads extended attributes"),
    "sqlite3.connect": "opens an SQLite database",
}
# For each event that changes a path, the positions of such paths among its arguments.
_WRITING_EVENTS = {"os.rename": (0, 1), "os.symlink": (1,), "os.truncate": (0,)}
# These variables reach the process but are in no cache key, since they seldom matter. Reads are recorded.
_UNKEYED_VARIABLES = frozenset(
    {"HOME", "PATH", "CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "OMP_NUM_THREADS"}
    | {"OPENBLAS_NUM_THREADS", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"}
)
# These functions reveal a file's size or times. The empty name stands for a direct call of `os.stat`.
_STATUS_FUNCTIONS = ("", "stat", "lstat", "getmtime", "getctime", "getatime")
_SYSTEM_LIBRARIES = ("/usr/", "/lib/", "/lib64/", "/opt/")  # where the driver and the toolkit are
_MOST_LINKS = 40  # as many as Linux follows in one path
_HARMLESS_DEVICES = ("/dev/null", "/dev/zero", "/dev/stdout", "/dev/stderr", "/dev/tty")


class Log:
    """What one reference, kernel or script has done so far."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.answers: dict[tuple[Kind, str], str] = {}  # the first answer to each question
        self.written: set[str] = set()
        self.patterns: set[str] = set()  # the parts with wildcards of its globs
        self.updatable: dict[str, Signature] = {}  # files opened for both reading and writing

    def observe(self, kind: Kind, subject: str) -> str:
        if (kind, subject) not in self.answers:
            unanswered = kind in ("contents", "untracked")
            self.answers[kind, subject] = "" if unanswered else observations.answer(kind, subject, self.root)
        return self.answers[kind, subject]

    def observe_path(self, path: str) -> None:
        if ("type", path) not in self.answers and observations.type_of(path) == FILE:
            self.observe("contents", path)
        elif ("contents", path) not in self.answers:
            self.observe("type", path)

    def untracked(self, who: Actor, action: str) -> None:
        self.observe("untracked", f"{who.place or 'Python code'} {action}")

    def shown(self, path: str) -> str:
        return path.removeprefix(f"{self.root}/")


class Tracker:
    """A process has at most one, since an audit hook cannot be removed."""

    def __init__(self) -> None:
        self.listening = False
        self.log = Log("")
        # Libraries and installed modules stay loaded, so later logs depend on them without loading them.
        self._loaded: set[Observation] = set()
        self._imported_names: set[str] = set()
        self._inspected_modules: set[str] = set()
        # Prefixes of paths that hold only what this process put there, or the target's `data`.
        trace = os.environ.get("VFUNC_TRACE")
        spellings = (trace, os.path.realpath(trace)) if trace else ()
        self._private = [f"{os.path.dirname(path)}/" for path in spellings]
        self._thread = threading.local()
        self._handlers: dict[str, Callable[..., None]] = {
            **{name: functools.partial(self._on_untracked, text) for name, text in _UNTRACKED_EVENTS.items()},
            **{name: functools.partial(self._on_write, places) for name, places in _WRITING_EVENTS.items()},
            **dict.fromkeys(("tempfile.mkstemp", "tempfile.mkdtemp"), self._on_temporary),
            "os.link": self._on_hard_link,
            "glob.glob": self._on_glob,
            "pathlib.Path.glob": lambda frame, folder, pattern: self._on_glob(frame, pattern),
            "pathlib.Path.rglob": lambda frame, *arguments: self._on_glob(frame, "**"),
            "open": self._on_open,
            "os.listdir": self._on_listdir,
            "os.scandir": self._on_scandir,
            "import": self._on_import,
            "exec": self._on_exec,
            "ctypes.dlopen": self._on_dlopen,
            "ctypes.dlsym": self._on_dlsym,
        }
        sys.addaudithook(self._audit)
        self._wrap_unaudited_functions()

    @contextlib.contextmanager
    def unobserved(self) -> Iterator[None]:
        """Ignore this thread's events, so that vfunc can use the file system itself."""
        before, self._thread.busy = getattr(self._thread, "busy", False), True
        try:
            yield
        finally:
            self._thread.busy = before

    def _handle(self, handler: Callable[..., None], *arguments: Any) -> None:
        """The handler also gets the frame that caused the event, two calls above this one."""
        if self.listening and not getattr(self._thread, "busy", False):
            with self.unobserved():
                handler(sys._getframe(1).f_back, *arguments)

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if handler := self._handlers.get(event):
            self._handle(handler, *arguments)

    def _wrap_unaudited_functions(self) -> None:
        for name in ("stat", "lstat", "readlink", "access"):
            self._wrap(os, name, functools.partial(self._on_probe, name))
        # In Python 3.13, `Path.glob` keeps its own reference to the unwrapped `os.lstat`.
        globber: Any = getattr(sys.modules.get("glob"), "_StringGlobber", None)
        if hasattr(globber, "lstat"):
            globber.lstat = staticmethod(os.lstat)
        self._wrap(os, "open", self._on_open_in_folder)
        # multiprocessing starts its workers through this, which has no audit event before Python 3.14.
        self._wrap(_posixsubprocess, "fork_exec", self._handlers["fork_exec"])
        get_variable = type(os.environ).__getitem__

        def observed(environ: Any, name: str) -> str:
            if name in _UNKEYED_VARIABLES:
                self._handle(self._on_variable, name)
            return get_variable(environ, name)

        type(os.environ).__getitem__ = observed  # type: ignore[method-assign]

    def _wrap(self, module: ModuleType, name: str, handler: Callable[..., None]) -> None:
        original = getattr(module, name)

        @functools.wraps(original)
        def wrapper(*arguments: Any, **keywords: Any) -> Any:
            self._handle(handler, arguments[0] if arguments else keywords.get("path"), keywords.get("dir_fd"))
            return original(*arguments, **keywords)

        setattr(module, name, wrapper)
        # The standard library looks a function up in these sets to learn what it supports.
        sets = os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids
        for functions in sets:
            if original in functions:
                functions.add(wrapper)

    def _actor(self, frame: FrameType | None) -> Actor:
        return provenance.actor(frame, self.log.root)

    def _tracked(
        self, frame: FrameType | None, name: object, folder_fd: int | None = None
    ) -> tuple[str, Actor] | None:
        """The absolute path and who uses it; None if the path need not be recorded."""
        path = self._outside_private(_absolute(name, folder_fd))
        if not path or path in _HARMLESS_DEVICES or _is_bytecode(path):
            return None
        if is_installed(path, self.log.root):
            return None
        who, inside = self._actor(frame), f"{path}/".startswith(f"{self.log.root}/")
        virtual = path.startswith(("/proc/", "/sys/", "/dev/")) and not f"{path}/".startswith("/dev/shm/")
        if virtual and not inside:
            if not who.known:
                self.log.untracked(who, f"reads {path}")
            return None
        return None if who.toolchain and not inside else (path, who)

    def _outside_private(self, path: str) -> str:
        """The path, or where a link leads if it is in a private folder. Empty if it stays in there."""
        private = tuple(self._private)
        for _ in range(_MOST_LINKS):
            if not f"{path}/".startswith(private):
                return path
            starts = (
                each for each in accumulate(path.split("/"), "{}/{}".format) if each.startswith(private)
            )
            if not (link := next(filter(os.path.islink, starts), None)):
                break
            path = _absolute(os.path.join(os.path.dirname(link), os.readlink(link)) + path[len(link) :], None)
        return ""

    def _on_untracked(self, action: str, frame: FrameType | None, *arguments: object) -> None:
        if not (who := self._actor(frame)).toolchain:
            self.log.untracked(who, action)

    def _on_temporary(self, frame: FrameType | None, path: str | bytes) -> None:
        self._private.append(os.fsdecode(path))

    def _on_write(self, places: tuple[int, ...], frame: FrameType | None, *arguments: object) -> None:
        for place in places:
            if found := self._tracked(frame, arguments[place]):
                self.log.written.add(found[0])

    def _on_hard_link(self, frame: FrameType | None, source: object, link: object, *rest: object) -> None:
        """Reading the link reads the source."""
        self._on_write((0,), frame, link)
        if found := self._tracked(frame, source):
            self.log.observe_path(found[0])

    def _on_glob(self, frame: FrameType | None, pattern: Any, *rest: object) -> None:
        self.log.patterns.update(filter(is_glob, os.fsdecode(pattern).split("/")))

    def _on_open(self, frame: FrameType | None, name: object, mode: object, flags: int) -> None:
        if isinstance(name, str) and name.endswith(".pyc"):
            with contextlib.suppress(ValueError):  # record the source in place of its bytecode
                name, flags = importlib.util.source_from_cache(name), os.O_RDONLY
        if isinstance(name, int) or not (found := self._tracked(frame, name)):
            return
        (path, who), log = found, self.log
        if flags & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            log.written.add(path)
            return
        if observations.type_of(path) == SPECIAL:
            log.untracked(who, f"reads {log.shown(path)}, which is not a regular file")
        if flags & os.O_RDWR:
            log.updatable.setdefault(path, signature(path))
        log.observe_path(path)

    def _on_open_in_folder(self, frame: FrameType | None, name: object, folder_fd: int | None) -> None:
        """The audit event of `os.open` leaves out `dir_fd`."""
        if folder_fd is not None and (found := self._tracked(frame, name, folder_fd)):
            self.log.observe_path(found[0])

    def _on_probe(self, function: str, frame: FrameType | None, name: object, folder_fd: int | None) -> None:
        if isinstance(name, int) or not (found := self._tracked(frame, name, folder_fd)):
            return
        (path, who), prefix = found, found[0].rstrip("/") + "/"
        # Ignore the folders above these, since resolving any path inside them probes each one.
        above = (f"{self.log.root}/", *INSTALLED, *self._private)
        if who.toolchain or any(folder.startswith(prefix) for folder in above):
            return
        # Record the contents too: a library may probe a file, and then read it in native code.
        self.log.observe_path(path)
        if function in ("lstat", "readlink") or os.path.islink(path):
            self.log.observe("link", path)
        if function != "readlink" and who.called in _STATUS_FUNCTIONS:
            self.log.observe("status", path)

    def _on_listdir(self, frame: FrameType | None, name: object) -> None:
        if frame and frame.f_code.co_filename.startswith("<frozen importlib"):
            return  # `look_for_module` records the one name that matters
        if (found := self._tracked(frame, "." if name is None else name)) and not found[1].toolchain:
            patterns = self._patterns(frame)
            for pattern in patterns:
                self.log.observe("glob", f"{found[0]}/{pattern}")
            if not patterns:
                self.log.observe("listing", found[0])

    def _patterns(self, frame: FrameType | None) -> list[str]:
        """If the standard library lists a folder to search it, the names that it may be looking for."""
        module = str(frame.f_globals.get("__name__")) if frame else ""
        caller = frame.f_back.f_code.co_name if frame and frame.f_back else ""
        if module.startswith(("importlib.metadata", "importlib_metadata")):
            return ["*.*-info"]
        # Before Python 3.13, pathlib has a search of its own.
        globbing = module == "glob" or (module == "pathlib" and caller == "_select_from")
        return list(self.log.patterns) if globbing else []

    def _on_scandir(self, frame: FrameType | None, name: object) -> None:
        """`DirEntry.stat` cannot be observed, so record each entry's status if the project called this."""
        self._on_listdir(frame, name)
        if (found := self._tracked(frame, "." if name is None else name)) and not found[1].called:
            for entry in names_in(found[0]):
                if entry != "__pycache__" and (path := f"{found[0]}/{entry}") != f"{self.log.root}/build":
                    self.log.observe("status", path)

    def _on_variable(self, frame: FrameType | None, name: str) -> None:
        if not self._actor(frame).toolchain:
            self.log.observe("variable", name)

    def _on_import(self, frame: FrameType | None, module: str, file: str | None, *rest: object) -> None:
        """The event has a `file` only for an extension module."""
        if not file or is_standard(file):
            return
        package, installed = module.partition(".")[0], is_installed(file, self.log.root)
        if not (installed and package in provenance.KNOWN_PACKAGES):
            self._load_native(self._actor(frame), file, package if installed else self.log.shown(file))

    def _on_dlopen(self, frame: FrameType | None, name: object) -> None:
        who = self._actor(frame)
        text = os.fsdecode(name) if isinstance(name, str | bytes | os.PathLike) else ""
        path = os.path.abspath(text) if "/" in text else ""
        system = path.startswith(_SYSTEM_LIBRARIES) and not path.startswith(f"{self.log.root}/")
        if not (who.known and (system or not path or is_installed(path, self.log.root))):
            self._load_native(who, "" if system else path, self.log.shown(text) or "the C library")

    def _on_dlsym(self, frame: FrameType | None, library: object, symbol: object) -> None:
        if not (who := self._actor(frame)).known:
            self.log.untracked(who, "calls native code through ctypes")

    def _load_native(self, who: Actor, path: str, title: str) -> None:
        installed = is_installed(path, self.log.root)
        if who.toolchain and (installed or not path.startswith(f"{self.log.root}/")):
            return
        if os.path.isfile(path) and not installed:
            self._loaded.add(Observation("contents", path))
        self._loaded.add(Observation("untracked", f"the native code of {title} may read any file"))

    def _on_exec(self, frame: FrameType | None, code: object) -> None:
        if not isinstance(code, CodeType) or code.co_filename.startswith("<"):
            return
        if not is_installed(code.co_filename, self.log.root):
            for name in provenance.NATIVE_READERS.intersection(_names_used(code)):
                file = self.log.shown(code.co_filename)
                self.log.observe("untracked", f"{file} uses `{name}`, which reads files in native code")

    def look_for_module(self, folder: str, name: str) -> None:
        """Record that an import searches `folder`, since a module of that name may appear there later."""
        self._handle(self._on_module, folder, name)

    def _on_module(self, frame: FrameType | None, folder: str, name: str) -> None:
        if "." not in name:
            self._imported_names.add(name)
        self.log.observe("module", f"{folder}/{name.rpartition('.')[2]}")

    def _note_resident_modules(self) -> None:
        """Record modules that stay loaded, as an editable install's do. Their import may be unobserved."""
        for name in sys.modules.keys() - self._inspected_modules:
            module = sys.modules.get(name)
            if type(module) is not ModuleType or is_read_anew(module):
                continue
            self._inspected_modules.add(name)
            file = getattr(vars(module).get("__loader__"), "archive", None) or vars(module).get("__file__")
            if isinstance(file, str) and (path := _absolute(file, None)):
                private = path.startswith(tuple(self._private))
                if not (private or is_installed(path, self.log.root)) and os.path.isfile(path):
                    self._loaded.add(Observation("resident", path))

    def report(self) -> list[str]:
        """The current log's observations, encoded."""
        log = self.log
        with self.unobserved():
            self._note_resident_modules()
            # A module that was imported for an earlier log is not searched for again.
            for folder in (f for f in sys.path if f"{f}/".startswith(f"{log.root}/")):
                for name in () if is_installed(folder, log.root) else self._imported_names:
                    log.observe("module", f"{os.path.normpath(folder)}/{name}")
            changed = log.written | {path for path, was in log.updatable.items() if signature(path) != was}
        found = set(self._loaded)
        for (kind, subject), answer in list(log.answers.items()):
            if subject in changed:
                found.add(Observation("untracked", f"{log.shown(subject)} is both written and read"))
            if subject not in changed or kind != "contents":
                found.add(Observation(kind, subject, answer))
        return sorted(each.encode() for each in found)


def _absolute(name: object, folder_fd: int | None) -> str:
    """Empty if `name` is no path. It may be the descriptor of a folder."""
    try:
        if isinstance(name, int):
            return os.readlink(f"/proc/self/fd/{name}")
        path = os.fsdecode(name)  # type: ignore[arg-type]
        if not path.startswith("/"):
            path = f"{os.getcwd() if folder_fd is None else os.readlink(f'/proc/self/fd/{folder_fd}')}/{path}"
        plain = os.path.normpath(path)
        # After a link, `..` leads somewhere else than the text suggests.
        return path if "/.." in path and os.path.realpath(path) != os.path.realpath(plain) else plain
    except (OSError, TypeError, ValueError):
        return ""


def _is_bytecode(path: str) -> bool:
    """Python writes a `.pyc` under a longer name first."""
    folder, name = os.path.split(path)
    return name == "__pycache__" or (folder.endswith("/__pycache__") and ".pyc" in name)


def _names_used(code: CodeType) -> Iterator[str]:
    yield from (name.partition(".")[0] for name in code.co_names)
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_used(constant)
