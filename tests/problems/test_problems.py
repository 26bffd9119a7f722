"""Small problems of our own in each of the four public formats."""

import ast
import json
from importlib.util import find_spec

import pytest
from support.plans import plan_of
from support.tuning import TuningLab

from vfunc_tasks.plan.context import Context, Overrides
from vfunc_tasks.plan.formats.kernelbench import sizes

CONTEXT = Context("build", "", None, ["sm_80"], "nvcc 13.0", 13, [], [], {}, [])
needs_torch = pytest.mark.skipif(not find_spec("torch"), reason="needs torch")

BASE = """
class ChallengeBase:
    def __init__(self, device="cuda"): self.device = device
class RandTensor:
    def __init__(self, shape, low=0.0, high=1.0, dtype="float32"):
        self.shape, self.low, self.high, self.dtype = tuple(shape), low, high, dtype
"""
CHALLENGE = """
import ctypes, pathlib, torch
from core.challenge_base import ChallengeBase, RandTensor
class Challenge(ChallengeBase):
    atol = rtol = 1e-3
    def reference_impl(self, x, total, halves, N):
        total.copy_(x.sum())
        halves.copy_(x / 2)
    def get_solve_signature(self):
        floats = ctypes.POINTER(ctypes.c_float)
        return {"x": (floats, "in"), "total": (floats, "out"), "halves": (floats, "out"), "N": (ctypes.c_size_t, "in")}
    def test_of(self, x, N):
        return {"x": x, "total": torch.zeros(1, device=self.device), "halves": torch.empty(N, device=self.device), "N": N}
    def generate_example_test(self): return self.test_of(torch.tensor([1.0, 2.0], device=self.device), 2)
    def generate_functional_test(self): return [self.test_of(torch.rand(300, device=self.device), 300)]
    def generate_performance_test(self):
        N = 5000000
        return self.test_of(RandTensor([N]), N)
"""
SOLVE = """
__global__ void k(const float* x, float* total, float* halves, int N) {
  int i = blockIdx.x * 256 + threadIdx.x;
  if (i < N) { atomicAdd(total, x[i]); halves[i] = x[i] / 2; }
}
extern "C" void solve(const float* x, float* total, float* halves, int N) {
  k<<<(N + 255) / 256, 256>>>(x, total, halves, N);
}
"""
LEETGPU = {
    "site/core/challenge_base.py": BASE,
    "site/easy/1_sum/challenge.py": CHALLENGE,
    "site/easy/1_sum/starter/starter.cu": SOLVE,
}
TASK = """
files:
  - {"name": "submission.py", "source": "@SUBMISSION@"}
  - {"name": "utils.py", "source": "../tools.py"}
  - {"name": "reference.py", "source": "reference.py"}
ranking_by: "geom"
tests:
  - {"sizes": [3, 50], "seed": 7}
benchmarks:
  - {"sizes": [30, 50], "seed": 7}
  - {"sizes": [300, 50], "seed": 7}
"""
TASK_REFERENCE = """
import torch
from utils import TOLERANCE
def generate_input(sizes, seed):
    generator = torch.Generator(device="cuda").manual_seed(seed)
    return torch.rand(sizes, device="cuda", generator=generator), torch.empty(sizes, device="cuda")
def ref_kernel(data): return data[0].double() / 100
def check_implementation(data, output):
    return bool((output - ref_kernel(data)).abs().max() < TOLERANCE), "too far"
"""
ON_A_SIDE_STREAM = """
import torch
side = torch.cuda.Stream()
def custom_kernel(data):
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        torch.cuda._sleep(1_000_000)
        torch.div(data[0], 100, out=data[1])
    %s
    return data[1]
"""
GPU_MODE = {"set/t/task.yml": TASK, "set/t/reference.py": TASK_REFERENCE, "set/tools.py": "TOLERANCE = 0.1"}
MODEL = """
import torch
import torch.nn as nn
class Model(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.linear = nn.Linear(features, 4)
    def forward(self, x): return self.linear(x).relu()
batch = 1024 * 16
features = width = 512
shape = (batch, features)
def get_inputs(): return [torch.rand(*shape)]
def get_init_inputs(): return [features]
"""
MODEL_NEW = """
class ModelNew(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.own = nn.Linear(features, 4)
    def forward(self, x):
        assert x.shape == shape
        return (x @ self.own.weight.T + self.own.bias).clamp(min=0)
"""
DEFINITION = {
    "axes": {
        "rows": {"type": "var"},
        "half": {"type": "const", "value": 100},
        "columns": {"type": "expr", "expression": "2 * half"},
    },
    "inputs": {
        "x": {"shape": ["rows", "columns"], "dtype": "float32"},
        "norm_weight": {"shape": ["columns"], "dtype": "float32"},
        "eps": {"shape": None, "dtype": "float32"},
    },
    "outputs": {"y": {"shape": ["rows", "columns"], "dtype": "float32"}},
    "reference": "def run(x, w, eps):\n    assert w.eq(1).all()\n    return x * w + eps",
}
WORKLOAD = {"axes": {"rows": 5}, "inputs": {"x": {"type": "random"}, "eps": {"type": "scalar", "value": 0.5}}}
SOL = {"p/definition.json": json.dumps(DEFINITION), "p/workload.jsonl": json.dumps(WORKLOAD) + "\n"}


