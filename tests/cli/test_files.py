"""Files without a manifest, and the commands that come from gfaas."""

import json

import pytest
from support import PROGRAM, REFERENCE, SCALE, doctor, has_gpu, scale_kernel

ECHO = """
#include <cstdio>
#include "value.cuh"
__global__ void k() { printf("%d", VALUE); }
int main(int count, char** words) {
  k<<<1, 1>>>();
  cudaDeviceSynchronize();
  for (int i = 1; i < count; ++i) printf("|%s", words[i]);
  fprintf(stderr, "%s", getenv("WORD") ? getenv("WORD") : "unset");
  if (getenv("WRITE")) fclose(fopen(getenv("WRITE"), "w"));
  return getenv("GFAAS_API_KEY") ? 99 : getenv("CODE") ? atoi(getenv("CODE")) : 0;
}
"""
KERNEL = "__global__ void work() {}\nvoid go() { work<<<1, 1>>>(); }"
DRIVER = '#include <cstdio>\nvoid go();\nint main(int n, char** w) { go(); printf("ran %s\\n", w[n - 1]); return n > 2; }'


@pytest.fixture
def echo(lab):
    lab.write("kernel.cu", ECHO)
    lab.write("value.cuh", "#ifndef VALUE\n#define VALUE 7\n#endif")
    return lab


@pytest.mark.slow
def test_one_file_runs_with_its_headers_and_arguments_and_leaves_nothing_behind(echo):
    run = echo.text("run", "kernel.cu", "--", "--problem-size", "4096", "$(a b)")
    assert (run.code, run.stdout) == (0, "7|--problem-size|4096|$(a b)")
    assert sorted(path.name for path in echo.root.iterdir()) == ["kernel.cu", "value.cuh"]
    assert "Compiling" not in echo.text("run", "kernel.cu", "--flags=-lineinfo").stderr
    echo.edit("value.cuh", "7", "8")
    assert echo.text("run", "kernel.cu").stdout == "8"
    assert echo.text("run", "kernel.cu", "--flags", "-O2 -D VALUE=9").stdout == "9"


def test_the_programs_exit_code_is_passed_on_up_to_125(echo):
    assert [echo.text("run", "kernel.cu", "--env", f"CODE={code}").code for code in (3, 200)] == [3, 125]


def test_only_local_run_inherits_the_environment_and_never_the_key(echo):
    variables = {"WORD": "inherited", "GFAAS_API_KEY": "secret"}
    run, local = (echo.text(*words, "kernel.cu", **variables) for words in (["run"], ["local", "run"]))
    assert (
        (run.code, local.code) == (0, 0)
        and run.stderr.endswith("unset")
        and local.stderr.endswith("inherited")
    )


def test_json_is_one_result_record_with_the_streams_apart(echo):
    options = ["--json", "--env", "WORD=w", "--env", "WRITE=made", "--output", "out=made"]
    record = json.loads(echo.text("local", "run", "kernel.cu", *options, "--", "x").stdout)
    value = record.pop("value")
    assert record == {"call_id": "local", "type": "result"}
    assert [value[key] for key in ("phase", "stdout", "stderr", "returncode")] == ["run", "7|x", "w", 0]
    assert value["outputs"] == [{"name": "out", "path": "made", "layout": "blob", "exists": True}]
    again = echo.text("local", "run", "kernel.cu", *options)
    assert (again.code, again.stdout) == (1, "") and "is not overwritten" in again.stderr
    assert "did not write its output `out`" in echo.text("run", "kernel.cu", "--output", "out=other").stderr
    echo.write("value.cuh", "oops")
    failed = echo.text("run", "kernel.cu", "--json")
    value = json.loads(failed.stdout)["value"]
    assert (failed.code, value["phase"], value["returncode"]) == (1, "compile", 1) and "value.cuh" in value[
        "stderr"
    ]


def test_local_info(lab):
    info = json.loads(lab.text("local", "info", "--json").stdout)
    assert (info["type"], info["nvcc"]) == ("local_cuda_info", doctor()["nvcc"])
    assert "sm_90a" in info["supported_architectures"] and bool(info["selected_gpu"]) == has_gpu()
    assert lab.text("local", "info", "--device", "77").code == 1


