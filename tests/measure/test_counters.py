"""`vfunc profile` with no GPU counts, and its counts agree with those that Nsight Compute gave on an H100."""

import itertools
import os
import shutil
import subprocess
import sys

import pytest
from support import ROOT, Workspace, doctor

from vfunc_tasks.results import occupancy, profiles

sys.path.insert(0, str(ROOT / "tests/textbook"))
import agreement

TRANSPOSE = """
[harnesses.transpose]
signature = ["x: in f32[n, n]", "y: out f32[n, n]", "n: i32"]
reference = "reference.py:transpose"
[kernels.k]
source = "k.cu"
grid = ["n // 32", "n // 32"]
block = [32, 32]
[targets.t]
harness = "transpose"
kernels = "k"
bench = { n = 1024 }
"""
NAIVE = """\
__global__ void transpose(const float* x, float* y, int n) {
  int i = blockIdx.x * 32 + threadIdx.x, j = blockIdx.y * 32 + threadIdx.y;
  y[i * n + j] = x[j * n + i];  // a <b>comment</b>
}
"""
TILED = """\
__global__ void transpose(const float* x, float* y, int n) {
  __shared__ float tile[32][32];
  int i = threadIdx.x, j = threadIdx.y, left = blockIdx.x * 32, top = blockIdx.y * 32;
  tile[j][i] = x[(top + j) * n + left + i];
  __syncthreads();
  y[(left + j) * n + top + i] = tile[i][j];
}
"""


@pytest.fixture
def transpose(lab):
    lab.write("vfunc.toml", TRANSPOSE)
    lab.write("reference.py", "def transpose(x):\n    return x.T\n")
    lab.write("k.cu", NAIVE)
    return lab


def figures(result):
    return {
        (row["line"], row["kind"]): (row["requests"], row["actual"], row["ideal"])
        for row in result["counters"]
    }


@pytest.mark.slow
def test_a_strided_store_is_counted_explained_and_compared_after_an_edit(transpose, on):
    result = transpose.ok("profile", "--on", on).result
    assert result["occupancy"] == 1 and result["counters"] == [
        {
            "file": "k.cu",
            "line": 3,
            "kind": "global_load",
            "requests": 32768,
            "actual": 131072,
            "ideal": 131072,
        },
        {
            "file": "k.cu",
            "line": 3,
            "kind": "global_store",
            "requests": 32768,
            "actual": 1048576,
            "ideal": 131072,
        },
    ]
    said = " ".join(transpose.text("profile", "--on", on).stdout.split())
    how = "with a stride of 4,096 bytes" if on == "cpu" else "global memory with gaps between the lanes"
    assert f"k.cu:3 writes {how}: 32 sectors a request, where 4 would do" in said
    assert "since edit" not in said and ("µs" in said) == (on != "cpu")
    transpose.write("k.cu", TILED)
    said = " ".join(transpose.text("profile", "--on", on).stdout.split())
    assert "global stores: 1,048,576 -> 131,072 sectors (8.0× -> 1.0× the ideal)" in said
    assert "k.cu:6 reads shared memory with" in said and "32 wavefronts a request, where 1 would do" in said


@pytest.mark.slow
def test_the_page_marks_the_source_and_no_edit_leaves_it_stale(transpose):
    transpose.ok("profile", "--on", "cpu", "--param", "n=64")
    transpose.ok("report")
    page = (transpose.root / "build/report.html").read_text()
    assert "a &lt;b&gt;comment&lt;/b&gt;" in page and 'class="line costly"' in page
    assert page.count('<rect class="fetched"') == page.count('<rect class="used"') == 32
    transpose.edit("k.cu", "comment", "changed")
    again = transpose.ok("profile", "--on", "cpu", "--param", "n=64").result
    assert again["cached"] and "changed" in again["profiles"][0]["source"][2]["text"]
    other = transpose.ok("profile", "--on", "cpu", "--param", "n=64", "--arch", "sm_86").result
    assert (other["occupancy"], other["previous_counts"]["occupancy"]) == (0.6667, 1)
    assert other["profiles"][0]["launches"][0]["occupancy_limit"] == "the block size"


