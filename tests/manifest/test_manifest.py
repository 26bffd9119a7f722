"""Reading `vfunc.toml`, and the plan that comes of it."""

import json
import random
import tomllib

import jsonschema
import pytest
from support import REFERENCE, ROOT, SCALE
from support.plans import plan_of

from vfunc_tasks import ManifestError
from vfunc_tasks.manifest.expressions import expression
from vfunc_tasks.model.expressions import ExpressionError, evaluate
from vfunc_tasks.plan.context import Context, Overrides
from vfunc_tasks.reports import schemas

ARCHS = ["sm_80", "sm_86", "sm_90", "sm_90a", "compute_80"]
CONTEXT = Context("build", "", None, ARCHS, "nvcc 13.0", 13, [], [], {}, [])
KERNEL = '[targets.t]\nkernels = ["k"]\n[kernels.k]\nsource = "k.cu"\n'
DECLARED = KERNEL.replace("[kernels.k]", 'harness = "h"\ntest = { n = 4 }\n[kernels.k]') + (
    '[harnesses.h]\nreference = "reference.py:scale"\n'
)


@pytest.fixture
def plan(project):
    for name in ("k.cu", "main.cu", "kernels/tiled.cu", "kernels/naive.cu", "include/a.cuh", "reference.py"):
        project.write(name, "")

    def load(manifest, **context):
        return plan_of(project, manifest, CONTEXT._replace(**context))

    return load


def names(planned, target="t"):
    return [kernel["name"] for kernel in planned["targets"][target]["kernels"]]


def commands(planned, kind="compile"):
    return [step[2] for step in planned["steps"].values() if step[1] == kind]


def test_the_schemas_are_current():
    for name, text in schemas.generate().items():
        assert json.loads((ROOT / "schemas" / name).read_text()) == json.loads(text), "run `make schemas`"


def test_every_manifest_key_has_a_description_for_editors():
    schema = json.loads((ROOT / "schemas/manifest.schema.json").read_text())
    for table in [schema, *schema["$defs"].values()]:
        assert [key for key, field in table["properties"].items() if not field.get("description")] == []


@pytest.mark.parametrize(
    "path", [ROOT / "vfunc.toml.example", *ROOT.glob("examples/*/vfunc.toml")], ids=lambda p: p.parent.name
)
def test_shipped_manifests_match_the_schema(path):
    schema = json.loads((ROOT / "schemas/manifest.schema.json").read_text())
    jsonschema.validate(tomllib.loads(path.read_text()), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(tomllib.loads(path.read_text()) | {"kernel": {}}, schema)


def test_the_tour_validates_in_the_examples_folder(example):
    everything = example(".")
    everything.write("vfunc.toml", (ROOT / "vfunc.toml.example").read_text())
    assert len(everything.ok("check").document["targets"]) == 3


CLEAN = """\
[project]
archs = ["sm_90"]
include = ["include"]
flags = ["-O2", "-Xptxas", "-dlcm=cg"]
[targets.t]
kernels = ["kernels/tiled.cu", "kernels/naive.cu"]
"""


@pytest.mark.parametrize(
    "saved",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        ("# caf\xe9\n" + CLEAN).encode("cp1252"),
        *(CLEAN.replace('["sm_90"]', arch) for arch in ('["SM_90"]', "[90]", "9.0", '"9.0"', '"sm90"')),
        CLEAN.replace('["include"]', '"./include/"'),
        CLEAN.replace('["-O2", "-Xptxas", "-dlcm=cg"]', '"-O2 -Xptxas -dlcm=cg"'),
        CLEAN.replace("/", "\\\\"),
        CLEAN.replace("/", "\\"),  # TOML itself reads a tab and a newline here
        CLEAN.replace("/", "\\").replace('"', "'"),
    ],
)
def test_a_manifest_as_people_save_it_means_the_same_as_a_clean_one(plan, saved):
    assert plan(saved) == plan(CLEAN)


