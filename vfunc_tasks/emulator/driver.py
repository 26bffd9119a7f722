"""Compile one CUDA source for the CPU: preprocess, translate, compile."""

import argparse
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Iterable

from .functions import Function, functions
from .passes import merge_host_pass
from .ptx import headers_for
from .real_headers.wrappers import RealHeaders
from .refusals import Refusal, cut, declaration_of_calls
from .stand_ins import INCLUDE, StandIns, defined_macros
from .tokens import NeedsGpuError, SourceError, Token, read, regions, render, tokenize
from .torch_extensions import exchange_devices
from .translate import translate, untranslatable
from .unsupported import DRIVER_API, all_errors, needed_headers, needs_driver, refusals_in

HEADERS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "include", "")
NEEDS_GPU = 77

# nvcc optimizes device code whatever -O says. The -fno flags stop the host compiler from breaking code
# that works on a GPU. The alignment check calls the runtime, because a misaligned access faults on a GPU.
# Protected visibility keeps a user's global from being displaced by the C library's of the same name.
# With DWARF 5, some versions of addr2line fail, and others name the wrong file.
_CODE_FLAGS = (
    *("-O2", "-gdwarf-4", "-g1", "-fPIC", "-pthread", "-pipe"),
    *("-fvisibility-inlines-hidden", "-fvisibility=protected"),
    *("-fno-strict-aliasing", "-fno-math-errno", "-fno-optimize-sibling-calls"),
    *("-fsanitize=alignment", "-Wno-attributes", "-Wno-narrowing", "-fdiagnostics-color=never"),
)
# Each library in a process has its own runtime, so their symbols must not be made unique across the process.
_GCC_FLAGS = ("-fno-gnu-unique", "-fno-aggressive-loop-optimizations", "-fmax-errors=10", "-Wno-volatile")
_CLANG_FLAGS = (
    *("-Wno-pass-failed", "-Wno-deprecated-volatile", "-Wno-gnu-line-marker"),
    *("-Wno-unknown-warning-option", "-fno-caret-diagnostics"),
)
# ThreadSanitizer's instrumentation calls a hook before each access, and the runtime defines those hooks.
# The other flags stop the optimizer from dropping accesses or adding any.
_GCC_HOOKS = (
    *("-fsanitize=thread", "--param=tsan-distinguish-volatile=1"),
    "--param=tsan-instrument-func-entry-exit=0",
    *("-fno-hoist-adjacent-loads", "-fno-tree-loop-im", "-fno-tree-cselim", "-Wno-tsan"),
)
_CLANG_HOOKS = (
    *("-fsanitize=thread", "-mllvm", "-tsan-distinguish-volatile=1"),
    *("-mllvm", "-tsan-instrument-func-entry-exit=0", "-mllvm", "-tsan-instrument-read-before-write=1"),
)
# The counter regroups threads into warps by the addresses of their instructions, so the code must stay in the
# source's order, with one copy of each statement. A hook at each basic block shows where paths meet again.
_COUNTER_FLAGS = (
    *("-Og", "-fsanitize-coverage=trace-pc", "-fno-reorder-blocks", "-fno-thread-jumps"),
    *("-fno-shrink-wrap", "-fno-defer-pop", "-fno-guess-branch-probability", "-w"),
)
# What a plain C++ source has without cuda_runtime.h.
_HOST_ONLY_MACROS = (
    *("-DVFEMU_HOST_ONLY", "-DVFUNC_EMULATED=1", "-D__NVCC__=1"),
    *("-D__CUDACC_VER_MAJOR__=13", "-D__CUDACC_VER_MINOR__=0", "-D__CUDACC_VER_BUILD__=0"),
)
# With these, the linker can drop each unused function, and with it the refusals in it.
_DROPPABLE = ("-ffunction-sections", "-fdata-sections", "-fvisibility=hidden")
_PURPOSES = {
    "sanitize": "check every memory access of a kernel",
    "count": "count a kernel's accesses and branches; link with the runtime that has VFEMU_COUNTER",
    "debug": "sanitize, keep all variables, and let a debugger stop in a chosen thread",
}
# Lines of the compiler's messages that describe the translation rather than the user's source.
_NOISE = re.compile(r"^(.*: In lambda function|In file included from <command-line>):\n", re.MULTILINE)


class CompilerError(Exception):
    """The host compiler failed; the argument is its messages."""