@pytest.mark.slow
def test_a_small_case_is_checked_and_a_large_one_is_sampled_and_says_so(transpose):
    transpose.edit("k.cu", "  y[i", "  for (int r = 0; r < n; ++r) y[i")
    run = transpose.text("profile", "--on", "cpu")
    assert run.code == 0 and "Sampled t/k" in run.stdout and "its answer is not checked" in run.stderr
    result = transpose.ok("profile", "--on", "cpu").result
    assert figures(result)[3, "global_store"] == (1 << 25, 1 << 30, 1 << 27)
    assert result["profiles"][0]["launches"][0]["blocks_counted"] < 10
    transpose.edit("k.cu", "= x[j * n + i]", "= x[j * n + i + (blockIdx.y > 0) * 4000000] + 1")
    assert "k.cu:3: x[" in transpose.vfunc("profile", "--on", "cpu").result["message"]
    transpose.edit("k.cu", " + (blockIdx.y > 0) * 4000000", "")
    wrong = transpose.vfunc("profile", "--on", "cpu", "--param", "n=32").result
    assert wrong["status"] == "wrong" and "counters" not in wrong


@pytest.mark.slow
def test_a_right_program_does_not_fail_for_the_blocks_that_sampling_leaves_out(lab):
    source = """
        __global__ void number(int* index, volatile int* done) {
          if (blockIdx.x && !threadIdx.x) while (!done[blockIdx.x - 1]) {}
          for (int i = 0; i < 1000; ++i) index[blockIdx.x * 256 + threadIdx.x] = i;
          done[blockIdx.x] = 1;
        }
        __global__ void follow(const int* index, int* out) { out[index[blockIdx.x * 256 + threadIdx.x]] = 1; }
        int main() {
          int *index, *done, last;
          cudaMalloc(&index, 4 << 20), cudaMalloc(&done, 4 << 12), cudaMemset(done, 0, 4 << 12);
          number<<<4096, 256>>>(index, done);
          follow<<<4096, 256>>>(index, done);
          cudaMemcpy(&last, index + 1000000, 4, cudaMemcpyDeviceToHost);
          return last != 999;
        }
        """
    lab.write("a.cu", source)
    result = lab.ok("profile", "a.cu", "--on", "cpu").result
    assert {(4, "global_store"), (7, "global_load")} <= set(figures(result))
    assert any("`follow` ran on incomplete data" in note for note in result["notes"])


@pytest.mark.slow
def test_lanes_part_and_meet_again_as_a_warps_do(lab):
    source = """\
        __constant__ int weights[32];
        __device__ int table[32];
        __device__ __noinline__ int read(const int* p) { return *p; }
        __device__ int depth(const int* p, int n) { return n ? depth(p, n - 1) + 1 : p[threadIdx.x]; }
        namespace { template <int N> __global__ void k(int* g, int one) {
          int t = threadIdx.x, sum = weights[t] + table[t];
          if (t % 2) g[t] = 1;
          sum += read(g + 32 + t) + depth(g + 64, 3 * one);
          for (int i = 0; i < t % 4 * 1000; ++i) { if (i % 2) continue; sum += g[100 + t + i]; }
          switch (t % 4) { case 0: case 1: sum *= 3; case 2: sum += 5; break; default: sum -= 1; }
          if (int rest = t % N; rest) sum += 1;
          g[4000 + t] = sum;
        } }
        int main() {
          int* g;
          cudaMalloc(&g, 1 << 15), cudaMemset(g, 0, 1 << 15);
          for (int i = 0; i < 3; ++i) k<32><<<1, 32>>>(g, 1);
        }
        """
    lab.write("a.cu", source)
    result = lab.ok("profile", "a.cu", "--on", "cpu").result
    found = figures(result)
    for whole_warp in ((3, "global_load"), (4, "global_load"), (6, "global_load"), (12, "global_store")):
        assert found[whole_warp] == (1, 4, 4)
    assert (found[7, "global_store"], found[9, "global_load"][0]) == ((1, 4, 2), 1500)
    assert [found[line, "branch"] for line in (7, 10, 11)] == [(1, 2, 1), (1, 3, 1), (1, 2, 1)]
    assert found[9, "branch"] == (6001, 6004, 6001) and result["occupancy"] == 0.5


