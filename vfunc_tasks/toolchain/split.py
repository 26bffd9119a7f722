"""Runs nvcc's sub-commands in parallel, and caches each by its input.

    preprocess (each arch) -> cicc -> ptxas -> fatbinary ----------------.
                                '-> stub -.                              v
    preprocess (host) -> cudafe++ -----> preprocess -> compile to assembly -> assemble

The tools and their options are the ones that `nvcc --dryrun` lists. Three things differ, none of them in
the machine code: the fat binary joins at the last stage, so that an edit to device code needs no host
compile; line tables hold paths relative to the project, so that clones share results; and the module id,
which nvcc derives from the file's location, comes from its relative path.
"""

import contextlib
import os
import re
import threading
from collections.abc import Callable
from functools import lru_cache, partial
from typing import TypedDict

from ..cache.disk import read_bytes, write_bytes
from ..cache.store import Store, key_of
from ..model import PACKAGE
from ..model.digests import digest_of
from ..system.process import Finished
from .dryrun import Listing
from .host_headers import end_of_headers

_Run = Callable[[list[str], str], Finished]  # runs a command in a folder
# Runs a tool on this input from where an earlier run left the headers, if it can.
# See `FrontEnds.run` and `HostHeaders.compile`.
_Resume = Callable[[list[str], bytes, Callable[[], str]], Finished | None]

# These options need plain nvcc: their outputs contain paths or need a device link, which no stage handles.
_PLAIN_OPTIONS = re.compile(
    r"-g|--device-c|--compile-only|--debug|-+lto|-flto|-olto|--coverage|-fprofile|-ftest|-fsanitize"
    r"|-save-temps|-M|-Wa,|-Wp,|-Xassembler|@|--?(options-file|optf)"
)
_PREPROCESSOR_OPTION = re.compile(r"-[DUI]")
_SEES_LINES = re.compile(rb"__builtin_(?:LINE|FILE|COLUMN|source_location)")
_LINE_MARKER = re.compile(rb"\n# .*")
_FATBIN_WORDS = re.compile(rb'(?:^"\.quad [0-9a-fx,]+\\n"\n)+', re.M)
_FATBIN_SIZE = re.compile(rb"(?<=fatbinData\[)\d+(?=\])")
_SOURCE_ERROR = re.compile(r"(\(\d+\)|:\d+(:\d+)?): (fatal |catastrophic )?error|^ptxas.*error", re.M)
_HOST_COMPILE = "6"  # the name of that stage
_BUILDING_FORK_SERVER = threading.Lock()


class _StoredStage(TypedDict):
    outputs: list[str]  # digests
    log: str


class Unrecognised(Exception):
    """The commands cannot be split, so plain nvcc must compile the source."""


class Failed(Exception):
    """A stage found an error in the source, or was killed."""

    def __init__(self, finished: Finished) -> None:
        self.finished = finished


def _value(argv: list[str], option: str) -> str:
    if argv.count(option) != 1 or argv[-1] == option:
        raise Unrecognised(option)
    return argv[argv.index(option) + 1]


def _edited(argv: list[str], values: dict[str, str]) -> list[str]:
    """The same command with new values for some options and new names for some files."""
    changed = [values.get(argument, argument) if argument[0] != "-" else argument for argument in argv]
    for option, value in values.items():
        if option[0] == "-":
            _value(argv, option)
            changed[argv.index(option) + 1] = value
    return [argument for argument in changed if argument != "--gen_module_id_file"]


def _without_lines(code: bytes) -> bytes:
    """Remove line breaks from preprocessed text, unless it has a raw string or asks for a source location."""
    end = end_of_headers(code)
    headers, own = _joined_headers(code[:end]), _joined(code[end:])
    return code if headers is None or own is None else headers + b"\n" + own


@lru_cache(maxsize=2)
def _joined_headers(code: bytes) -> bytes | None:
    """Cached, since this holds Python's lock for long, and most compiles have the same headers."""
    return _joined(code)


def _joined(code: bytes) -> bytes | None:
    if b'R"' in code or _SEES_LINES.search(code):
        return None
    lines = filter(None, map(bytes.strip, _LINE_MARKER.sub(b"", b"\n" + code).split(b"\n")))
    return b" ".join([line + b"\n" if line[:1] == b"#" else line for line in lines])


def _in_parallel(jobs: list[Callable[[], None]]) -> None:
    errors: list[BaseException | None] = [None] * len(jobs)

    def attempt(index: int) -> None:
        try:
            jobs[index]()
        except BaseException as error:
            errors[index] = error

    threads = [threading.Thread(target=attempt, args=(index,)) for index in range(1, len(jobs))]
    for thread in threads:
        thread.start()
    attempt(0)
    for thread in threads:
        thread.join()
    if first := next(filter(None, errors), None):
        raise first