def main(argv: list[str]) -> int:
    options = _parse(argv)
    blas = [] if options.purpose == "count" else options.blas  # its counts would not be those of cuBLAS
    real = RealHeaders([*options.folders, *options.toolkit], blas, options.arch[0], options.host_only)
    folder = f"{os.path.abspath(options.object)}.{os.getpid()}.include/"
    stand_ins = StandIns(folder, HEADERS, real, tuple(options.torch))
    try:
        stand_ins.yield_to(options.folders)
        sys.stderr.write(_Compilation(options, stand_ins, real).run())
    except NeedsGpuError as refusal:
        print(refusal, file=sys.stderr)
        return NEEDS_GPU
    except (SourceError, CompilerError) as error:
        print(str(error).rstrip(), file=sys.stderr)
        return 1
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    finally:
        shutil.rmtree(stand_ins.folder, ignore_errors=True)
        if options.depfile and real.looked_for:
            _add_to_depfile(options.depfile, real.looked_for)
    return 0


def _add_to_depfile(depfile: str, paths: set[str]) -> None:
    """So that installing a library, which the preprocessor did not miss, compiles the source again.

    The files that are not there get a rule of their own, `absent`.
    """

    def words(paths: set[str]) -> str:
        return " ".join(path.replace(" ", "\\ ").replace("#", "\\#") for path in sorted(paths))

    if os.path.isfile(depfile):
        found = set(filter(os.path.isfile, paths))
        with open(depfile, "r+", encoding="utf-8", errors="surrogateescape") as file:
            rule = file.read().rstrip()
            file.seek(0)
            file.write(f"{rule} {words(found)}\nabsent: {words(paths - found)}\n")


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="cc.py", description=__doc__, allow_abbrev=False)
    parser.add_argument("--cxx", required=True, help="the host C++ compiler")
    for purpose, help in _PURPOSES.items():
        parser.add_argument(f"--{purpose}", dest="purpose", action="store_const", const=purpose, help=help)
    parser.set_defaults(purpose="run")
    parser.add_argument("--host-only", action="store_true", help="the source is plain C++, not CUDA")
    parser.add_argument("--valid-cuda", action="store_true", help="nvcc accepts it, so no error is a mistake")
    parser.add_argument("--torch", action="append", default=[], help="for an extension: a folder of headers")
    parser.add_argument("-isystem", dest="toolkit", action="append", default=[], help="has NVIDIA's headers")
    parser.add_argument("-L", dest="blas", action="append", default=[], help="may have a BLAS, for cuBLAS")
    parser.add_argument("-arch", type=_arch, default="sm_90", help="what __CUDA_ARCH__ and the device say")
    parser.add_argument("-std", default="c++20")
    parser.add_argument("-D", dest="defines", action="append", default=[])
    parser.add_argument("-U", dest="undefines", action="append", default=[])
    parser.add_argument("-I", dest="folders", action="append", default=[])
    parser.add_argument("-include", dest="preincludes", action="append", default=[])
    parser.add_argument("-O", help="accepted and ignored: kernels are always optimized")
    parser.add_argument("-MF", dest="depfile")
    parser.add_argument("-c", dest="source", required=True)
    parser.add_argument("-o", dest="object", required=True)
    return parser.parse_args(argv)


def _arch(name: str) -> tuple[int, str]:
    """`sm_90a` is (900, "a")."""
    if not (found := re.fullmatch(r"(?:sm|compute)_([1-9]\d{1,2})([af]?)", name)):
        raise argparse.ArgumentTypeError(f"{name!r} is not an architecture such as sm_80 or sm_90a")
    return int(found[1]) * 10, found[2]


def _device_macros(number: int, suffix: str) -> list[str]:
    macros = [f"-D__CUDA_ARCH__={number}"]
    if suffix:
        macros.append(f"-D__CUDA_ARCH_FAMILY_SPECIFIC__={number}")
    if suffix == "a":
        macros += [f"-D__CUDA_ARCH_SPECIFIC__={number}", f"-D__CUDA_ARCH_FEAT_SM{number // 10}_ALL"]
    return macros


