"""examples/torch, as its how-to page uses it."""

import re
import subprocess
import sys

import pytest

pytest.importorskip("torch")
pytest.importorskip("triton")
pytestmark = pytest.mark.slow


def test_the_model_trains_to_the_same_loss_and_the_kernels_make_a_wheel(example):
    lab = example("torch")
    done = subprocess.run(
        [sys.executable, "train.py"], cwd=lab.root, env=lab.env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    losses = {
        name: (float(a), float(b)) for name, a, b in re.findall(r"(\w+) +loss (\S+) -> (\S+)", done.stdout)
    }
    assert list(losses) == ["eager", "cuda", "triton"] and losses["eager"][1] < losses["eager"][0] / 10
    assert losses["cuda"] == pytest.approx(losses["eager"], rel=0.01) == losses["triton"]
    [wheel] = lab.ok("export", "wheel").document["paths"]
    assert wheel.startswith("build/wheels/swiglu-") and (lab.root / wheel).is_file()


def test_the_autograd_function_passes_in_both_directions(example):
    assert [result["status"] for result in example("torch").ok("test", "-k", "function").results] == [
        "passed"
    ] * 2


@pytest.mark.gpu
def test_every_kernel_is_timed_beside_eager_torch(example):
    results = example("torch").ok("bench").results
    assert len(results) == 14 and all("speed_vs_baseline" in result for result in results)
