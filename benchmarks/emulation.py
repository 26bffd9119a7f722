"""How long emulated kernels take: the launches alone, the whole `vfunc test`, and that after an edit."""

import argparse
import resource
import shutil
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import NamedTuple

from common import ROOT, WITH_HELPER, describe_machine, new_number, table, timed, verdict, write

ROUNDS, EDITS = 7, 41
# Appends the wall-clock and processor seconds of a call to a file.
STOPWATCH = r"""
#include <stdio.h>
#include <time.h>
inline double seconds(clockid_t clock) {
  timespec now;
  clock_gettime(clock, &now);
  return now.tv_sec + now.tv_nsec * 1e-9;
}
template <class Call> void measure(Call call) {
  double wall = seconds(CLOCK_MONOTONIC), busy = seconds(CLOCK_PROCESS_CPUTIME_ID);
  call();
  cudaDeviceSynchronize();
  wall = seconds(CLOCK_MONOTONIC) - wall, busy = seconds(CLOCK_PROCESS_CPUTIME_ID) - busy;
  FILE* log = fopen("@LOG@", "a");
  fprintf(log, "%f %f\n", wall, busy);
  fclose(log);
}
"""
GEMM = """
#include "stopwatch.h"
#define TILE 16
#include "kernels/tiled.cu"
void product(const float* a, const float* b, float* c, int m, int n, int k) {
  measure([&] { gemm(a, b, c, m, n, k); });
}
"""
REDUCTION = """
#include "stopwatch.h"
__global__ void reduce(const float* x, float* sum, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float value = i < n ? x[i] : 0;
  for (int lanes = 16; lanes > 0; lanes /= 2) value += __shfl_down_sync(0xffffffff, value, lanes);
  if (threadIdx.x % 32 == 0) atomicAdd(sum, value);
}
void total(const float* x, float* sum, int n) { measure([&] { reduce<<<n / 256, 256>>>(x, sum, n); }); }
"""
PLAIN = """
__global__ void add(const float* x, float* sum) { atomicAdd(sum, x[threadIdx.x] + %sf); }
void total(const float* x, float* sum, int n) { add<<<1, n>>>(x, sum); }
"""
MANIFEST = """
[project]
include = ["include"]
[harnesses.product]
signature = ["a: in f32[m, k]", "b: in f32[k, n]", "c: out f32[m, n]", "m: i32", "n: i32", "k: i32"]
reference = "reference.py:gemm"
[targets.product]
kernels = "product.cu"
harness = "product"
test = { m = 256, n = 256, k = 256 }
[harnesses.total]
signature = ["x: in f32[n]", "sum: zeroed f32[]", "n: i32"]
inputs.x = "uniform"
reference = "total.py:total"
[targets.total]
kernels = "total.cu"
harness = "total"
test = { n = 1048576 }
[targets.plain]
kernels = "plain.cu"
harness = "total"
test = { n = 32 }
"""
TARGETS = {"product": "256³ tiled GEMM", "total": "shuffle reduction of 1M"}


class Seconds(NamedTuple):
    launch: float
    launch_processor: float
    command: float
    command_processor: float


def make_lab(lab: Path) -> Path:
    shutil.copytree(ROOT / "examples/gemm", lab, ignore=shutil.ignore_patterns("build"))
    files = {"vfunc.toml": MANIFEST, "product.cu": GEMM, "total.cu": REDUCTION, "plain.cu": PLAIN % "0."}
    files["stopwatch.h"] = STOPWATCH.replace("@LOG@", str(lab / "launches.txt"))
    return write(lab, files | {"total.py": "def total(x): return x.sum(dtype=float)"})


def processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def test(checkout: Path, lab: Path, *arguments: str, helper: bool = False) -> tuple[float, float]:
    """The seconds of the command, by the clock and by the processor."""
    command = [sys.executable, f"{checkout}/bin/vfunc", "test", "--on", "cpu", *arguments]
    before = processor_seconds()
    env = {"VFUNC_CACHE_DIR": f"{lab}.cache", "PYTHONPATH": str(checkout)} | (WITH_HELPER if helper else {})
    whole = timed(command, lab, env)
    return whole, processor_seconds() - before


def after_edit(checkout: Path, lab: Path, helper: bool) -> float:
    return test(checkout, write(lab, {"plain.cu": PLAIN % new_number()}), "-t", "plain", helper=helper)[0]


def measure(checkout: Path, lab: Path, target: str, seed: int) -> Seconds:
    """A new seed runs the kernel again, in all three thread orders, and compiles nothing."""
    log = write(lab, {"launches.txt": ""}) / "launches.txt"
    command = test(checkout, lab, "-t", target, "--seed", str(seed))
    launches = [map(float, line.split()) for line in log.read_text().splitlines()]
    wall, busy = (sum(column) / len(launches) for column in zip(*launches, strict=True))
    return Seconds(wall, busy, *command)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", type=Path, help="another checkout of vfunc, measured in turns with this")
    against = parser.parse_args().against
    if against and not (against / "bin/vfunc").is_file():
        parser.error(f"{against} is not a checkout of vfunc")
    checkouts = [ROOT, against.resolve()] if against else [ROOT]
    describe_machine()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        labs = [(each, make_lab(Path(scratch, str(index)))) for index, each in enumerate(checkouts)]
        for target, title in TARGETS.items():
            rounds = [[measure(*lab, target, seed) for lab in labs] for seed in range(ROUNDS + 1)][1:]
            for index, what in enumerate(Seconds._fields):
                ours, *theirs = (median(each[index] for each in runs) for runs in zip(*rounds, strict=True))
                rows.append([title, what.replace("_processor", ", processor time"), f"{ours * 1000:.0f}"])
                for other in theirs:
                    ratio = verdict(ours / other, 0.5) if "launch" in what else f"{ours / other:.2f}x"
                    rows[-1] += [f"{other * 1000:.0f}", ratio]
        for helper, what in ((False, "after an edit, without the helper"), (True, "after an edit")):
            edits = [[after_edit(*lab, helper) for lab in labs] for _ in range(EDITS + 1)][1:]
            ours, *theirs = map(median, zip(*edits, strict=True))
            rows.append(["a plain kernel", f"command, {what}", f"{ours * 1000:.0f}"])
            for other in theirs:
                rows[-1] += [f"{other * 1000:.0f}", verdict(ours / other, 1)]
    table(["kernel", "measured", "ms", *(["the other checkout, ms", "ratio"] if against else [])], rows)


if __name__ == "__main__":
    main()
