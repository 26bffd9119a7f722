"""Finds nvcc, the host compiler, libraries and the GPU, and notices when any of them changes."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Iterator
from functools import cached_property
from itertools import chain
from typing import Literal, overload

from ..cache.files import Files
from ..cache.store import Store, key_of
from ..errors import VfuncError
from ..model import PACKAGE, archs, environment
from ..model.gpu import Gpu, NoGpu
from ..model.toolkit import Cuda, HostCompiler, Nvrtc, ToolSummary
from . import compatibility

# Where `make install` puts a toolkit from conda-forge, if NVIDIA's wheels do not suit the GPU.
OWN_TOOLKIT = f"{sys.prefix}/cuda"
_USUAL_TOOLKITS = ("/usr/local/cuda", "/opt/cuda")
_DRIVER_FILES = ("/dev/nvidiactl", "/dev/dxg", "/etc/ld.so.cache")
_HOST_PROGRAMS = {"gcc": "g++", "clang": "clang++"}
_WHAT_TO_INSTALL = {
    "gdb": "it, as with `apt install gdb`",
    "cuda-gdb": "the CUDA toolkit's, or use --on cpu",
    "compute-sanitizer": "the CUDA toolkit's, or use --on cpu",
    "ncu": "Nsight Compute",
    "nsys": "Nsight Systems",
    "nvdisasm": "the CUDA toolkit's, or `pip install nvidia-cuda-nvdisasm`",
}


class NoCompiler(VfuncError):
    pass


def _wheel_roots(files: Files) -> Iterator[str]:
    for folder in sys.path:
        if os.path.isabs(folder):
            yield from (f"{folder}/nvidia/{name}" for name in sorted(files.listing(f"{folder}/nvidia"))[::-1])


def which(files: Files, name: str) -> str | None:
    places = [name] if "/" in name else [f"{folder or '.'}/{name}" for folder in os.get_exec_path()]
    found = (path for path in map(os.path.abspath, places) if files.is_file(path))
    return next((path for path in found if os.access(path, os.X_OK)), None)


def _named(files: Files, flag: str, value: str | None, variables: tuple[str, ...], inside: str) -> str | None:
    """The program that a flag or variable names. If that names a folder, look for the program `inside`."""
    for origin, text in [(flag, value), *environment.pick(variables).items()]:
        if not text:
            continue
        for candidate in (text, f"{text}/{inside}", f"{text}/bin/{inside}"):
            if found := which(files, candidate):
                return found
        # Ignore these three, which are often set for other programs: a toolkit without nvcc, or "ccache g++".
        if origin not in ("CUDA_HOME", "CUDA_PATH", "CXX"):
            raise VfuncError(f"{origin} names `{text}`, which is not a program")
    return None


def named_nvcc(files: Files, chosen: str | None) -> str | None:
    """The nvcc that `--nvcc` or a variable names."""
    return _named(files, "--nvcc", chosen, environment.NVCC, "nvcc")


def _installed_nvccs(files: Files) -> Iterator[str]:
    """The nvccs on this machine, in order of preference. Later places are searched only on demand."""

    def places() -> Iterator[str]:
        yield from (f"{folder or '.'}/nvcc" for folder in os.get_exec_path())
        versions = [name for name in files.listing("/usr/local") if re.fullmatch(r"cuda-\d+\.\d+", name)]
        versions.sort(key=lambda name: [int(part) for part in name[5:].split(".")], reverse=True)
        roots = [*_USUAL_TOOLKITS, *(f"/usr/local/{name}" for name in versions), OWN_TOOLKIT]
        yield from (f"{root}/bin/nvcc" for root in [*roots, *_wheel_roots(files)])

    return filter(None, (which(files, place) for place in places()))


def find_nvcc(files: Files, chosen: str | None) -> str | None:
    """Find an nvcc without running it. `Toolchain` may choose a different one, if this one does not suit."""
    return named_nvcc(files, chosen) or next(_installed_nvccs(files), None)


class Toolchain:
    """The chosen compilers. What they report about themselves is cached until one of their files changes."""

    def __init__(
        self,
        files: Files,
        store: Store,
        nvcc: str | None = None,
        ccbin: str | None = None,
        fresh: bool = False,
        gpu: Gpu | NoGpu | None = None,
    ) -> None:
        """Use the compilers that are named. Otherwise choose the first whose code `gpu` can run."""
        self._files, self._store, self._fresh = files, store, fresh
        self._gpu = None if gpu is None or "missing" in gpu else gpu
        self._libraries: dict[tuple[str, ...], str | None] = {}
        self._probed: dict[str, HostCompiler | Cuda] = {}
        named_cxx = _named(files, "--ccbin", ccbin, environment.HOST_COMPILER, "g++")
        cxx = named_cxx or which(files, "g++") or which(files, "clang++")
        if not cxx:
            raise NoCompiler("no C++ compiler was found", "install g++, or name one with --ccbin")
        self.cxx, self.host = cxx, self.probe("host", cxx)
        named = named_nvcc(files, nvcc)
        self.nvcc = named or self._suitable_nvcc() or self._first_supported_nvcc()
        self._skipped_first_nvcc = not named and self.nvcc != next(_installed_nvccs(files), None)
        try:
            self.cuda = self.probe("cuda", self.nvcc, cxx) if self.nvcc else None
        except compatibility.NvccTooOld as error:
            raise VfuncError(error.message, self._way_to_another_nvcc()) from None
        if self.cuda and not named_cxx and (older := self._older_host_compiler()):
            self.cxx, self.host = older, self.probe("host", older)

    def _supported_nvccs(self) -> Iterator[tuple[str, Cuda]]:
        """The installed nvccs that work and are new enough."""
        for nvcc in _installed_nvccs(self._files):
            with contextlib.suppress(VfuncError):
                yield nvcc, self.probe("cuda", nvcc, self.cxx)

    def _suitable_nvcc(self) -> str | None:
        """The first nvcc whose code the GPU can run."""
        found = self._supported_nvccs()
        return next((nvcc for nvcc, cuda in found if not compatibility.conflict(cuda, self._gpu)), None)

    def _first_supported_nvcc(self) -> str | None:
        """An nvcc that can at least build and emulate; or else any nvcc, so that its fault is reported."""
        supported = (nvcc for nvcc, _ in self._supported_nvccs())
        return next(supported, None) or next(_installed_nvccs(self._files), None)

    def _way_to_another_nvcc(self) -> str:
        if suitable := self._suitable_nvcc():
            return f"use --nvcc {suitable}, or `export CUDACXX={suitable}`"
        return compatibility.what_to_install(self._gpu)

    @overload
    def probe(self, kind: Literal["host"], *programs: str) -> HostCompiler: ...
    @overload
    def probe(self, kind: Literal["cuda"], *programs: str) -> Cuda: ...
    def probe(self, kind: str, *programs: str) -> HostCompiler | Cuda:
        """Call `probe.host` or `probe.cuda`, unless its answer is cached."""
        files, variables = self._files, environment.pick(("PATH", "COMPILER_PATH", "GCC_EXEC_PREFIX"))
        name = f"probes/{key_of([kind, programs, variables, files.digest(f'{PACKAGE}/toolchain/probe.py')])}"
        if name not in self._probed:
            known: HostCompiler | Cuda | None = None if self._fresh else self._store.load(name)
            if not known or any(files.digest(path) != was for path, was in known["files"].items()):
                from . import probe

                known = probe.host(files, *programs) if kind == "host" else probe.cuda(files, *programs)
                self._store.save(name, known)
            self._probed[name] = known
        return self._probed[name]

    def require_nvcc(self) -> Cuda:
        if not self.cuda:
            advice = compatibility.what_to_install(self._gpu)
            raise VfuncError("nvcc was not found", f"{advice}; or name it with --nvcc")
        return self.cuda

    def require_runnable(self) -> None:
        """Raise if the driver or the GPU cannot load what this nvcc builds."""
        if self.cuda and (conflict := compatibility.conflict(self.cuda, self._gpu)):
            raise VfuncError(conflict, self._way_to_another_nvcc())

    def usual_arch(self) -> str:
        """The GPU's arch, if there is a GPU and nvcc can compile for it; otherwise the default arch."""
        supported = self.require_nvcc()["archs"]
        native = archs.native(self._gpu["capability"] if self._gpu else None, supported)
        return native if native in supported else archs.DEFAULT

    def _exceeded_host_limit(self, host: HostCompiler) -> int | None:
        """If this host compiler is too new for nvcc, the newest major version that nvcc supports."""
        newest = self.require_nvcc()["newest_host"].get(host["family"])
        return newest if newest and host["major"] > newest else None

    def _older_host_compiler(self) -> str | None:
        """If the host compiler is too new for nvcc, find an older one: the system's, or conda's by nvcc."""
        if not (newest := self._exceeded_host_limit(self.host)):
            return None
        names = [f"{_HOST_PROGRAMS[self.host['family']]}-{major}" for major in range(newest, 6, -1)]
        names.append(f"{self.require_nvcc()['folder']}/{os.uname().machine}-conda-linux-gnu-g++")
        installed = filter(None, (which(self._files, name) for name in names))
        supported = (cxx for cxx in installed if not self._exceeded_host_limit(self.probe("host", cxx)))
        return next(supported, None)

    def check_host_compiler(self) -> None:
        if newest := self._exceeded_host_limit(self.host):
            older, program = self._older_host_compiler(), _HOST_PROGRAMS[self.host["family"]]
            nvcc = self.require_nvcc()["title"]
            raise VfuncError(
                f"{self.host['title']} is too new for {nvcc}, which supports up to {newest}",
                f"use --ccbin {older}" if older else f"install {program}-{newest} and name it with --ccbin",
            )

    def _roots(self) -> list[str]:
        """The toolkit's top folders, then those of NVIDIA's wheels for the same major version."""
        if not self.cuda:
            return []
        major = self.cuda["version"][0]
        wheels = [root for root in _wheel_roots(self._files) if root.endswith(f"/cu{major}")]
        return [*self.cuda["roots"], *wheels]

    def _library_wheels(self) -> Iterator[str]:
        """The top folders of wheels that hold one library for this major version, as torch's cuDNN does."""
        for root in _wheel_roots(self._files) if self.cuda else ():
            packages, _, name = root.rpartition("/nvidia/")
            wheel = f"nvidia_{name}_cu{self.require_nvcc()['version'][0]}-"
            if any(each.startswith(wheel) for each in self._files.listing(packages)):
                yield root

    def library(self, name: str, folders: tuple[str, ...] = ()) -> str | None:
        """The file that `-lNAME` should mean. Wheels ship only versioned names."""
        if (name, *folders) not in self._libraries:
            pattern = re.compile(rf"lib{re.escape(name)}\.(so|a|so\.\d+)")
            own = [f"{root}/{sub}" for root in self._roots() for sub in ("lib64", "lib", "lib/stubs")]
            variable = filter(None, os.environ.get("LIBRARY_PATH", "").split(":"))
            found = None
            wheels = (f"{root}/lib" for root in self._library_wheels())
            for folder in chain(folders, own, variable, self.host["library_folders"], wheels):
                names = filter(pattern.fullmatch, self._files.listing(folder))
                if best := min(names, key=lambda n: (n.endswith(".a"), len(n)), default=None):
                    found = f"{folder}/{best}"
                    break
            self._libraries[name, *folders] = found
        return self._libraries[name, *folders]

    def require(self, name: str) -> str:
        """Find an NVIDIA tool: on PATH, in the toolkit or its wheels, or where Nsight installs itself."""
        patterns = (f"/opt/nvidia/nsight-*/*/{name}", f"/opt/nvidia/nsight-*/*/bin/{name}")
        nsight = [path for pattern in patterns for path in self._files.glob(pattern)]
        if name == "ncu" and (named := _named(self._files, "--ncu", None, ("GFAAS_NCU",), name)):
            return named
        # In a conda environment, nvcc's own folder is below none of the roots.
        own = [f"{self.cuda['folder']}/{name}"] if self.cuda else []
        own += [f"{root}/bin/{name}" for root in self._roots()]
        # If the nvcc on PATH did not suit, neither will the tools beside it, so prefer the chosen toolkit's.
        places = [*own, name] if self._skipped_first_nvcc else [name, *own]
        places += reversed(nsight)
        if found := next(filter(None, (which(self._files, place) for place in places)), None):
            return found
        raise VfuncError(f"{name} was not found", f"install {_WHAT_TO_INSTALL[name]}")

    def summary(self) -> ToolSummary:
        try:
            ncu = self.require("ncu")
        except VfuncError:
            ncu = None
        return {
            "nvcc": self.nvcc,
            "nvcc_version": self.cuda["title"].removeprefix("nvcc ") if self.cuda else None,
            "cuda_root": self.cuda["roots"][0] if self.cuda else None,
            "nvidia_smi": which(self._files, os.environ.get("GFAAS_NVIDIA_SMI") or "nvidia-smi"),
            "ncu": ncu,
            "host_compiler": self.cxx,
        }

    def ncu_csv(self, report: str) -> str:
        from .probe import ask

        return ask([self.require("ncu"), "--import", report, "--csv"], quiet=True)

    def cupti(self) -> tuple[str, str] | None:
        """CUPTI's include folder and library."""
        bases = [base for root in self._roots() for base in (root, f"{root}/extras/CUPTI")]
        if self.cuda and not self.cuda["includes"]:  # Debian's toolkit keeps its headers with the system's
            bases.append("/usr")
        for base in bases:
            if self._files.is_file(f"{base}/include/cupti.h"):
                library = self.library("cupti", (f"{base}/lib64", f"{base}/lib"))
                if library and not library.endswith(".a"):
                    return f"{base}/include", library
        return None

    @cached_property
    def nvrtc(self) -> Nvrtc | None:
        """The one of nvcc's major version, since it compiles with nvcc's headers for the same driver."""
        if not self.cuda:
            return None
        files, major = self._files, self.cuda["version"][0]
        wheels = [root for root in _wheel_roots(files) if root.endswith("/cuda_nvrtc")]  # before CUDA 13
        folders = [f"{root}/{sub}" for root in [*self._roots(), *wheels] for sub in ("lib64", "lib")]
        folders += filter(os.path.isabs, os.environ.get("LD_LIBRARY_PATH", "").split(":"))
        for folder in [*folders, *self.host["library_folders"]]:
            library = f"{folder}/libnvrtc.so.{'11.2' if major == 11 else major}"
            if files.is_file(library):
                pattern = re.compile(rf"libnvrtc-builtins\.so\.{major}\.\d+")
                if builtins := sorted(filter(pattern.fullmatch, files.listing(folder))):
                    title = f"NVRTC {builtins[-1].partition('.so.')[2]}"
                    digests = [files.digest(path) for path in (library, *(f"{folder}/{n}" for n in builtins))]
                    return {"title": title, "identity": f"{title} {key_of(digests)[:16]}", "library": library}
        return None

    def require_nvrtc(self) -> Nvrtc:
        if not self.nvrtc:
            raise VfuncError("NVRTC was not found", compatibility.nvrtc_advice(self.require_nvcc()))
        return self.nvrtc

    def _header_options(self, library: str) -> list[str]:
        """A library from a wheel of its own has its headers in that wheel, where nvcc does not look."""
        folder = os.path.dirname(library)
        top = os.path.dirname(folder)
        own_wheel = "/nvidia/" in folder and top not in self.require_nvcc()["roots"]
        return ["-isystem", f"{top}/include"] if own_wheel else []

    def _header_folders(self) -> list[str]:
        tops = self.require_nvcc()["includes"] or ["/usr/include"]
        return [path for top in tops for path in (top, f"{top}/cccl") if self._files.exists(path)]

    def _blas_folders(self) -> list[str]:
        """Where the emulator looks for a BLAS: in numpy's wheel, or else among conda's and the system's."""
        wheels = (f"{folder}/numpy.libs" for folder in sys.path if os.path.isabs(folder))
        return list(filter(self._files.exists, wheels))[:1] or [
            f"{sys.prefix}/lib",
            *self.host["library_folders"],
        ]

    def expand(self, placeholder: str, library_folders: tuple[str, ...] = ()) -> str | list[str]:
        """The value of a step's placeholder on this machine."""
        kind, _, name = placeholder.partition(":")
        if kind == "headers":
            return self._header_options(self.library(name, library_folders) or "")
        if kind == "real_headers":  # for the emulator: of one library, or else of the toolkit
            if name:
                return self._header_options(self.library(name) or "") if self.cuda else []
            folders = self._header_folders() if self.cuda else []
            return [word for folder in folders for word in ("-isystem", folder)]
        if kind == "blas":  # as -L, so that a submission's sandbox shows them
            return [f"-L{folder}" for folder in self._blas_folders()]
        if kind == "lib":
            folder, file = os.path.split(self.library(name, library_folders) or "")
            if not file or folder in self.host["library_folders"] or folder.endswith("/stubs"):
                return [f"-l{name}"]
            return [f"-L{folder}", f"-l:{file}", "-Xlinker", f"-rpath={self._files.absolute(folder)}"]
        if kind == "nvcc":
            self.require_nvcc()
            return [str(self.nvcc), "-ccbin", self.cxx]
        if kind == "nvrtc":
            script = f"{PACKAGE}/toolchain/nvrtc_command.py"
            return [sys.executable, "-I", "-S", script, self.require_nvrtc()["library"]]
        if kind == "cuda_headers":  # nvcc knows where they are, and NVRTC does not
            return [f"-I{folder}" for folder in self._header_folders()]
        if kind == "tool":
            if found := which(self._files, self._files.absolute(name) if "/" in name else name):
                return found
            raise VfuncError(f"a framework's command runs `{name}`, which is not a program here")
        if kind == "nvcc_link":
            host_flags = [f"-Xcompiler={flag}" for flag in self.host["link_flags"]]
            return [*self.require_nvcc()["link_flags"], *host_flags]
        if kind == "cupti_headers":
            cupti, includes = self.cupti(), self.require_nvcc()["includes"]
            return [f"-I{folder}" for folder in ([cupti[0], *includes] if cupti else includes)]
        plain: dict[str, str | list[str]] = {
            "cxx": self.cxx,
            "cxx_link": self.host["link_flags"],
            "python": [sys.executable, "-I", "-S"],
            "vfunc": PACKAGE,
        }
        return plain[kind]


def find_gpu(files: Files, store: Store, fresh: bool = False) -> Gpu | NoGpu:
    """The GPU that steps on this machine will use. The answer is cached until the driver changes."""
    script = f"{PACKAGE}/system/gpu_probe.py"
    for path in _DRIVER_FILES:
        files.exists(path)  # this puts its signature into `files.seen`
    where = [environment.machine(), environment.pick(environment.DEVICE), files.digest(script)]
    name = f"probes/{key_of([where, [files.seen[path] for path in _DRIVER_FILES]])}"

    def library_digest(gpu: Gpu | NoGpu) -> str | None:
        return files.digest(script if "missing" in gpu else gpu["library"] or script)

    known: Gpu | NoGpu | None = None if fresh else store.load(name)
    if known and known["library_digest"] == library_digest(known):
        return known
    from .probe import ask

    answer = ask([sys.executable, "-I", "-S", script], environment.for_run(), check=False)
    try:
        gpu: Gpu | NoGpu = json.loads(answer)
    except ValueError:
        gpu = {"missing": f"the driver could not be asked: {answer.strip()[-200:]}", "lasting": False}
    gpu["library_digest"] = library_digest(gpu)
    if gpu["lasting"]:
        store.save(name, gpu)
    return gpu
