"""Runs one compile or link step, and reports what it made and what it read."""

import os
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, NamedTuple, TypedDict

from ..cache.disk import read_bytes, read_text
from ..cache.reads import absent_in_depfile, parse_depfile
from ..cache.store import Store, key_of
from ..model import environment
from ..model.results import Diagnostic
from ..model.step import NVRTC, Step, search_folders
from ..system.process import Finished, Processes, describe_exit
from . import dryrun, elf, emulated_link, messages
from .discovery import Toolchain
from .host_headers import HostHeaders
from .kept import can_keep, kept_by
from .nvrtc_pool import NvrtcPool
from .split import Failed, Split, Unrecognised

TIMEOUT_SECONDS = 3600
NEEDS_GPU = 77
_INCLUDE_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter")
_INCLUDE_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")
_PTX_ENTRY = re.compile(rb"\bvfunc_entry = (\w+);")


class CompileInfo(TypedDict):
    resources: messages.ResourcesByArch
    code: dict[str, str]  # for each arch, a digest of the machine code
    entry: str | None  # the mangled name of the kernel that vfunc launches


class Built(NamedTuple):
    # `failed` is the source's fault, `error` is the machine's, and `skipped` means that a GPU is needed.
    status: Literal["ran", "failed", "error", "skipped"]
    message: str = ""
    log: str = ""
    output: bytes = b""
    read: tuple[str, ...] = ()
    absent: tuple[str, ...] = ()  # files that it looked for, and whose coming would change the output
    searched: tuple[str, ...] = ()
    located: bool = False  # the output may contain the project's absolute path
    info: CompileInfo | None = None  # only if it `ran`
    unlisted: bool = False  # the tool wrote no depfile, so what it read is unknown
    partial: bool = False  # an emulated link dropped code that needs a GPU, and so did not check that code
    diagnostics: Sequence[Diagnostic] = ()  # only if it `failed`


