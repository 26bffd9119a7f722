"""What the processes that compile and run a submission may see."""

import functools
import glob
import json
import os
import posixpath
import sys
from collections.abc import Iterable, Iterator

from ...errors import VfuncError
from ...measure import sanitizer
from ...model import PACKAGE, environment
from ...model.plan import Artifact
from ...model.step import Step, search_folders, words_of
from ...plan import scan
from ...system import confine, landlock
from ...system.limited import Limited
from ...system.process import Processes
from ...toolchain.compiler_check import CompilerCheck, compiler_of
from ...toolchain.probe import ask
from ..project.context import BuildContext

COMPILE_SECONDS = 300
_ASK_PYTHON = "import json, sys; print(); print(json.dumps([sys.prefix, sys.base_prefix, *sys.path]))"
_SEARCH_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter", "-L")
_SEARCH_VARIABLES = ("LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH")


def confinement_method(in_call: bool) -> str:
    if not (obstacle := confine.obstacle()):
        return "bubblewrap"
    if in_call and landlock.version() >= landlock.OLDEST:
        return "landlock"
    where = "the remote's worker: it has no Landlock, and" if in_call else "this machine:"
    raise VfuncError(
        f"submissions cannot be confined on {where} {obstacle}",
        "with --unconfined they run anyway, and can read and change all that you can",
    )


@functools.cache
def _python_folders(python: str) -> list[str]:
    found = json.loads(ask([python, "-c", _ASK_PYTHON], environment.for_run(), quiet=True).splitlines()[-1])
    return [*filter(os.path.isabs, found), *map(os.path.dirname, (python, os.path.realpath(python)))]


def _is_clone(folder: str) -> bool:
    """Whether it is a clone of vfunc, which may be on Python's path and holds more than the package."""
    return all(os.path.exists(f"{folder}/{name}") for name in (os.path.basename(PACKAGE), "pyproject.toml"))


@functools.lru_cache(maxsize=16)
def _installation_folders(programs: tuple[str, ...]) -> list[str]:
    folders = {os.path.dirname(path) for each in programs for path in (each, os.path.realpath(each))}
    # A separate compiler, such as conda's, has its headers and libraries beside its `bin`.
    return sorted(folders | {top for top in map(os.path.dirname, folders) if os.path.isdir(f"{top}/lib/gcc")})


@functools.lru_cache(maxsize=64)
def _without_broad(paths: tuple[str, ...], home: str) -> list[str]:
    """Drop paths that would show too much, as with `PYTHONPATH=.` in the home folder, or a prefix of `/`."""
    broad = (home, "/tmp", "/etc", "/run", "/var/run", "/proc", "/dev")
    real = {path: os.path.realpath(path) for path in paths if os.path.isabs(path)}
    return [path for path in real if not any(confine.within(each, real[path]) for each in broad)]


