"""A loaded kernel gives the right answer for whatever it is called with, or refuses the call by name."""

import copy
import inspect
import pickle
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

torch = pytest.importorskip("torch")
pytest.importorskip("triton")
pytestmark = [
    pytest.mark.slow,
    pytest.mark.xdist_group("operators"),
    pytest.mark.filterwarnings("ignore:.* only under emulation"),
]
close = torch.testing.assert_close


def inputs(device, m=5, n=7, **options):
    return torch.randn(m, n, device=device, **options), torch.randn(n, device=device, **options)


@pytest.mark.parametrize(
    "kernel", ["cuda", "triton", "returns", "ignores_output", "keeps_output", "python_setup"]
)
def test_sizes_come_from_the_tensors_and_each_call_has_its_own_output(load, device, kernel):
    scale = load("scale", kernel)
    calls = [(*inputs(device, m), alpha) for m, alpha in [(5, 2.0), (5, 2.0), (40, 3), (5, -1.5), (0, 1.0)]]
    for y, (x, w, alpha) in zip([scale(*call) for call in calls], calls, strict=True):
        close(y, alpha * x * w)
        assert y.is_contiguous()


def test_arguments_go_by_position_or_name(load, device):
    scale, (x, w) = load("scale"), inputs(device)
    assert str(inspect.signature(scale)) == "(x, w, alpha)"
    close(scale(x, alpha=3.0, w=w), 3 * x * w)
    with pytest.raises(TypeError, match=r"scale\(x, w, alpha\): missing a required argument: 'alpha'"):
        scale(x, w)


def test_any_strides_are_read_correctly(load, device):
    scale, (x, w) = load("scale"), inputs(device, 6, 6)
    negated = torch.complex(x, x).conj().imag
    for view in (
        x,
        x.t(),
        x[1:],
        x[::2],
        x[:1].expand(6, 6),
        negated,
        torch._neg_view(x),
        torch.nn.Parameter(x),
    ):
        close(scale(view, w, 1.0), view * w)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (lambda x, w: (x, w[1:], 1.0), ValueError, r"`w` must have the shape \[7\], not \[6\], as n = 7"),
        (lambda x, w: (x[0], w, 1.0), ValueError, "`x` must have 2 dimensions"),
        (lambda x, w: (x, w.double(), 1.0), TypeError, "`w` must be torch.float32, not torch.float64"),
        (lambda x, w: (x, w.to("meta"), 1.0), ValueError, "`w` is on meta, but `x` is on"),
        (lambda x, w: (x, w.tolist(), 1.0), TypeError, "`w` must be a tensor, not list"),
        (lambda x, w: (x, w, "1"), TypeError, "`alpha` must be a real number, not str"),
        (lambda x, w: (x, w, w[0]), TypeError, "`alpha` must be a real number, not Tensor"),
        (lambda x, w: (x.to_sparse(), w, 1.0), TypeError, "`x` must be a dense tensor"),
    ],
)
def test_a_wrong_argument_is_refused_by_name(load, device, change, error, message):
    scale, (x, w) = load("scale"), inputs(device)
    scale(x, w, 1.0)
    with pytest.raises(error, match=f"scale: {message}"):
        scale(*change(x, w))


@pytest.mark.gpu
def test_tensors_on_two_devices_are_refused(load):
    x, w = inputs("cuda")
    with pytest.raises(ValueError, match="`w` is on cpu, but `x` is on cuda:0"):
        load("scale")(x, w.cpu(), 1.0)


def expected_pairs(x, bias):
    y = (x[::2] - x[1::2]).sum(1) + bias
    return y, y[[min(end, len(y) - 1) for end in range(31, len(y) + 31, 32)]]


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_type_chooses_the_build_and_sizes_are_solved_and_computed(load, device, dtype):
    pairs, memory = load("pairs"), torch.randn(601, dtype=dtype, device=device)
    assert str(inspect.signature(pairs)) == "(x, bias)"
    column_major, misaligned = memory[:600].view(3, 200).t(), memory[1:].view(3, 200).t()
    for x in (column_major, misaligned, memory[:600].view(200, 3)):
        close(pairs(x, 0.5), expected_pairs(x, 0.5))


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ((7, 3), r"`x` must have the shape \[6, 3\], not \[7, 3\]"),
        ((2002, 3), "kernel pairs requires n <= 1000, but here n = 1001"),
        ((8, 2), "kernel pairs is not passed `d`, so it runs only with d = 3, but here d = 2"),
    ],
)
def test_a_size_that_the_kernel_cannot_handle_is_refused(load, device, shape, message):
    with pytest.raises(ValueError, match=message):
        load("pairs")(torch.zeros(shape, device=device), 0.0)