class _Compilation:
    """An ordinary source is compiled once. Each failure that is the emulator's doing is mended in turn."""

    def __init__(self, options: argparse.Namespace, stand_ins: StandIns, real: RealHeaders) -> None:
        self._options, self._stand_ins, self._real = options, stand_ins, real
        self._not_users = (HEADERS, stand_ins.folder)
        self._extra_headers: list[str] = []
        self._refusals: list[Refusal] = []
        self._files: set[str] = set()  # all that the preprocessor read
        self._sources: dict[str, str] = {}  # the text of those that are the user's

    def run(self) -> str:
        """Write the object and the depfile, and return the compiler's warnings."""
        self._add_ptx_headers([read(self._options.source), *map(read, self._options.preincludes)])
        passes, warnings = self._preprocess_passes()
        while True:
            result = self._compile(passes)
            if not result.returncode:
                if not (found := self._undefined_parts()):
                    return warnings + result.stderr
                if any(DRIVER_API.fullmatch(each.construct) for each in found) and self._use_driver():
                    passes, warnings = self._preprocess_passes()
                elif set(found) <= set(self._refusals):
                    raise found[0].error
                else:
                    self._refusals += [refusal for refusal in found if refusal not in self._refusals]
                continue
            if self._add_headers(result.stderr) or self._hide_macros(result.stderr):
                passes, warnings = self._preprocess_passes()
                continue
            tokens = tokenize(passes[0], self._not_users)
            found = refusals_in(result.stderr, tokens, self._stand_ins.libraries)
            if not found and self._options.valid_cuda:
                found = all_errors(result.stderr, tokens)
            if not found:
                raise CompilerError(result.stderr)
            if set(found) <= set(self._refusals):
                # A release of a library whose headers do not compile must block only code that uses it.
                if not self._stand_ins.give_up_real_headers():
                    raise found[0].error
                self._refusals, found = [], []
                passes, warnings = self._preprocess_passes()
            self._refusals += [refusal for refusal in found if refusal not in self._refusals]

    def _undefined_parts(self) -> list[Refusal]:
        """The user's lines that lead to what the real headers declare, and the emulator does not define."""
        if not self._stand_ins.real:
            return []
        from .real_headers.undefined import undefined_uses

        return undefined_uses(
            self._options.object, set(self._sources), self._real, lambda argv: _run(argv).stdout
        )

    def _add_ptx_headers(self, sources: list[str]) -> bool:
        return not self._options.host_only and self._include(headers_for(sources))

    def _include(self, headers: Iterable[str]) -> bool:
        missing = [each for each in headers if each not in self._extra_headers]
        self._extra_headers += missing
        return bool(missing)

    def _add_headers(self, messages: str) -> bool:
        added = self._include(needed_headers(messages, HEADERS))
        return (needs_driver(messages) and self._use_driver()) or added

    def _use_driver(self) -> bool:
        """Not for a source that loads the driver's library itself, and so would find none or a real one."""
        loads_it = any(re.search(r'"[\w./-]*libcuda\.', source) for source in self._sources.values())
        return not loads_it and self._stand_ins.use_driver()

    def _hide_macros(self, messages: str) -> bool:
        if HEADERS not in messages:
            return False
        macros = {name for source in self._sources.values() for name in defined_macros(source)}
        macros |= {re.split("[=(]", define)[0] for define in self._options.defines}
        return self._stand_ins.hide_macros(macros, self._files)

    def _preprocess_passes(self) -> tuple[list[str], str]:
        """The device's pass, the host's too if it may differ, and the warnings."""
        options = self._options
        depfile = ["-MD", "-MF", options.depfile, "-MT", options.object] if options.depfile else []
        macros = _HOST_ONLY_MACROS if options.host_only else _device_macros(*options.arch)
        text, warnings = self._preprocess([*macros, *depfile])
        if self._stand_ins.real:
            from .real_headers.translation import mark_system_files, translate_libraries

            text = mark_system_files(text, self._not_users)
            text = translate_libraries(text, self._not_users, options.purpose)
        passes = [text]
        if not options.host_only and any("__CUDA_ARCH_" in source for source in self._sources.values()):
            passes.append(self._preprocess([])[0])
        if self._stand_ins.libraries:
            self._stand_ins.check_conditionals(self._sources, tokenize(text, self._not_users))
        return passes, warnings

    def _preprocess(self, extra: list[str]) -> tuple[str, str]:
        options, stand_ins = self._options, self._stand_ins
        argv = [options.cxx, "-E", "-dI", f"-std={_standard(options)}", "-pthread"]
        argv += [f"-I{stand_ins.folder}", f"-I{HEADERS}", f"-D__CUDA_ARCH_LIST__={options.arch[0]}"]
        argv.append(f"-DVFEMU_FOR_{options.purpose.upper()}")
        argv += [f"-D{define}" for define in options.defines]
        argv += [f"-U{name}" for name in options.undefines]
        argv += [f"-I{folder}" for folder in options.folders]
        argv += [f"-isystem{folder}" for folder in options.torch]
        while True:
            result = _run([*argv, *self._header_options(), *extra, "-x", "c++", options.source])
            # The compiler spells a pre-included file "./name"; messages should spell it as the user did.
            if not options.source.startswith("./"):
                result.stdout = re.sub(r'(\n# \d+ ")\./', r"\1", result.stdout)
                result.stderr = re.sub(r"(?m)(^|from )\./", r"\1", result.stderr)
            files = {file: from_user for _, _, file, _, from_user in regions(result.stdout, self._not_users)}
            sources = {file: read(file) for file, from_user in files.items() if from_user}
            changed = stand_ins.replace_libraries(result.stdout, result.stderr, sources)
            changed |= self._add_ptx_headers([*sources.values(), *(["asm mma."] if stand_ins.real else [])])
            if not changed and not (result.returncode and stand_ins.give_up_real_headers()):
                break
        if result.returncode:
            raise CompilerError(result.stderr)
        self._files |= set(files)
        self._sources |= sources
        return INCLUDE.sub("", result.stdout), result.stderr

    def _header_options(self) -> list[str]:
        options, stand_ins = self._options, self._stand_ins
        # nvcc gives a plain C++ source nothing that it does not include.
        own = [] if options.host_only and not self._extra_headers else ["cuda_runtime.h"]
        headers = [*map(stand_ins.path, [*own, *self._extra_headers]), *options.preincludes]
        argv = [word for header in headers for word in ("-include", header)]
        return argv + [f"-idirafter{folder}" for folder in options.toolkit if stand_ins.real]

    def _translate(self, text: str) -> tuple[list[Token], list[Function]]:
        tokens = tokenize(text, self._not_users)
        found = functions(tokens)
        if refusals := [*untranslatable(tokens, found), *self._refusals]:
            cut(tokens, refusals)
            tokens = tokenize(render(tokens), self._not_users)
            found = functions(tokens)
        if self._options.torch:
            exchange_devices(tokens)
        # A plain C++ source has no kernel to count, and may lack the declarations that instruments need.
        is_plain = self._options.host_only and "struct Dropped {" not in text
        translate(tokens, found, "run" if is_plain else self._options.purpose)
        return tokens, found

    def _compile(self, passes: list[str]) -> subprocess.CompletedProcess[str]:
        options, text = self._options, passes[0]
        tokens, found = self._translate(text)
        if passes[1:]:
            merge_host_pass(tokens, found, *self._translate(passes[1]))
        is_clang = '"<command line>"' in text[:2000]  # GCC's marker says <command-line>
        flags = [f"-std={_standard(options)}", *_CODE_FLAGS, *(_CLANG_FLAGS if is_clang else _GCC_FLAGS)]
        if "struct vfemu_can_poison_locals;" in text:
            flags.append("-ftrivial-auto-var-init=pattern")  # `float sum;` must not start at 0 by luck
        flags += _instrument_flags(options, is_clang)
        if any(library.support != "cccl" for library in self._stand_ins.real):  # it may be missing in `libs`
            tokens[-1].text += Refusal("a library", f"{options.source}:1").marker("library")
        calls = declaration_of_calls(tokens)
        tokens[0].text = calls + tokens[0].text
        if calls or self._stand_ins.real:
            flags += _DROPPABLE
        if self._stand_ins.real:  # nvcc's front end is more lenient, and has judged the user's own code
            flags += ["-w", "-fpermissive"]
        if self._refusals:  # find all the others in one run
            flags.append("-ferror-limit=0" if is_clang else "-fmax-errors=0")
        flags += [f"-fdebug-prefix-map={os.getcwd()}=.", "-x", "c++-cpp-output", "-c", "-"]
        result = _run([options.cxx, *flags, "-o", options.object], render(tokens))
        result.stderr = _NOISE.sub("", result.stderr)
        return result