@pytest.mark.parametrize(
    ("manifest", "marked", "said"),
    [
        (KERNEL + "blok = 3", "blok", "did you mean `block`?"),
        (KERNEL + "expect = 'x'", "expect", "it belongs under [targets]"),
        (KERNEL.replace("source", "sorce"), "sorce", "did you mean `source`?"),
        (KERNEL.replace("[targets", "[target"), "target", "did you mean `targets`?"),
        (KERNEL.replace('["k"]', '["k", "kk"]'), '"kk"', "unknown kernel `kk`"),
        (
            KERNEL.replace("k.cu", "kernels/tield.cu"),
            '"kernels/tield.cu"',
            "did you mean `kernels/tiled.cu`?",
        ),
        (KERNEL.replace("k.cu", "kernels"), '"kernels"', "kernels/*.cu"),
        (KERNEL + "archs = ['sm_80', 'hopper']", "'hopper'", "not an arch"),
        (KERNEL + "rdc = 'yes'", "'yes'", "true or false"),
        (KERNEL + "std = c++17", "c", "needs quotes"),
        (KERNEL + "std = \u201cc++17\u201d", "\u201c", "U+201C"),
        (KERNEL + "flags = ['-arch=sm_80']", "'-arch=sm_80'", "use `archs`"),
        (KERNEL + "defines = { A = '$(touch x)' }", "'$(touch x)'", "shell"),
        (KERNEL + "defines = { A = [] }", "[]", "sweeps over nothing"),
        (KERNEL + "defines = { A = '{{ B }}', B = '{{ A }}' }", "'{{ B }}'", "depends on itself"),
        (KERNEL + "defines = { A = '{{ 9 ** (9 ** 9) }}' }", "'{{ 9 ** (9 ** 9) }}'", "the limit"),
        (KERNEL + "defines = { TILE = [1, 2] }\nwhere = 'TIEL > 1'", "'TIEL > 1'", "did you mean `TILE`?"),
        (KERNEL + "defines = { TILE = [1, 2] }\nwhere = 'TILE > 2'", "'TILE > 2'", "leaves no variant"),
        (KERNEL + "grid = 1", "grid", "needs a harness"),
        (KERNEL + "params.a = " + "[" * 40 + "]" * 40, "[", "nested more than 16"),
        (KERNEL.replace("[targets.t]", '[targets."../up"]'), '"../up"', "cannot be a name"),
        (KERNEL.replace("[kernels", "outputs = '../x'\n[kernels"), "'../x'", "leads out"),
        (KERNEL.replace("[kernels", "baseline = 'kk'\n[kernels"), "'kk'", "not a kernel of this target"),
        (KERNEL.replace("[kernels", "expect = '('\n[kernels"), "'('", "regular expression"),
        (KERNEL + "[[targets.t.test]]\nn = 1\n[[targets.t.test]]\nn = '{{ m }}'", "'{{ m }}'", "name `m`"),
        ("format = 2\nnovelty = 1\n" + KERNEL, "2", "upgrade vfunc"),
        (DECLARED + "signature = ['y: out float[n]']", "'y: out float[n]'", "write `f32`"),
        (DECLARED + "signature = ['y: ot f32[n]']", "'y: ot f32[n]'", "did you mean `out`?"),
        (DECLARED + "signature = ['y: out f32[n]', 'm: i32']", "'m: i32'", "unknown name `m`"),
        (DECLARED + "signature = ['y: out f32[n / 3]']", "'y: out f32[n / 3]'", "not a whole number"),
        (DECLARED + "signature = ['y: out f32[n ** 20]']", "'y: out f32[n ** 20]'", "256 GiB"),
        (DECLARED + "signature = ['y: out f32[n] strides(0)']", "'y: out f32[n] strides(0)'", "overlap"),
        (DECLARED + "signature = ['y: out f32[]', 'n: bool']", "'n: bool'", "not a value of bool"),
        (
            DECLARED + "signature = 'y: inout u8[n]'\ninputs.y = 'integers(0, 999)'",
            "'integers(0, 999)'",
            "u8",
        ),
        (DECLARED + "signature = 'y: out f32[n]'\nrtol = { z = 1 }", "z", "not an output"),
    ],
)
def test_an_error_points_at_the_mistake(plan, manifest, marked, said):
    with pytest.raises(ManifestError) as caught:
        plan(manifest)
    error = caught.value
    assert manifest.split("\n")[error.line - 1][error.column - 1 :][: error.width] == marked
    assert said in str(error)


