"""Marks for method: launches, rules and limits on counters, which score alike with a GPU and without."""

import pytest
from support import REFERENCE, scale_kernel

from vfunc_tasks.measure import features
from vfunc_tasks.model.trace import plain_name
from vfunc_tasks.system import confine

HEAD = """
[harnesses.scale]
signature = ["x: in f32[n]", "y: out f32[n]", "n: i32"]
reference = "reference.py:scale"

[targets.t]
harness = "scale"
kernels = "k.cu"
test = [{ n = %s }]

[grading]
submit = "k.cu"
"""
# The size picks the kernel, so that one compile serves every item.
WAYS = """
// None of this counts: thrust::transform, cublasSaxpy, atomicAdd, __shared__, asm.
#define I (blockIdx.x * blockDim.x + threadIdx.x)
__global__ void alone(const float* x, float* y, int n) { for (int i = 0; i < n; i++) y[i] = 2 * x[i]; }
__global__ void plain(const float* x, float* y) {
  __shared__ float unused[32];
  unused[threadIdx.x % 32] = 0;
  y[I] = 2 * x[I];
}
__global__ void strided(const float* x, float* y) {
  int i = I % 8 * 32 + I / 8;
  y[i] = 2 * x[i];
}
namespace mine {
template <int STRIDE> static __device__ void through_tile(const float* x, float* y) {
  __shared__ float tile[32 * STRIDE];
  tile[threadIdx.x * STRIDE] = x[I];
  __syncthreads();
  y[I ^ 1] = 2 * tile[(threadIdx.x ^ 1) * STRIDE];
}
template <int STRIDE> static __global__ void padded(const float* x, float* y) { through_tile<STRIDE>(x, y); }
__global__ void conflicting(const float* x, float* y) { through_tile<32>(x, y); }
}
__device__ __noinline__ void put(float* y, float value) { atomicExch(y, value); }
extern "C" __global__ void swapping(const float* x, float* y) { put(y + I, 2 * __shfl_sync(~0u, x[I], I % 32)); }
void scale(const float* x, float* y, int n) {
  if (n == 32) alone<<<1, 1>>>(x, y, n);
  if (n == 128) plain<<<2, 64>>>(x, y);
  if (n == 256) strided<<<2, 128>>>(x, y);
  if (n == 64) mine::padded<33><<<2, 32>>>(x, y);
  if (n == 96) mine::conflicting<<<3, 32>>>(x, y);
  if (n == 160) swapping<<<5, 32>>>(x, y);
}
"""
TEST, PROFILE = 'step = "test", ', 'step = "profile", '
# Each item's size and keys, and the reason for which it earns nothing.
ITEMS = [
    (0, TEST + "per_case = true", ""),
    (32, TEST + "per_case = true", ""),
    (32, TEST + "rules.min_threads = 2", "your largest launch has 1 thread, and these points need 2"),
    (128, TEST + "rules.min_threads = 128", ""),
    (128, TEST + "rules.min_threads = 129", "your largest launch has 128 threads"),
    (128, TEST + 'rules.uses = "shared"', "using shared memory, and no kernel that you launch does"),
    (128, TEST + 'rules.uses = "tensor_cores"', "the compiler removes code that has no effect"),
    (128, TEST + 'rules.forbids = ["shared", "atomics", "inline_ptx", "thrust", "cublas"]', ""),
    (64, TEST + 'rules.uses = "shared"', ""),
    (64, TEST + 'rules.forbids = "shared"', "the kernel `padded` uses shared memory"),
    (160, TEST + 'rules = { uses = ["atomics", "shuffles"], forbids = "inline_ptx" }', ""),
    (160, TEST + 'rules.forbids = "atomics"', "the kernel `swapping` uses atomic operations"),
    (128, PROFILE + "at_most = { global_load = 1, global_store = 1, shared_load = 1 }", ""),
    (256, PROFILE + "at_most.global_store = 1.25", "touch 2 times as many 32-byte sectors as they need"),
    (256, PROFILE + "at_most.global_store = 2", ""),
    (0, PROFILE + "at_most.global_store = 2", "no kernel of yours writes to global memory"),
    (64, PROFILE + 'at_most.shared_load = 1.0, rules.uses = "shared"', ""),
    (
        96,
        PROFILE + "at_most.shared_load = 1.0",
        "32 times as many passes, and these points allow 1\nk.cu:19 ",
    ),
]
ON_THE_HOST = """
__global__ void never(float* y) { asm volatile("wgmma.fence.sync.aligned;"); *y = 1; }
__global__ void __cluster_dims__(2, 1, 1) clustered() {}
void scale(const float* x, float* y, int n) {
  if (n == 7) never<<<1, 1>>>(y);  // no case has this size
  if (n == 7) clustered<<<2, 1>>>(); else y += 0;
  for (; n == 7; n++) { clustered<<<2, 1>>>(); }
  float* h = new float[n];
  cudaMemcpy(h, x, n * 4, cudaMemcpyDeviceToHost);
  for (int i = 0; i < n; i++) h[i] *= 2;
  cudaMemcpy(y, h, n * 4, cudaMemcpyHostToDevice);
  if (n != 7) return;
  clustered<<<2, 1>>>();
}
"""
BY_LIBRARY = {
    "Thrust": """
        #include <thrust/execution_policy.h>
        #include <thrust/transform.h>
        struct Twice { __device__ float operator()(float x) const { return 2 * x; } };
        void scale(const float* x, float* y, int n) { thrust::transform(thrust::device, x, x + n, y, Twice{}); }
        """,
    "cuBLAS": """
        #include <cublas_v2.h>
        void scale(const float* x, float* y, int n) {
          static cublasHandle_t handle;
          if (!handle) cublasCreate(&handle);
          const float two = 2;
          cudaMemcpy(y, x, 4 * n, cudaMemcpyDeviceToDevice);
          cublasSscal(handle, n, &two, y, 1);
        }""",
}


