"""Right and wrong kernels in the styles that people write, with the same verdicts emulated and on a GPU."""

import re
import subprocess
from pathlib import Path

import pytest
from support import PROGRAM, REFERENCE, SCALE, scale_kernel

pytestmark = pytest.mark.slow

PROGRAMS = Path(__file__).parent / "programs"
HEADERS = Path(__file__).parents[2] / "vfunc_tasks/emulator/include"
TORCH_FLAGS = [
    f"-D__CUDA_NO_{name}__"
    for name in ("HALF_OPERATORS", "HALF_CONVERSIONS", "BFLOAT16_CONVERSIONS", "HALF2_OPERATORS")
]
UNUSED = """#include <cuda.h>
#include <mma.h>
#include <thrust/version.h>
using namespace nvcuda;
__global__ void other(float* p) {
  wmma::fragment<wmma::accumulator, 16, 16, 16, float> c;
  wmma::store_matrix_sync(p, c, 16, wmma::mem_row_major);
}
void launch_other(float* p) { cudaIpcMemHandle_t handle; cudaIpcGetMemHandle(&handle, p); other<<<1, 32>>>(p); }"""
OWN_REDUCE = """#include <cooperative_groups.h>
using namespace cooperative_groups;
template <class T> struct plus { T factor; };
__device__ float reduce(thread_group team, plus<float> p, float mine) { team.sync(); return p.factor * mine; }"""
OWN_HALF_OPERATORS = """#include <cuda_bf16.h>
__device__ float operator+(half a, half b) { return __half2float(a) * __half2float(b); }
__device__ half2 operator*(half2 a, half2 b) { return __hadd2(a, b); }
struct Boxed { __device__ Boxed(nv_bfloat16) {} };
__device__ float pick(Boxed) { return 1; }
__device__ float pick(float) { return 0; }"""
TILES = """#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cooperative_groups/scan.h>
namespace cg = cooperative_groups;"""
TILE_BODY = """__shared__ cg::block_tile_memory<256> memory; __shared__ float s[256];
  auto tile = cg::tiled_partition<128>(cg::this_thread_block(memory));
  int rank = tile.thread_rank(), sum = cg::reduce(tile, int(threadIdx.x), cg::plus<int>());
  bool right = sum == 8128 + 16384 * tile.meta_group_rank() && tile.meta_group_size() == 2;
  right &= cg::exclusive_scan(tile, 1) == rank && tile.shfl(rank, 100) == 100;
  right &= tile.any(rank == 70) && !tile.all(rank != 70);
  right &= cg::tiled_partition<32>(tile).meta_group_rank() == rank / 32;
  auto warp = cg::tiled_partition<32>(tile);
  auto third = cg::labeled_partition(warp, 2 - rank % 32 % 3);
  auto side = cg::binary_partition(warp, rank % 32 < 5);
  right &= third.meta_group_rank() == rank % 32 % 3 && third.meta_group_size() == 3;
  right &= side.meta_group_rank() == (rank % 32 < 5);
  right &= cg::binary_partition(warp, true).meta_group_rank() == 0;
  s[threadIdx.x ^ 64] = (i ^ 64) < n ? x[i ^ 64] : 0;
  tile.sync();
  if (i < n) y[i] = right ? FACTOR * s[threadIdx.x] : 0;"""
POOL_LAUNCH = """cudaMemPoolProps properties = {};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.location.type = cudaMemLocationTypeDevice;
  cudaMemPool_t pool; cudaMemPoolCreate(&pool, &properties);
  unsigned long long keep = 1 << 20, kept = 0, used = 0, left = 1;
  cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &keep);
  cudaMemPoolGetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &kept);
  float* t; cudaMallocAsync(&t, 4096, pool, 0);
  k<<<(n + 255) / 256, 256>>>(x, t, n);
  cudaStreamSynchronize(0); cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &used);
  if (kept == keep && used == 4096) cudaMemcpyAsync(y, t, 4 * n, cudaMemcpyDeviceToDevice);
  cudaFreeAsync(t, 0); cudaStreamSynchronize(0);
  cudaMemPoolGetAttribute(pool, cudaMemPoolAttrUsedMemCurrent, &left);
  if (left || cudaMemPoolTrimTo(pool, 0) || cudaMemPoolDestroy(pool)) cudaMemset(y, 0, 4 * n);"""
