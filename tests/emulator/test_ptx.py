"""Inline PTX, tensor cores and asynchronous copies, under emulation and, where there is one, on a GPU."""

import re
import subprocess

import pytest
from support import ROOT, Workspace, doctor

from vfunc_tasks.emulator.ptx import headers_for, translate_asm
from vfunc_tasks.emulator.tokens import render, tokenize
from vfunc_tasks.toolchain import emulated_link

PROGRAMS = ROOT / "tests/emulator/programs"
RIGHT = [
    "pipelined",
    "padded",
    "grouped",
    "numbered",
    "split",
    "split_after_exit",
    "staged",
    "in_bulk",
    "two_tiles",
    "promised",
    "square",
]
RECORDED = ["ptx_values", "tensor_cores"]
NOT_WAITED = "has not waited for the copy"


def refusal_of(statement):
    tokens = tokenize(f'# 7 "a.cu"\n{statement};', ())
    translate_asm(tokens, 0)
    return emulated_link.refusal(render(tokens))


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("wgmma.fence.sync.aligned;", "inline PTX `wgmma.fence.sync.aligned`"),
        ("mov.b32 %0, 1; prmt.b32.f4e %0, %0, %0, %0;", "inline PTX `prmt.b32.f4e`"),
        ("add.s32 %0, %0;", "inline PTX `add.s32`"),
        ("ld.local.u32 %0, [%0];", "inline PTX `ld.local.u32`"),
        ("ld.global.v2.u32 {%0}, [%0];", "inline PTX `ld.global.v2.u32`"),
        ("cp.async.bulk.commit_group;", "inline PTX `cp.async.bulk.commit_group`"),
        ("barrier.cluster.arrive;", "inline PTX `barrier.cluster.arrive`"),
        (
            "mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16 {%0}, {%0}, {%0}, {%0};",
            "inline PTX `mma.sync.aligned.m8n8k4.row.col.f16.f16.f16.f16`",
        ),
        ("mov.u32 %0, %%clusterid.x;", "`%clusterid.x` in inline PTX `mov.u32`"),
        ("{ .reg .b32 t; } mov.b32 %0, t;", "`t` in inline PTX `mov.b32`"),
        ("{ .reg .pred p;", "inline PTX whose braces span several asm statements"),
        ("bra elsewhere;", "inline PTX that jumps to `elsewhere` in another asm statement"),
        (".shared .b32 own[4];", "inline PTX `.shared`"),
        ("mov.b32 %0, 1", "inline PTX `mov.b32` without a semicolon"),
    ],
)
def test_what_is_not_emulated_is_named_at_the_users_line(text, name):
    assert refusal_of(f'asm volatile(\n"{text}" : "+r"(x))') == f"needs a GPU: {name} (a.cu:7)"


@pytest.mark.parametrize("statement", ['asm("" : "+m"(x) :: "memory")', 'asm("pause")', 'asm(R"(trap;)")'])
def test_a_hint_to_the_host_compiler_is_not_refused(statement):
    assert refusal_of(statement) == ""


def test_only_a_source_with_ptx_compiles_its_headers():
    assert headers_for(["__global__ void plasma(float* gamma) { gamma.x = 1; }"]) == []
    assert headers_for(['asm("trap;"); gamma.x = 1;']) == ["vfemu/ptx/instructions.h"]
    assert "vfemu/ptx/mma.h" in headers_for(["#define ASM asm", r'ASM("{\n\tmma.sync");'])


@pytest.mark.slow
@pytest.mark.parametrize("scenario", RIGHT)
def test_right_copies_and_barriers_pass_in_every_order(emulator, scenario):
    for order in ("forward", "reverse", "shuffled"):
        for flags in ([], ["--sanitize"]):
            run = emulator.run("copies", scenario, *flags, order=order)
            assert (run.stdout, run.findings) == ("right\ncudaSuccess\n", [])


@pytest.fixture
def for_sm_90(tmp_path):
    if not re.search("H[12]00", doctor()["gpu"]):
        pytest.skip("needs a GPU of compute capability 9.0")

    def build(name):
        argv = [doctor()["nvcc"], "-arch=sm_90", PROGRAMS / f"{name}.cu", "-o", tmp_path / name]
        subprocess.run(argv, check=True)
        return tmp_path / name

    return build


