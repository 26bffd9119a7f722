"""Headers that are written for one compile, and found in place of the real ones.

A library's stand-in declares nothing of the library, so including it is harmless and using it is an error,
which `unsupported` then recognizes.
"""

import os
import re
from collections.abc import Iterator

from . import torch_extensions
from .declarations import declarations
from .libraries import Library, library_of
from .tokens import NeedsGpuError, Token, regions

INCLUDE = re.compile(r'^#(?:include|include_next|import) [<"]([^>"\n]*)[>"].*$', re.MULTILINE)
_WRITTEN_INCLUDE = re.compile(r"(?m)^[ \t]*#[ \t]*include[ \t]*<([^>\n]+)>")
_HAS_INCLUDE = re.compile(r'__has_include\s*\(\s*[<"]([^>"\n]+)')
_MISSING = re.compile(
    r"(?m)^(.+?):\d+:\d+: fatal error: (?:(.+): No such file or directory|'(.+)' file not found)"
)
_CONDITIONAL = re.compile(r"(?m)^[ \t]*#[ \t]*(if|ifdef|ifndef|elif|else|endif)\b((?:\\\n|.)*)")
_DEFINE = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)")
# How the macros end by which a source asks whether a library is there, and what it can do.
_FEATURE = r"\w*(VER\w*|MAJOR|MINOR|_H|_HPP|API|ARCH\w*|ENABLED|SUPPORTED|EXIST|HAS_\w+)_*"


def read(path: str) -> str:
    if not os.path.isfile(path):
        return ""
    with open(path, encoding="utf-8", errors="replace") as file:
        return file.read()


class StandIns:
    def __init__(self, folder: str, own_headers: str, torch: tuple[str, ...] = ()) -> None:
        """`folder` is made when the first header is written. `torch` are an extension's folders."""
        self.folder, self._own_headers, self._torch = folder, own_headers, torch
        self.libraries: list[Library] = []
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
                base = "cooperative_groups" if header.startswith("cooperative_groups/") else "cuda_runtime"
                self._write(header, f"#include <{base}.h>\n{library.stand_in}")
                self.libraries += [] if library in self.libraries else [library]
        return len(self._written) > count

    def _entered(self, text: str) -> Iterator[str]:
        """The installed library headers that the user's files included."""
        header, includer = "", ""
        for heading, body, file, _, from_user in regions(text, (self._own_headers, self.folder)):
            if header and file != includer:
                if (
                    '" 1' in heading
                    and library_of(header)
                    and (file.startswith(self._torch) or _is_library(file, header))
                ):
                    yield header
                header = ""
            if from_user and "#i" in body and (found := INCLUDE.findall(body)):
                header, includer = found[-1], file

    def hide_macros(self, macros: set[str], files: set[str]) -> bool:
        """Keep these macros of the user's out of those `files` that are the emulator's. False if they are."""
        ours = {file.removeprefix(self._own_headers) for file in files if file.startswith(self._own_headers)}
        code = " ".join(re.sub(r"//.*", "", read(self._own_headers + header)) for header in ours)
        settings = re.compile(r"__CUDA\w+|CUDA_NO_\w+|VFEMU_\w+")
        shared = sorted(
            name for name in macros & set(re.findall(r"\w+", code)) if not settings.fullmatch(name)
        )
        exposed = ours - self._written
        before = "".join(f'#pragma push_macro("{name}")\n#undef {name}\n' for name in shared)
        after = "".join(f'#pragma pop_macro("{name}")\n' for name in shared)
        for header in exposed if shared else ():
            self._write(header, f'{before}#include "{self._own_headers}{header}"\n{after}')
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
