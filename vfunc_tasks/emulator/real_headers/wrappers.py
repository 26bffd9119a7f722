"""The header that is found in place of a library's, and includes the real one with the macros it needs."""

import glob
import os
import re
from collections.abc import Iterable

from ..libraries import LIBRARIES, Library
from ..tokens import quote, read, with_macros

# The libraries' code for later archs uses bulk copies and clusters, and computes the same results.
NEWEST_ARCH = 800
_LATER_TARGETS = [
    f"_NV_TARGET_BOOL___NV_{question}_SM_{arch}"
    for question in ("PROVIDES", "IS_EXACTLY")
    for arch in (86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121)
] + [f"_NV_TARGET_BOOL___NV_HAS_FEATURE_SM_{arch}a" for arch in (90, 100, 101, 103, 110, 120, 121)]
_LATER_FEATURES = [
    *("__CUDA_ARCH_SPECIFIC__", "__CUDA_ARCH_FAMILY_SPECIFIC__"),
    *(f"__CUDA_ARCH_FEAT_SM{arch}_ALL" for arch in (90, 100, 101, 103, 110, 120, 121)),
]
LACKS = "vfemu_lacks_"
_LACKING = {name: LACKS + name for name in ("dlopen", "__isGridConstant", "__barrier_sync_count")}
_BLAS = ("libscipy_openblas*.so", "libopenblas*.so*", "libblas.so.3")
_NOT_CODE = re.compile(r'//.*|/\*(?s:.*?)\*/|^[ \t]*#[ \t]*include.*|"(?:[^"\\\n]|\\.)*"', re.MULTILINE)


class RealHeaders:
    def __init__(self, folders: list[str], blas_folders: list[str], arch: int, host_only: bool) -> None:
        """`folders` are where nvcc looks for headers."""
        self._folders, self._blas_folders = folders, blas_folders
        self._arch, self._host_only = arch, host_only
        self.looked_for: set[str] = set()  # files that decide the result, whether or not they exist

    def used(self, included: dict[str, Library], sources: Iterable[str]) -> list[Library]:
        """The libraries to run. Their headers take seconds to compile, so one that is not named is not."""
        runnable = {each for header, each in included.items() if each.support and self.folder_of(header)}
        code = "\n".join(_NOT_CODE.sub(" ", source) for source in sources) if runnable else ""
        kinds = {each.support for each in runnable if re.search(rf"\b({each.names})\b", code)}
        kinds |= {"cccl"} if kinds & {"curand", "fp8"} else set()  # their headers include <nv/target>
        if "cublas" in kinds and not self._binary(self._blas_folders, _BLAS):
            kinds.remove("cublas")
        return [library for library in LIBRARIES if library.support in kinds]

    def folder_of(self, header: str) -> str | None:
        for folder in self._folders:
            self.looked_for.add(f"{folder}/{header}")
            if os.path.isfile(f"{folder}/{header}"):
                return folder
        return None

    def _binary(self, folders: Iterable[str], names: Iterable[str]) -> str:
        patterns = (f"{glob.escape(folder)}/{name}" for folder in folders for name in names)
        found = next((os.path.abspath(path) for each in patterns for path in sorted(glob.glob(each))), "")
        self.looked_for |= {found} if found else set()
        return found

    def driver_header(self, is_used: bool) -> str:
        """A cuda.h that declares the whole driver API: if the source uses that, or a recent libcu++ does."""
        folder = (is_used or self.folder_of("cuda/__driver/driver_api.h")) and self.folder_of("cuda.h")
        if not folder:
            return ""
        text = f'#pragma GCC system_header\n#include "{os.path.abspath(folder)}/cuda.h"\n'
        return f"{text}#include <cuda_runtime.h>\n#include <vfemu/libraries/driver.h>\n" if is_used else text

    def is_drivers(self, symbol: str) -> bool:
        """Whether cuda.h declares the function. A user's own may have a name like the driver's."""
        folder, name = self.folder_of("cuda.h"), symbol.partition("_")[0]
        return bool(folder) and f"CUDAAPI {name}(" in read(f"{folder}/cuda.h")

    def wrapper(self, header: str, library: Library) -> str:
        text = f"#include_next <{header}>\n"
        if library.support == "cccl":
            text = "#include <vfemu/libraries/lacking.h>\n" + with_macros(_LACKING, text)
        if library.support != "cublas" and not self._host_only:
            text = "#include <vfemu/libraries/cccl.h>\n" + with_macros(self._macros(), text)
        if library.support != "cccl":
            # These come first, or the real header would find NVIDIA's of the same names beside it.
            text = f"#include <cuda_runtime.h>\n#include <vfemu/enums.h>\n{library.stand_in}{text}"
        if library.support in ("cublas", "curand"):
            text += self._definitions(header, library.support)
        # A file that a system header includes is not the user's, wherever it is.
        return f"#pragma GCC system_header\n{text}"

    def _definitions(self, header: str, support: str) -> str:
        """Includes the functions that the library's binary has on a GPU, if the header has declared them."""
        if support == "cublas":
            guard, binary = "CUBLAS_API_H_", self._binary(self._blas_folders, _BLAS)
        else:
            names = [f"{each}/libcurand.so.10" for each in ("lib64", "lib", "lib/*-linux-gnu")]
            guard, binary = "CURAND_H_", self._binary([f"{self.folder_of(header)}/.."], names)
        include = f"#include <vfemu/libraries/{'cublaslt' if header == 'cublasLt.h' else support}.h>\n"
        text = with_macros({f"VFEMU_{support.upper()}_BINARY": quote(binary)}, include)
        return f"#ifdef {guard}\n{text}#endif\n" if binary else ""

    def _macros(self) -> dict[str, str | None]:
        arch = str(min(self._arch, NEWEST_ARCH))
        return {
            "__CUDA_ARCH__": arch,
            "__CUDA_ARCH_LIST__": arch,
            "cudaEventInterprocess": "4u",
            "cudaFuncAttributes": "vfemu_attributes",
            "cudaFuncGetAttributes": f"vfemu_attributes_for_arch<{arch}>",
            **dict.fromkeys(_LATER_TARGETS, "0"),
            **dict.fromkeys(_LATER_FEATURES),
        }
