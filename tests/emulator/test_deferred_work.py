"""Graphs, textures and launches from the device: their mistakes, and what of them needs a GPU."""

import pytest

pytestmark = pytest.mark.slow


def run(emulator, scenario, order=""):
    return emulator.run("deferred", scenario, order=order)


@pytest.mark.parametrize(
    "scenario", ["other_casts", "clocks", "launch_bounds", "cache_hints", "rounding", "child_copy"]
)
def test_right_programs_run(emulator, scenario):
    done = run(emulator, scenario)
    assert (done.stdout, done.stderr) == ("cudaSuccess\n", "")


def test_nodes_without_an_edge_run_in_both_orders(emulator):
    answers = [run(emulator, "missing_edge", order).stdout for order in ("forward", "reverse")]
    assert answers == ["12 cudaSuccess\n", "21 cudaSuccess\n"]


@pytest.mark.parametrize(
    ("scenario", "label", "words"),
    [
        ("copy_of_freed_memory", "copy_of_freed_memory", "a copy in this graph reaches memory that is freed"),
        ("destroyed_texture", "look_up", "destroyed"),
        ("freed_array", "look_up", "the memory of this texture was freed"),
        ("beyond_surface", "store", "byte 16 of row 0"),
        ("surface_index_in_elements", "store", "must count bytes"),
        ("shared_memory_to_child", "append", "shared memory of the kernel that launched it"),
    ],
)
def test_a_mistake_names_its_line(emulator, scenario, label, words):
    done = run(emulator, scenario)
    [finding] = done.findings
    assert (finding["file"], finding["line"]) == ("deferred.cu", emulator.line("deferred", label))
    assert words in finding["message"] and done.stdout.startswith("cudaError")


@pytest.mark.parametrize(
    ("scenario", "label", "words"),
    [
        ("captured_parameters", "captured_parameters", "the parameters of a kernel node that was captured"),
        ("lookup_of_another_kind", "look_up", "a texture or surface function that is for another kind"),
        ("too_many_children", "launch_each", "more than 40 launches from the device"),
    ],
)
def test_what_shows_only_in_a_run_is_skipped_at_its_line(emulator, scenario, label, words):
    done = run(emulator, scenario)
    assert (done.stdout, done.findings) == ("", [])
    assert done.stderr.startswith(f"needs a GPU: {words}")
    assert done.stderr.endswith(f"(deferred.cu:{emulator.line('deferred', label)})\n")
