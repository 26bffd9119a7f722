"""A project whose variants are slow, wrong or worse as their params say. All of them share one compile."""

import subprocess
import sys
import tomllib

from . import REFERENCE, ROOT, Run, Workspace

RIGHT, WRONG, CRASHES, HANGS, WRONG_IF_RAGGED, TOO_LARGE = range(6)
KERNEL = """
__global__ void k(const float* x, float* y, int n, int fault, int us) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
#ifdef REAL_CLOCK
  for (long long start = clock64(); clock64() - start < (fault == 3 ? 5000000000LL : 1000LL * us);) {}
#else
  for (volatile int forever = fault == 3; forever;) {}
#endif
  if (fault == 2) *(volatile float*)nullptr = 0;
  if (i < n) y[i] = (fault == 1 || (fault == 4 && n % 32) ? 3 : 2) * x[i];
}
void scale(const float* x, float* y, int n, int fault, int us) {
  k<<<(n + 31) / 32, fault == 5 ? 2048 : 32>>>(x, y, n, fault, us);
}
"""
MANIFEST = """
[harnesses.scale]
signature = ["x: in f32[n]", "y: out f32[n]", "n: i32", "fault: i32", "US: i32"]
reference = "reference.py:scale"

[targets.t]
harness = "scale"
kernels = "k"
test = {{ n = 33 }}
bench = {bench}
{target}

[kernels.k]
source = "k.cu"
tune = true
{kernel}
"""
# The fastest is A=5, B=2, at 100 µs. The first takes 320.
BOWL = """
params = { A = [0, 1, 2, 3, 4, 5, 6, 7], B = [0, 1, 2, 3], fault = 0, US = "{{ 100 + 40 * abs(A - 5) + 10 * abs(B - 2) }}" }
"""


class TuningLab(Workspace):
    """With `made_up`, its commands have a made-up GPU and clock. Otherwise kernels really take their time."""

    def __init__(self, root, cache, made_up):
        super().__init__(root, cache)
        self._made_up = made_up
        program = "tests/support/made_up_times.py" if made_up else "bin/vfunc"
        self.program = [sys.executable, "-P", str(ROOT / program)]
        # The folder's name keeps the searches of different tests apart, though they share their compiles.
        self.write("reference.py", f"# {root}\n{REFERENCE}")
        self.write("k.cu", KERNEL if made_up else f"#define REAL_CLOCK\n{KERNEL}")

    def describe(self, kernel=BOWL, bench="{ n = 64 }", target=""):
        self.write("vfunc.toml", MANIFEST.format(kernel=kernel, bench=bench, target=target))

    def text(self, *arguments, **env):
        command = [*self.program, *map(str, arguments)]
        return Run(subprocess.run(command, cwd=self.root, env=self.env | env, capture_output=True, text=True))

    def python(self, script):
        setup = f"import runpy; runpy.run_path({self.program[-1]!r})['install']()\n" if self._made_up else ""
        command = [sys.executable, "-c", setup + script]
        return subprocess.run(
            command, cwd=self.root, env=self.env, stdout=subprocess.PIPE, text=True, check=True
        ).stdout

    def start(self, *arguments):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        return subprocess.Popen(
            [*self.program, *arguments], cwd=self.root, env=self.env, text=True, **streams
        )

    @property
    def winners(self):
        path = self.root / "vfunc.tuned.toml"
        return tomllib.loads(path.read_text())["winners"] if path.exists() else []