class Builder:
    def __init__(self, root: str, tools: Toolchain, store: Store, processes: Processes, fresh: bool) -> None:
        self._root, self._tools, self._store = root, tools, store
        self._processes, self._fresh = processes, fresh

    def build(self, step: Step, argv: list[str], folder: str, recurs: bool = False) -> Built:
        """`argv` is the step's command, rendered with `folder` as both `${in}` and `${out}`.

        If a step like it `recurs`, after an edit or in a sweep, some of nvcc's work is kept for that one.
        """
        env = {**environment.for_build(), "TMPDIR": folder}
        commands, split, finished = [argv], None, None
        if step.argv[0] == "${nvcc}":
            recurs = recurs and can_keep(self._processes)
            remember_as = self._identity() if recurs and not self._fresh else None
            dry = dryrun.ask(self._processes, argv, self._root, env, folder, remember_as)
            if dry.code:
                return _failure(dry)
            try:
                listed = dryrun.parse(dry.output)
            except dryrun.Unsafe as unsafe:
                return Built("error", f"refused: {unsafe}")
            commands = listed.commands
            if step.kind == "link":
                finished = self._try_direct_link(step, listed, env, folder)
            else:
                split, finished = self._try_split(step, listed, env, folder, recurs)
        if finished is None:
            run = self._run_nvrtc if step.argv[0] == NVRTC else self._run
            finished = run(env, [*argv, *self._depfile_options(step, f"{folder}/deps.d")], self._root)
        dropped = step.kind == "link" and bool(finished.code and emulated_link.refusal(finished.output))
        if dropped:
            options = [emulated_link.DROP_UNUSED_CODE, *self._depfile_options(step, f"{folder}/deps.d")]
            finished = self._run(env, [*argv, *options], self._root)
            if emulated_link.REFUSE_WHEN_REACHED in argv and emulated_link.refusal(finished.output):
                with open(source := f"{folder}/refusals.cpp", "w") as file:
                    file.write(emulated_link.definitions(finished.output))
                finished = self._run(env, [*argv, *options, "-fPIC", source], self._root)
            if finished.code and (reason := emulated_link.refusal(finished.output)):
                return Built("skipped", reason)
        if finished.code == NEEDS_GPU and step.argv[0] == "${python}":
            return Built("skipped", finished.output.strip())
        # NVRTC's own files are in the key, and too large to be scanned as sources.
        read = self._named_files(step.argv if step.argv[0] == NVRTC else argv, commands)
        depfiles = [name for name in sorted(os.listdir(folder)) if name.endswith(".d")]
        rules = [os.fsdecode(read_bytes(f"{folder}/{name}")) for name in depfiles]
        read += [path for text in rules for path in parse_depfile(text)]
        absent = tuple(path for text in rules for path in absent_in_depfile(text))
        read = [path for path in dict.fromkeys(read) if not path.startswith(folder)]
        finished = finished._replace(output=finished.output.replace(folder + "/", ""))
        if finished.code or not os.path.isfile(output := f"{folder}/{step.output}"):
            built = _failure(finished, self._wrapped_source(step), argv)
            # The fix may be in any file that a message names, so `--watch` must watch those too.
            read += re.findall(r"^([^:\n]+):\d+", finished.output, re.M)
        else:
            built = self._success(step, finished, read_bytes(output), split, commands)
            built = built._replace(unlisted=step.argv[0].startswith(("${tool:", NVRTC)) and not depfiles)
        searched = tuple(self._searched(step, commands, folder))
        return built._replace(read=tuple(read), absent=absent, searched=searched, partial=dropped)

    def _wrapped_source(self, step: Step) -> str:
        """The user's source, if the step compiles it through a generated wrapper."""
        paths = (os.path.join(self._root, path) for path in step.sources[:1] if step.generated)
        return "".join(read_text(path) for path in paths if os.path.isfile(path))

    def _success(
        self, step: Step, finished: Finished, data: bytes, split: Split | None, commands: list[list[str]]
    ) -> Built:
        resources, log = messages.take_resources(finished.output)
        info = CompileInfo(resources=resources, code=_code(step, data, split), entry=_entry(step, data))
        # Plain nvcc puts the absolute path into line tables and module ids, where it may be compressed.
        embeds_path = not split and any(command[0].endswith("cicc") for command in commands)
        located = embeds_path or os.fsencode(self._root) in data
        return Built("ran", log=_tidy(log), output=data, located=located, info=info)

    def _run(self, env: dict[str, str], argv: list[str], cwd: str) -> Finished:
        with self._processes.slot():
            return self._processes.run(argv, cwd, env, TIMEOUT_SECONDS)

    def _run_nvrtc(self, env: dict[str, str], argv: list[str], cwd: str) -> Finished:
        if not can_keep(self._processes):
            return self._run(env, argv, cwd)
        with self._processes.slot():
            return kept_by(self._processes, NvrtcPool).compile(self._tools, argv, cwd, TIMEOUT_SECONDS)

    def _identity(self) -> list[str]:
        return [self._tools.require_nvcc()["identity"], self._tools.host["identity"]]

    def _try_direct_link(
        self, step: Step, listed: dryrun.Listing, env: dict[str, str], folder: str
    ) -> Finished | None:
        """If all that nvcc would do is to run the host compiler once, run that."""
        program = listed.commands[0][0] if len(listed.commands) == 1 else ""
        if listed.messages or os.environ.get("VFUNC_PLAIN_NVCC") or not os.path.isfile(program):
            return None
        if not os.path.samefile(program, self._tools.cxx):
            return None
        argv = [*listed.commands[0], *self._depfile_options(step, f"{folder}/deps.d")]
        return self._run(env | listed.settings, argv, self._root)

    def _try_split(
        self, step: Step, listed: dryrun.Listing, env: dict[str, str], folder: str, recurs: bool
    ) -> tuple[Split | None, Finished | None]:
        """Run nvcc's stages one by one. If nothing has finished, the caller must run plain nvcc."""
        hosts = {argv[0] for argv in listed.commands if "-E" in argv or "-c" in argv}
        ordinary = self._tools.host["family"] == "gcc" and len(hosts) == 1
        if not ordinary or os.environ.get("VFUNC_PLAIN_NVCC"):
            return None, None
        if not os.path.samefile(next(iter(hosts)), self._tools.cxx):
            return None, None
        env = env | listed.settings
        run, resume = partial(self._run, env), partial(self._resume, env, folder) if recurs else None
        try:
            split = Split(listed, run, resume, self._store, self._identity(), self._root, folder, self._fresh)
            split.compile(f"{folder}/{step.output}")
        except Failed as failure:
            return None, failure.finished
        except (Unrecognised, FileNotFoundError):
            return None, None
        return split, Finished(0, split.log)

    def _resume(
        self, env: dict[str, str], folder: str, argv: list[str], text: bytes, library: Callable[[], str]
    ) -> Finished | None:
        from .front_ends import FrontEnds, Job

        if "c++-cpp-output" in argv and argv[-2] == "-o":
            run = partial(self._run, env, cwd=self._root)
            return kept_by(self._processes, HostHeaders).compile(argv, folder, [self._identity(), env], run)
        if not argv[0].endswith(("cicc", "cudafe++")):
            return None
        job = Job(argv, env, self._root, folder, text, str(self._identity()))
        return kept_by(self._processes, FrontEnds).run(job, library, TIMEOUT_SECONDS)

    def _depfile_options(self, step: Step, depfile: str) -> list[str]:
        if step.kind != "link":
            return depfile_options(step, depfile)
        return ["-Xlinker", f"--dependency-file={depfile}"] if self._tools.host["lists_link_inputs"] else []

    def _named_files(self, argv: list[str], commands: list[list[str]]) -> list[str]:
        """Files that no depfile lists: option files, linker scripts, another host compiler."""
        found: list[str] = []
        variables = environment.pick(("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")).values()
        pending = [[word for word in argv[1:] if word != self._tools.cxx], *map(str.split, variables)]
        while pending:
            arguments = pending.pop()
            for before, argument in zip(["", *arguments], arguments, strict=False):
                for word in {argument, *re.split(r"[\s,=@\"']+", argument)}:
                    if word not in found and os.path.isfile(path := os.path.join(self._root, word)):
                        found.append(word)
                        if re.search(r"options-file|optf|@", before + argument):
                            pending.append(os.fsdecode(read_bytes(path)).split())
        for program in {argv[0] for argv in commands if "-E" in argv and os.path.isfile(argv[0])}:
            if not os.path.samefile(program, self._tools.cxx):
                found += self._tools.probe("host", program)["files"]
        return found

    def _searched(self, step: Step, commands: list[list[str]], folder: str) -> list[str]:
        """The folders in which a new file could take the place of one that was read."""
        if step.kind == "link":
            # Split at commas too, to find a -L inside `-Wl,` or `-Xlinker`.
            words = [[word for argument in argv for word in argument.split(",")] for argv in commands]
            folders = search_folders([*commands, *words], ("-L",))
            folders += filter(None, os.environ.get("LIBRARY_PATH", "").split(":"))
        else:
            listed = (os.environ[name].split(":") for name in _INCLUDE_VARIABLES if name in os.environ)
            folders = [".", "/usr/local/include", *search_folders(commands, _INCLUDE_FLAGS)]
            folders += [path or "." for paths in listed for path in paths]
        return [path for path in folders if not path.startswith(folder)]


