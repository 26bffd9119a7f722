"""Inline PTX, tensor cores and asynchronous copies, under emulation and, where there is one, on a GPU."""

import subprocess

import pytest
from support import ROOT

from vfunc_tasks.emulator.ptx import headers_for, translate_asm
from vfunc_tasks.emulator.tokens import render, tokenize
from vfunc_tasks.toolchain import emulated_link

PROGRAMS = ROOT / "tests/emulator/programs"
RIGHT = ["pipelined", "padded", "grouped", "numbered", "staged", "in_bulk", "square"]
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


@pytest.mark.gpu
def test_they_pass_on_a_gpu_too(tmp_path):
    program = tmp_path / "copies"
    subprocess.run(["nvcc", "-arch=sm_90", PROGRAMS / "copies.cu", "-o", program], check=True)
    for scenario in RIGHT:
        assert subprocess.check_output([program, scenario], text=True) == "right\ncudaSuccess\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("scenario", "advice"),
    [
        ("no_wait", NOT_WAITED),
        ("no_commit", NOT_WAITED),
        ("barrier_before_wait", NOT_WAITED),
        ("group_waits_too_little", NOT_WAITED),
        ("arrives_before_copy", NOT_WAITED),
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
