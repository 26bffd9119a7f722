"""With `reference_on = "gpu"`, torch must draw sound inputs and judge exactly as numpy does."""

import numpy as np
import pytest

from vfunc_tasks.model.dtypes import DTYPES
from vfunc_tasks.runtime.arrays import numpy_type, to_torch
from vfunc_tasks.runtime.compare import Expectation

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("tensors")]
REAL = [name for name in DTYPES if not name.startswith("c")]  # a complex buffer comes as its parts


@pytest.fixture(scope="module")
def make():
    pytest.importorskip("torch")
    from vfunc_tasks.runtime.pytorch.tensors import Tensors

    return Tensors


@pytest.fixture
def tensors(make, on):
    return make("cpu" if on == "cpu" else "cuda")


def buffer(dtype, count, fill=None, rtol=None, atol=None):
    sizes = {"shape": [count], "strides": [1], "bytes": count * DTYPES[dtype].size}
    return {"name": "y", "dtype": dtype, "fill": fill, "rtol": rtol, "atol": atol, **sizes}


def drawn(tensors, dtype, fill, count=200_000, seed=0, input_set=0):
    return tensors.to_numpy(tensors.draw(buffer(dtype, count, fill), seed, input_set))


def test_the_words_are_those_of_splitmix64(tensors):
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423, 4593380528125082431]
    assert tensors.to_numpy(tensors._words(1234567, slice(0, 4))).view(np.uint64).tolist() == published


@pytest.mark.parametrize("dtype", REAL)
def test_a_seed_gives_the_same_bytes_on_any_device_and_in_any_chunks(tensors, make, dtype):
    other = make("cpu")
    other.chunk = 1001
    reals = [["normal", 1, 3], ["uniform", -2, 5]] if dtype[0] != "u" else [["uniform", 2, 50]]
    for fill in (*reals, ["integers", 0, 2], ["zeros"]):
        assert drawn(tensors, dtype, fill, 9000).tobytes() == drawn(other, dtype, fill, 9000).tobytes()
    draws = [drawn(tensors, dtype, ["integers", 0, 2], 200, *key) for key in ((0, 0), (0, 1), (1, 0))]
    assert len({each.tobytes() for each in draws}) == 3


@pytest.mark.parametrize("dtype", ["f32", "f64"])
def test_real_values_follow_their_distributions(tensors, dtype):
    normal = (drawn(tensors, dtype, ["normal", 5, 2]) - 5) / 2
    assert [normal.mean(), normal.std(), (normal**4).mean()] == pytest.approx([0, 1, 3], abs=0.01, rel=0.02)
    assert 4 < abs(normal).max() < 6 and abs(np.corrcoef(normal[1:], normal[:-1])[0, 1]) < 0.01
    uniform = drawn(tensors, dtype, ["uniform", 0, 1])
    assert 0 <= uniform.min() < 1e-4 and 1 - 1e-4 < uniform.max() < 1
    assert np.histogram(uniform, 10)[0] == pytest.approx(20_000, rel=0.03)
    assert min(len(np.unique(each)) for each in (normal, uniform)) > 190_000


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        ("i8", -128, 128),
        ("u16", 0, 65536),
        ("u32", 0, 2**32),
        ("i64", -(2**63), 2**63),
        ("u64", 5, 2**64 - 1),
    ],
)
def test_integers_cover_their_range(tensors, dtype, low, high):
    values = drawn(tensors, dtype, ["integers", low, high])
    margin = (high - low) // 1000
    assert low <= int(values.min()) <= low + margin and high - 1 - margin <= int(values.max()) < high


@pytest.mark.parametrize("dtype", REAL)
def test_verdicts_and_messages_are_those_of_numpy(tensors, dtype):
    rng, kind, said = np.random.default_rng(0), numpy_type(dtype), set()
    tensors.chunk = 700
    for rtol, atol in ((None, None), (0, 0), (0.5, 500)):
        for count in (0, 1, 2000):
            right = rng.integers(0, 2 if dtype == "bool" else 90, count).astype(kind)
            outputs = [right, np.zeros_like(right), np.roll(right, 1), right.copy(), right.copy()]
            outputs[-2][count // 2 :].view(np.uint8)[:] = 0xFF if dtype != "bool" else 1
            outputs[-1].view(np.uint8)[:] = 0x7B if dtype != "bool" else 1
            for expected in (right, right.astype(np.float64)):
                spec = buffer(dtype, count, rtol=rtol, atol=atol)
                ours, numpys = Expectation(spec, to_torch(expected), tensors), Expectation(spec, expected)
                assert ours.warning(ours) == numpys.warning(numpys)
                for output, poison in zip(outputs, [0xFF, 0xFF, 0xFF, 0xFF, 0x7B], strict=True):
                    said.add(complaint := numpys.complaint(output, poison))
                    assert ours.complaint(to_torch(output).to(tensors.device), poison) == complaint
    assert "" in said and any("elements of `y` differ" in each for each in said)
