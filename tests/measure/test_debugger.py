"""`vfunc debug`, with a real gdb on the emulated kernel, and with cuda-gdb on a GPU."""

import os
import pty
import re
import select
import shutil
import subprocess

import pytest
from support import PROGRAM, REFERENCE, SCALE, VFUNC, scale_kernel, wait_for

pytestmark = pytest.mark.slow

SQUARES = """\
__global__ void square(int* out, int n) {
  __shared__ int tile[8];
  int slot = blockIdx.x * blockDim.x + threadIdx.x;
  tile[threadIdx.x] = slot * slot;
  __syncthreads();
  if (slot < n) out[slot] = tile[7 - threadIdx.x];
}
int main(int argc, char**) {
  int* out;
  cudaMalloc(&out, 20 * sizeof(int));
  square<<<3, 8>>>(out, 19 + argc);
  return cudaDeviceSynchronize();
}
"""


@pytest.fixture
def debug(lab, on):
    """Types commands into the debugger, and returns all that was printed, and the values that it showed."""
    if not shutil.which(tool := "gdb" if on == "cpu" else "cuda-gdb"):
        pytest.skip(f"needs {tool}")

    def run(commands, *arguments):
        streams = {
            "input": "set width 0\n" + commands.replace("; ", "\n") + "\n",
            "stdout": subprocess.PIPE,
            "stderr": subprocess.STDOUT,
        }
        argv = [*VFUNC, "debug", "--on", on, *arguments]
        said = subprocess.run(argv, cwd=lab.root, env=lab.env, text=True, timeout=200, **streams).stdout
        print(said)
        return said, re.findall(r"\$\d+ = (.*)", said)

    return run


def test_it_stops_in_the_chosen_thread_which_can_be_stepped_past_a_barrier(lab, debug):
    lab.write("k.cu", SQUARES)
    commands = "p blockIdx.x; p threadIdx.x; until 6; p slot; p n; p tile; p threadIdx.x; p gridDim.x"
    _, values = debug(commands, "k.cu", "--block", "1", "--thread", "3")
    assert values[:4] == ["1", "3", "11", "20"] and values[5:] == ["3", "3"]
    assert "{64, 81, 100, 121, 144, 169, 196, 225}" in values[4]


def test_it_stops_at_the_first_finding(lab, debug):
    lab.write("k.cu", SQUARES)
    said, values = debug("p slot; p threadIdx.x; frame", "k.cu", "--", "one too many")
    assert values == ["20", "4"] and re.search(r"\n6\s+if \(slot < n\)", said) and "Crashed" in said


def test_it_works_under_a_declared_harness_on_one_kernel(lab, debug):
    lab.write("reference.py", REFERENCE)
    for name in ("a", "b"):
        lab.write(f"kernels/{name}.cu", scale_kernel())
    lab.write("vfunc.toml", SCALE)
    assert "this selects 2: t/a n=1000, t/b n=1000" in debug("")[0]
    _, values = debug("next; p i; p n; next; p y[i] == 2 * x[i]", "-k", "b", "--block", "2", "--thread", "5")
    assert values[:2] == ["517", "1000"] and values[2] in ("true", "1")


@pytest.mark.parametrize("on", ["cpu"])
def test_it_stops_at_a_missed_barrier_and_a_failed_call_and_names_a_thread_that_is_not_there(lab, debug):
    lab.write("vfunc.toml", PROGRAM)
    source = SQUARES.replace("__syncthreads", "if (slot != 2) __syncthreads").replace("7 - ", "")
    lab.write("k.cu", source.replace("  square<<<", "  cudaMemset(&out, 0, 4);\n  square<<<"))
    said, values = debug("p argc; continue; p slot; frame")
    assert values == ["1", "0"] and re.search(r"\n5\s+if \(slot != 2\)", said)
    assert said.index("k.cu:11: cudaMemset failed") < said.index(
        "thread (2,0,0):\nk.cu:5: other threads wait"
    )
    assert "has no such thread: its grid is (3,1,1)" in debug("", "--block", "3")[0]


@pytest.mark.skipif(not shutil.which("gdb"), reason="needs gdb")
def test_on_a_terminal_ctrl_c_interrupts_the_kernel_and_not_vfunc(lab):
    lab.write(
        "k.cu",
        "#include <cstdio>\n__global__ void k(volatile int n) { while (n) {} }\nint main() { k<<<1, 1>>>(1); }",
    )
    argv = [*VFUNC, "debug", "k.cu", "--on", "cpu", "--timeout", "0.5"]
    ours, theirs = pty.openpty()
    child = subprocess.Popen(
        argv, cwd=lab.root, env=lab.env | {"TERM": "dumb"}, preexec_fn=lambda: os.login_tty(theirs)
    )

    def after(keys, expected):
        os.write(ours, keys)
        seen = bytearray()

        def has_come():
            seen.extend(os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b"")
            return expected in seen

        wait_for(has_come)

    try:
        after(b"", b"(gdb) ")
        after(b"\x03", b"Quit")
        after(b"continue\n", b"Continuing")
        wait_for(lambda: os.tcgetpgrp(ours) != child.pid)  # gdb has given the program the terminal
        after(b"\x03", b"(gdb) ")
        after(b"quit\n", b"Timed out")
        assert child.wait(20) == 4
    finally:
        child.kill()
        for fd in (ours, theirs):
            os.close(fd)


@pytest.mark.parametrize(
    ("option", "words"),
    [("--thread=1,x", "one to three whole numbers"), ("--on=box", "only on this machine")],
)
def test_bad_options_are_refused(project, option, words):
    run = project.text("debug", option)
    assert run.code == 2 and words in run.stderr
