"""The GPU, through the driver's API."""

import ctypes
import math
import os
import threading
import weakref
from collections.abc import Callable
from functools import cached_property, lru_cache, partial
from itertools import chain, count
from typing import Any

from cuda.bindings import driver

from ..model.gpu import Gpu
from ..model.results import Resources
from ..model.trace import SUPPORT_PREFIX
from .device import Fault, Launch, Region, Write, pointers
from .messages import Refusal

_THREADS = 512
_MAX_REGIONS = 32  # as in native/support.cu
_PORTABLE_CLUSTER = 8  # blocks
_PAGE_BYTES, _HANDLE_BYTES = 2 << 20, 64
_STAGED_BYTES, _PIECE_BYTES, _COPY_THREADS = 32 << 20, 2 << 20, 12
DEFAULT_SHARED_LIMIT = 48 << 10
_Words = tuple[int | tuple[tuple[int, int, int], ...], ...]  # 64-bit values, or a table of regions
_Function = driver.CUfunction_attribute


def error_name(code: Any) -> str:
    """A driver error as the CUDA runtime spells it, since users know that spelling."""
    name = code.name.removeprefix("CUDA_ERROR_").replace("LAUNCH_FAILED", "LAUNCH_FAILURE")
    return "cudaError" + str(name).title().replace("_", "")


def checked(answer: tuple[Any, ...]) -> Any:
    if answer[0]:
        raise Refusal(f"the GPU answered {error_name(answer[0])}", error={"name": error_name(answer[0])})
    return answer[1] if len(answer) > 1 else None


def _allocate(size: int) -> int:
    code, address = driver.cuMemAlloc(size)
    if code == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise Refusal(f"the GPU has no room for another {size:,} bytes")
    return int(checked((code, address)))


@lru_cache(maxsize=256)
def _arguments(values: _Words) -> Any:
    """For a support kernel. Each sample launches several, with the same arguments as the one before last."""
    table = ctypes.c_uint64 * (3 * _MAX_REGIONS)
    return pointers([table(*chain(*v)) if isinstance(v, tuple) else ctypes.c_uint64(v) for v in values])


def _launcher(function: Any, geometry: list[int]) -> Callable[[int, int], Any]:
    """The driver's launch function, with all but its last two arguments given."""
    if not (cluster := geometry[7:]):
        return partial(driver.cuLaunchKernel, function, *geometry, 0)
    if math.prod(cluster) > _PORTABLE_CLUSTER:
        allowed = _Function.CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED
        checked(driver.cuFuncSetAttribute(function, allowed, 1))
    attribute, config = driver.CUlaunchAttribute(), driver.CUlaunchConfig()
    attribute.id = driver.CUlaunchAttributeID.CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION
    attribute.value.clusterDim.x, attribute.value.clusterDim.y, attribute.value.clusterDim.z = cluster
    config.gridDimX, config.gridDimY, config.gridDimZ = geometry[:3]
    config.blockDimX, config.blockDimY, config.blockDimZ = geometry[3:6]
    config.sharedMemBytes, config.attrs, config.numAttrs = geometry[6], [attribute], 1
    return partial(driver.cuLaunchKernelEx, config, function)


