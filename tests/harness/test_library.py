"""`vfunc_tasks.harness`, as a program of one's own uses it."""

import subprocess
import sys

import numpy as np
import pytest
from support import doctor, has_gpu

from vfunc_tasks import harness
from vfunc_tasks.harness import BufferPool, GpuBuffer, GpuContext, KernelBenchmark, PtxKernel
from vfunc_tasks.harness.context import pack

SOURCE = """
__global__ void axpy(float a, const float* x, float* y, long n) {
  extern __shared__ float unused[];
  long i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
extern "C" __global__ void spin(long long ns) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < ns);
}
"""


def test_it_imports_where_nvidias_packages_do_not():
    script = "import sys; sys.modules['cuda'] = None; from vfunc_tasks.harness import *; print(GpuContext(99).available)"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "False\n"


@pytest.mark.parametrize(
    "operation",
    [
        lambda context: context.properties,
        lambda context: context.synchronize(),
        lambda context: GpuBuffer(context, 4),
        lambda context: BufferPool(context).acquire(4),
        lambda context: PtxKernel(context, "k.ptx", "k"),
        lambda context: KernelBenchmark(context).run(print),
    ],
)
def test_without_a_gpu_every_operation_says_so(operation):
    with pytest.raises(harness.GpuNotAvailable, match="no GPU here"):
        operation(GpuContext(99))


def test_the_fallback_runs_only_where_there_is_no_gpu():
    functions = (lambda context, x: ("gpu", x), lambda x: ("cpu", x))
    assert harness.run_with_fallback(GpuContext(99), *functions, 1) == ("cpu", 1)
    assert harness.run_with_fallback(GpuContext(), *functions, 1)[0] == ("gpu" if has_gpu() else "cpu")


def test_an_argument_must_fit_its_parameter():
    assert (
        pack(-1, 4, 0).tobytes() == np.int32(-1).tobytes()
        and pack(0.5, 8, 0).tobytes() == np.float64(0.5).tobytes()
    )
    for value, size in ((np.float64(1), 4), (1 << 32, 4), (np.zeros(3), 8), (0.5, 2)):
        with pytest.raises((TypeError, ValueError), match="argument 3"):
            pack(value, size, 2)


def compiled(folder, kind):
    (folder / "k.cu").write_text(SOURCE)
    subprocess.run([doctor()["nvcc"], f"-{kind}", "-arch=native", "k.cu"], cwd=folder, check=True)
    return folder / f"k.{kind}"


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["ptx", "cubin"])
def test_upload_launch_and_download(tmp_path, kind):
    context, values = GpuContext(), np.arange(1000, dtype=np.float32)
    assert context.properties.name == doctor()["gpu"]
    path = compiled(tmp_path, kind)
    kernel = PtxKernel(context, path.read_text() if kind == "ptx" else path, "axpy")
    with (
        GpuBuffer.from_array(context, values) as x,
        GpuBuffer(context, 1000, "f32").upload(np.ones(1000)) as y,
    ):
        kernel.launch(4, (256, 1), 2.0, x, y, 1000)
        kernel.launch(4, 256, np.float32(1), x, y, np.int64(1000), shared_bytes=60000)
        assert (y.download() == 3 * values + 1).all()
        with pytest.raises(harness.GpuError):
            kernel.launch(1, 2048, 2.0, x, y, 1000)
        with pytest.raises(TypeError, match="takes 4 arguments"):
            kernel.launch(1, 1, x)
        with pytest.raises(ValueError, match="does not fit"):
            x.upload(np.ones(3))
    with pytest.raises(ValueError, match="freed"):
        x.download()
    assert GpuBuffer(context, (2, 0)).download().shape == (2, 0)
    assert GpuBuffer(context, 2, "bf16").upload([0.5, 3]).download().tolist() == [0.5, 3]


@pytest.mark.gpu
def test_a_large_buffer_is_copied_whole_in_both_directions(tmp_path):
    context, values = GpuContext(), np.random.default_rng(0).standard_normal(20_000_003, np.float32)
    kernel = PtxKernel(context, compiled(tmp_path, "cubin"), "axpy")
    with GpuBuffer.from_array(context, values) as x, GpuBuffer.from_array(context, values[::-1]) as y:
        kernel.launch(len(values) // 256 + 1, 256, 2.0, x, y, len(values))
        assert (y.download() == 2 * values + values[::-1]).all()


@pytest.mark.gpu
def test_a_pool_reuses_blocks_and_keeps_to_its_limit():
    with BufferPool(GpuContext(), max_idle_bytes=4096) as pool:
        with pool.acquire(1000) as first:
            address = first.ptr
        second, third = pool.acquire((10, 100), np.int32), pool.acquire(1000)
        assert second.ptr == address != third.ptr
        pool.release(second)
        del third
        assert pool.stats == harness.PoolStats(
            hits=1, misses=2, bytes_in_use=0, bytes_idle=4096, peak_bytes=8192
        )
    assert pool.stats.bytes_idle == 0


@pytest.mark.gpu
def test_any_callable_is_timed_by_the_same_timer(tmp_path, shared_cache, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("VFUNC_CACHE_DIR", str(shared_cache))
    context, calls = GpuContext(), []
    spin = PtxKernel(context, compiled(tmp_path, "cubin"), "spin")
    result = KernelBenchmark(context).run(spin.launch, 1, 1, 200_000)
    assert (result.timer, list(result.launches)) == ("cupti", ["spin"])
    assert (
        result.median_us == pytest.approx(200, rel=0.1)
        and result.min_us <= result.percentile(90) <= result.max_us
    )

    buffer = GpuBuffer(context, 1000).upload(np.zeros(1000))
    tensor = torch.as_tensor(buffer, device="cuda")
    fixed = KernelBenchmark(context, warmup=3, samples=7, warm=True)
    result = fixed.run(tensor.add_, 1, before=lambda: calls.append(tensor.mul_(1)))
    assert (len(result.samples_us), len(result.launches), result.timer) == (7, 1, "cupti")
    assert buffer.download()[0] == len(calls) == 1 + 3 + 7
    with pytest.raises(harness.GpuError, match="no work"):
        fixed.run(lambda: None)
