"""Tells whether a running frame belongs to the project, or to a package that vfunc knows."""

from types import FrameType
from typing import NamedTuple

from ..system.installed import JIT_CACHES, is_installed

# The native code of these packages only computes on its arguments, and opens no file of the project's except
# through `NATIVE_READERS`. Any other native code may read anything.
KNOWN_PACKAGES = frozenset(
    {"numpy", "scipy", "ml_dtypes", "torch", "triton", "cutlass", "quack", "cupy", "cupy_backends", "cupyx"}
    | {"cuda", "numba", "llvmlite", "tvm_ffi", "gmpy2", "markupsafe", "pydantic_core", "regex", "yaml"}
)
# Functions of those packages that open a path in native code, and modules that do so but may have been
# imported before the project asks for them.
NATIVE_READERS = frozenset(
    {"from_file", "PyTorchFileReader", "PackageImporter", "import_ir_module", "aoti_load_package", "mmread"}
    | {"cuModuleLoad", "cuLibraryLoadFromFile", "nvrtcCompileProgram", "RawModule"}
    | {"posix", "dbm", "shelve", "h5py", "safetensors", "pyarrow"}
)
# JIT compilers, and code that looks for the GPU's libraries. The programs that they start and the files that
# they use outside the project depend only on the kernel's source and the packages' versions.
_TOOLCHAIN_MODULES = (
    *("triton.", "cutlass.", "quack.", "numba.", "llvmlite.", "tvm_ffi.", "cuda.", "cupy.cuda."),
    *("cupy._environment.", "torch._inductor.", "torch._dynamo.", "torch._functorch.", "torch._native."),
    *("torch.cuda.", "torch.backends."),
)


class Actor(NamedTuple):
    """Who caused an action, judged by the stack frames between it and the nearest line of the project."""

    toolchain: bool  # a JIT compiler, or a known package that is being imported
    known: bool  # some known package is among those frames
    called: str  # the library function that the project's line called; empty if the line acted itself
    place: str  # that line, as `file:number`; empty if the stack holds none


def actor(frame: FrameType | None, root: str) -> Actor:
    toolchain, known, called = False, False, ""
    while frame:
        file, function = frame.f_code.co_filename, frame.f_code.co_name
        if not (file.startswith("<") or is_installed(file, root)):
            return Actor(toolchain, known, called, f"{file.removeprefix(f'{root}/')}:{frame.f_lineno}")
        module = str(frame.f_globals.get("__name__"))
        if module.partition(".")[0] in KNOWN_PACKAGES or file.startswith(JIT_CACHES):
            known = True
            toolchain |= function == "<module>" or f"{module}.".startswith(_TOOLCHAIN_MODULES)
        frame, called = frame.f_back, function
    return Actor(toolchain, known, called, "")