@pytest.mark.gpu
def test_right_copies_and_barriers_pass_on_a_gpu(for_sm_90):
    program = for_sm_90("copies")
    for scenario in RIGHT:
        assert subprocess.check_output([program, scenario], text=True) == "right\ncudaSuccess\n"


@pytest.mark.slow
@pytest.mark.parametrize("name", RECORDED)
def test_each_instruction_gives_the_recorded_bits(emulator, name):
    """Run the program with an argument, both ways, to see the values behind a digest."""
    assert emulator.execute(emulator.build(name)).stdout == (PROGRAMS / f"{name}.txt").read_text()


@pytest.mark.gpu
@pytest.mark.parametrize("name", RECORDED)
def test_the_recorded_bits_are_a_gpus(for_sm_90, name):
    printed = subprocess.check_output([for_sm_90(name)], text=True)
    assert printed.splitlines() == (PROGRAMS / f"{name}.txt").read_text().splitlines()


@pytest.mark.slow
def test_the_counters_see_copies_and_fragments(shared_cache):
    project = Workspace(ROOT / "tests/corpus/tensor_cores", shared_cache)
    results = project.vfunc(
        "profile", "--on", "cpu", "-t", "gemm", "-k", "gemm_mma", "-k", "gemm_wmma"
    ).results

    def cost(result, call, kind):
        rows = [row for row in result["counters"] if row["kind"] == kind]
        lines = (project.root / rows[0]["file"]).read_text().splitlines()
        row = next(row for row in rows if call in lines[row["line"] - 1])
        return row["requests"], row["actual"] / row["requests"]

    mma, wmma = results
    # 24 warps take 13 steps. Rows of 48 bytes spread over the banks, and rows of 32 bytes collide in pairs.
    assert cost(mma, "cp.async", "global_load") == (24 * 13, 16)
    assert cost(mma, "m8n8.x4", "shared_load") == (24 * 13, 4)
    assert cost(mma, "m8n8.x2", "shared_load") == (2 * 24 * 13, 2)
    assert cost(wmma, "memcpy_async", "shared_store") == (24 * 13, 4)
    assert cost(wmma, "load_matrix_sync", "shared_load") == (24 * 13, 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "advice"),
    [
        ("no_wait", NOT_WAITED),
        ("no_commit", NOT_WAITED),
        ("barrier_before_wait", NOT_WAITED),
        ("group_waits_too_little", NOT_WAITED),
        ("arrives_before_copy", NOT_WAITED),
        ("expects_one_tile", NOT_WAITED),
        ("early_start", "a barrier between them"),
    ],
)
def test_a_copy_lands_only_when_it_is_waited_for(emulator, scenario, advice):
    assert emulator.run("copies", scenario).stdout == "wrong\ncudaSuccess\n"
    findings = emulator.run("copies", scenario, "--sanitize").findings
    assert any(each["kind"] == "race" and advice in each["message"] for each in findings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "kind", "label", "needs_sanitizer"),
    [
        ("source_beyond", "out-of-bounds", "copy", True),
        ("matrix_beyond", "out-of-bounds", "store", True),
        ("matrix_race", "race", "fill", True),
        ("not_shared", "illegal-address", "pointer", False),
        ("not_global", "illegal-address", "global", False),
        ("broken_promise", "misaligned", "promise", False),
        ("matrix_local", "illegal-address", "own", False),
        ("matrix_null", "illegal-address", "store", False),
        ("matrix_pitch", "misaligned", "load", False),
        ("lane_missing", "barrier", "load", False),
        ("numbered_too_few", "barrier", "numbered", False),
        ("staged_too_few", "barrier", "wait", False),
    ],
)
def test_a_mistake_is_found_at_its_line(emulator, scenario, kind, label, needs_sanitizer):
    for flags in [["--sanitize"]] if needs_sanitizer else [["--sanitize"], []]:
        first = emulator.run("copies", scenario, *flags).findings[0]
        assert (first["kind"], first["line"]) == (kind, emulator.line("copies", label))


@pytest.mark.slow
def test_a_barrier_must_be_initialized_first(emulator):
    assert "not initialized" in emulator.run("copies", "not_initialized").findings[0]["message"]
