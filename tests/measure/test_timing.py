"""The timer and its statistics."""

import random

import pytest
from support import PROGRAM, REFERENCE, SCALE, scale_kernel

from vfunc_tasks.measure import sampling
from vfunc_tasks.model import trace
from vfunc_tasks.results.rates import rates

H200 = {
    "capability": 90,
    "multiprocessors": 132,
    "clock_khz": 1980000,
    "memory_clock_khz": 3201000,
    "bus_bits": 6016,
}
SPIN = """
__global__ void spin(long long ns) {
  long long start, now;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
  do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  while (now - start < ns);
}
"""
WORK = "k<<<4, 256>>>(x, y, n);"
STREAMS = "static cudaStream_t a, b; if (!a) for (auto* s : {&a, &b}) cudaStreamCreateWithFlags(s, cudaStreamNonBlocking);"


def sample(draw):
    sampler = sampling.Sampler()
    while sampler.wants_more:
        batch = [draw(sampler.seconds) for _ in range(sampler.batch)]
        sampler.add(batch, [], sum(us + 80 for us in batch) / 1e6)
    return sampler


def test_a_steady_kernel_settles_early_and_a_noisy_one_stops_at_its_budget():
    rng = random.Random(0)
    steady, noisy = sample(lambda _: rng.gauss(200, 0.1)), sample(lambda _: rng.gauss(200, 30))
    assert steady.settled and len(steady.samples) < 60
    assert not noisy.settled and sampling.BUDGET_SECONDS <= noisy.seconds < 0.1


def test_what_a_batch_costs_once_does_not_make_the_batches_small():
    sampler, sizes = sampling.Sampler(), []
    while sampler.wants_more:
        sizes.append(size := sampler.batch)
        sampler.add([450] * size, [], 0.002 + 0.0008 * size, launching_seconds=0.0008 * size)
    assert sizes == [2, 4, 8, 10, 12] and len(sampler.samples) == sampling.ENOUGH_SAMPLES


def test_warm_up_lasts_while_the_clocks_are_rising():
    assert set(sample(lambda now: max(100, 400 - now * 20_000)).samples) == {100}


def test_a_very_slow_kernel_gets_few_samples():
    assert len(sample(lambda _: 2e6).samples) == 6


def test_long_launches_need_no_warm_up_once_two_agree():
    times = iter([20_000, *[16_000] * 20])
    steady, rising = sample(lambda _: 16_000), sample(lambda _: next(times))
    assert (len(steady.samples), steady.warm_up_us) == (6, [])
    assert (rising.samples, rising.warm_up_us) == ([16_000] * 6, [20_000, 16_000])


def test_the_medians_interval_covers_the_truth():
    rng = random.Random(0)
    draws = ([rng.gauss(0, 1) for _ in range(60)] for _ in range(400))
    assert 0.9 < sum(abs(sampling.median(d)) <= sampling.median_margin(d) for d in draws) / 400 < 1


def test_overlap_counts_once_and_gaps_not_at_all():
    spans = [(0, 4000), (1000, 2000), (3000, 6000), (9000, 10000)]
    assert trace.busy_us({"start": start, "end": end} for start, end in spans) == 7


def test_rates_against_the_datasheet_and_above_it():
    fields, notes = rates(1e6, {"flops": 67e12, "bytes": 4.8e12 / 2, "dtype": "f32"}, H200, "cold")
    assert fields["flops_share_of_peak"] == pytest.approx(1, abs=0.01)
    assert fields["bytes_share_of_peak"] == pytest.approx(0.5, abs=0.01)
    assert len(notes) == 1 and "above the device's f32 peak" in notes[0]


@pytest.fixture
def scale(lab):
    lab.write("vfunc.toml", SCALE)
    lab.write("reference.py", REFERENCE)
    return lab