def write(lab, files):
    for name, text in files.items():
        lab.write(name, text)


def sol_with(old, new):
    return {name: text.replace(old, new) for name, text in SOL.items()}


def packed(text, path="kernel.py", **spec):
    sources = [{"path": path, "content": text}]
    return json.dumps({"spec": {"entry_point": f"{path}::run", **spec}, "sources": sources})


def verdicts(lab, on, problem, solutions, *options, command="test"):
    """By solution: the first message, or else the status."""
    write(lab, solutions)
    run = lab.vfunc(command, *solutions, "--problem", problem, "--on", on, *options)
    assert run.results, run.stderr
    found = {}
    for result in sorted(run.results, key=lambda each: each["status"] != "passed"):
        found[result["kernel"]] = result.get("message", result["status"])
    return found


@needs_torch
@pytest.mark.slow
def test_leetgpu(lab, on):
    write(lab, LEETGPU)
    solutions = {
        "right.cu": SOLVE,
        "short.cu": SOLVE.replace("halves[i] = ", "if (i < 299) halves[i] = "),
        "scribbles.cu": SOLVE.replace("x[i] / 2;", "x[i] / 2; const_cast<float*>(x)[i] = 0;"),
        "returns.py": "def solve(a, b, c, n): return a.sum()[None], a / 2",
        "python.py": "def solve(a, b, c, n):\n    b += a.sum()\n    c.copy_(a * 0.5001)",
    }
    found = verdicts(lab, on, "site/easy/1_sum", solutions)
    assert found["right"] == found["python"] == "passed"
    assert "which LeetGPU ignores" in found["returns"]
    assert "halves[299]: got nothing" in found["short"]
    assert found["scribbles"] == "changed its input `x`; its answer is right, so LeetGPU would pass it"
    assert not list(lab.root.rglob("__pycache__"))
    right = ["right.cu", "--problem", "site/easy/1_sum/challenge.py", "--on", on]
    assert [each["cached"] for each in lab.ok("test", *right).results] == [True, True]
    large = lab.vfunc("test", *right, "--case", "test=performance").result
    lab.write("not_77.cu", SOLVE.replace("  k<<<", "  if (N != 77) k<<<"))
    resized = lab.vfunc("test", "not_77.cu", *right[1:], "--param", "N=77").result
    assert (resized["status"], resized["case"]) == ("wrong", {"test": "performance", "N": 77})
    assert "`halves` was never written (it does not start as zeros)" in resized["message"]
    if on == "cpu":
        assert large["status"] == "skipped" and "--param N=32" in large["message"]
        assert lab.ok("sanitize", *right, "--case", "test=performance", "--param", "N=32").results
    else:
        assert "median_us" in lab.ok("bench", *right, "--param", "N=10000").result


