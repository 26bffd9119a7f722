"""What cc.py says about sources: their mistakes, and the files it read."""

from pathlib import Path
from typing import Any

import pytest

from vfunc_tasks.plan import flags


def compile_text(emulator: Any, folder: Path, text: str, *flags: str) -> Any:
    """Compile `text` as the second line onwards of a user's file, pre-included before a wrapper."""
    (folder / "kernels").mkdir(exist_ok=True)
    (folder / "kernels/a.cu").write_text(f"// line 1\n{text}\n")
    (folder / "wrapper.cpp").write_text("")
    return emulator.cc(
        folder, *flags, "-include", "kernels/a.cu", "-MF", "a.d", "-c", "wrapper.cpp", "-o", "a.o"
    )


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("__global__ void k() {\n  __shared__ int s[4];\n  s[0] = oops;\n}", 4, "oops"),
        ("__global__ void k(int) {}\nvoid f() {\n  k<<<1,\n 1>>>(0);\n  oops();\n}", 6, "oops"),
        ("__global__ void k(int*) {}\nvoid f() { k<<<1, 1>>>(1.5); }", 3, "error"),
        ("__global__ void k() { __syncthread(); }", 2, "__syncthread"),
        ("void f(void** p) { cudaMaloc(p, 4); }", 2, "cudaMaloc"),
        ("__global__ void k(__half* p) {}", 2, "__half"),
        ('#include "typo.cuh"', 2, "typo.cuh"),
        ("__global__ void k() {\n  if (true {\n  }\n}", 3, "never closed"),
        ("__global__ void k() {}\nvoid f() { k<<<1, 1>>(); }", 3, ">>>"),
        ("__global__ void k() { __shared__ int s = 0; }", 2, "initializer"),
        ("__global__ void k() { __shared__ float s[128][128]; }", 2, "too much shared data"),
    ],
)
def test_a_mistake_is_an_error_at_the_users_line(
    emulator: Any, tmp_path: Path, text: str, line: int, words: str
) -> None:
    result = compile_text(emulator, tmp_path, text)
    errors = [message for message in result.stderr.splitlines() if "error" in message]
    assert result.returncode == 1
    assert errors[0].startswith(f"kernels/a.cu:{line}:")
    assert words in result.stderr


def test_translation_does_not_move_the_column_of_an_error(emulator: Any, tmp_path: Path) -> None:
    text = "__global__ void k(int* p) { *p = oops; }"
    assert f"kernels/a.cu:2:{text.index('oops') + 1}: error" in compile_text(emulator, tmp_path, text).stderr


def test_the_depfile_lists_the_users_headers_and_the_emulators(emulator: Any, tmp_path: Path) -> None:
    (tmp_path / "include").mkdir()
    (tmp_path / "include/tile.cuh").write_text("static_assert(TILE == 8);\n")
    result = compile_text(
        emulator, tmp_path, "#include <tile.cuh>", "-Iinclude", "-DTILE=8", "-O3", "-std=c++17"
    )
    target, *files = (tmp_path / "a.d").read_text().split()
    assert (result.returncode, target) == (0, "a.o:")
    assert {"wrapper.cpp", "kernels/a.cu", "include/tile.cuh"} <= {name.removeprefix("./") for name in files}
    assert any(name.endswith("vfemu/warp.h") for name in files)


def test_the_users_macros_do_not_disturb_the_headers(emulator: Any, tmp_path: Path) -> None:
    text = "#define T 4\n#include <cuda_bf16.h>\n#include <cooperative_groups.h>\nU x = N;"
    defines = [f"-D{letter}=1" for letter in "ABCDEFGHIKLMNPRSVWX"]
    result = compile_text(emulator, tmp_path, text, *defines, "-DU=unsigned int")
    assert (result.returncode, result.stderr) == (0, "")


def test_the_architecture_reaches_the_source_and_the_device_properties(emulator: Any) -> None:
    assert emulator.execute(emulator.build("architecture", "-arch=sm_120a")).stdout == "1200 a 12.0 0\n"
    assert emulator.execute(emulator.build("architecture", "-arch=sm_86")).stdout == "860 - 8.6 0\n"
    result = emulator.cc(emulator.folder, "-arch=hopper", "-c", "a.cu", "-o", "a.o")
    assert result.returncode == 2 and "'hopper' is not an architecture" in result.stderr


@pytest.mark.parametrize("words", [["--default-stream", "per-thread"], ["-default-stream=per-thread"]])
def test_a_default_stream_for_each_thread_is_a_macro_as_under_nvcc(words: list[str]) -> None:
    assert flags.preprocessor_options([*words, "-DA"]) == ["-DA", "-DCUDA_API_PER_THREAD_DEFAULT_STREAM=1"]
    assert flags.preprocessor_options([*words, "--default-stream=legacy"]) == []
