"""An edit to the kernel of an unmodified torch extension, in vfunc and in `torch.utils.cpp_extension.load`.

vfunc also checks the edited kernel. The script only loads it and calls it once.
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from common import VFUNC, WITH_HELPER, describe_machine, new_number, table, timed, verdict, write

SOURCE = """
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
__global__ void twice_kernel(const float* x, float* y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i] + NUMBERf;
}
torch::Tensor twice(torch::Tensor x) {
  auto y = torch::empty_like(x);
  twice_kernel<<<(x.numel() + 255) / 256, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
      x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
  return y;
}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("twice", &twice); }
"""
FILES = {
    "ref.py": "import torch\ndef make(n): return torch.randn(n)\ndef twice(x): return 2 * x\n",
    "loads.py": """
from pathlib import Path
from torch.utils.cpp_extension import load
twice = load("twice", [str(Path(__file__).with_name("twice.cu"))]).twice
if __name__ == "__main__":
    import torch
    twice(torch.ones(4, device="cuda")).sum().item()
""",
    "vfunc.toml": """
[harnesses.twice]
inputs = "ref.py:make"
reference = "ref.py:twice"
[targets.twice]
harness = "twice"
kernels = ["twice.cu", "loads.py"]
test = [{ n = 1000 }]
""",
}
COMMANDS = {
    "`cpp_extension.load`": [sys.executable, "loads.py"],
    "`vfunc test` of the .cu file": [VFUNC, "test", "--kernel", "twice"],
    "`vfunc test` of the Python file that loads it": [VFUNC, "test", "--kernel", "loads"],
}


def measure(command: list[str], folder: Path) -> list[float]:
    """The seconds of the first run, of one after an edit, and of one after no change."""
    env = WITH_HELPER | {"TORCH_EXTENSIONS_DIR": f"{folder}/torch", "VFUNC_CACHE_DIR": f"{folder}/cache"}
    project, seconds = write(folder / "project", FILES), []
    for edited in (True, True, False):
        if edited:
            write(project, {"twice.cu": SOURCE.replace("NUMBER", new_number())})
        seconds.append(timed(command, project, env))
    return seconds


def main() -> None:
    """The commands run side by side, since each uses at most two cores."""
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor() as pool:
        folders = [Path(scratch, str(index)) for index in range(len(COMMANDS))]
        peer, *ours = pool.map(measure, COMMANDS.values(), folders)
    ratios = ["", *(verdict(each[1] / peer[1], 0.5) for each in ours)]
    rows = zip(COMMANDS, (peer, *ours), ratios, strict=True)
    header = ["", "first run, s", "after an edit, s", "after no change, s", "the edit's ratio"]
    table(header, ([name, *(f"{each:.2f}" for each in seconds), ratio] for name, seconds, ratio in rows))


if __name__ == "__main__":
    main()