@needs_torch
@pytest.mark.slow
def test_a_solution_is_tuned_without_a_manifest(tmp_path, shared_cache, on):
    lab = TuningLab(tmp_path / "project", shared_cache, made_up=on == "cpu")
    wait = "for (auto start = clock64(); clock64() - start < 100 * US;) {} if (i < N && US != FAULTY)"
    write(lab, LEETGPU | {"add.cu": SOLVE.replace("if (i < N)", wait)})
    tune = ["tune", "add.cu", "--problem", "site/easy/1_sum", "--param", "N=64"]
    assert "-DBLOCK=128 -DBLOCK=256" in lab.vfunc(*tune, "--flags=-DUS=1").document["error"]["help"]
    winner = lab.ok(*tune, "--flags", "-DUS=400 -DFAULTY=50 -DUS=50 -DUS=100").result
    assert (winner["kernel"], winner["search"]["counts"]["wrong"]) == ("add[US=100]", 1)
    assert not lab.winners


@needs_torch
@pytest.mark.slow
def test_gpu_mode(lab, on):
    write(lab, GPU_MODE | {"utils.py": "raise SystemExit('not this one')"})
    solutions = {
        "rough.py": "import utils\ndef custom_kernel(data): return data[1].copy_(data[0] / 100 + 0.05)",
        "far.py": "def custom_kernel(data): return data[0]",
        "zeros.py": "def custom_kernel(data): return 0 * data[0]",
        "in_place.py": "def custom_kernel(data): return data[0].div_(100)",
        "adds.py": "def custom_kernel(data): return data[1].add_(data[0] / 100)",
    }
    found = verdicts(lab, on, "set/t", solutions)
    assert (found["rough"], found["far"]) == ("passed", "too far")
    assert found["adds"].endswith("though on GPU MODE that may pass by chance")
    assert found["zeros"].endswith("though the tolerance lets zeros pass; GPU MODE would pass it")
    assert found["in_place"].endswith("its answer is right, so GPU MODE would pass it")
    lab.write("set/tools.py", "TOLERANCE = 0.01")
    assert lab.vfunc("test", "rough.py", "--problem", "set/t", "--on", on).result["status"] == "wrong"
    if on != "cpu":
        lab.write("exact.py", "def custom_kernel(data): return data[0] / 100")
        small, large = lab.ok("bench", "exact.py", "--problem", "set/t").results
        assert "geometric mean of its 2 benchmarks" in large["notes"][-1]
        assert "geometric" not in str(small.get("notes"))
        assert "side stream" not in str(large["notes"])
        write(lab, {"joined.py": ON_A_SIDE_STREAM % "torch.cuda.current_stream().wait_stream(side)"})
        write(lab, {"left.py": ON_A_SIDE_STREAM % ""})
        found = lab.ok("bench", "joined.py", "left.py", "--problem", "set/t").results
        assert all(each["median_us"] > 400 for each in found)
        assert {each["kernel"] for each in found if "would miss it" in str(each.get("notes"))} == {"left"}


@needs_torch
@pytest.mark.slow
def test_kernelbench(lab, on):
    lab.write("1_Linear.py", MODEL)
    solutions = {"right.py": MODEL_NEW, "no_bias.py": MODEL_NEW.replace(" + self.own.bias", "")}
    found = verdicts(lab, on, "1_Linear.py", solutions, "--param", "batch=8")
    assert found["right"] == "passed" and "(rtol 0.0001, atol 0.0001)" in found["no_bias"]
    full = lab.vfunc("test" if on == "cpu" else "bench", "right.py", "--problem", "1_Linear.py", "--on", on)
    if on == "cpu":
        assert (
            "too large to emulate" in full.result["message"] and "--param batch=32" in full.result["message"]
        )
    else:
        assert "speed-up over eager torch" in full.by_kernel["right"]["notes"][-1]