def _instrument_flags(options: argparse.Namespace, is_clang: bool) -> list[str]:
    """Signed arithmetic wraps around in every build, but only the sanitizer's says so."""
    hooks = _CLANG_HOOKS if is_clang else _GCC_HOOKS
    if options.purpose in ("sanitize", "debug"):
        debugging = ["-O0", "-g"] if options.purpose == "debug" else []
        return [*hooks, "-fsanitize=signed-integer-overflow", *debugging]
    if options.purpose == "run" or options.host_only:
        return ["-fwrapv"]
    if is_clang:
        raise NeedsGpuError("counting with clang++; g++ can, so pass --ccbin g++", options.source)
    return ["-fwrapv", *hooks, *_COUNTER_FLAGS]


def _standard(options: argparse.Namespace) -> str:
    """The headers need C++17, which accepts nearly all that is older."""
    return "c++17" if options.std[-2:] in ("03", "11", "14") else str(options.std)


def _run(argv: list[str], stdin: str = "") -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        argv,
        input=stdin,
        capture_output=True,
        check=False,
        encoding="utf-8",
        errors="surrogateescape",
        # `unsupported` reads the messages, and the debug prefix map must match the folder's spelling.
        env={**os.environ, "LC_ALL": "C", "PWD": os.getcwd()},
    )
