"""Headers that are written for one compile, and found in place of the real ones.

A library's stand-in declares nothing of the library, so including it is harmless and using it is an error,
which `unsupported` then recognizes. For a library that can run, and is used, it includes the real header.
"""

import os
import re
from collections.abc import Iterator

from . import torch_extensions
from .declarations import declarations
from .libraries import DRIVER, Library, library_of
from .real_headers.wrappers import RealHeaders
from .tokens import NeedsGpuError, Token, read, regions, with_macros

INCLUDE = re.compile(r'#(?<![^\n]#)(?:include|include_next|import) [<"]([^>"\n]*)[>"].*$', re.MULTILINE)
_WRITTEN_INCLUDE = re.compile(r"(?m)^[ \t]*#[ \t]*include[ \t]*<([^>\n]+)>")
_HAS_INCLUDE = re.compile(r'__has_include\s*\(\s*[<"]([^>"\n]+)')
_MISSING = re.compile(
    r"(?m)^(.+?):\d+:\d+: fatal error: (?:(.+): No such file or directory|'(.+)' file not found)"
)
_CONDITIONAL = re.compile(r"(?m)^[ \t]*#[ \t]*(if|ifdef|ifndef|elif|else|endif)\b((?:\\\n|.)*)")
_DEFINE = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)")
# How the macros end by which a source asks whether a library is there, and what it can do.
_FEATURE = r"\w*(VER\w*|MAJOR|MINOR|_H|_HPP|API|ARCH\w*|ENABLED|SUPPORTED|EXIST|HAS_\w+)_*"


class StandIns:
    def __init__(self, folder: str, own_headers: str, real: RealHeaders, torch: tuple[str, ...] = ()) -> None:
        """`folder` is made when the first header is written. `torch` are an extension's folders."""
        self.folder, self._own_headers, self._torch = folder, own_headers, torch
        self._real_headers: RealHeaders | None = real
        self.libraries: list[Library] = []  # those that are included, and declare nothing
        self.real: list[Library] = []
        self._headers: dict[str, Library] = {}
        self._written: set[str] = set()

    def replace_libraries(self, text: str, messages: str, sources: dict[str, str]) -> bool:
        """Given the preprocessor's output under `-dI`, write the stand-ins that it lacked. False if none."""
        count = len(self._written)
        headers = [*self._entered(text)]
        if (missing := _MISSING.search(messages)) and library_of(missing[2] or missing[3]):
            headers.append(missing[2] or missing[3])
            # The preprocessor stops at the first. This saves a run for each of the same folder's others.
            folder = headers[-1].partition("/")[0] + "/"
            headers += [
                each for each in _WRITTEN_INCLUDE.findall(read(missing[1])) if each.startswith(folder)
            ]
        for source in sources.values():
            headers += _HAS_INCLUDE.findall(source) if "__has_include" in source else []
        for header in headers:
            if ".." in header or os.path.exists(self._own_headers + header):
                continue
            if self._torch and torch_extensions.HEADER.fullmatch(header):
                self._write(header, torch_extensions.stand_in(header))
            elif (library := library_of(header)) and header not in self._written:
                self._headers[header] = library
                self._write_library(header, library)
        return len(self._written) > count or self._use_real_headers(sources)

    def _write_library(self, header: str, library: Library) -> None:
        if self._real_headers and library in self.real and self._real_headers.folder_of(header):
            self._write(header, self._real_headers.wrapper(header, library))
            return
        base = "cooperative_groups" if header.startswith("cooperative_groups/") else "cuda_runtime"
        self._write(header, f"#include <{base}.h>\n{library.stand_in}")
        self.libraries += [] if library in self.libraries else [library]

    def _use_real_headers(self, sources: dict[str, str]) -> bool:
        """Switch to the real headers of the libraries that the sources name. False if there are no more."""
        if not (real := self._real_headers):
            return False
        used = [each for each in real.used(self._headers, sources.values()) if each not in self.real]
        return self._rewrite([*self.real, *used])

    def use_driver(self) -> bool:
        """Switch to NVIDIA's cuda.h, with the emulated part of its API. False if that changes nothing."""
        real = self._real_headers
        if not (real and real.folder_of("cuda.h")) or DRIVER in self.real:
            return False
        return self._rewrite([*self.real, DRIVER])

    def give_up_real_headers(self) -> bool:
        """Go back to stand-ins for good. False if no real header was in use."""
        self._real_headers = None
        return self._rewrite([])

    def _rewrite(self, real: list[Library]) -> bool:
        if real == self.real:
            return False
        self.real, self.libraries = real, []
        for header, library in self._headers.items():
            self._write_library(header, library)
        if self._real_headers and (driver := self._real_headers.driver_header(DRIVER in real)):
            self._write("cuda.h", driver)
        elif "cuda.h" in self._written:
            self._write("cuda.h", f'#include "{self._own_headers}cuda.h"\n')
        return True

    def yield_to(self, folders: list[str]) -> None:
        """As under nvcc, a user's own "mma.h" in one of these folders comes before the emulator's."""
        for header in filter(library_of, os.listdir(self._own_headers) if folders else ()):
            # A sandbox may let these folders be searched, but not listed.
            path = next(filter(os.path.isfile, (f"{folder}/{header}" for folder in folders)), None)
            if path and not _is_library(path, header):
                self._write(header, f'#include "{os.path.abspath(path)}"\n')

    def _entered(self, text: str) -> Iterator[str]:
        """The installed library headers that were included by the user's files, or by a real header."""
        header, includer, by_user = "", "", False
        for heading, body, file, _, from_user in regions(text, (self._own_headers, self.folder)):
            if header and file != includer:
                if (
                    '" 1' in heading
                    and (library := library_of(header))
                    and (by_user or library not in self.real)
                    and (file.startswith(self._torch) or _is_library(file, header))
                ):
                    yield header
                header = ""
            if (from_user or self.real) and "#i" in body and (found := INCLUDE.findall(body)):
                header, includer, by_user = found[-1], file, from_user

    def hide_macros(self, macros: set[str], files: set[str]) -> bool:
        """Keep these macros of the user's out of those `files` that are the emulator's. False if they are."""
        ours = {file.removeprefix(self._own_headers) for file in files if file.startswith(self._own_headers)}
        code = " ".join(re.sub(r"//.*", "", read(self._own_headers + header)) for header in ours)
        settings = re.compile(r"__CUDA\w+|CUDA_NO_\w+|VFEMU_\w+")
        shared = sorted(
            name for name in macros & set(re.findall(r"\w+", code)) if not settings.fullmatch(name)
        )
        exposed = ours - self._written
        for header in exposed if shared else ():
            self._write(
                header, with_macros(dict.fromkeys(shared), f'#include "{self._own_headers}{header}"\n')
            )
        return bool(shared and exposed)

    def path(self, header: str) -> str:
        """Where one of the emulator's own headers is to be included from."""
        return (self.folder if header in self._written else self._own_headers) + header

    def _write(self, header: str, text: str) -> None:
        os.makedirs(os.path.dirname(self.folder + header), exist_ok=True)
        with open(self.folder + header, "w", encoding="utf-8") as file:
            file.write(text)
        self._written.add(header)

    def check_conditionals(self, sources: dict[str, str], tokens: list[Token]) -> None:
        """Refuse an `#if` on a macro that a stand-in lacks: it would choose other code than nvcc does."""
        spans = [(tokens[each.start], tokens[each.end]) for each in declarations(tokens)]
        for library in self.libraries:
            for file, source in sources.items():
                for macro, line, only_adds in _conditionals(source, library):
                    inside = any(a.file == file == b.file and a.line < line <= b.line for a, b in spans)
                    if inside or not only_adds:
                        raise NeedsGpuError(f"{macro} from {library.title}", f"{file}:{line}")