@needs_torch
@pytest.mark.slow
def test_sol_execbench(lab, on):
    write(lab, SOL)
    sources = [
        {
            "path": "kernel.py",
            "content": "from parts import add\ndef fill(x, w, eps, y): y.add_(add(x, eps))",
        },
        {"path": "parts.py", "content": "def add(x, eps): return x + eps"},
    ]
    off = "def run(x, w, eps):\n    y = x + eps\n    y.view(-1)[:COUNT] += 1\n    return y"
    solutions = {
        "packed.json": json.dumps({"spec": {"entry_point": "kernel.py::fill"}, "sources": sources}),
        "unstated.json": packed("def run(x, w, eps): return x + eps"),
        "optional.json": packed("def run(x, w, eps, y=None): y.copy_(x + eps)"),
        "returns.json": packed("def run(x, w, eps): return x + eps", destination_passing_style=False),
        "fills.py": "def run(x, w, eps, y): y.copy_(x + eps)",
        "few_off.py": off.replace("COUNT", "9"),
        "many_off.py": off.replace("COUNT", "11"),
        "nan.py": off.replace("COUNT", "1").replace("+= 1", "/= 0"),
    }
    found = verdicts(lab, on, "p", solutions)
    assert {found[name] for name in ("packed", "optional", "returns", "fills", "few_off")} == {"passed"}
    assert "must take 4 arguments" in found["unstated"]
    assert "11 of 1,000 elements" in found["many_off"] and "not finite" in found["nan"]


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
@pytest.mark.slow
def test_a_reference_in_a_definition_may_be_a_triton_kernel(lab, on):
    reference = (
        "import triton, triton.language as tl\n@triton.jit\ndef add(y, eps):\n"
        "    tl.store(y + tl.program_id(0), tl.load(y + tl.program_id(0)) + eps)\n"
        "def run(x, w, eps):\n    add[(1000,)](y := x.clone(), eps)\n    return y\n"
    )
    write(lab, SOL | {"p/definition.json": json.dumps(DEFINITION | {"reference": reference})})
    assert verdicts(lab, on, "p", {"plain.py": "def run(x, w, eps): return x + eps"}) == {"plain": "passed"}


def test_a_target_lists_its_problem_s_cases_and_runs_none_of_its_code(project):
    write(project, LEETGPU | GPU_MODE | SOL | {"k.py": "", "m.py": MODEL + "open('ran', 'w')"})
    project.edit("site/easy/1_sum/challenge.py", "import ctypes", "raise SystemExit\nimport ctypes")
    problems = {"a": "site/easy/1_sum", "b": "set/t", "c": "m.py", "d": "p"}
    project.write(
        "vfunc.toml",
        "".join(f'[targets.{n}]\nproblem = "{p}"\nkernels = "k.py"\n' for n, p in problems.items()),
    )
    listing = project.text("list").stdout
    for label in (
        "test=performance,N=5000000",
        "sizes=[30,50]",
        "batch=16384,features=512",
        "workload=1,rows=5",
    ):
        assert label in listing
    assert not (project.root / "ran").exists()
    project.edit("vfunc.toml", '"m.py"', '"m.py"\ntest = [{ bach = 4 }]')
    assert "the problem has no size `bach`" in project.text("check").stderr


