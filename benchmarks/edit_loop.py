"""From an edit to a checked timing on a GPU, beside the least that one could do without vfunc."""

import argparse
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

from common import ROOT, VFUNC, WITH_HELPER, describe_machine, document, new_number, table, timed, verdict

EXAMPLE = ROOT / "examples/gemm"
# The peers do the least that a program can: they check nothing, time nothing, and do not fill their inputs.
MAIN = """
int main() {
  float* p[3];
  for (float*& each : p) cudaMalloc(&each, 4 << 20);
  gemm%s(p[0], p[1], p[2], 1024, 1024, 1024);
  return cudaDeviceSynchronize();
}
"""
SCRIPT = """
import torch
from gemm import gemm
gemm(*torch.empty(3, 1024, 1024, device="cuda"), 1024, 1024, 1024)
torch.cuda.synchronize()
"""
LAUNCH = "<<<dim3(64, 64), dim3(16, 16)>>>"
# Each edit gives new machine code, and still the right answer.
EDITS = {
    ".cu": ("float sum = 0;", "float sum = {}f;"),
    ".py": ("tl.zeros((BM, BN), tl.float32)", "tl.full((BM, BN), {}, tl.float32)"),
}


class Lab:
    """A copy of the example, in which one kernel is edited."""

    def __init__(self, folder: Path, file: str, rounds: int) -> None:
        self.folder, self._file, self._rounds = folder, Path("kernels", file), rounds
        shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("build"))

    def replace_in_manifest(self, old: str, new: str) -> None:
        manifest = self.folder / "vfunc.toml"
        manifest.write_text(manifest.read_text().replace(old, new))

    def edit(self) -> None:
        old, new = EDITS[self._file.suffix]
        original = (EXAMPLE / self._file).read_text()
        (self.folder / self._file).write_text(original.replace(old, new.format(new_number())))

    def after_edits(self, *commands: list[str]) -> list[float]:
        """The median seconds of each command, after a first run. They take turns."""

        def once(command: list[str]) -> float:
            time.sleep(0.3)  # nobody types faster
            self.edit()
            return timed(command, self.folder, WITH_HELPER)

        rounds = [list(map(once, commands)) for _ in range(self._rounds + 1)]
        return [median(seconds) for seconds in zip(*rounds[1:], strict=True)]

    def watched(self, command: list[str]) -> float:
        """The median seconds from a save to the last row of its table."""
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        watcher = subprocess.Popen([*command, "--watch"], cwd=self.folder, text=True, **streams)
        assert watcher.stdout
        seconds = []
        for turn in range(self._rounds + 1):
            self.edit()
            began, measured = time.perf_counter(), 0.0
            while "Watching" not in (line := watcher.stdout.readline()):
                assert line, "the watcher ended"
                measured = time.perf_counter() - began if line.rstrip().endswith(" now") else measured
            assert measured, "nothing was timed"
            seconds.append(measured)
            time.sleep(0.3 if turn else 0.6)  # nobody types faster
        watcher.send_signal(signal.SIGINT)
        watcher.communicate()
        return median(seconds[1:])


def row(title: str, ours: float, theirs: float, goal: float | None) -> list[str]:
    ratio = verdict(ours / theirs, goal) if goal else f"{ours / theirs:.2f}x"
    return [title, f"{ours:.2f}", f"{theirs:.2f}", ratio]


def rows(new_lab: Callable[[str], Lab], old: str | None) -> Iterator[list[str]]:
    def alone(file: str, kernel: str) -> tuple[Lab, list[str]]:
        (lab := new_lab(file)).replace_in_manifest('baseline = "cublas"', "")
        return lab, [VFUNC, "bench", "--kernel", kernel, "--case", "m=1024"]

    def bare(lab: Lab, file: str, launch: str) -> list[str]:
        (lab.folder / "bare.cu").write_text(f'#include "kernels/{file}"' + MAIN % launch)
        return ["sh", "-c", f"{nvcc} -O3 -lineinfo -arch={arch} -Iinclude -DTILE=32 bare.cu && ./a.out"]

    lab, bench = alone("naive.cu", "naive")
    nvcc = document(ROOT, "doctor")["nvcc"]
    arch = document(lab.folder, "build", "--kernel", "naive")["steps"][0]["archs"][0]
    plain, peer = lab.after_edits(bench, bare(lab, "naive.cu", LAUNCH))
    yield row("a kernel that vfunc launches", plain, peer, 0.5)
    yield row("the same under --watch", lab.watched(bench), peer, 0.3)
    lab.replace_in_manifest("block = [16, 16]", 'block = [16, 16]\ncompiler = "nvrtc"')
    yield row("the same with NVRTC", lab.watched(bench), peer, 0.15)

    lab, bench = alone("tiled.cu", "tiled[TILE=32]")
    plain, peer = lab.after_edits(bench, bare(lab, "tiled.cu", ""))
    yield row("a host launcher", plain, peer, None)
    yield row("the same under --watch", lab.watched(bench), peer, 0.4)

    lab, bench = alone("triton/gemm.py", "triton")
    (lab.folder / "kernels/triton/once.py").write_text(SCRIPT)
    plain, peer = lab.after_edits(bench, [sys.executable, "-B", "kernels/triton/once.py"])
    yield row("Triton, beside a script that runs it once", plain, peer, 0.3)

    if old:
        arguments = ["bench", "--kernel", "tiled"]
        labs = {each: new_lab("tiled.cu") for each in (VFUNC, old)}
        for lab in labs.values():
            lab.replace_in_manifest("tune = true", "")  # which an older vfunc does not know
            lab.replace_in_manifest(' "tunable",', "")
        [now], [then] = (lab.after_edits([each, *arguments]) for each, lab in labs.items())
        yield row("tiled.cu in all cases, beside the other vfunc", now, then, 0.35)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--old", metavar="COMMAND", help="another version of vfunc to compare with")
    options = parser.parse_args()
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch:

        def new_lab(file: str) -> Lab:
            return Lab(Path(tempfile.mkdtemp(dir=scratch), "gemm"), file, options.rounds)

        table(["After an edit", "vfunc bench, s", "peer, s", "ratio"], rows(new_lab, options.old))


if __name__ == "__main__":
    main()