def write(lab, sizes, items, head=HEAD):
    rows = (f'{{ name = "{n}", target = "t", points = 1, {keys} }},\n' for n, keys in enumerate(items))
    lab.write("vfunc.toml", head % sizes + f"items = [\n{''.join(rows)}]")
    lab.write("reference.py", REFERENCE)


def marks(run):
    return [(item.get("score"), "\n".join(item["reasons"])) for item in run.document["items"]]


def assert_marks(run, reasons):
    found = marks(run)
    assert [score for score, _ in found] == [0 if reason else 1 for reason in reasons], found
    for (_, said), reason in zip(found, reasons, strict=True):
        assert reason in said


@pytest.mark.slow
def test_rules_and_limits_are_judged_by_the_kernels_that_ran(lab, on):
    write(lab, sorted({n for n, _, _ in ITEMS}), [f'cases = "n={n}", {keys}' for n, keys, _ in ITEMS])
    lab.write("k.cu", WAYS)
    assert_marks(lab.vfunc("grade", "--on", on), [reason for _, _, reason in ITEMS])


@pytest.mark.slow
def test_a_loop_on_the_host_earns_nothing_even_beside_a_kernel_that_needs_a_gpu(lab, on):
    items = [TEST + "per_case = true", TEST + "rules.min_threads = 0"]
    write(lab, [0, 100], items, HEAD.replace("test =", 'archs = "sm_90a"\ntest ='))
    lab.write("k.cu", ON_THE_HOST)
    # A pass that `test` has cached says nothing of launches, so it must not be taken for one.
    if on != "cpu" and (tested := lab.vfunc("test", "--on", on).results[0])["status"] == "skipped":
        pytest.skip(tested["message"])
    assert_marks(lab.vfunc("grade", "--on", on), ["your code launches no kernel", ""])
    if on == "cpu":
        lab.edit("vfunc.toml", "[0, 100]", "7")
        [(score, reason), _] = marks(lab.vfunc("grade", "--on", on))
        assert score is None and "needs a GPU" in reason and "k.cu:2" in reason


@pytest.mark.slow
def test_a_drivers_own_launches_do_not_count(lab, on):
    driver = """
        void scale(const float* x, float* y, int n);
        __global__ void fill(float* x) { x[threadIdx.x] = 1; }
        int main() {
          float *x, y[1];
          cudaMalloc(&x, 4096);
          fill<<<1, 512>>>(x);
          scale(x, x + 512, 256);
          cudaMemcpy(y, x + 512, 4, cudaMemcpyDeviceToHost);
          return y[0] != 2;
        }"""
    head = '[harnesses.h]\nsource = "main.cu"\n[targets.t]\nharness = "h"\nkernels = "k.cu"\n[grading]%s\n'
    write(lab, "", [TEST + "rules.min_threads = 256", TEST + "rules.min_threads = 512"], head)
    lab.write("main.cu", driver)
    lab.write("k.cu", scale_kernel())
    assert_marks(lab.vfunc("grade", "--on", on), ["", "your largest launch has 256 threads"])


@pytest.mark.slow
@pytest.mark.gpu
@pytest.mark.parametrize("library", BY_LIBRARY)
def test_a_library_launches_for_the_student_unless_it_is_forbidden(lab, library):
    rules = ["per_case = true", "rules.min_threads = 128", 'rules.forbids = "inline_ptx"']
    rules += [f'rules.forbids = "{name.lower()}"' for name in BY_LIBRARY]
    write(lab, 1024, [TEST + rule for rule in rules], HEAD.replace("test =", 'libs = "cublas"\ntest ='))
    lab.write("k.cu", BY_LIBRARY[library])
    forbidden = [f"your code uses {name}" if name == library else "" for name in BY_LIBRARY]
    assert_marks(lab.vfunc("grade"), ["", "", "", *forbidden])