@pytest.mark.parametrize(
    ("files", "problem", "message"),
    [
        ({"x/readme.md": ""}, "x", "has no challenge.py (LeetGPU), task.yml (GPU MODE) or definition.json"),
        ({"m.py": "class Model: pass"}, "m.py", "lacks `get_inputs` and `get_init_inputs`"),
        ({"m.py": "def ("}, "m.py", "m.py:1:"),
        ({"x/challenge.py": CHALLENGE}, "x", "needs core/challenge_base.py"),
        (GPU_MODE | {"set/t/reference.py": "def ref_kernel(): pass"}, "set/t", "lacks `generate_input`"),
        (GPU_MODE | {"set/t/task.yml": "files: [:"}, "set/t", "is not valid YAML"),
        ({"p/definition.json": SOL["p/definition.json"]}, "p", "lacks its file `p/workload.jsonl`"),
        (SOL | {"p/workload.jsonl": '{"axes": {}}'}, "p", "line 1 of `p/workload.jsonl` lacks `inputs`"),
        ({"m.py": MODEL}, "m.py --param btch=1", "the problem has no size `btch`"),
        (sol_with('"value": 100', '"size": 100'), "p", "lacks `axes.half.value`"),
        (sol_with('["columns"]', '["cols"]'), "p", "lacks the axis `cols`"),
        (sol_with(', "value": 0.5', ""), "p", "lacks `inputs.eps.value`"),
        (sol_with('"random"', '"normal"'), "p", "`inputs.x.type`: Input should be 'random'"),
        (sol_with("5},", '5}, "tolerance": {"max_atol": "tight"},'), "p", "`tolerance.max_atol`"),
        (SOL, "p --param workload=0", "use `--case workload=VALUE`"),
        (LEETGPU, "site/easy/1_sum --param test=99", "use `--case test=VALUE`"),
    ],
)
def test_what_a_problem_lacks_is_named(project, files, problem, message):
    write(project, files | {"k.py": ""})
    run = project.text("test", "k.py", "--problem", *problem.split())
    assert run.code == 2 and message in run.stderr


def test_a_value_that_a_target_s_problem_lacks_skips_it(project):
    manifest = '[targets.t]\nproblem = "set/t"\nkernels = "k.py"'
    write(project, GPU_MODE | {"k.py": "", "vfunc.toml": manifest, "unrelated.yaml": "a: 1\n---\nb: 2"})
    result = project.vfunc("test", "--param", "n=5").result
    assert (result["status"], result["message"]) == ("skipped", "the problem has no size `n`")


def test_only_the_site_s_own_cases_have_its_score(project):
    def score(keys="", **params):
        manifest = f'[targets.t]\nproblem = "set/t"\nkernels = "k.py"\n{keys}'
        plan = plan_of(project, manifest, CONTEXT._replace(overrides=Overrides(params=params)))
        return {case["harness"]["problem"]["score"] for case in plan["targets"]["t"]["cases"]}

    write(project, GPU_MODE | {"k.py": ""})
    assert (score(), score(seed=3), score("bench = { seed = 3 }")) == ({"geom"}, {""}, {""})


def test_a_target_s_own_bench_cases_leave_it_the_problem_s_tests(project):
    write(project, GPU_MODE | {"k.py": ""})
    plan = plan_of(project, '[targets.t]\nproblem = "set/t"\nkernels = "k.py"\nbench = { seed = 3 }', CONTEXT)
    cases = {case["label"]: case["sets"] for case in plan["targets"]["t"]["cases"]}
    assert cases == {"sizes=[3,50],seed=7": ["test"], "sizes=[30,50],seed=3": ["bench"]}


@needs_torch
@pytest.mark.slow
def test_a_challenge_that_exits_is_an_error(project):
    write(project, LEETGPU | {"site/easy/1_sum/challenge.py": f"{CHALLENGE}raise SystemExit", "k.py": ""})
    assert "cannot be made: SystemExit" in project.text("test", "k.py", "--problem", "site/easy/1_sum").stderr


def test_a_size_that_is_assigned_again_is_not_named_by_its_first_value():
    assert sizes(ast.parse("a = b = 4; a = a * 2; c = 1; c = 3").body) == {"b": 4, "c": 3}


def test_a_solution_s_macros_for_the_host_compiler_count(project):
    options = {"cflags": ["-DSIDE=4", "-fopenmp"], "cuda_cflags": ["-O3"]}
    write(project, SOL | {"s.json": packed("#include <torch/extension.h>", "k.cu", compile_options=options)})
    plan = plan_of(project, '[targets.t]\nproblem = "p"\nkernels = "s.json"', CONTEXT)
    assert "-DSIDE=4" in json.dumps(plan["steps"])