class Split:
    def __init__(
        self,
        listing: Listing,
        run: _Run,
        resume: _Resume | None,
        store: Store,
        identity: object,
        root: str,
        folder: str,
        fresh: bool,
    ) -> None:
        self._run, self._resume, self._store, self._identity = run, resume, store, identity
        self._root, self._folder, self._fresh = root, folder, fresh
        self._logs = {"": listing.messages}
        self._tools: dict[str, list[list[str]]] = {}  # nvcc's commands, by tool
        self._renamed: dict[str, str] = {}  # the paths used here, by the paths in nvcc's commands
        self.images: dict[str, str] = {}  # the cubin or PTX file of each arch
        for argv in listing.commands:
            if not all(argv) or any(_PLAIN_OPTIONS.match(a) and a != "-generate-line-info" for a in argv):
                raise Unrecognised("option")
            tool = os.path.basename(argv[0])
            if tool not in ("cicc", "ptxas", "cudafe++", "fatbinary"):
                tool = "preprocess" if "-E" in argv else "host" if "-c" in argv else "unknown"
            self._tools.setdefault(tool, []).append(argv)
        counts = {tool: len(commands) for tool, commands in self._tools.items()}
        self._has_host = [counts.get(tool) for tool in ("cudafe++", "fatbinary", "host")] == [1, 1, 1]
        device_only = counts.keys() <= {"preprocess", "cicc", "ptxas"} and counts.get("cicc") == 1
        if "unknown" in counts or "cicc" not in counts or not (self._has_host or device_only):
            raise Unrecognised("commands")
        if counts.get("preprocess") != counts["cicc"] + self._has_host:
            raise Unrecognised("commands")

    @property
    def log(self) -> str:
        """The stages' messages in order, without the warnings that each arch repeats."""
        return "".join(dict.fromkeys(log for _, log in sorted(self._logs.items())))

    def compile(self, output: str) -> None:
        source = _value(self._tools["cicc"][0], "--orig_src_file_name")
        name, unique = re.sub(r"\W", "_", os.path.basename(source), flags=re.A), key_of(source)
        write_bytes(self._path("module_id"), f"_{unique[:8]}_{len(name)}_{name}_{unique[8:16]}".encode())
        self._common = {"--module_id_file_name": self._path("module_id"), "--orig_src_path_name": source}
        jobs: list[Callable[[], None]] = [partial(self._device, argv) for argv in self._tools["cicc"]]
        _in_parallel([*jobs, self._host_front_end] if self._has_host else jobs)
        if self._has_host:
            self._host(output)
        else:
            os.replace(self._renamed.get(output, output), output)
            self.images = dict.fromkeys(self.images, output)

    def _path(self, name: str) -> str:
        return f"{self._folder}/{name}"

    def _preprocess(self, consumer: list[str], name: str) -> tuple[str, str]:
        """Make the input of `consumer`. Returns the path that nvcc gave that file, and the path used here."""
        argv = next((argv for argv in self._tools["preprocess"] if _value(argv, "-o") in consumer), None)
        if argv is None:
            raise Unrecognised("no input")
        text, depfile = self._path(f"{name}.ii"), self._path(f"{name}.d")
        self._stage(f"1 {name}", [*_edited(argv, {"-o": text}), "-MD", "-MF", depfile])
        return _value(argv, "-o"), text

    def _device(self, cicc: list[str]) -> None:
        arch = _value(cicc, "-arch")
        original, text = self._preprocess(cicc, arch)
        ptx, stub = self._path(f"{arch}.ptx"), self._path(f"{arch}.stub.c")
        names = {
            original: text,
            "-o": ptx,
            "--stub_file_name": stub,
            "--include_file_name": "fatbin.c",
            "--gen_c_file_name": self._path(f"{arch}.c"),
            "--gen_device_file_name": self._path(f"{arch}.gpu"),
        }
        argv = _edited(cicc, self._common | names)
        self._stage(f"2 {arch}", argv, read_bytes(text), [ptx, stub], partial(self._relocate, ptx))
        self._renamed |= {_value(cicc, "-o"): ptx, _value(cicc, "--stub_file_name"): stub}
        self.images[arch] = ptx
        for ptxas in self._tools.get("ptxas", []):
            if _value(cicc, "-o") in ptxas:
                real = next((a[6:] for a in ptxas if a.startswith("-arch=")), arch)
                cubin = self._path(f"{real}.cubin")
                argv = _edited(ptxas, {_value(cicc, "-o"): ptx, "-o": cubin})
                self._stage(f"3 {real}", argv, read_bytes(ptx), [cubin])
                self._renamed[_value(ptxas, "-o")] = self.images[real] = cubin

    def _relocate(self, ptx: str) -> None:
        """Make the paths in the PTX's line table relative to the project."""
        root = re.escape(os.fsencode(self._root))
        pattern = rb'^(\s*\.file\s+\d+ ")' + root + rb'/(?:\./)?([^"]*").*'
        write_bytes(ptx, re.sub(pattern, rb"\1\2", read_bytes(ptx), flags=re.M))

    def _host_front_end(self) -> None:
        [cudafe] = self._tools["cudafe++"]
        original, text = self._preprocess(cudafe, "host")
        names = {original: text, "--gen_c_file_name": self._path("host.cpp"), "--stub_file_name": "stub.c"}
        self._stage(
            "2 host", _edited(cudafe, self._common | names), read_bytes(text), [self._path("host.cpp")]
        )

    def _host(self, output: str) -> None:
        [cudafe], [host] = self._tools["cudafe++"], self._tools["host"]
        stub = self._renamed.get(self._path(os.path.basename(_value(cudafe, "--stub_file_name"))))
        original = _value(cudafe, "--gen_c_file_name")
        if stub is None or original not in host or _value(host, "-x") != "c++":
            raise Unrecognised("host")
        os.replace(stub, self._path("stub.c"))
        self._fatbin()
        text, assembly, depfile = self._path("all.ii"), self._path("host.s"), self._path("all.d")
        argv = _edited(host, {original: self._path("host.cpp"), "-o": text})
        self._stage("5", [*("-E" if a == "-c" else a for a in argv), "-MD", "-MF", depfile])
        argv = _edited(host, {original: text, "-o": assembly, "-x": "c++-cpp-output"})
        argv = ["-S" if a == "-c" else a for a in argv if len(a) == 2 or not _PREPROCESSOR_OPTION.match(a)]
        code = _without_lines(read_bytes(text).replace(os.fsencode(self._folder), b""))
        # Do not cache this stage if it warns: warnings have line numbers, which `code` leaves out.
        self._stage(_HOST_COMPILE, argv, code, [assembly], keep_if_noisy=False)
        machine = [argument for argument in host if argument.startswith("-m")]
        self._stage("7", [host[0], *machine, "-c", f"-Wa,-I{self._folder}", assembly, "-o", output])

    def _fatbin(self) -> None:
        [fatbinary] = self._tools["fatbinary"]
        embedded = self._path("fatbin.c")
        argv = []
        for argument in fatbinary:
            head, mark, file = argument.rpartition("file=")
            if argument.startswith("--embedded-fatbin="):
                argument = f"--embedded-fatbin={embedded}"
            elif mark and file in self._renamed:
                argument = head + mark + self._renamed[file]
            argv.append(argument)
        self._stage("4", argv)
        text = read_bytes(embedded)
        words = _FATBIN_WORDS.findall(text)
        if len(words) != 1:
            raise Unrecognised("fat binary")
        write_bytes(self._path("fatbin.s"), words[0].replace(b'\\n"', b"").replace(b'"', b""))
        text = text.replace(words[0], b'".include \\"fatbin.s\\"\\n"\n')
        write_bytes(embedded, _FATBIN_SIZE.sub(b"", text))

    def _fork_server(self) -> str:
        """Compile `fork_server.c`, and return the library's path."""
        source, library = f"{PACKAGE}/toolchain/fork_server.c", self._path("fork_server.so")
        with _BUILDING_FORK_SERVER:
            if not os.path.exists(library):
                cxx = self._tools["preprocess"][0][0]
                argv = [cxx, "-xc", "-w", "-shared", "-fPIC", source, "-ldl", "-o", library]
                self._stage("8", argv, read_bytes(source), [library])
        return library

    def _stage(
        self,
        name: str,
        argv: list[str],
        content: bytes | None = None,
        outputs: list[str] | None = None,
        then: Callable[[], None] | None = None,
        keep_if_noisy: bool = True,
    ) -> None:
        """Run one tool, unless its `outputs` for this `content` are stored. `name` starts with its order."""
        key = ""
        if content is not None and outputs:
            command = [argument.replace(self._folder, "") for argument in argv]
            key = key_of([self._identity, command, digest_of(content)])
            if not self._fresh and self._restore(name, key, outputs):
                return
        finished = None
        if self._resume and content and (argv[0].endswith(("cicc", "cudafe++")) or name == _HOST_COMPILE):
            with contextlib.suppress(Unrecognised):
                finished = self._resume(argv, content, self._fork_server)
        # Run ptxas outside the project: if it finds the sources, it puts their mtimes into the line table.
        finished = finished or self._run(argv, self._folder if argv[0].endswith("ptxas") else self._root)
        log = finished.output.replace(self._folder + "/", "")
        if finished.code:
            # Report only a kill or an error in the source. Splitting may have caused any other failure.
            if finished.code < 0 or (name < "4" and _SOURCE_ERROR.search(log)):
                raise Failed(finished._replace(output=log))
            raise Unrecognised(log)
        if not all(map(os.path.isfile, outputs or ())):
            raise Unrecognised("no output")
        self._logs[name] = log
        if then:
            then()
        if key and outputs and (keep_if_noisy or not log):
            digests = [self._store.put(read_bytes(path)) for path in outputs]
            self._store.record(key, _StoredStage(outputs=digests, log=log))

    def _restore(self, name: str, key: str, outputs: list[str]) -> bool:
        entry: _StoredStage
        for entry in self._store.entries(key):
            blobs = [self._store.get(digest) for digest in entry["outputs"]]
            if None not in blobs:
                for path, blob in zip(outputs, blobs, strict=True):
                    write_bytes(path, blob or b"")
                self._logs[name] = entry["log"]
                return True
        return False