class SubmissionSandbox:
    def __init__(self, context: BuildContext) -> None:
        self._context, self._project, self._submission = context, context.project, context.plan["submission"]
        self._files, self._shown = set(self._submission["files"]), self._submission["shown"]
        # A worker gets the submission in the plan, and no grading options.
        self._method = (
            confinement_method(in_call=not context.request.grading) if self._submission["confined"] else ""
        )
        self._reached: dict[str, list[str]] = {}

    @functools.cached_property
    def _check(self) -> CompilerCheck:
        project = self._project
        conditions = [project.vfunc_digest, self._method, self._submission["round"]]
        return CompilerCheck(project.files, project.store, project.scratch, self._context.tools, conditions)

    def _reach(self, paths: Iterable[str], folders: list[str]) -> list[str]:
        """What the teacher's files include or import. A submitted file's includes are not followed."""

        def read(path: str) -> bytes | None:
            text = None if path.startswith("/") else self._project.files.source(path)
            return b"" if text and path in self._files else text

        return scan.reach(map(posixpath.normpath, paths), [*folders, "."], read, every=True)[0]

    def _reach_of(self, step: Step) -> list[str]:
        if step.name not in self._reached:
            named = [
                word for word in words_of(step.argv) if "." in word and self._project.files.is_file(word)
            ]
            folders = search_folders([step.argv], _SEARCH_FLAGS)
            self._reached[step.name] = self._reach([*step.sources, *named], folders)
        return self._reached[step.name]

    def also_visible(self, step: Step) -> list[str] | None:
        """For the key of a step that reads a submitted file: the teacher's files that it could read too."""
        return self._shown if self._method and self._files.intersection(self._reach_of(step)) else None

    def compilers(self, processes: Processes, step: Step, argv: list[str]) -> Limited:
        """A step without a submitted file sees all of the project except those, which could hijack it.

        Raises if the step's compiler does not work in the sandbox, so that the submission is not blamed.
        """
        if compiler := compiler_of(step):
            self._check.require(compiler, self._compilers(processes, [], []), confined=bool(self._method))
        root, paths = self._project.root, [*self._reach_of(step), *step.generated]
        if self._files.intersection(paths):
            paths += [*self._files, *self._shown]
        else:
            paths += confine.around(root, [f"{root}/{path}" for path in self._files])
        outside = [folder for folder in search_folders([argv], _SEARCH_FLAGS) if folder.startswith("/")]
        if step.argv[0].startswith("${tool:"):
            outside.append(argv[0])
        return self._compilers(processes, paths, outside)

    def _compilers(self, processes: Processes, paths: list[str], outside: list[str]) -> Limited:
        view = self._view(paths, outside, [])._replace(bare=True)
        return Limited(processes, self._project.scratch, self._method, view, COMPILE_SECONDS)

    def runners(self, processes: Processes, artifacts: list[Artifact], built: str, arena: str) -> Limited:
        """`built` is the folder of built files. A Python baseline or reference runs from its source."""
        context, project = self._context, self._project
        paths, outside = [*self._files, *self._shown], list[str]()
        for artifact in artifacts:
            outside += map(project.files.absolute, artifact["library_folders"])
            if artifact["kind"] == "python" or artifact["kind"] == "script":
                outside += context.module_folders(artifact)
                paths += self._reach([artifact["file"]], [])
        pythons = [*_python_folders(context.harness_python.path), *_python_folders(context.python.path)]
        outside += [folder for folder in pythons if not _is_clone(folder)]
        view = self._view(paths, outside, [built])._replace(writable={arena: arena})
        # Under Landlock, listing a hidden folder on Python's path fails. Under bubblewrap it is absent.
        if self._method == "landlock":
            view = view._replace(listed=[*view.listed, *pythons])
        if context.gpu:
            view = view._replace(devices=sorted([*glob.glob("/dev/nvidia*"), *glob.glob("/dev/dxg")]))
        return Limited(processes, project.scratch, self._method, view)

    def _view(self, paths: list[str], outside: list[str], given: list[str]) -> confine.View:
        project, home = self._project, os.path.realpath(os.path.expanduser("~"))
        if not self._method:
            return confine.View()
        local = {os.path.normpath(project.files.absolute(path)) for path in paths if "${" not in path}
        readable = [*self._as_folders(set(filter(os.path.exists, local))), *given]
        hidden = [project.root, project.store.root, project.scratch.parent, *([home] if home != "/" else [])]
        hidden += environment.pick(("GFAAS_SCRATCH_ROOT", "GFAAS_ARTIFACT_ROOT")).values()  # a Call's job
        grading = project.request.grading
        return confine.View(
            visible=_without_broad((*self._tools, *outside), home),
            hidden=[*hidden, *(grading.secret_paths if grading else ())],
            readable={path: path for path in readable},
            listed=[project.root, os.path.dirname(PACKAGE)],
        )

    def _as_folders(self, paths: set[str]) -> Iterator[str]:
        """Replace all the files of a folder by the folder, since every mount costs time."""

        @functools.cache
        def whole(path: str) -> bool:
            if (
                path in paths
                or not os.path.isdir(path)
                or confine.within(f"{self._project.root}/build", path)
            ):
                return path in paths
            return all(whole(f"{path}/{name}") for name in os.listdir(path))

        found = set()
        for path in paths:
            while confine.within(path, self._project.root) and whole(os.path.dirname(path)):
                path = os.path.dirname(path)
            found.add(path)
        yield from sorted(found)

    @functools.cached_property
    def _tools(self) -> list[str]:
        tools, cuda = self._context.tools, self._context.tools.cuda
        programs = [*tools.host["files"], *(cuda["files"] if cuda else ()), *(tools.cupti() or ())[1:]]
        programs += [tools.nvrtc["library"]] if tools.nvrtc else []
        if self._context.gpu and self._context.request.command.tool == "sanitize":
            program = tools.require("compute-sanitizer")
            programs += filter(None, [program, sanitizer.injection_library(program)])
        if self._context.gpu and self._context.request.command.tool == "profile":
            programs.append(tools.require("ncu"))
        searched = [
            path for paths in environment.pick(_SEARCH_VARIABLES).values() for path in paths.split(":")
        ]
        folders = [*(cuda["roots"] if cuda else ()), *tools.host["library_folders"], *searched]
        return [
            *_installation_folders((*programs, sys.executable)),
            *folders,
            PACKAGE,
            sys.prefix,
            sys.base_prefix,
        ]