# Thread 0 hands a value to thread 32, which may well run first.
RARE_INTRINSICS = """__shared__ int flag, value, count;
  if (threadIdx.x == 0) flag = count = 0;
  __syncthreads();
  if (threadIdx.x == 0) value = 7, __nv_atomic_store_n(&flag, 1, __NV_ATOMIC_RELEASE, __NV_THREAD_SCOPE_BLOCK);
  while (threadIdx.x == 32 && !__nv_atomic_load_n(&flag, __NV_ATOMIC_ACQUIRE)) {}
  int seen = threadIdx.x == 32 ? value : 1, wanted = 5;
  bool right = __nv_atomic_fetch_add(&count, seen, __NV_ATOMIC_RELAXED) < 262;
  __syncthreads();
  right &= !__nv_atomic_compare_exchange_n(&count, &wanted, 0, false, __NV_ATOMIC_RELAXED, __NV_ATOMIC_RELAXED);
  right &= wanted == 262 && __ull2float_rd(~0ull) < __ull2float_ru(~0ull);
  right &= __vsubss4(0x807f0105, 0x01ff0203) == 0x807fff02 && __vaddus2(0xfff00001, 0x00200002) == 0xffff0003;
  right &= __vcmplts4(0x80000102, 0x7f000201) == 0xff00ff00 && __vsetgtu2(0x80000001, 0x7fff0001) == 0x10000;
  right &= __vsads4(0x807f0000, 0x7f800001) == 511 && __vavgs2(0xfffd0003, 0) == 0xfffe0002;
  right &= __vabsss4(0x80ff7f00) == 0x7f017f00;
  if (i < n) y[i] = right ? FACTOR * x[i] : 0;"""
TIMES = "if (i < n) y[i] = FACTOR * x[i];"
# Each is right if FACTOR is 2.
KERNELS = {
    "unused": (scale_kernel(TIMES, top=UNUSED), 'libs = "cuda"'),
    "own_reduce": (
        scale_kernel(
            "float v = reduce(this_thread_block(), {FACTOR}, i < n ? x[i] : 0); if (i < n) y[i] = v;",
            top=OWN_REDUCE,
        ),
        "",
    ),
    "complex": (
        scale_kernel(
            "if (i < n) y[i] = cuCimagf(cuCmulf(make_cuComplex(x[i], 0), make_cuComplex(5, FACTOR)));",
            top="#include <cuComplex.h>",
        ),
        "",
    ),
    "torch_macros": (
        scale_kernel(
            "half2 two = __float2half2_rn(0.5f) * __float2half2_rn(1.5f);"
            "if (i < n) y[i] = (two.x + __float2half(FACTOR / 2.f)) * pick(__float2bfloat16(3)) * x[i];",
            top=OWN_HALF_OPERATORS,
        ),
        f"flags = {TORCH_FLAGS}",
    ),
    "wide_tiles": (scale_kernel(TILE_BODY, top=TILES), ""),
    "rare_intrinsics": (scale_kernel(RARE_INTRINSICS), ""),
    "pool": (scale_kernel(TIMES, launch=POOL_LAUNCH), ""),
}


def write_kernel(lab, text, settings):
    lab.write("vfunc.toml", SCALE.replace("kernels/*.cu", "k") + f'[kernels.k]\nsource = "k.cu"\n{settings}')
    lab.write("reference.py", REFERENCE)
    lab.write("k.cu", text)


@pytest.mark.parametrize("name", KERNELS)
def test_a_right_and_a_wrong_kernel(lab, on, name):
    text, settings = KERNELS[name]
    write_kernel(lab, text, f"{settings}\ndefines = {{ FACTOR = [2, 3] }}")
    run = lab.vfunc("test", "--on", on)
    assert run.statuses == {"k[FACTOR=2]": "passed", "k[FACTOR=3]": "wrong"}, run.stderr


def test_a_bank_has_four_bytes_whatever_is_asked_for(lab, on):
    asks = (
        "cudaDeviceSetSharedMemConfig(cudaSharedMemBankSizeEightByte) + cudaDeviceGetSharedMemConfig(&banks)"
    )
    lab.write("vfunc.toml", PROGRAM)
    lab.write("k.cu", f"int main() {{ cudaSharedMemConfig banks; return {asks} || banks != 1; }}")
    assert lab.ok("test", "--on", on).result["status"] == "passed"


def test_a_wide_tile_orders_only_its_own_threads(lab):
    text = "#define FACTOR 2\n" + KERNELS["wide_tiles"][0]
    write_kernel(lab, text, "")
    lab.ok("sanitize", "--on", "cpu")
    lab.write("k.cu", text.replace("^ 64", "^ 128"))
    assert lab.vfunc("sanitize", "--on", "cpu").result["findings"][0]["tool"] == "racecheck"
    lab.write("k.cu", text.replace("tile.sync();", "if (rank < 64) tile.sync(); __syncthreads();"))
    assert "all 128 threads of its tile" in lab.vfunc("test", "--on", "cpu").result["message"]