@pytest.mark.parametrize(
    ("code", "options", "fast_math", "driver"),
    [
        ("", None, False, False),
        ("", {"cflags": []}, True, False),
        ("auto f = &cuTensorMapEncodeTiled;", None, False, True),
        ("", {"ld_flags": ["-lcuda"]}, True, True),
        ("void f() { cuTensorMapEncodeTiled(); }", {"cuda_cflags": [], "ld_flags": []}, False, False),
    ],
)
def test_a_solution_s_options_have_the_site_s_defaults(project, code, options, fast_math, driver):
    solution = packed(f"#include <torch/extension.h>\n{code}", "k.cu", compile_options=options)
    write(project, SOL | {"s.json": solution})
    steps = json.dumps(plan_of(project, '[targets.t]\nproblem = "p"\nkernels = "s.json"', CONTEXT)["steps"])
    assert ("--use_fast_math" in steps, "${lib:cuda}" in steps) == (fast_math, driver)


@needs_torch
@pytest.mark.slow
def test_a_source_without_content_is_the_file_beside_the_solution(lab):
    spec = {"entry_point": "kernel.py::run", "destination_passing_style": False}
    write(lab, SOL | {"mine/s.json": json.dumps({"spec": spec, "sources": [{"path": "kernel.py"}]})})
    test = ["test", "mine/s.json", "--problem", "p", "--on", "cpu"]
    assert "there is no file `mine/kernel.py`" in lab.vfunc(*test).document["error"]["message"]
    for sign, status in [("+", "passed"), ("-", "wrong")]:
        lab.write("mine/kernel.py", f"def run(x, w, eps): return x {sign} eps")
        assert lab.vfunc(*test).result["status"] == status


def test_each_source_of_a_solution_has_a_compile_of_its_own(project):
    sources = [
        {"path": path, "content": "#include <torch/extension.h>"} for path in ("main.cpp", "a/k.cu", "b/k.cu")
    ]
    solution = {"spec": {"entry_point": "main.cpp::run"}, "sources": sources}
    write(project, SOL | {"s.json": json.dumps(solution)})
    plan = plan_of(project, '[targets.t]\nproblem = "p"\nkernels = "s.json"', CONTEXT)
    assert list(plan["steps"]) == [f"t/s: {title}" for title in ("main.cpp", "a/k.cu", "b/k.cu", "link")]


def test_a_problem_for_several_gpus_is_skipped(project):
    write(
        project,
        GPU_MODE | {"set/t/task.yml": "\ufeff" + TASK.replace("\n", "\r\n") + "multi_gpu: true", "k.py": ""},
    )
    assert (
        project.vfunc("test", "k.py", "--problem", "set/t").result["message"]
        == "the problem needs several GPUs"
    )


@pytest.mark.parametrize(
    ("files", "folder", "kernels"),
    [
        (
            LEETGPU | {"site/easy/1_sum/starter/starter.jax.py": "import jax"},
            "site/easy/1_sum",
            ["starter/starter.cu"],
        ),
        (GPU_MODE | {"set/t/submission.py": "def custom_kernel(data): pass"}, "set/t", ["submission.py"]),
        (SOL | {"p/kernel.py": "def run(): pass", "p/reference.py": "def run(): pass"}, "p", ["kernel.py"]),
        ({"1_m.py": MODEL, "new.py": MODEL_NEW}, ".", ["new.py"]),
    ],
)
def test_init_writes_the_target_in_a_problem_s_folder(project, files, folder, kernels):
    write(project, files)
    project.ok("init", cwd=folder)
    assert f"kernels = {json.dumps(kernels)}" in (project.root / folder / "vfunc.toml").read_text()
    assert project.ok("check", cwd=folder).document["targets"]


def test_init_among_many_problems_writes_nothing(project):
    write(project, {"1_a.py": MODEL, "2_b.py": MODEL})
    assert "--problem 1_a.py" in project.text("init").stderr
    assert sorted(path.name for path in project.root.iterdir()) == ["1_a.py", "2_b.py"]