def test_an_error_shows_its_line_and_exits_with_5(project):
    project.write("gemm_tiled.cu", "")
    project.write(
        "vfunc.toml", '[kernels.tiled]\nsource = "gemm_tiled.cu"\n[targets.t]\nkernels = ["tilde"]\n'
    )
    run = project.vfunc("build")
    assert run.code == 5
    assert run.stderr == (
        "error: target `t` uses an unknown kernel `tilde`\n"
        " --> vfunc.toml:4:12\n"
        "  |\n"
        '4 | kernels = ["tilde"]\n'
        "  |            ^^^^^^^\n"
        "help: did you mean `tiled`?\n"
    )
    assert run.document["ok"] is False
    assert (run.document["error"]["line"], run.document["error"]["column"]) == (4, 12)


def test_no_damage_to_a_manifest_gives_a_traceback(plan):
    rng, text = (
        random.Random(1),
        DECLARED + "signature = ['x: in f32[n]', 'y: out f32[n]']\nflops = '2 * n'\n",
    )
    pieces = [*"[]{}\"'=.,\\\n#0-", "{{", "}}", "[]", "true", "1e999", "\0", "n", "**"]
    refused = 0
    for _ in range(600):
        at = rng.randrange(len(text))
        try:
            plan((text[:at] + rng.choice(pieces) + text[at + rng.randrange(4) :]).encode())
        except ManifestError:
            refused += 1
    assert 300 < refused < 600


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("ceil_div(n, 16)", 7),
        ("n // 16 + n % 16", 10),
        ("round_up(n, 64) if n > 1 else 0", 128),
        ("1 < n <= 100 and n in [50, 100]", True),
        ("max(next_pow2(n), 3)", 128),
        ("(n / 8) | int", 12),
        ("'f' ~ 32", "f32"),
    ],
)
def test_expressions(text, value):
    assert evaluate(expression(text), {"n": 100}) == value


@pytest.mark.parametrize(
    "text",
    [
        "n.__class__",
        "'a' * 10 ** 9",
        "[1] * 10 ** 9",
        "2 ** 129",
        "range(5)",
        "'%999999999d' % 1",
        "1 // 0",
        "(" * 300 + "1" + ")" * 300,
        "1" + " + 1" * 400,
        "1 }}{% for x in y %}{% endfor %}{{ 1",
    ],
)
def test_expressions_are_sandboxed_and_bounded(text):
    with pytest.raises(ExpressionError):
        evaluate(expression(text), {"n": 1})


def test_sweeps_multiply_and_where_prunes_before_the_limit(plan):
    assert names(plan(KERNEL + "defines = { A = [1, 2], C = 0 }\nparams = { B = ['x', 'y'] }")) == [
        "k[A=1,B=x]",
        "k[A=1,B=y]",
        "k[A=2,B=x]",
        "k[A=2,B=y]",
    ]
    huge = KERNEL + "".join(f"params.{name} = {list(range(40))}\n" for name in "ABCD")
    with pytest.raises(ManifestError, match="2,560,000 combinations; the limit is 4,096"):
        plan(huge)
    assert len(names(plan(huge + "where = ['A == B', 'B == C', 'D < 2']"))) == 80


def test_cases_sweep_and_refer_to_each_other(plan):
    cases = 'test = [{ k = "{{ 2 * n }}", n = "{{ m }}", m = [1, 3] }, { name = "odd", m = [5, 7] }]\n'
    planned = plan(KERNEL.replace("[kernels", cases + "[kernels"))["targets"]["t"]["cases"]
    assert [case["label"] for case in planned] == ["k=2,n=1,m=1", "k=6,n=3,m=3", "odd[m=5]", "odd[m=7]"]
    assert planned[1]["values"] == {"m": 3, "n": 3, "k": 6}