@pytest.mark.slow
@pytest.mark.gpu
def test_a_gpu_counts_what_the_emulator_cannot_run(lab):
    items = [PROFILE + "at_most.global_store = 1.1", PROFILE + "at_most.global_store = 2"]
    write(lab, 256, items, HEAD.replace("test =", 'archs = "sm_90a"\ntest ='))
    lab.write("k.cu", scale_kernel())
    body = 'asm volatile("wgmma.fence.sync.aligned;"); i = i % 8 * 32 + i / 8; y[i] = 2 * x[i];'
    lab.write("../pat/k.cu", scale_kernel(body))
    run = lab.vfunc("grade", "../pat", *(["--unconfined"] if confine.obstacle() else []))
    if any(cause in marks(run)[0][1] for cause in ("this GPU is", "ncu was not found", "ERR_NVGPUCTRPERM")):
        pytest.skip(marks(run)[0][1])
    assert_marks(run, ["2 times as many 32-byte sectors", ""])


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        (TEST + "at_most.branch = 1", '`at_most` is for items with `step = "profile"`'),
        (PROFILE + "at_most = {}", "nothing to score without limits"),
        (PROFILE + "at_most.global_stores = 1", "did you mean `global_store`"),
        (PROFILE + "at_most.branch = 0.5", "greater than or equal to 1"),
        (TEST + 'rules.forbids = "cuBLAS"', "did you mean `cublas`"),
        (TEST + 'rules = { uses = "cub", forbids = ["thrust", "cub"] }', "in both `uses` and `forbids`"),
        (TEST + 'rules = { uses = "thrust", forbids = "cub" }', "no kernel could keep both"),
        (TEST + 'kernel = "p", rules.min_threads = 32', "`rules` are for kernels in CUDA C++"),
    ],
)
def test_a_mistake_in_the_rules_is_explained(lab, keys, said):
    write(lab, 1, [keys], HEAD.replace('kernels = "k.cu"', 'kernels = ["k.cu", "p.py"]'))
    lab.write("k.cu", scale_kernel())
    lab.write("p.py", "def scale(x, y, n): pass")
    run = lab.text("check")
    assert run.code == 5 and said in run.stderr, run.stderr


def test_symbols_are_known_by_their_own_names_and_their_libraries():
    names = {
        "k": "k",
        "_Z11kernel_fastPf": "kernel_fast",
        "_ZL1k4Tile": "k",
        "_ZN2v1L1kILi3EEEvPf": "k",
        "_ZN39_GLOBAL__N__20438678_6_inc_cu__Z1fPf_121kEPf": "k",
    }
    assert {symbol: plain_name(symbol) for symbol in names} == names
    own = ["_Z4cubef", "_ZN4cube4sideEv", "cublast", "_ZN3cub17CUB_300001_SM_8006detailL11EmptyKernelIvEEvv"]
    assert features.libraries(own) == set()
    theirs = ["cublasSgemm_v2", "cufftExecC2C", "_ZNK6thrust6system12system_error4whatEv"]
    assert features.libraries(theirs) == {"cublas", "cufft", "thrust"}


@pytest.mark.slow
def test_inlined_libraries_and_assembly_are_found_in_what_nvcc_makes(lab):
    source = """
        #include <cub/util_ptx.cuh>
        #include <cuda_fp16.h>
        #include <mma.h>
        using namespace nvcuda::wmma;
        __constant__ float table[8];
        #define FENCE asm volatile("membar.gl;")
        __global__ void library(int* y) { *y = cub::ShuffleIndex<32>(y[threadIdx.x], 0, ~0u); }
        __global__ void assembly(float* y) { *y = table[threadIdx.x]; FENCE; }
        __global__ void halves(half* y) { *y = __hadd(y[1], y[2]); }  // NVIDIA's header has the assembly
        __global__ void product(half* x, float* y) {
          fragment<matrix_a, 16, 16, 16, half, row_major> a;
          fragment<matrix_b, 16, 16, 16, half, row_major> b;
          fragment<accumulator, 16, 16, 16, float> c = {};
          load_matrix_sync(a, x, 16), load_matrix_sync(b, x, 16), mma_sync(c, a, b, c);
          store_matrix_sync(y, c, 16, mem_row_major);
        }
        int main() {}"""
    lab.write("vfunc.toml", '[targets.t]\nkernels = "k.cu"\narchs = "sm_80"')
    lab.write("k.cu", source)
    [listing] = lab.ok("build", "--emit", "ptx").result["files"]
    assert features.by_kernel([(lab.root / listing).read_text()], str(lab.root)) == {
        "library": ["cub", "shuffles"],
        "assembly": ["constant", "inline_ptx"],
        "halves": [],
        "product": ["tensor_cores"],
    }