def depfile_options(step: Step, depfile: str) -> list[str]:
    """The options that make a compile step list its headers in `depfile`."""
    if step.argv[0].startswith("${tool:"):
        return []
    if step.argv[0] in ("${python}", NVRTC):
        return ["-MF", depfile]
    return [] if step.sources and step.sources[0].endswith(".ptx") else ["-MD", "-MF", depfile]


def _tidy(log: str) -> str:
    """Drop the `./` that the compiler puts before the name of a file that it gets through `-include`."""
    return re.sub(r"(?m)(^|from )\./", r"\1", log)


def _failure(finished: Finished, source: str = "", argv: Sequence[str] = ()) -> Built:
    log = _tidy(messages.take_resources(finished.output)[1])
    if finished.timed_out:
        return Built("error", f"the compiler did not finish in {TIMEOUT_SECONDS} s", log)
    if fault := messages.machine_fault(finished.code, log):
        return Built("error", fault, log)
    if finished.code < 0 and not log.strip():
        return Built("error", f"the compiler {describe_exit(finished.code)}")
    hints = messages.standard_hint(log, argv), messages.nvrtc_hint(log, argv)
    message = "; ".join(filter(None, (messages.gist(log, source), *hints)))
    shown = "" if messages.only_in_wrapper(log) else messages.without_wrapper_errors(log)
    return Built("failed", message, shown, diagnostics=messages.diagnostics(log, source))


def _code(step: Step, data: bytes, split: Split | None) -> dict[str, str]:
    """For each arch, a digest of the machine code alone, so that moving lines does not change it."""
    if step.output.endswith(".cubin"):
        return dict.fromkeys(step.archs, elf.code_digest(data))
    if not split or not step.output.endswith(".o"):
        return {}
    host = elf.code_digest(data)
    return {arch: key_of([host, elf.code_digest(read_bytes(path))]) for arch, path in split.images.items()}


def _entry(step: Step, data: bytes) -> str | None:
    """The mangled name of the kernel that the generated wrapper points to."""
    if step.output.endswith(".cubin"):
        return elf.pointed_to(data, "vfunc_entry")
    found = _PTX_ENTRY.search(data) if step.output.endswith(".ptx") else None
    return found[1].decode() if found else None
