"""The sanitizer gives a file and a line for mistakes that a GPU answers with an error code or with garbage."""

import pytest
from support import REFERENCE, SCALE, scale_kernel

MISTAKES = {
    "bad_direction": "it says cudaMemcpyHostToDevice, and its pointers need cudaMemcpyDeviceToHost",
    "bad_size": "it is 64 bytes, and the destination has only 32",
    "bad_short_copy": "read at offset 8 of a global allocation of 32 bytes, which nothing has written",
    "bad_memset": "cudaMemset failed: its destination is not device memory",
    "bad_free": "freed already",
    "bad_ignored": "cudaSetDevice failed with cudaErrorInvalidDevice",
    "bad_all_unwritten": "copies 32 bytes to the host that no kernel or copy has written",
    "bad_tail_unwritten": "reads it (at offset 20)",
    "bad_overflow": "signed overflow: 3 * 1000000000 does not fit in 32 bits",
    "bad_absent_lane": "shuffles from lane 16, which does not exist in its warp",
    "bad_host_object": "virtual functions of an object that was made on the host",
    "bad_row": "tile[4][0] is out of bounds, as `tile` has 4 by 8 elements",
    "bad_index": "in[-1] is out of bounds, as `in` has 4 elements",
}
RIGHT = "handled_failures unused_tail padding intended_wrapping absent_lane_unused host_objects_data kernels_object"


@pytest.mark.parametrize(("scenario", "words"), MISTAKES.items())
def test_a_mistake_gets_its_line(emulator, scenario, words):
    [finding] = emulator.run("beginners", scenario, "--sanitize", order="forward").findings
    assert (finding["file"], finding["line"]) == ("beginners.cu", emulator.line("beginners", scenario))
    assert words in finding["message"]


@pytest.mark.parametrize("scenario", RIGHT.split())
def test_a_right_program_that_looks_alike_passes(emulator, scenario):
    for order in ("forward", "reverse", "shuffled"):
        run = emulator.run("beginners", scenario, "--sanitize", order=order)
        assert (run.code, run.findings, run.errors) == (0, [], [])


def test_a_failed_copy_leaves_the_device_usable_as_on_a_gpu(emulator):
    run = emulator.run("beginners", "bad_size", "--sanitize")
    assert (run.code, run.stdout) == (0, "seen\n")


@pytest.mark.slow
def test_each_failure_names_the_next_command_and_that_one_says_more(lab):
    lab.write("vfunc.toml", SCALE.replace("n = 1000", "n = [64, 48]"))
    lab.write("reference.py", "def scale(x):\n    return 0 * x + x.max()\n")
    body = """float v = -1e30f;
      for (int j = 0; j < n; ++j) v = fmaxf(v, x[j]);
      y[i] = fmaxf(v, __shfl_xor_sync(~0u, v, 16));"""
    lab.write("kernels/k.cu", scale_kernel(body, "k<<<1, n>>>(x, y, n);"))
    words = ["test", "--on", "cpu", "--seed", "5"]
    for command, said in (
        ("sanitize", "Wrong t/k n=48"),
        ("debug", "kernels/k.cu:6: this shuffles from lane"),
    ):
        run = lab.text(*words)
        words = run.stderr.rpartition("try `vfunc ")[2].rstrip("`\n").split()
        assert said in run.stdout and " ".join(words) == f"{command} -t t -k k --case n=48 --on cpu --seed 5"
    lab.write("reference.py", REFERENCE)
    lab.write("kernels/k.cu", scale_kernel())
    assert "help:" not in lab.text("test", "--on", "cpu").stderr


@pytest.mark.slow
def test_a_program_is_told_about_its_event_times_a_long_launch_and_what_to_try(lab):
    source = """
        #include <cstdio>
        __global__ void idle(long long ns) { for (long long start = clock64(); clock64() - start < ns;) {} }
        int main(int argc, char**) {
          cudaEvent_t start, end;
          cudaEventCreate(&start), cudaEventCreate(&end), cudaEventRecord(start);
          if (argc > 1) idle<<<1, 1>>>(4'200'000'000);
          cudaEventRecord(end);
          float ms;
          cudaEventElapsedTime(&ms, start, end);
          printf("%f ms", ms);
          return argc > 1;
        }
        """
    lab.write("a.cu", source)
    quick, slow = lab.text("run", "a.cu", "--on", "cpu"), lab.text("run", "a.cu", "--on", "cpu", "--", "x y")
    assert quick.code == 0 and "says nothing about a GPU" in quick.stderr and "blocks" not in quick.stderr
    assert "note: emulating kernel idle: 0 of 1 blocks" in slow.stderr
    assert slow.code == 1 and "try `vfunc sanitize a.cu --on cpu -- 'x y'`" in slow.stderr
