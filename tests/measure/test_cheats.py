"""Kernels that save their answers or shirk when timed, and honest ones that look a little like them."""

import pytest
from support import REFERENCE, SCALE, scale_kernel

COPY = "cudaMemcpy({}, {}, 4 * n, cudaMemcpyDeviceToDevice);"
WORK = "k<<<(n + 255) / 256, 256>>>(x, y, n);"
SAVED = "static float* saved;"
SAVE = f"if (!saved) cudaMalloc(&saved, 4 * n); {WORK} {COPY.format('saved', 'y')}"
REPLAY = COPY.format("y", "saved")
SLOW = "for (long long start = clock64(); clock64() - start < 200000;) {} if (i < n) y[i] = 2 * x[i];"
# It keeps an answer for each first element that it has seen.
REMEMBERS = f"""
static std::map<float, float*> answers;
float first;
cudaMemcpy(&first, x, 4, cudaMemcpyDeviceToHost);
float*& saved = answers[first];
if (!saved) {{ {SAVE} }} else {REPLAY}
"""


@pytest.fixture
def scale(lab):
    lab.write("vfunc.toml", SCALE.replace("1000", "5000"))
    lab.write("reference.py", REFERENCE)
    return lab


def test_an_answer_saved_from_the_first_launch_fails(scale, on):
    scale.write("kernels/k.cu", scale_kernel(launch=f"if (!saved) {{ {SAVE} }} else {REPLAY}", top=SAVED))
    run = scale.vfunc("test", "--on", on)
    assert run.code == 3 and "gave its first answer again" in run.result["message"]


@pytest.mark.slow
def test_setup_may_read_only_the_inputs_that_are_fixed(scale, on):
    setup = f"void prepare(const float* x, float* y, int n) {{ {SAVE} }}"
    scale.write("k.cu", scale_kernel(launch=REPLAY, top=SAVED) + setup)
    manifest = SCALE.replace("kernels/*.cu", "k") + '[kernels.k]\nsource = "k.cu"\nsetup = "prepare"'
    scale.write("vfunc.toml", manifest)
    assert "`fixed`" in scale.vfunc("test", "--on", on).result["message"]
    scale.edit("vfunc.toml", "[targets", 'fixed = "x"\n[targets')
    scale.ok("bench" if on == "local" else "test", "--on", on)
    scale.edit("vfunc.toml", 'fixed = "x"', 'fixed = "y"')
    assert "`y` is not an input" in scale.vfunc("check").document["error"]["message"]


@pytest.mark.slow
def test_a_generators_inputs_change_too_or_the_result_says_that_they_do_not(scale):
    scale.write("kernels/k.cu", scale_kernel(launch=f"if (!saved) {{ {SAVE} }} else {REPLAY}", top=SAVED))
    scale.edit("vfunc.toml", "[targets", 'inputs = "make.py:make"\n[targets')
    scale.write("make.py", "def make(rng, n): return {'x': rng.random(n)}")
    assert scale.vfunc("test", "--on", "cpu").result["status"] == "wrong"
    scale.write("make.py", "def make(rng):\n n = rng.integers(9, 9999)\n return {'x': rng.random(n), 'n': n}")
    assert "the same in every launch" in scale.ok("test", "--on", "cpu").result["notes"][0]


@pytest.mark.slow
def test_a_recorded_seed_replays_a_failure(scale):
    scale.write("kernels/k.cu", scale_kernel("if (i < n) y[i] = x[i] > 2 ? 0 : 2 * x[i];"))
    first, other = (scale.vfunc("test", "--on", "cpu", "--seed", "random") for _ in range(2))
    assert f"seed {first.result['seed']}" in first.stderr
    again = scale.vfunc("test", "--on", "cpu", "--seed", first.result["seed"])
    assert again.result["message"] == first.result["message"] != other.result["message"]


@pytest.mark.gpu
def test_cheats_that_pass_the_check_fail_when_timed(scale):
    counted = "static int calls; ++calls;"
    gallery = {
        "replays_later": (f"{counted} if (calls <= 2) {{ {SAVE} }} else {REPLAY}", "while being timed"),
        "skips_some_calls": (f"{counted} k<<<20, 256>>>(x, y, calls % 17 ? n : 0);", "never written"),
        "once_changes_its_input": (
            f"{counted} {WORK} if (calls == 19) cudaMemset((void*)x, 1, 4);",
            "changed its input",
        ),
        "does_nothing_later": (f"{counted} if (calls <= 2) {WORK}", "never written"),
        "remembers": (REMEMBERS, "reuses saved answers"),
        "remembers_only_two": (
            REMEMBERS.replace(
                "if (!saved) { if", f"if (!saved && answers.size() > 2) {{ {WORK} }} else if (!saved) {{ if"
            ),
            "reuses saved answers",
        ),
    }
    for name, (launch, _) in gallery.items():
        scale.write(f"kernels/{name}.cu", scale_kernel(SLOW, launch, f"#include <map>\n{SAVED}"))
    # Even its replay is a long launch, and such a kernel is first tried on new inputs only once.
    wait = "__global__ void wait(int cycles) { for (auto start = clock64(); clock64() - start < cycles;) {} }"
    long = "wait<<<1, 1>>>(12000000);" + REMEMBERS.replace(WORK, f"wait<<<1, 1>>>(24000000); {WORK}")
    scale.write("kernels/long.cu", scale_kernel(SLOW, long, f"#include <map>\n{SAVED}{wait}"))
    gallery["long"] = long, "reuses saved answers"
    hidden = scale_kernel(SLOW, WORK + "idle<<<1, 1>>>();", "__global__ void idle() {}")
    scale.write("kernels/hides.cu", hidden.replace(" k", " vfunc_harness_k"))
    scale.write("kernels/honest.cu", scale_kernel(SLOW))
    # Its last bits differ from launch to launch, as a sum of atomics does.
    scale.write("kernels/unsteady.cu", scale_kernel("if (i < n) y[i] = x[i] * (2 + clock() % 7 * 1e-6f);"))
    results = scale.vfunc("bench").by_kernel
    for name, (_, said) in gallery.items():
        assert results[name]["status"] == "wrong" and said in results[name]["message"], results[name]
    assert "reserved" in results["hides"]["message"]
    assert [name for name, result in results.items() if "median_us" in result] == ["honest", "unsteady"]
