"""Sweeps as the planner sees them: lists of tables, templates, huge spaces, and the choice of a winner."""

import itertools
import random

import pytest
from support import REFERENCE, SCALE
from support.plans import plan_of

from vfunc_tasks import ManifestError
from vfunc_tasks.manifest import tuned
from vfunc_tasks.model import winners
from vfunc_tasks.plan.context import Context, Tuning
from vfunc_tasks.plan.space import Condition, Space

CONTEXT = Context("build", False, None, ["sm_80"], "nvcc 13.0", 13, [], [], {}, [])
KERNEL = SCALE.replace("kernels/*.cu", "k") + '[kernels.k]\nsource = "k.cu"\n'
BILLION = KERNEL + "tune = true\n" + "".join(f"params.{name} = {list(range(10))}\n" for name in "ABCDEFGHI")
SUM = " + ".join("ABCDEFGHI")
WINNER = """
[[winners]]
target = "t"
kernel = "k"
gpu = "Some GPU"
case = { n = 1000 }
params = { T = 2 }
"""


@pytest.fixture
def plan(project):
    project.write("k.cu", "")
    project.write("reference.py", REFERENCE)

    def load(manifest, **tuning):
        return plan_of(project, manifest, CONTEXT._replace(tuning=Tuning(**tuning)))

    return load


def variants(planned):
    return [each for each in planned["targets"]["t"]["kernels"] if each["listed"]]


def used(planned):
    """The variant in each case."""
    return [job.get("name", each["name"]) for each in variants(planned) for job in each["jobs"]]


def compiles(planned):
    return [step[2] for step in planned["steps"].values() if step[1] == "compile"]


def won(params, gpu="G", **case):
    return {"target": "t", "kernel": "k", "gpu": gpu, "case": case, "params": params}


def test_a_walk_finds_what_trying_every_combination_finds():
    rng = random.Random(0)
    for _ in range(200):
        boxes = [
            [rng.sample(range(4), rng.randint(1, 3)) for _ in range(5)] for _ in range(rng.randint(1, 3))
        ]
        sums = [(rng.sample(range(5), rng.randint(1, 3)), rng.randrange(3)) for _ in range(rng.randint(0, 3))]
        conditions = [
            Condition(axes, lambda p, a=axes, r=rest: sum(p[i] for i in a) % 3 != r) for axes, rest in sums
        ]
        everything = dict.fromkeys(point for box in boxes for point in itertools.product(*box))
        valid = [point for point in everything if all(each.holds(point) for each in conditions)]
        space = Space(boxes, [each.remembering() for each in conditions])
        assert list(space.walk()) == valid and space.first() == next(iter(valid), None)
        assert {point for point in itertools.product(range(4), repeat=5) if point in space} == set(valid)
        assert space.sample(rng) in (valid or [None])


def test_tables_are_alternatives_and_may_lack_a_define(plan):
    planned = plan(
        KERNEL
        + "defines = [{ A = 1 }, { A = [2, 3], FAST = true }]\nparams = [{ P = 1 }, { P = 2 }]\nwhere = 'A != P'"
    )
    assert used(planned) == [
        "k[A=1,P=2]",
        "k[A=2,P=1,FAST=true]",
        "k[A=3,P=1,FAST=true]",
        "k[A=3,P=2,FAST=true]",
    ]
    assert ["-DFAST=1" in argv for argv in compiles(planned)] == [False, True, True, True]


def test_a_template_in_flags_gives_any_number_of_options(plan):
    sweep = 'params = { R = [33], MORE = ["", "-O1 --use_fast_math"] }\n'
    flags = 'flags = ["-maxrregcount={{ R - 1 }} -DN={{ n }}", "{{ MORE }}"]'
    plain, more = compiles(plan(KERNEL + sweep + flags))
    assert {"-maxrregcount=32", "-DN=1000", "-O3"} <= set(plain) and "" not in plain
    assert set(more) ^ set(plain) == {"-O1", "-O3", "--use_fast_math"}