def test_lists_add_up_and_scalars_override(plan):
    [argv] = commands(
        plan(
            "[project]\narchs = ['sm_80', 'sm_86']\nflags = ['-O2', '--use_fast_math']\ndefines = { A = 1, B = 1 }\n"
            + KERNEL.replace("[kernels", "include = 'include'\nstd = 17\n[kernels")
            + "archs = 'sm_90a'\nflags = '-O1'\ndefines = { B = true }\ninclude = 'kernels'\nparams = { P = 3 }"
        )
    )
    assert " ".join(argv[1:11]) == (
        "-std=c++17 -O1 -lineinfo --use_fast_math -gencode arch=compute_90a,code=sm_90a -DA=1 -DB=1 -Iinclude -Ikernels"
    )
    assert "-DP=3" not in argv


def test_an_nvcc_option_from_the_command_line_stays_with_its_value(plan):
    planned = plan(KERNEL, overrides=Overrides(flags=["-cudart", "shared"]))
    assert "shared" not in commands(planned)[0]
    assert "-cudart shared" in " ".join(commands(planned, "link")[0])


def test_a_kernel_that_mixes_python_and_cuda_is_an_error_even_if_it_needs_a_gpu(plan):
    planned = plan(KERNEL.replace('"k.cu"', '["k.cu", "reference.py"]') + "libs = 'cublas'", mode="cpu")
    assert planned["targets"]["t"]["kernels"][0]["artifacts"]["k"]["status"] == "error"


def test_the_default_standard_follows_the_toolkit(plan):
    assert commands(plan(KERNEL))[0][1:4] == ["-std=c++20", "-O3", "-lineinfo"]
    assert commands(plan(KERNEL, cuda_major=11))[0][1] == "-std=c++17"


def test_a_kernel_is_built_once_for_each_case_value_that_it_uses(plan):
    cases = "test = [{ n = [1, 2], unused = [1, 2, 3] }]\n"
    planned = plan(KERNEL.replace("[kernels", cases + "[kernels") + "defines = { N = '{{ 8 * n }}' }")
    assert [[word for word in argv if word.startswith("-D")] for argv in commands(planned)] == [
        ["-DN=8"],
        ["-DN=16"],
    ]


def test_files_are_named_by_as_much_of_their_path_as_tells_them_apart(plan, project):
    for name in ("a/x/k.cu", "b/x/k.cu", "b/only.cu", "b/only.cuh"):
        project.write(name, "")
    assert names(plan('[targets.t]\nkernels = ["[ab]/**/*.cu*"]')) == ["a/x/k", "only", "b/x/k"]


def test_a_new_file_joins_its_glob(plan, project):
    project.write("reference.py", REFERENCE)
    assert names(plan(SCALE)) == ["naive", "tiled"]
    project.write("kernels/fresh.cu", "")
    assert names(plan(SCALE)) == ["fresh", "naive", "tiled"]


@pytest.mark.parametrize(
    ("archs", "capability", "chosen"),
    [
        ("['sm_80', 'sm_90a']", 90, "sm_90a"),
        ("['sm_80', 'sm_90a']", 89, "sm_80"),
        ("['sm_80', 'sm_86']", 89, "sm_86"),
        ("['compute_80', 'sm_86']", 90, "compute_80"),
        ("'native'", 90, "sm_90a"),
        ("'native'", 120, "compute_80"),
        ("['sm_90a']", 100, None),
        ("['sm_80']", 90, None),
    ],
)
def test_a_run_needs_only_the_arch_that_the_gpu_runs(plan, archs, capability, chosen):
    planned = plan(KERNEL + f"archs = {archs}", mode="gpu", capability=capability)
    codes = [word.rpartition("=")[2] for argv in commands(planned) for word in argv if "code=" in word]
    artifact = planned["targets"]["t"]["kernels"][0]["artifacts"]["k"]
    if chosen:
        assert codes == [chosen] and "cannot_run" not in artifact
    else:  # it is only compiled, to find errors in it
        assert f"this GPU is sm_{capability}" in artifact["cannot_run"]
        assert artifact["nvcc_checks"] and not artifact["steps"]