@pytest.mark.slow
def test_the_counters_agree_with_an_h100s(tmp_path, shared_cache):
    for folder in ("textbook", "corpus"):
        shutil.copytree(ROOT / "tests" / folder, tmp_path / folder, ignore=shutil.ignore_patterns("build"))
    results = (
        Workspace(tmp_path / "textbook", shared_cache)
        .ok("profile", "--on", "cpu", "--case", "small")
        .by_kernel
    )
    rows, differing = 0, {}
    for name, theirs in agreement.recorded().items():
        ours = agreement.summary(results[name])
        count, different = agreement.disagreements(ours, theirs)
        rows, differing = rows + count, differing | different
        assert agreement.misordered(name, ours, theirs) == []
        if " 13.0" in subprocess.check_output(
            [doctor()["nvcc"], "--version"], text=True
        ):  # it chose the registers
            assert ours["occupancy"] == theirs["occupancy"]
    assert rows > 400 and len(differing) < 0.05 * rows, differing
    banks = agreement.summary(results["banks"]), agreement.recorded()["banks"]
    assert agreement.memory_lines(banks[0]) == agreement.memory_lines(banks[1])


def test_a_gpus_report_gives_the_same_rows():
    [launch] = profiles.read_ncu(str(ROOT / "tests/recordings/tiled.ncu-rep"))
    found = figures(launch)
    warps, tiles = 1024 * 1024 // 32, 1024 // 16  # a product of 1024³ in tiles of 16
    assert found[11, "global_load"] == (warps * tiles, 4 * warps * tiles, 4 * warps * tiles)
    assert found[11, "shared_store"] == (warps * tiles,) * 3


CALCULATOR = """
#include <cstdio>
#include <cuda_occupancy.h>
int main() {
  cudaOccDeviceProp p;
  cudaOccFuncAttributes f;
  for (int cc, warps, kib, threads, shared; scanf("%d%d%d%d%d%d", &cc, &warps, &kib, &threads, &f.numRegs, &shared) == 6;) {
    p.computeMajor = cc / 10, p.computeMinor = cc % 10, p.warpSize = 32, p.numSms = 1;
    p.maxThreadsPerBlock = f.maxThreadsPerBlock = 1024, p.maxThreadsPerMultiprocessor = 32 * warps;
    p.regsPerBlock = p.regsPerMultiprocessor = 65536, p.reservedSharedMemPerBlock = cc >= 80 ? 1024 : 0;
    p.sharedMemPerBlock = 48 << 10, p.sharedMemPerMultiprocessor = kib << 10;
    p.sharedMemPerBlockOptin = f.maxDynamicSharedSizeBytes = (kib << 10) - p.reservedSharedMemPerBlock;
    f.shmemLimitConfig = FUNC_SHMEM_LIMIT_OPTIN, f.numBlockBarriers = 1;
    cudaOccResult result;
    cudaOccDeviceState state;
    if (cudaOccMaxActiveBlocksPerMultiprocessor(&result, &p, &f, &state, threads, shared)) return cc;
    printf("%d\\n", result.activeBlocksPerMultiprocessor * ((threads + 31) / 32));
  }
}
"""


@pytest.mark.slow
def test_occupancy_is_that_of_the_toolkits_calculator_on_every_arch(tmp_path):
    nvcc = os.environ.get("VFUNC_TEST_NVCC", doctor()["nvcc"])
    known = subprocess.check_output([nvcc, "--list-gpu-code"], text=True).split()
    (tmp_path / "a.cpp").write_text(CALCULATOR)
    subprocess.run([nvcc, "-c", "a.cpp"], cwd=tmp_path, check=True)
    subprocess.run(["g++", "a.o"], cwd=tmp_path, check=True)
    archs = {number: each for number, each in occupancy.MULTIPROCESSORS.items() if f"sm_{number}" in known}
    cases = list(
        itertools.product(archs, (1, 32, 96, 200, 640, 1024), (8, 33, 41, 100, 255), (0, 100, 9000, 50000))
    )
    lines = "".join(f"{n} {archs[n].warps} {archs[n].shared_kib} {t} {r} {s}\n" for n, t, r, s in cases)
    warps = subprocess.check_output(["./a.out"], cwd=tmp_path, input=lines, text=True).split()
    ours = [round(occupancy.theoretical(*case).share * archs[case[0]].warps) for case in cases]
    assert len(archs) > 5 and dict(zip(cases, ours, strict=True)) == dict(
        zip(cases, map(int, warps), strict=True)
    )