def _is_library(file: str, header: str) -> bool:
    """A user's own "mma.h" or "torch/tools.h" is not."""
    return "NVIDIA" in read(file)[:4000] or os.path.exists(file.removesuffix(header) + "ATen/ATen.h")


def defined_macros(source: str) -> list[str]:
    return _DEFINE.findall(source)


def _conditionals(source: str, library: Library) -> Iterator[tuple[str, int, bool]]:
    """Each test of the library's macros: the macro, its line, and whether it only adds library code."""
    macros = re.compile(rf"\b_*({library.macro_prefix}){_FEATURE}\b")
    directives, skip_to = list(_CONDITIONAL.finditer(source)), 0
    for index, directive in enumerate(directives):
        macro = macros.search(directive[2])
        if not macro or directive[1] in ("else", "endif") or directive.start() < skip_to:
            continue
        if re.match(rf"\s*#\s*define\s+{macro[0]}[ \t]*\n", source[directive.end() :]):
            continue  # the guard of one of the user's headers
        depth, closer = 0, directive
        for closer in directives[index + 1 :]:
            if not depth and not closer[1].startswith("if"):
                break
            depth += closer[1].startswith("if") - (closer[1] == "endif")
        code, skip_to = source[directive.end() : closer.start()], closer.start()
        is_plain = re.fullmatch(rf"if(def\s+|\s+defined[\s(]+){macro[0]}[\s)]*", directive[1] + directive[2])
        is_about_it = re.search(rf"\b({library.names})\b", code) and not _DEFINE.search(code)
        line = source.count("\n", 0, directive.start()) + 1
        yield macro[0], line, bool(is_plain and is_about_it and closer[1] == "endif")
