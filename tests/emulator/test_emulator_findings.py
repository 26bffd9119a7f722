"""Wrong programs fail as on a GPU, or are caught where a GPU would hide the mistake."""

import platform
import signal
from typing import Any

import pytest


@pytest.mark.parametrize(
    ("scenario", "error"),
    [
        ("big_block", "cudaErrorInvalidConfiguration"),
        ("deep_block", "cudaErrorInvalidConfiguration"),
        ("empty_grid", "cudaErrorInvalidConfiguration"),
        ("tall_grid", "cudaErrorInvalidConfiguration"),
        ("beyond_bounds", "cudaErrorInvalidValue"),
        ("much_shared", "cudaErrorInvalidValue"),
        ("much_shared_together", "cudaErrorInvalidValue"),
        ("limit_of_another_kernel", "cudaErrorInvalidValue"),
    ],
)
def test_an_invalid_launch_fails_and_is_traced(emulator: Any, scenario: str, error: str) -> None:
    run = emulator.run("mistakes", scenario)
    assert (run.stdout, run.errors, run.findings) == (f"{error}\n", [error], [])


def test_a_misspelled_thread_order_is_refused(emulator: Any) -> None:
    run = emulator.run("mistakes", "just_beyond", order="backward")
    assert run.code == 2 and "VFUNC_THREAD_ORDER" in run.stderr and "'backward'" in run.stderr


def test_a_fault_sticks_until_a_reset_and_a_refused_launch_does_not(emulator: Any) -> None:
    run = emulator.run("mistakes", "stickiness")
    assert (run.code, run.stdout) == (0, "cudaSuccess\n")
    assert run.errors == ["cudaErrorInvalidConfiguration", "cudaErrorIllegalAddress"]


@pytest.mark.parametrize(
    ("scenario", "label", "error", "words"),
    [
        ("null_pointer", "poke", "cudaErrorIllegalAddress", "null"),
        ("far_beyond", "poke", "cudaErrorIllegalAddress", "allocation of 4 bytes"),
        ("host_pointer", "poke", "cudaErrorIllegalAddress", "host memory"),
        ("variable_as_argument", "poke", "cudaErrorIllegalAddress", "host memory"),
        ("after_free", "poke", "cudaErrorIllegalAddress", "freed"),
        ("assertion", "assertion", "cudaErrorAssert", "how != 0"),
        ("trap", "trap", "cudaErrorLaunchFailure", "trapped"),
        ("misaligned", "misaligned", "cudaErrorMisalignedAddress", "4 bytes"),
    ],
)
def test_a_fault_names_its_line(emulator: Any, scenario: str, label: str, error: str, words: str) -> None:
    run = emulator.run("mistakes", scenario)
    [finding] = run.findings
    assert (run.code, run.stdout, run.errors) == (0, f"{error}\n", [error])
    assert (finding["file"], finding["line"]) == ("mistakes.cu", emulator.line("mistakes", label))
    assert words in finding["message"]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="other processors do not trap")
def test_division_by_zero_is_a_report(emulator: Any) -> None:
    [finding] = emulator.run("mistakes", "division").findings
    assert (finding["kind"], finding["line"]) == ("arithmetic", emulator.line("mistakes", "division"))


def test_runaway_recursion_is_a_report(emulator: Any) -> None:
    [finding] = emulator.run("mistakes", "recursion").findings
    assert (finding["kernel"], finding["message"]) == ("fail", "the thread's stack overflowed")


@pytest.mark.parametrize(
    ("scenario", "flags", "words"),
    [
        ("host_reads_device", (), "host code touched device memory"),
        ("host_copies_device", (), "host code touched device memory"),
        ("host_reads_freed", (), "memory that was freed"),
        ("no_wait_for_kernel", ("--sanitize",), "may still be writing"),
        ("no_wait_for_copy", ("--sanitize",), "may still be writing"),
        ("host_writes_variable", ("--sanitize",), "host code wrote the device variable `values`"),
        ("host_reads_variable", ("--sanitize",), "host code read the device variable `result`"),
    ],
)
def test_host_code_that_uses_the_devices_memory(emulator: Any, scenario: str, flags: Any, words: str) -> None:
    run = emulator.run("mistakes", scenario, *flags)
    [finding] = run.findings
    assert (finding["kind"], finding["line"]) == ("host-access", emulator.line("mistakes", scenario))
    assert words in finding["message"] and run.stdout.endswith("cudaErrorIllegalAddress\n")


def test_host_code_has_its_own_copy_of_a_device_variable(emulator: Any) -> None:
    assert emulator.run("mistakes", "host_reads_variable").stdout == "0 cudaSuccess\n"
    [finding] = emulator.run("mistakes", "host_writes_variable").findings
    assert "wrote the device variable `values`" in finding["message"]