def test_only_a_release_orders_what_a_built_in_atomic_hands_over(emulator, tmp_path):
    def races(order):
        kernel = RARE_INTRINSICS.partition("bool right")[0].replace("RELEASE", order)
        launch = "int main() { int* y; cudaMalloc(&y, 4); k<<<1, 64>>>(y); }"
        (tmp_path / "a.cu").write_text(
            f"__global__ void k(int* y) {{ {kernel} atomicExch(y, seen); }}{launch}"
        )
        assert emulator.cc(tmp_path, "--sanitize", "-c", "a.cu", "-o", "a.o").stderr == ""
        subprocess.run(["g++", "a.o", emulator.runtime, "-pthread"], cwd=tmp_path, check=True)
        return [(each["kind"], each["line"]) for each in emulator.execute(tmp_path / "a.out").findings]

    assert (races("RELEASE"), races("RELAXED")) == ([], [("race", 6)])


def test_a_use_in_another_source_is_found(lab):
    lab.write("vfunc.toml", '[targets.t]\nkernels = "k"\n[kernels.k]\nsource = ["k.cu", "main.cpp"]')
    lab.write(
        "k.cu", "int one() { return 1; }\nvoid record() { cudaUserObject_t g = 0; cudaUserObjectRetain(g); }"
    )
    main = (
        "int one(); void record(); int min(int, int) { return 1; }\nint main() { return one() - min(3, 4); }"
    )
    lab.write("main.cpp", main)
    lab.ok("test", "--on", "cpu")
    lab.write("main.cpp", main.replace("return one()", "record(); return one()"))
    assert lab.vfunc("test", "--on", "cpu").result["message"] == "needs a GPU: cudaUserObject_t (k.cu:2)"


def test_unused_code_must_still_link_for_a_gpu(lab, on):
    lab.write("vfunc.toml", PROGRAM)
    lab.write("k.cu", "void absent();\nvoid unused() { cudaUserObject_t g; absent(); }\nint main() {}")
    assert lab.vfunc("test", "--on", on).result["status"] == "build_failed"


def test_what_only_nvcc_can_compile_is_skipped_only_if_it_is_used(lab):
    top = "#include <cuda_fp16.h>\n__device__ float odd(float x) {\n  const volatile __half_raw raw{}; half h; h = raw; return h;\n}"
    write_kernel(lab, scale_kernel(top=top), "")
    lab.ok("sanitize", "--on", "cpu")
    lab.write("k.cu", scale_kernel("if (i < n) y[i] = odd(x[i]);", top=top))
    message = lab.vfunc("test", "--on", "cpu").result["message"]
    assert message.startswith("needs a GPU: the emulator cannot compile") and message.endswith("(k.cu:3)")


def test_a_library_that_is_not_installed_is_no_fault_of_the_kernel(lab):
    write_kernel(lab, scale_kernel(), 'libs = "cutensor"')
    lab.ok("test", "--on", "cpu")
    lab.write("k.cu", scale_kernel(top="#include <cutensor.h>"))
    result = lab.vfunc("test", "--on", "cpu").result
    assert result["status"] == "passed" or result["message"] == "the library `cutensor` is not installed"


def same_as_nvcc(emulator, folder, text):
    """What a program without kernels prints, which must be the same with NVIDIA's headers and runtime."""
    (folder / "a.cu").write_text(text)
    subprocess.run(["nvcc", "-w", "a.cu", "-o", "real"], cwd=folder, check=True)
    assert emulator.cc(folder, "-c", "a.cu", "-o", "a.o").stderr == ""
    subprocess.run(["g++", "a.o", emulator.runtime, "-pthread"], cwd=folder, check=True)
    ours, theirs = (emulator.execute(folder / name).stdout.splitlines() for name in ("a.out", "real"))
    assert ours == theirs
    return ours


def test_enumerators_and_constants_have_cudas_values(emulator, tmp_path):
    if "release 13.0" not in subprocess.check_output(["nvcc", "--version"], text=True):
        pytest.skip("the values are those of CUDA 13.0")
    enums = (HEADERS / "vfemu/enums.h").read_text()
    errors = re.findall(r"X\((cudaError\w+)", enums)
    names = [f"cudaDevAttr{name}" for name in re.findall(r"X\(([A-Z]\w+)", enums)] + ["cudaDevAttrMax"]
    names += re.findall(r"(?m)(?:^ +|, )((?:cuda|CUDA_)\w+)(?: = \w+)?(?=,)", enums)
    constants = re.findall(r"#define (\w+) [(\d]", (HEADERS / "math_constants.h").read_text())
    lines = [
        f'printf("{name} %.17g\\n", double({name}));' for name in names + constants if "NEG_ZERO" not in name
    ]
    lines += [f'printf("%s %s\\n", cudaGetErrorName({name}), cudaGetErrorString({name}));' for name in errors]
    text = "#include <math_constants.h>\n#include <cstdio>\nint main() {\n" + "\n".join(lines) + "\n}"
    assert len(same_as_nvcc(emulator, tmp_path, text)) > 600


def test_complex_numbers_have_cudas_values(emulator, tmp_path):
    assert len(same_as_nvcc(emulator, tmp_path, (PROGRAMS / "complex.cu").read_text())) == 2 * 8**4
