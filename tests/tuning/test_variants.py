"""What can be swept, and what becomes of a variant that the GPU has no room for."""

import pytest
from support import REFERENCE, SCALE, scale_kernel

from vfunc_tasks.engine.run.launch_limits import excess

BARE = "__global__ void scale(const float* x, float* y, int n) { %s }"
LAUNCHED = SCALE.replace("kernels/*.cu", "k") + '[kernels.k]\nsource = "k.cu"\n'
TRITON = """
import triton
import triton.language as tl

@triton.jit
def twice(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + i, 2 * tl.load(x + i, i < n), i < n)

def report(compiled, block):
    print(block, *([compiled.metadata.num_warps, compiled.metadata.num_stages] if compiled else []))

def named(x, y, n, BLOCK):
    report(twice[(triton.cdiv(n, BLOCK),)](x, y, n, BLOCK), BLOCK)

def forwarded(x, y, n, **config):
    assert set(config) == {"BLOCK", "num_warps", "num_stages"}
    report(twice[(triton.cdiv(n, config["BLOCK"]),)](x, y, n, **config), config["BLOCK"])
"""


@pytest.mark.slow
def test_a_param_is_an_argument_and_one_compile_serves_all_of_its_values(lab, on):
    manifest = LAUNCHED.replace('"n: i32"', '"n: i32", "factor: f32"')
    lab.write("vfunc.toml", manifest + "params = { factor = [2, 2.5] }")
    lab.write("reference.py", REFERENCE)
    launch = "k<<<(n + 255) / 256, 256>>>(x, y, n, factor);"
    source = scale_kernel("if (i < n) y[i] = factor * x[i];", launch, top=f"// {lab.root}")
    lab.write("k.cu", source.replace("int n)", "int n, float factor)"))
    run = lab.vfunc("test", "--on", on)
    assert run.statuses == {"k[factor=2]": "passed", "k[factor=2.5]": "wrong"}
    assert len([step for step in run.steps("compile", "ran") if step["archs"] != ["cpu"]]) == 1

    lab.write("vfunc.toml", manifest + "params = { factor = 2 }")
    assert lab.ok("test", "--on", on).result["params"] == {"factor": 2}
    lab.edit("vfunc.toml", "factor = 2", "factor = 3")
    assert lab.vfunc("test", "--on", on).result["status"] == "wrong"


@pytest.mark.slow
def test_a_dtype_is_a_cpp_type_in_an_entrys_template_arguments(lab):
    manifest = LAUNCHED.replace("f32[", "T[").replace("n = 1000", 'n = 100, T = ["f64", "u8"]')
    lab.write("vfunc.toml", manifest + 'entry = "scale<{{ T }}>"\ngrid = 1\nblock = 100')
    lab.write("reference.py", REFERENCE)
    lab.write(
        "k.cu", "template <class T> " + BARE.replace("float", "T") % "y[threadIdx.x] = 2 * x[threadIdx.x];"
    )
    assert lab.ok("build").statuses == {"k[T=f64]": "passed", "k[T=u8]": "passed"}


@pytest.mark.slow
def test_tritons_options_sweep_whether_or_not_the_function_takes_them(lab, on):
    pytest.importorskip("triton")
    sweep = "params = [{ BLOCK = 128, num_warps = 2, num_stages = 1 }, { BLOCK = 256, num_warps = 8, num_stages = 4 }]"
    tables = [
        f'[kernels.{name}]\nsource = "k.py"\nentry = "{name}"\n{sweep}\n' for name in ("named", "forwarded")
    ]
    manifest = SCALE.replace('"kernels/*.cu"', '"named", "forwarded"') + "defines = { NO_KEYWORD = 1 }\n"
    lab.write("vfunc.toml", manifest + "".join(tables))
    lab.write("reference.py", REFERENCE)
    lab.write("k.py", TRITON)
    printed = [result["output"].splitlines()[0] for result in lab.ok("test", "--on", on).results]
    assert printed == 2 * (["128", "256"] if on == "cpu" else ["128 2 1", "256 8 4"])


@pytest.mark.slow
def test_a_variant_with_too_much_shared_memory_is_one_line_and_is_compiled_once(lab):
    lab.write(
        "vfunc.toml", LAUNCHED + "grid = 1\nblock = 1\ndefines = { S = [100000] }\nparams = { P = [1] }"
    )
    lab.write("reference.py", REFERENCE)
    body = f"/* {lab.root} */ __shared__ volatile float s[S]; s[n] = *x; *y = s[0];"
    lab.write("k.cu", BARE % body)
    first = lab.text("build").stderr
    assert first.count("too much shared") == 1 and "ptxas" not in first and "failed" not in first
    again = lab.vfunc("build")
    assert "exceeds the GPU's resources" in again.result["message"]
    assert [step["status"] for step in again.steps("compile")] == ["cached"]

    lab.edit("k.cu", "s[S]", "s[S / 100]")
    assert lab.ok("build").compiled == ["k[S=100000,P=1]"]


@pytest.mark.slow
def test_a_launch_that_the_gpu_refuses_is_one_line_and_is_not_tried_again(lab, on):
    manifest = (
        LAUNCHED.replace("n = 1000", "n = [10, 20]") + "params = { B = [32, 2048] }\ngrid = 1\nblock = 'B'"
    )
    lab.write("vfunc.toml", manifest)
    lab.write("reference.py", f"# {lab.root}\n{REFERENCE}")
    lab.write("k.cu", BARE % "if (threadIdx.x < n) y[threadIdx.x] = 2 * x[threadIdx.x];")
    assert lab.text("test", "--on", on).stdout.count("exceeds the GPU's resources") == 1
    again = lab.ok("test", "--on", on)
    assert again.statuses["k[B=2048]"] == "skipped"
    assert {step["status"] for step in again.steps("test")} == {"cached"}


@pytest.mark.parametrize(
    ("threads", "registers", "shared", "named"),
    [
        (1024, 64, 0, ""),
        (1024, 65, 0, "registers"),
        (384, 168, 0, ""),
        (385, 129, 0, "registers"),  # 13 warps count as 16, and 129 registers as 136
        (1025, 8, 0, "1,025 threads"),
        (32, 8, 100_000, ""),
        (32, 8, 100_001, "shared memory"),
    ],
)
def test_the_compilers_figures_tell_whether_a_launch_fits(threads, registers, shared, named):
    gpu = {"max_threads": 1024, "max_shared_bytes": 100_016}
    found = excess(gpu, [1, 1, 1, threads, 1, 1, shared], {"registers": registers, "shared_bytes": 16})
    assert named in found and bool(found) == bool(named)


@pytest.mark.slow
@pytest.mark.gpu
def test_the_examples_kernel_is_tuned_and_the_winner_is_faster(example):
    gemm = example("gemm")
    selected = ["-k", "tunable", "--case", "m=1024"]
    first = gemm.ok("bench", *selected).results[0]
    assert "has no winner" in str(first["notes"])
    winner = gemm.ok("tune", *selected, "--budget", "48").result
    assert winner["search"]["vs_first"]["verdict"] == "faster"
    assert not {"wrong", "crashed", "error", "build_failed"} & winner["search"]["counts"].keys()
    used = gemm.ok("bench", *selected).by_kernel[winner["kernel"]]
    assert used["median_us"] == pytest.approx(winner["median_us"], rel=0.05)
    assert used["median_us"] < first["median_us"]