@pytest.mark.parametrize(
    ("arguments", "code", "said"),
    [
        (["run", "kernal.cu"], 2, "did you mean `kernel.cu`?"),
        (["run", "kernel.cu", "--problem-size", "1"], 2, "follow `--`"),
        (["run", "kernel.cu", "--flags=-DX=$(date)"], 2, "to a shell"),
        (["run", "kernel.cu", "--arch", "sm_90a", "--nvcc-flag=-arch=sm_80"], 2, "given twice"),
        (["run", "kernel.cu", "--gpu-type", "h100"], 1, "remote"),
        (["run", "kernel.cu", "--memory", "lots"], 2, "512MiB"),
        (["run", "kernel.cu", "--runtime", "python"], 2, "--runtime python"),
        (["run", "--harness", "kernel.cu"], 2, "is for a FILE"),
        (["test", "kernel.cu", "--target", "t"], 5, "no vfunc.toml"),
        (["custom", "run", "kernel.cu", "--gpu", "H10"], 2, "did you mean `H100`?"),
        (["custom", "run", "kernel.cu", "--json", "value.cuh"], 5, "not overwritten"),
    ],
)
def test_mistakes_are_named_before_any_work(echo, arguments, code, said):
    run = echo.text(*arguments)
    assert run.code == code and said in run.stderr and "Compiling" not in run.stderr


@pytest.mark.slow
def test_custom_links_a_driver_or_lets_it_include_the_kernel(lab):
    lab.write("kernel.cu", KERNEL)
    lab.write("harness.cu", DRIVER)
    custom = ["custom", "run", "kernel.cu", "--harness", "harness.cu", "--arg", "-x"]
    run = lab.text(*custom, "--json", "out.json", "--memory", "4gb")
    written = json.loads((lab.root / "out.json").read_text())
    assert (run.code, run.stdout, written["mode"]) == (0, "ran -x\n", "custom-run")
    assert (written["result"]["status"], written["result"]["run"]["stdout"]) == ("passed", ["ran -x"])
    assert lab.text(*custom, "--arg", "more").code == 2
    assert lab.text("run", "kernel.cu", "harness.cu", "--", "y").stdout == "ran y\n"
    lab.edit("harness.cu", "void go();", '#include "kernel.cu"')
    assert lab.text(*custom).stdout == "ran -x\n"
    alone = lab.text("custom", "compile", "kernel.cu", "--gpu", "h100")
    assert alone.code == 1 and "[sm_90a]" in alone.stderr and "has no main()" in alone.stderr


@pytest.mark.slow
@pytest.mark.slow
def test_a_file_that_calls_the_driver_is_linked_with_it(lab, on):
    lab.write(
        "a.cu", "#include <cuda.h>\nint main() { int count; return cuInit(0) + cuDeviceGetCount(&count); }"
    )
    assert lab.ok("test", "a.cu", "--on", on).result["status"] == "passed"


def test_a_file_is_the_manifests_kernel_or_joins_a_target_or_stands_alone(echo):
    echo.write("vfunc.toml", "[project]\ndefines = { VALUE = 5 }\n" + SCALE)
    echo.write("reference.py", REFERENCE)
    for name in ("kernels/a", "kernels/b", "drafts/c"):
        echo.write(f"{name}.cu", scale_kernel())
    assert echo.ok("test", "a.cu", cwd="kernels").statuses == {"a": "passed"}
    joined = echo.ok("test", "drafts/c.cu", "--target", "t", "--param", "n=77")
    assert (joined.result["kernel"], joined.result["case"]) == ("c", {"n": 77})
    assert echo.text("run", "kernel.cu").stdout == "5"


@pytest.mark.slow
def test_trying_a_file_leaves_the_projects_programs_in_place(echo):
    echo.write("vfunc.toml", PROGRAM)
    echo.write("k.cu", "int main() {}")
    echo.ok("build")
    assert echo.ok("build", "kernel.cu").result["path"] == "build/files/kernel"
    assert (echo.root / "build/t/k").exists()


@pytest.mark.gpu
def test_a_file_is_timed_beside_its_last_version_and_profiled(lab):
    main = "\nint main() { go(); cublasHandle_t h; return cublasCreate(&h); }"
    lab.write("kernel.cu", "#include <cublas_v2.h>\n" + KERNEL + main)
    assert lab.ok("bench", "kernel.cu").result["launches"][0]["name"] == "work"
    lab.write("kernel.cu", KERNEL.replace("{}", "{ __nanosleep(100000); }") + "\nint main() { go(); }")
    assert lab.ok("bench", "kernel.cu").result["vs_previous"]["verdict"] == "slower"
    profile = ["custom", "profile", "kernel.cu", "--artifact-dir", "./profiles"]
    run = lab.text(*profile)
    assert run.code == 0 and "bottleneck" in run.stdout, run.stderr
    assert sorted(path.name for path in lab.root.rglob("*")) == ["kernel.cu", "kernel.ncu-rep", "profiles"]
    assert lab.text(*profile).code == 5
    assert lab.text(*profile, "--report-name", "other", "--nvtx-range", "absent").code == 6
    record = json.loads(
        lab.text("local", "run", "kernel.cu", "--profile", "--profile-set", "basic", "--json").stdout
    )
    assert '"work()"' in record["value"]["ncu_csv"] and record["value"]["device"]["uuid"].startswith("GPU-")
