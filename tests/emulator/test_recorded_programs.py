"""Graphs, textures and launches from the device: each program in `recorded/` prints what it did on an H200."""

import subprocess
from pathlib import Path

import pytest

RECORDED = Path(__file__).parent / "recorded"
NAMES = sorted(path.stem for path in RECORDED.glob("*.cu"))


def recording(name):
    return (RECORDED / f"{name}.txt").read_text().splitlines()


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_the_emulator_prints_the_recording(emulator, name):
    program = emulator.build(f"../recorded/{name}")
    for order in ("forward", "reverse"):
        run = emulator.execute(program, order=order)
        assert (run.stdout.splitlines(), run.findings) == (recording(name), [])


@pytest.mark.gpu
@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_gpu_prints_the_recording(tmp_path, name):
    if "release 13.0" not in subprocess.check_output(["nvcc", "--version"], text=True):
        pytest.skip("the recording is of CUDA 13.0")
    nvcc = ["nvcc", "-w", "-arch=native", "-rdc=true", RECORDED / f"{name}.cu", "-o", tmp_path / name]
    subprocess.run(nvcc, check=True)
    assert subprocess.check_output([tmp_path / name], text=True).splitlines() == recording(name)