@pytest.mark.gpu
def test_launchers_get_an_honest_number(scale):
    launchers = {
        "private_stream": (STREAMS + "spin<<<1, 1, 0, a>>>(1000000);" + WORK, 1000),
        "overlapping": (
            STREAMS + "spin<<<1, 1, 0, a>>>(1000000); spin<<<1, 1, 0, b>>>(1000000);" + WORK,
            1000,
        ),
        "sleeps": (
            "spin<<<1, 1>>>(500000); cudaDeviceSynchronize(); usleep(2000); spin<<<1, 1>>>(500000);" + WORK,
            1000,
        ),
        "allocates": ("void* p; cudaMalloc(&p, 1 << 20); spin<<<1, 1>>>(1000000); cudaFree(p);" + WORK, 1000),
    }
    top = "#include <unistd.h>\n#include <initializer_list>" + SPIN
    for name, (launch, _) in launchers.items():
        scale.write(f"kernels/{name}.cu", scale_kernel(launch=launch, top=top))
    scale.write(
        "kernels/tires.cu", scale_kernel(launch="static int calls; k<<<4, 256>>>(x, y, calls++ < 3 ? n : 1);")
    )
    scale.write("kernels/wrong.cu", scale_kernel("if (i < n) y[i] = x[i];"))
    results = scale.vfunc("bench").by_kernel
    for name, (_, expected) in launchers.items():
        assert results[name]["median_us"] == pytest.approx(expected, rel=0.1), name
        assert results[name]["timer"] == "cupti"
    assert results["sleeps"]["call_us"] > 3000 and results["sleeps"]["delayed_by"] == "host code"
    assert [(row["name"], row["count"]) for row in results["sleeps"]["launches"]] == [("spin", 2), ("k", 1)]
    for name in ("tires", "wrong"):
        assert results[name]["status"] == "wrong" and "median_us" not in results[name]

    by_events = scale.vfunc("bench", "--timer", "events").by_kernel
    assert by_events["allocates"]["timer"] == "events"
    assert any("timed with events" in note for note in by_events["allocates"]["notes"])
    assert by_events["private_stream"]["status"] == "error"


@pytest.mark.gpu
def test_an_edit_remeasures_what_it_touched_and_says_why(example):
    gemm = example("gemm")
    bench = ["bench", "--target", "gemm", "--case", "m=1024"]
    gemm.ok("build", "--arch", "sm_80,native")
    bench += ["--arch", "sm_80,native"]
    first = gemm.ok(*bench)
    assert first.compiled == [] and {"naive", "register", "cublas"} < set(first.ran("bench"))
    naive = first.by_kernel["naive"]
    assert naive["flops_per_second"] == pytest.approx(2 * 1024**3 / naive["median_us"] * 1e6)
    assert 0 < naive["flops_share_of_peak"] < 1 and naive["speed_vs_baseline"] < 1 and naive["registers"] > 0
    assert gemm.ok(*bench).ran("bench") == []

    gemm.edit("kernels/tiled.cu", "float sum = 0;", "float sum = 0;\n  __syncwarp(); __threadfence();")
    edited = gemm.ok(*bench)
    assert edited.compiled == ["tiled[TILE=16]", "tiled[TILE=32]"]
    assert {len(step["archs"]) for step in edited.steps("compile", "ran")} == {1}
    assert {step["kernel"]: step["reason"] for step in edited.steps("bench", "ran")} == {
        "tiled[TILE=16]": "kernels/tiled.cu changed",
        "tiled[TILE=32]": "kernels/tiled.cu changed",
        "cublas": "the baseline is timed beside the rest",
    }
    assert edited.by_kernel["naive"]["cached"]
    assert {name for name, result in edited.by_kernel.items() if "vs_previous" in result} == set(
        edited.compiled
    )
    assert [edited.by_kernel[name]["rank"] for name in edited.compiled] == [2, 1]

    for name in ("tiled", "naive"):
        gemm.edit(f"kernels/{name}.cu", "__global__", "// A remark.\n\n__global__")
    remarked = gemm.text(*bench)
    assert remarked.stderr.count("changed, but not the code") == 3 and "Timing" not in remarked.stderr
    assert "TFLOP/s" in remarked.stdout and "s ago" in remarked.stdout


@pytest.mark.gpu
def test_a_program_is_timed_unmodified_kernel_by_kernel(lab):
    main = """
        __global__ void other() {}
        int main() { other<<<1, 1>>>(); for (int i = 0; i < 3; ++i) spin<<<1, 1>>>(200000); }
        """
    lab.write("k.cu", SPIN + main)
    lab.write("vfunc.toml", PROGRAM)
    result = lab.ok("bench").result
    assert [(row["name"], row["count"]) for row in result["launches"]] == [("spin", 3), ("other", 1)]
    assert result["median_us"] == pytest.approx(600, rel=0.1)
    lab.write("vfunc.toml", PROGRAM + "timed = 'oth'")
    assert lab.ok("bench").result["median_us"] < 50
    lab.write("vfunc.toml", PROGRAM + "timed = 'absent'")
    assert "matches none of its kernels: other, spin" in lab.vfunc("bench").result["message"]