def test_complex_numbers_and_a_structs_fields_are_plain_arguments(load, device):
    rotate, x = load("rotate"), torch.randn(70, dtype=torch.complex64, device=device)
    for view, by in [(x, 1j), (x.conj(), 2 - 3j), (x, 2.0)]:
        close(rotate(view, by), view * by)


@pytest.mark.gpu
def test_clusters_and_large_shared_memory(load):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("the kernel is for sm_90")
    for n in (40, 2, 40):
        x = torch.arange(n, dtype=torch.int32, device="cuda")
        assert torch.equal(load("swap")(x), x ^ 1)


def test_an_inout_buffer_is_changed_in_place(load, device):
    add, numbers = load("add"), torch.arange(200, dtype=torch.int32, device=device)
    for x, y in [
        (slice(100), slice(100, None)),
        (slice(100), slice(None, None, 2)),
        (slice(199), slice(1, None)),
    ]:
        memory, expected = numbers.clone(), numbers.clone()
        expected[y] += numbers[x]
        assert add(memory[x], memory[y]) is None
        assert torch.equal(memory, expected) and memory._version > 0
    torch.library.opcheck(add, (numbers, numbers.clone()))


def test_a_setup_that_keeps_addresses_and_fixed_values_stays_right(load, device):
    shift, by = load("shift"), torch.tensor(1, dtype=torch.int32, device=device)
    for n, amount in [(10, 1), (10, 1), (20, 1), (10, 5), (20, 5)]:
        by.data.fill_(amount)  # its version stays the same
        x = torch.randint(100, (n,), dtype=torch.int32, device=device)
        assert torch.equal(shift(x, by), x + amount)


@pytest.mark.parametrize("kernel", ["cuda", "triton"])
def test_it_passes_opcheck_and_has_the_right_gradients(load, device, kernel):
    scale, (x, w) = load("scale", kernel), inputs(device, requires_grad=True)
    torch.library.opcheck(scale, (x, w, 2.0))
    for loss in (torch.sum, lambda y: y.t().sin().sum()):  # the first gives a gradient with strides of 0
        close(
            torch.autograd.grad(loss(scale(x, w, 2.0)), (x, w)), torch.autograd.grad(loss(2 * x * w), (x, w))
        )


def test_without_a_backward_there_is_an_error_and_no_wrong_gradient(load, device):
    x = torch.randn(8, 3, device=device, requires_grad=True)
    with pytest.raises(RuntimeError, match="no autograd formula"):
        load("pairs")(x, 0.0)[0].sum().backward()


@pytest.mark.parametrize("kernel", ["cuda", "triton"])
def test_it_compiles_as_one_graph_for_any_size(load, device, kernel):
    scale = load("scale", kernel)
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"  # Inductor takes a minute on a CPU
    compiled = torch.compile(
        lambda x, w: scale(x.t() + 1, w, alpha=2.0).cos(), fullgraph=True, dynamic=True, backend=backend
    )
    for size, stance in [(6, "default"), (9, "fail_on_recompile")]:
        x, w = inputs(device, size, size, requires_grad=True)
        with torch.compiler.set_stance(stance):
            y, expected = compiled(x, w), (2 * (x.t() + 1) * w).cos()
        close(y, expected)
        close(torch.autograd.grad(y.sum(), (x, w)), torch.autograd.grad(expected.sum(), (x, w)))


def test_tracing_sees_the_operator(load, device):
    from torch.fx.experimental.proxy_tensor import make_fx

    scale, (x, w) = load("scale"), inputs(device)
    scale(x, w, 2.0)
    close(make_fx(lambda x, w: scale(x, w, 2.0))(x, w)(x + 1, w), 2 * (x + 1) * w)
    assert scale(x.to("meta"), w.to("meta"), 2.0).shape == x.shape


def test_a_model_that_holds_it_can_be_copied(load):
    scale = load("scale")
    assert copy.deepcopy(scale) is scale and pickle.loads(pickle.dumps(scale)) is scale


def test_threads_do_not_share_arguments(load, device):
    scale, calls = load("scale"), [(*inputs(device), float(alpha)) for alpha in range(64)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda call: scale(*call), calls))
    close(results, [alpha * x * w for x, w, alpha in calls])


def test_a_python_kernel_leaves_the_programs_modules_and_torch_alone(load, device):
    before = sys.modules["support"], list(sys.path)
    load("scale", "triton")(*inputs(device), 1.0)
    assert (sys.modules["support"], sys.path) == before and not torch.zeros(1).is_cuda