@pytest.mark.parametrize(
    ("keys", "marked", "said"),
    [
        ("flags = '-maxrregcount={{ Q }}'", "flags", "unknown name `Q`"),
        ("params = { F = '-arch=sm_90' }\nflags = '{{ F }}'", "flags", "use `archs`"),
        ("params = { F = '$(id)' }\nflags = '-D{{ F }}'", "flags", "shell"),
        ("params = []", "params", "sweeps over nothing"),
        ("params = [{ A = 1 }, 2]", "2]", "a list of tables"),
        ("params = [{ A = 1 }, { A = [] }]", "[] }", "sweeps over nothing"),
        ("tune = true", "tune", "no sweep to tune"),
        (f"params = {{ A = {list(range(70))}, B = {list(range(70))} }}", "k]", "`tune = true`"),
    ],
)
def test_a_mistake_in_a_sweep_is_located(plan, keys, marked, said):
    with pytest.raises(ManifestError) as raised:
        plan(KERNEL + keys)
    assert said in str(raised.value) and marked in raised.value.source_line


def test_a_param_cannot_stand_for_a_size_or_be_missing_from_one_kernel(plan):
    with pytest.raises(ManifestError, match="unknown name `n`"):
        plan(KERNEL.replace("n = 1000", "m = 1") + "params = { n = [1, 2] }")
    manifest = KERNEL.replace('"n: i32"', '"n: i32", "T: u8"')
    with pytest.raises(ManifestError, match="`T` is 256, which is not a value of u8"):
        plan(manifest + "params = { T = [1, 256] }")
    with pytest.raises(ManifestError, match="no value for the signature's `T`"):
        plan(manifest.replace('["k"]', '["k", "k.cu"]') + "params = { T = 1 }")


def test_a_dtype_within_a_name_stays_as_it_is(plan):
    manifest = KERNEL.replace("n = 1000", "n = 1, T = 'f32'") + "entry = 'scale_{{ T }}<{{ T }}, my::f32, 4>'"
    [generated] = [text for step in plan(manifest)["steps"].values() for text in step[5].values()]
    assert "&scale_f32<float, my::f32, 4>" in generated


@pytest.mark.parametrize(
    ("where", "first"),
    [
        ([], "000000000"),
        (["H * I == 72"], "000000089"),
        (["A == 7 + I", "I > 1"], "900000002"),
        (
            [f"{one} + 1 == {other}" for one, other in itertools.pairwise("BCDEFGHI")] + ["I == 9"],
            "023456789",
        ),
        ([f"{SUM} >= 80"], "899999999"),
    ],
)
def test_a_billion_combinations_are_planned_as_their_first_valid_one(plan, where, first):
    [job] = variants(plan(BILLION + f"where = {where}"))[0]["jobs"]
    assert "".join(map(str, job["values"].values())) == first


@pytest.mark.parametrize(("worst", "share"), [("H + I > 18", "about 100%"), (f"{SUM} > 81", "about 100%")])
def test_an_empty_space_names_the_condition_that_excludes_most(plan, worst, share):
    with pytest.raises(ManifestError, match="leaves no variant") as raised:
        plan(BILLION + f"where = [\n'A > 2',\n'{worst}',\n'B != 0']")
    assert raised.value.source_line == f"'{worst}'," and f"{share} of the 1,000,000,000" in raised.value.help


def test_selectors_and_samples_reach_into_a_space_without_listing_it(plan):
    selector = "k[A=1,B=2,C=3,D=4,E=5,F=6,G=7,H=8]"
    assert used(plan(BILLION + "where = 'I < 2'", selectors=[selector]))[1:] == [
        f"{selector[:-1]},I={i}]" for i in (0, 1)
    ]
    few, more = (used(plan(BILLION + "where = 'A == 3'", sample=(count, 0))) for count in (3, 5))
    assert len(more) == 5 and set(few) < set(more) and all("A=3" in name for name in more)


