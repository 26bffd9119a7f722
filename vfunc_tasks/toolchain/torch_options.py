"""The options with which an extension is compiled against the installed torch, and linked with it."""

import json
import os
import sysconfig

from ..model import PACKAGE, environment
from . import interpreter
from .interpreter import Interpreter

# torch compiles every extension with these, and its headers rely on them.
_MACROS = (
    "TORCH_API_INCLUDE_EXTENSION_H",
    *("__CUDA_NO_HALF_OPERATORS__", "__CUDA_NO_HALF2_OPERATORS__"),
    *("__CUDA_NO_HALF_CONVERSIONS__", "__CUDA_NO_BFLOAT16_CONVERSIONS__"),
)
_LIBRARIES = ("c10", "c10_cuda", "torch", "torch_cpu", "torch_cuda", "torch_python")
_ASK = "import json, sysconfig; print(); print(json.dumps(sysconfig.get_path('include')))"


def _python_headers(python: Interpreter) -> str:
    if interpreter.is_own(python.path):
        return sysconfig.get_path("include")
    from .probe import ask

    return str(json.loads(ask([python.path, "-c", _ASK], environment.for_run(), quiet=True).splitlines()[-1]))


def expand(purpose: str, python: Interpreter) -> list[str]:
    """`purpose` is `nvcc`, `emulator`, `link` or `emulated_link`. Empty if that Python has no torch."""
    if "torch" not in python.packages:
        return []
    top = f"{python.packages['torch'][1]}/torch"
    if purpose.endswith("link"):
        present = (name for name in _LIBRARIES if os.path.exists(f"{top}/lib/lib{name}.so"))
        wanted = (name for name in present if purpose == "link" or "cuda" not in name)
        return [f"-L{top}/lib", *(f"-l{name}" for name in wanted), "-Xlinker", f"-rpath={top}/lib"]
    folders = [f"{top}/include", f"{top}/include/torch/csrc/api/include", _python_headers(python)]
    options = [f"-D{macro}" for macro in _MACROS]
    if purpose == "emulator":
        return [*options, *(f"--torch={folder}" for folder in folders)]
    if not os.path.exists(f"{top}/include/c10/cuda/impl/cuda_cmake_macros.h"):  # a build without CUDA
        options.append("-DC10_CUDA_NO_CMAKE_CONFIGURE_FILE")
    folders.append(f"{PACKAGE}/toolchain/library_types")
    return [*options, "--expt-relaxed-constexpr", *(word for each in folders for word in ("-isystem", each))]