class SharedBlock:
    """Memory that another process can open by its `handle`, which is empty where the GPU cannot share."""

    def __init__(self, size: int) -> None:
        # The driver shares whole pages, and would put other small allocations in the rest of one.
        self.address = _allocate(-(-size // _PAGE_BYTES) * _PAGE_BYTES)
        weakref.finalize(self, driver.cuMemFree, self.address)
        code, handle = driver.cuIpcGetMemHandle(self.address)
        self.handle = "" if code else ctypes.string_at(handle.getPtr(), _HANDLE_BYTES).hex()


class GpuDevice:
    def __init__(self, properties: Gpu, index: int = 0) -> None:
        checked(driver.cuInit(0))
        device = checked(driver.cuDeviceGet(index))
        self._context = checked(driver.cuDevicePrimaryCtxRetain(device))
        checked(driver.cuCtxSetCurrent(self._context))
        # Only `_v2` gives a MIG slice its own UUID. In cuda-bindings 13 it has taken the plain name.
        get_uuid = getattr(driver, "cuDeviceGetUuid_v2", None) or driver.cuDeviceGetUuid
        if bytes(checked(get_uuid(device)).bytes).hex() != properties["uuid"]:
            raise Refusal("the GPU is not the one that vfunc remembers; run again with --fresh")
        self.properties = properties
        self.stream = int(checked(driver.cuStreamCreate(0)))
        self._blocks = properties["multiprocessors"] * 4
        self._sums = self.alloc(8 * _MAX_REGIONS)
        self._support: dict[str, object] = {}  # the kernels of native/support.cu
        self._modules: list[object] = []  # of the bare kernels
        self._copying = threading.Lock()  # for the use of `_pinned`
        self.support_launches = 0

    def load_support(self, path: str) -> None:
        if self._support:
            return
        module = checked(driver.cuModuleLoad(path.encode()))
        for name in ("write", "sum", "read", "gate"):
            self._support[name] = checked(
                driver.cuModuleGetFunction(module, f"{SUPPORT_PREFIX}{name}".encode())
            )

    def run_support(self, name: str, size: int, *values: int, stream: int = 0) -> None:
        """Launch a support kernel with enough threads for `size` bytes."""
        self._launch_support(name, size, 1, values, stream)

    def _launch_support(self, name: str, size: int, rows: int, values: _Words, stream: int = 0) -> None:
        arguments = _arguments(values)
        blocks = max(1, min(self._blocks, size // (16 * _THREADS)))
        threads = _THREADS if size else 32
        address = ctypes.addressof(arguments)
        kernel = self._support[name]
        checked(driver.cuLaunchKernel(kernel, blocks, rows, 1, threads, 1, 1, 0, stream, address, 0))
        self.support_launches += 1

    def alloc(self, size: int) -> int:
        return _allocate(size)

    def open_shared(self, handle: str) -> int:
        """The address here of another process's `SharedBlock`."""
        native = driver.CUipcMemHandle()
        ctypes.memmove(native.getPtr(), bytes.fromhex(handle), _HANDLE_BYTES)
        flags = int(driver.CUipcMem_flags.CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS)
        return int(checked(driver.cuIpcOpenMemHandle(native, flags)))

    def close_shared(self, address: int) -> None:
        checked(driver.cuIpcCloseMemHandle(address))

    def free(self, address: int) -> None:
        checked(driver.cuMemFree(address))

    def upload(self, region: Region, host: int) -> None:
        def piece(pinned: int, start: int, size: int) -> None:
            ctypes.memmove(pinned, host + start, size)
            checked(driver.cuMemcpyHtoD(region[0] + start, pinned, size))

        if region[1] < _STAGED_BYTES:
            checked(driver.cuMemcpyHtoD(region[0], host, region[1]))
        else:
            self._in_pieces(region[1], piece)

    def download(self, region: Region, host: int) -> None:
        def piece(pinned: int, start: int, size: int) -> None:
            checked(driver.cuMemcpyDtoH(pinned, region[0] + start, size))
            ctypes.memmove(host + start, pinned, size)

        if region[1] < _STAGED_BYTES:
            checked(driver.cuMemcpyDtoH(host, *region))
        else:
            self._in_pieces(region[1], piece)

    @cached_property
    def _pinned(self) -> list[int]:
        """A piece of page-locked memory for each thread that copies."""
        threads = min(_COPY_THREADS, len(os.sched_getaffinity(0)))
        first = int(checked(driver.cuMemAllocHost(threads * _PIECE_BYTES)))
        return [first + index * _PIECE_BYTES for index in range(threads)]

    def _in_pieces(self, size: int, piece: Callable[[int, int, int], None]) -> None:
        """The driver would stage a large copy on one core, which is several times slower than the bus."""
        from concurrent.futures import ThreadPoolExecutor

        def share(index: int, pinned: int) -> None:
            checked(driver.cuCtxSetCurrent(self._context))
            for start in range(index * _PIECE_BYTES, size, len(self._pinned) * _PIECE_BYTES):
                piece(pinned, start, min(_PIECE_BYTES, size - start))

        with self._copying, ThreadPoolExecutor(len(self._pinned)) as pool:
            list(pool.map(share, count(), self._pinned))

    def fill(self, region: Region, byte: int) -> None:
        self.write([(region, byte)])

    def copy(self, region: Region, source: int) -> None:
        self.write([(region, source)])

    def write(self, writes: list[Write]) -> None:
        for start in range(0, len(writes), _MAX_REGIONS):
            self._launch_on_regions("write", writes[start : start + _MAX_REGIONS])

    def _launch_on_regions(self, name: str, rows: list[Write], *values: int) -> None:
        table = tuple((*region, source) for region, source in rows)
        self._launch_support(name, max(size for _, size, _ in table), len(table), (table, *values))

    def checksums(self, regions: list[Region]) -> list[int]:
        if len(regions) > _MAX_REGIONS:
            return self.checksums(regions[:_MAX_REGIONS]) + self.checksums(regions[_MAX_REGIONS:])
        if not regions:
            return []
        sums = (ctypes.c_uint64 * len(regions))()
        self.fill((self._sums, ctypes.sizeof(sums)), 0)
        self._launch_on_regions("sum", [(region, 0) for region in regions], self._sums)
        self.download((self._sums, ctypes.sizeof(sums)), ctypes.addressof(sums))
        return list(sums)

    def synchronize(self) -> None:
        if code := driver.cuCtxSynchronize()[0]:
            raise Fault(f"a kernel faulted: {error_name(code)}")

    def profile(self, on: bool) -> None:
        """Start or end the range that a profiler captures."""
        self.synchronize()
        checked(driver.cuProfilerStart() if on else driver.cuProfilerStop())

    def bind(self, path: str, symbol: str, arguments: Any, geometry: list[int]) -> tuple[Launch, Resources]:
        """Load a bare kernel from a cubin or PTX file."""
        code, module = driver.cuModuleLoad(path.encode())
        if code:
            unfit = code == driver.CUresult.CUDA_ERROR_NO_BINARY_FOR_GPU
            raise Refusal(f"this GPU cannot load the kernel: {error_name(code)}", skip=unfit)
        self._modules.append(module)
        function = checked(driver.cuModuleGetFunction(module, symbol.encode()))
        self._check_parameters(function, arguments.values)

        def attribute(name: str) -> int:
            key = getattr(_Function, f"CU_FUNC_ATTRIBUTE_{name}")
            return int(checked(driver.cuFuncGetAttribute(key, function)))

        used: Resources = {"registers": attribute("NUM_REGS"), "shared_bytes": attribute("SHARED_SIZE_BYTES")}
        threads, shared = geometry[3] * geometry[4] * geometry[5], geometry[6] + used["shared_bytes"]
        excess = ""
        if threads > (most := attribute("MAX_THREADS_PER_BLOCK")):
            excess = f"{threads:,} threads a block, where this kernel can have {most:,} on this GPU"
        elif shared > (most := self.properties["max_shared_bytes"]):
            excess = f"{shared:,} bytes of shared memory a block, where this GPU has {most:,}"
        elif shared > DEFAULT_SHARED_LIMIT:
            limit = _Function.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            checked(driver.cuFuncSetAttribute(function, limit, geometry[6]))

        asked, start = f"grid {geometry[:3]}, block {geometry[3:6]}", _launcher(function, geometry)
        asked += f", cluster {geometry[7:]}" if geometry[7:] else ""

        def launch() -> None:
            if code := start(ctypes.addressof(arguments), 0)[0]:
                raise Fault(f"the launch failed: {error_name(code)} ({excess or asked})", excess=excess)

        return launch, used

    def unload_kernels(self) -> None:
        while self._modules:
            checked(driver.cuModuleUnload(self._modules.pop()))

    def _check_parameters(self, function: Any, values: list[Any]) -> None:
        """Compare the parameters' sizes with the signature. Without the source, their types are unknown."""
        sizes: list[int] = []
        try:
            while not (answer := driver.cuFuncGetParamInfo(function, len(sizes)))[0]:
                sizes.append(int(answer[2]))
        except RuntimeError:  # drivers before CUDA 12.4 cannot tell
            return
        if sizes != (given := [ctypes.sizeof(value) for value in values]):
            message = f"the kernel's parameters have {sizes} bytes, but those of the signature have {given}"
            raise Refusal(message, mismatch=True)