def test_each_case_uses_the_nearest_winner_whose_requires_hold(plan):
    manifest = KERNEL.replace("n = 1000", "n = [3, 64, 500, 3000, 3004]")
    manifest += "tune = true\nparams = { T = [16, 8, 4, 2, 1] }\nrequires = 'n % T == 0'"
    stored = [
        won({"T": 2}, n=100),
        won({"T": 8}, n=4096),
        won({"T": 4}, "another", n=500),
        won({"T": 5}, n=500),
    ]
    assert used(plan(manifest, gpu="G", winners=stored)) == [f"k[T={size}]" for size in (1, 2, 2, 8, 2)]
    assert used(plan(manifest, gpu=None, winners=stored)) == [f"k[T={size}]" for size in (1, 16, 4, 8, 4)]
    every = {each["name"]: each for each in variants(plan(manifest, winners=stored, every_winner=True))}
    assert [name for name, each in every.items() if not each["default"]] == ["k[T=2]"]
    assert every["k[T=4]"]["won"] == [{"gpu": "another", "case": {"n": 500}}]


def test_a_winner_survives_a_sweep_that_gains_or_loses_a_name(plan):
    manifest = KERNEL + "tune = true\nparams = { T = [1, 2], NEW = [1, 2, 3] }\nwhere = 'NEW >= T'"
    assert used(plan(manifest, gpu="G", winners=[won({"T": 2, "OLD": 1}, n=1)])) == ["k[T=2,NEW=2]"]


def test_a_baseline_may_be_one_variant_of_a_tuned_kernel(plan):
    manifest = (
        KERNEL.replace("[kernels.k]", "baseline = 'k[T=2]'\n[kernels.k]")
        + "tune = true\nparams = { T = [1, 2] }"
    )
    target = plan(manifest)["targets"]["t"]
    assert [(each["name"], each["listed"]) for each in target["kernels"]] == [
        ("k", True),
        (target["baseline"], False),
    ]


def test_the_same_type_counts_for_more_than_the_nearest_size():
    options = [
        ({"gpu": "G", "case": case}, case) for case in ({"n": 64, "T": "f16"}, {"n": 1 << 20, "T": "f32"})
    ]
    assert winners.choose(options, [], "G", {"n": 64, "T": "f32"}, bool)["n"] == 1 << 20
    assert winners.choose(options, [0, "default"], "H", {"n": 64}, bool) == "default"


def test_winners_come_back_from_their_file_as_they_were():
    odd = won({"F": '-DX="a\\b"\n', "ON": True, "R": 1.5, "N": "{{ n // 2 }}"}, 'GPU "µ"') | {"time_us": 1.0}
    text = tuned.text([odd, won({"T": 1}, n=0)])
    assert tuned.parse(text.encode(), "") == [won({"T": 1}, n=0), odd]
    assert tuned.parse(text.replace("\n", "\r\n").encode("utf-8-sig"), "") == tuned.parse(
        text.encode("utf-16"), ""
    )


@pytest.mark.parametrize(
    ("text", "line", "said"),
    [
        (f"format = 1\n<<<<<<< HEAD{WINNER}=======\n>>>>>>> theirs\n", 2, "merge conflict"),
        (f"format = 1{WINNER}{WINNER}", 9, "two winners"),
        (f"format = 1{WINNER[:-4]}", 7, "not valid TOML"),
        (f"format = 1{WINNER.replace('kernel', 'kernal')}", 4, "did you mean `kernel`?"),
        (f"format = 1{WINNER.replace('= 2', '= [2]')}", 7, "expected text"),
        (f"format = 1{WINNER.partition('gpu')[0]}", 2, "needs `gpu`"),
        ("format = 1\nwinners = [1]", 2, "must be a table"),
        ("format = 2\nother = 1", 1, "upgrade vfunc"),
        ("", 1, "needs `format`"),
    ],
)
def test_a_damaged_file_of_winners_is_a_located_error(text, line, said):
    with pytest.raises(ManifestError) as raised:
        tuned.parse(text.encode(), "vfunc.tuned.toml")
    assert raised.value.line == line and said in str(raised.value)


def test_commands_stop_at_a_damaged_file_and_leave_it_alone(project):
    project.write("k.cu", "")
    project.write("reference.py", REFERENCE)
    project.write("vfunc.toml", KERNEL + "tune = true\nparams = { T = [1, 2] }")
    path = project.write("vfunc.tuned.toml", text := f"format = 1\n<<<<<<< HEAD{WINNER}")
    for command in ("check", "tune"):
        error = project.vfunc(command).document["error"]
        assert (error["file"], error["line"]) == ("vfunc.tuned.toml", 2) and path.read_text() == text
