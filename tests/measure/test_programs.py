"""Whole programs: with no harness, or with the project's own driver."""

import importlib.util

import pytest
from support import PROGRAM

MAIN = """
#include <cstdio>
#include <cstdlib>
__global__ void k(int* p) { *p = 1; }
int main(int argc, char** argv) { %s }
"""


@pytest.mark.slow
def test_how_a_program_passes_or_fails(lab, on):
    lab.write("vfunc.toml", '[targets.t]\nkernels = "*.cu"\nexpect = "^ok$"\nskip_exit = 77\ntimeout = 5')
    bodies = {
        "fine": ('puts("ok");', "passed"),
        "silent": ("", "wrong"),
        "fails": ('puts("ok"); return 1;', "wrong"),
        "aborts": ("abort();", "crashed"),
        "declines": ("return 77;", "skipped"),
        "hangs": ('system("sleep 60");', "timeout"),
        "ignores_launch_error": ('k<<<1, 2048>>>(nullptr); puts("ok");', "crashed"),
        "never_waits": ('k<<<1, 1>>>(nullptr); puts("ok");', "crashed"),
        "floods": ('for (int i = 0; i < 3000000; ++i) puts("0123456789"); puts("ok");', "passed"),
    }
    for name, (body, _) in bodies.items():
        lab.write(f"{name}.cu", MAIN % body)
    run = lab.vfunc("test", "--on", on)
    assert run.statuses == {name: status for name, (_, status) in bodies.items()}
    assert "cudaErrorInvalid" in run.by_kernel["ignores_launch_error"]["message"]
    assert len(run.by_kernel["floods"]["output"]) < 70_000


@pytest.mark.slow
def test_a_kernel_that_a_program_calls_without_a_launch_only_sets_the_last_error(lab, on):
    lab.write("vfunc.toml", PROGRAM)
    call = "auto* volatile f = k; f(); return cudaGetLastError() != cudaErrorMissingConfiguration;"
    lab.write("k.cu", f"__global__ void k() {{}}\nint main() {{ {call} }}")
    result = lab.ok("test", "--on", on).result
    if on == "cpu":
        assert "k did not run: it was called without <<<grid, block>>>" in result["notes"]
        assert lab.vfunc("sanitize", "--on", on).result["status"] == "crashed"


def test_arguments_variables_data_and_outputs(lab):
    settings = """
        args = ["{{ n }}", "$(a b)"]
        env = { SIZE = "{{ 2 * n }}" }
        data = "inputs"
        outputs = "*.out"
        test = { name = "one", n = 3 }
        """
    lab.write("vfunc.toml", PROGRAM + settings)
    lab.write("inputs/a.txt", "7")
    body = """
        fprintf(fopen("result.out", "w"), "%s %s %s %c %d", argv[1], argv[2], getenv("SIZE"),
                fgetc(fopen("inputs/a.txt", "r")), getenv("SECRET") != nullptr);
        fputs("spoilt", fopen("inputs/a.txt", "w"));
        """
    lab.write("k.cu", MAIN % body)
    [kept] = lab.ok("test", SECRET="key").result["files"]
    assert (kept, (lab.root / kept).read_text()) == ("build/t/k.out/one/result.out", "3 $(a b) 6 7 0")
    assert (lab.root / "inputs/a.txt").read_text() == "7"
    lab.ok("clean")
    assert lab.ok("test").result["cached"] and (lab.root / kept).exists()
    lab.write("inputs/a.txt", "8")
    assert lab.ok("test").steps("test")[0]["reason"] == "inputs/a.txt changed"
    assert (lab.root / kept).read_text() == "3 $(a b) 6 8 0"


@pytest.mark.slow
def test_run_passes_on_arguments_output_and_exit_code(lab, on):
    lab.write("vfunc.toml", PROGRAM)
    lab.write("k.cu", MAIN % 'printf("%s", argv[1]); fputs("aside", stderr); return 42;')
    run = lab.text("run", "--on", on, "--", "--json")
    assert (run.code, run.stdout) == (42, "--json")
    assert "aside" in run.stderr
    assert lab.vfunc("run", "--on", on, "--", "x").result["exit_code"] == 42


@pytest.mark.slow
@pytest.mark.parametrize("name", ["hello", "reduce", "gemm"])
def test_the_examples_pass(example, on, name):
    run = example(name).ok("test", "--on", on)
    skipped = {kernel for kernel, status in run.statuses.items() if status != "passed"}
    unavailable = set() if importlib.util.find_spec("triton") else {"triton"}
    assert skipped - unavailable <= ({"cublas"} if on == "cpu" else set())  # it may not be installed
    assert {result["device"] == "cpu" for result in run.results} == {on == "cpu"}


def test_what_is_expected_can_follow_the_case(lab):
    lab.write(
        "vfunc.toml", PROGRAM + '\nargs = ["{{ n }}"]\nexpect = "^{{ 2 ** n }}$"\ntest = { n = [2, 3] }'
    )
    lab.write(PROGRAM.split('"')[1], MAIN % 'printf("%d", 2 * atoi(argv[1]));')
    run = lab.vfunc("test", "--on", "cpu")
    assert [result["status"] for result in run.results] == ["passed", "wrong"]
    assert "`^8$`" in run.results[1]["message"]
