"""The environment variables that are passed to steps. The rest of the user's environment is withheld."""

import os

# These change what a compiler produces, so they are part of every build step's key.
BUILD = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "CPATH",
    "C_INCLUDE_PATH",
    "CPLUS_INCLUDE_PATH",
    "LIBRARY_PATH",
    "LD_RUN_PATH",
    "COMPILER_PATH",
    "GCC_EXEC_PREFIX",
    "SOURCE_DATE_EPOCH",
)
# These change how a kernel runs or how it is judged, so they are part of every result's key.
RUN = (
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUBLAS_WORKSPACE_CONFIG",
    "NVIDIA_TF32_OVERRIDE",
    "VFUNC_THREAD_ORDER",
)
# These choose tools and devices. Keys hold the identity of the chosen tool or device, not the variable.
NVCC = ("CUDACXX", "CUDA_HOME", "CUDA_PATH")
HOST_COMPILER = ("GFAAS_NVCC_CCBIN", "NVCC_CCBIN", "CUDAHOSTCXX", "CXX")
DEVICE = ("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER", "LD_LIBRARY_PATH")
PYTHON = ("VIRTUAL_ENV", "CONDA_PREFIX")
# These name the folders in which Python frameworks cache compiled code. The default is in vfunc's cache.
JIT_CACHES = ("TRITON_CACHE_DIR", "CUTE_DSL_CACHE_DIR", "QUACK_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
# Set on a Call, this asks the coordinator to keep the process for the next Call with the same value.
KEEP_WARM = "VFUNC_KEEP_WARM"
# Set in vfunc's children, so that a nested vfunc does not wait for its parent to leave the GPU.
HOLDS_GPU = "VFUNC_HOLDS_GPU"
_PLACES = ("PATH", "HOME", "LD_LIBRARY_PATH")
_THREADS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")

try:
    _STARTED_IN = os.getcwd()
except OSError:  # the folder was deleted
    _STARTED_IN = "/"


def _as_python_reads_it(path: str) -> str:
    """Steps start in other folders, so make the entries absolute.

    The exception is `.`, where a kernel's file such as triton.py would hide a package that the step needs.
    """
    return ":".join(
        each if os.path.normpath(each) == "." else os.path.join(_STARTED_IN, each) for each in path.split(":")
    )


def pick(*groups: tuple[str, ...]) -> dict[str, str]:
    found = {name: os.environ[name] for group in groups for name in group if name in os.environ}
    if "PYTHONPATH" in found:
        found["PYTHONPATH"] = _as_python_reads_it(found["PYTHONPATH"])
    return found


def for_build() -> dict[str, str]:
    # One locale, so that stored messages read the same for everyone and can be parsed.
    return {**pick(BUILD, _PLACES), "LC_ALL": "C"}


def for_run() -> dict[str, str]:
    return {**pick(RUN, DEVICE, JIT_CACHES, _PLACES, _THREADS), "LC_ALL": "C.UTF-8"}


def for_helper() -> list[tuple[str, str]]:
    """Those that the helper or its children read when they start. It gets the others with each request."""
    names = {
        *BUILD,
        *RUN,
        *NVCC,
        *HOST_COMPILER,
        *DEVICE,
        *PYTHON,
        *JIT_CACHES,
        *_PLACES,
        *_THREADS,
        "TMPDIR",
    }
    families = ("VFUNC_", "PYTHON", "LD_", "LC_", "LANG", "TZ", "XDG_CACHE_HOME")
    return sorted(item for item in os.environ.items() if item[0] in names or item[0].startswith(families))


def machine() -> str:
    """Identifies this boot of this host and container. Elsewhere, the same variables may mean other GPUs."""
    parts = [os.uname().nodename]
    for path in ("/proc/sys/kernel/random/boot_id", "/proc/self/cgroup"):
        try:
            with open(path, "rb") as file:
                parts.append(os.fsdecode(file.read()))
        except OSError:
            continue
    return "\n".join(parts)


def everything_relevant() -> str:
    """The variables and the machine on which a build's stamp depends."""
    own = ("PYTHONPATH", "VFUNC_CACHE_SIZE", "VFUNC_PLAIN_NVCC", "NO_COLOR", "TERM")
    return repr((pick(BUILD, NVCC, HOST_COMPILER, DEVICE, PYTHON, _PLACES, own), machine()))