def test_the_sanitizer_finds_a_host_pointer_in_a_struct(emulator: Any) -> None:
    [finding] = emulator.run("mistakes", "host_pointer_in_a_struct", "--sanitize").findings
    assert finding["line"] == emulator.line("mistakes", "member") and "host memory" in finding["message"]


def test_a_local_that_was_never_set_is_not_zero(emulator: Any) -> None:
    assert emulator.run("mistakes", "unset_local").stdout.startswith("wrong")


def test_any_other_fault_of_host_code_is_still_a_signal(emulator: Any) -> None:
    run = emulator.run("mistakes", "host_crashes")
    assert (run.code, run.findings) == (-signal.SIGSEGV, [])


@pytest.mark.skipif(platform.machine() != "x86_64", reason="what the shift gives depends on the processor")
def test_an_empty_mask_names_its_likely_cause(emulator: Any) -> None:
    [finding] = emulator.run("mistakes", "whole_shift").findings
    assert "(1u << n) - 1 with n = 32" in finding["message"]


def test_a_small_overrun_passes_without_the_sanitizer_as_on_a_gpu(emulator: Any) -> None:
    assert emulator.run("mistakes", "just_beyond").stdout == "cudaSuccess\n"


def test_a_write_past_shared_memory_is_caught_without_the_sanitizer(emulator: Any) -> None:
    [finding] = emulator.run("mistakes", "dynamic_shared").findings
    assert "offset 28 of dynamic shared array `dynamic`" in finding["message"]


@pytest.mark.parametrize(
    ("scenario", "label", "block", "thread", "words"),
    [
        ("just_beyond", "poke", 1, [3, 2, 0], "write of 4 bytes at offset 40 of a global allocation of 40"),
        ("just_before", "poke", 1, [0, 2, 0], "4 bytes before a global allocation"),
        (
            "static_shared",
            "static_shared",
            0,
            [7, 0, 0],
            "read of 4 bytes at offset 32 of shared array `first`",
        ),
        ("dynamic_shared", "dynamic_shared", 0, [7, 0, 0], "dynamic shared array `dynamic` of 28 bytes"),
        ("constant", "constant", 0, [4, 0, 0], "`weights` of 16 bytes"),
        ("fixed", "fixed", 0, [3, 0, 0], "`fixed` of 12 bytes"),
        ("atomic", "atomic", 0, [7, 0, 0], "offset 32"),
        ("vector", "vector", 0, [7, 0, 0], "of a global allocation of 120 bytes"),
        ("everywhere", "atomic", 0, [0, 0, 0], "offset 4"),
    ],
)
def test_the_sanitizer_names_line_block_and_thread_once(
    emulator: Any, scenario: str, label: str, block: int, thread: list[int], words: str
) -> None:
    run = emulator.run("mistakes", scenario, "--sanitize")
    [finding] = run.findings
    line = emulator.line("mistakes", label)
    assert (finding["kind"], finding["file"], finding["line"]) == ("out-of-bounds", "mistakes.cu", line)
    assert (finding["block"], finding["thread"]) == ([block, 0, 0], thread)
    assert words in finding["message"]
    assert f"mistakes.cu:{line}: out-of-bounds" in run.stderr


@pytest.mark.parametrize(
    "scenario", ["skipped", "two_barriers", "absent_lanes", "outside_mask", "ordinary_launch", "absent_block"]
)
def test_a_barrier_that_threads_miss_is_a_report_not_a_hang(emulator: Any, scenario: str) -> None:
    run = emulator.run("mistakes", scenario)
    [finding] = run.findings
    assert (finding["kind"], finding["kernel"]) == ("barrier", "diverge")
    assert (finding["file"], finding["line"]) == ("mistakes.cu", emulator.line("mistakes", scenario))
    assert run.errors == ["cudaErrorLaunchFailure"]


@pytest.mark.parametrize("scenario", ["left_neighbour", "right_neighbour", "broadcast", "collect"])
def test_the_default_order_exposes_a_missing_barrier(emulator: Any, scenario: str) -> None:
    assert emulator.run("mistakes", scenario).stdout.startswith("wrong")


def test_forward_and_reverse_are_opposite_orders(emulator: Any) -> None:
    assert emulator.run("mistakes", "left_neighbour", order="forward").stdout.startswith("lucky")
    assert emulator.run("mistakes", "right_neighbour", order="reverse").stdout.startswith("lucky")
    assert emulator.run("mistakes", "left_neighbour", order="reverse").stdout.startswith("wrong")


@pytest.mark.parametrize("scenario", ["specialized", "guarded"])
def test_only_the_sanitizer_minds_barriers_that_a_gpu_lets_pass(emulator: Any, scenario: str) -> None:
    assert emulator.run("mistakes", scenario).stdout == "cudaSuccess\n"
    [finding] = emulator.run("mistakes", scenario, "--sanitize").findings
    assert (finding["kind"], finding["line"]) == ("barrier", emulator.line("mistakes", scenario))
