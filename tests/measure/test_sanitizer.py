"""compute-sanitizer. The recordings are of version 2025.3.1 on an H100, running recordings/bad.cu."""

import pytest
from support import PROGRAM, REFERENCE, ROOT, SCALE, scale_kernel

from vfunc_tasks.measure import sanitizer
from vfunc_tasks.system.process import Processes, describe_exit
from vfunc_tasks.system.scratch import Scratch

RECORDINGS = ROOT / "tests/recordings"
FOLDER = "/tmp/lab"  # where they were made
SHARED = "__shared__ volatile float s[256]; s[threadIdx.x] = i < n ? x[i] : 0;\n"


def recorded(name):
    return sanitizer.findings(name.partition("-")[0], (RECORDINGS / f"{name}.xml").read_text(), FOLDER)


def test_findings_are_condensed_to_a_line_and_a_cause():
    assert recorded("memcheck-global") == [
        {
            "tool": "memcheck",
            "kind": "out-of-bounds",
            "message": "invalid __global__ write of size 4 bytes is out of bounds",
            "count": 2,
            "block": [0, 0, 0],
            "thread": [64, 0, 0],
            "file": "bad.cu",
            "line": 3,
            "kernel": "past_end",
        }
    ]
    [race] = recorded("racecheck-race")
    assert (race["line"], race["count"]) == (6, 256) and race["message"].endswith("the read at bad.cu:7")
    assert [finding["kind"] for finding in recorded("initcheck-copy")] == ["uninitialized"]


def test_a_finding_inside_a_toolkit_header_points_at_the_users_call():
    [finding] = recorded("synccheck-mask")
    assert (finding["file"], finding["line"], finding["kernel"]) == ("bad.cu", 11, "barrier")
    assert finding["message"] == "barrier error: invalid arguments"


@pytest.mark.parametrize(
    ("racecheck", "status", "said"),
    [
        ("play racecheck-clean", "passed", ""),
        ("play racecheck-race", "crashed", "racecheck: bad.cu:6: this write"),
        ('cp "$R/racecheck-race.txt" "$log"', "crashed", "Race reported"),
        ('head -c 3000 "$R/memcheck-global.xml" > "$xml"; kill -9 $$', "crashed", "bad.cu:3"),
        ("true", "error", "without a verdict: it said nothing"),
        ("kill -11 $$", "error", "without a verdict: was killed by signal 11"),
        ("play racecheck-clean; exit 1", "crashed", "under racecheck: exited with 1"),
        (
            'play racecheck-clean; echo "========= Error: Device not supported" >> "$log"',
            "error",
            "not supported",
        ),
    ],
)
def test_only_a_tools_own_clean_summary_is_a_pass(project, racecheck, status, said):
    """The stand-in exits with 0 whatever it prints, as the real one does."""
    tool = project.script(
        "compute-sanitizer",
        f"""
        R={RECORDINGS} tool=$2
        while [ $# -gt 0 ]; do case $1 in --log-file) log=$2;; --save) xml=$2;; esac; shift; done
        play() {{ cp "$R/$1.txt" "$log"; cp "$R/$1.xml" "$xml"; }}
        if [ $tool = racecheck ]; then {racecheck}; else play memcheck-clean; fi
        """,
    )
    processes, scratch = Processes(1), Scratch()

    def runs(prefix, env, slower):
        code = processes.run(prefix, "/", project.env).code
        return {"status": "crashed", "message": describe_exit(code)} if code else {"status": "passed"}

    outcome = sanitizer.sanitize(tool, runs, FOLDER, scratch, together=True)
    processes.close(), scratch.close()
    assert outcome["status"] == status and said in outcome.get("message", "")


@pytest.mark.gpu
def test_each_tool_finds_its_kind_of_fault_in_the_users_own_file(lab):
    lab.write("vfunc.toml", SCALE + '[kernels.bare]\nsource = "bare.cu"\nentry = "k"\ngrid = 4\nblock = 256')
    lab.edit("vfunc.toml", '"kernels/*.cu"', '"kernels/*.cu", "bare"')
    lab.write("reference.py", REFERENCE)
    faults = {
        "bare": ("float v = ((volatile float*)x)[i]; if (i < n) y[i] = 2 * v;", "memcheck", 4),
        "kernels/race": (
            SHARED + "s[255 - threadIdx.x] = 0; if (i < n) y[i] = 2 * x[i];",
            "racecheck",
            4,
        ),
        "kernels/unset": (
            "if (i < n) { float v = ((volatile float*)y)[i]; y[i] = 2 * x[i]; }",
            "initcheck",
            4,
        ),
        "kernels/mask": ("if (i < 16) __syncwarp(0xfffe); if (i < n) y[i] = 2 * x[i];", "synccheck", 4),
    }
    for name, (body, _, _) in faults.items():
        lab.write(f"{name}.cu", scale_kernel(body))
    lab.write("kernels/right.cu", scale_kernel())
    run = lab.vfunc("sanitize")
    assert (run.code, run.statuses["right"]) == (2, "passed"), run.stderr
    for name, (_, tool, line) in faults.items():
        found = run.by_kernel[name.removeprefix("kernels/")].get("findings", ())
        assert (tool, f"{name}.cu", line) in [(f["tool"], f["file"], f["line"]) for f in found], run.stderr
    assert all(finding["message"] for finding in run.by_kernel["mask"]["findings"]), run.stderr
    assert lab.ok("sanitize", "-k", "right").result["cached"]


@pytest.mark.gpu
def test_a_whole_program(lab):
    lab.write("vfunc.toml", PROGRAM + 'args = "{{ fault }}"\ntest = { fault = [0, 1] }')
    lab.write("k.cu", (RECORDINGS / "bad.cu").read_text())
    clean, faulty = lab.vfunc("sanitize").results
    assert clean["status"] == "passed", clean
    assert faulty["message"].startswith("memcheck: k.cu:3: invalid __global__ write")


@pytest.mark.gpu
def test_an_unmasked_triton_store_is_not_hidden_by_torchs_allocator(lab):
    pytest.importorskip("triton")
    lab.write("vfunc.toml", SCALE.replace("*.cu", "*.py"))
    lab.write("reference.py", REFERENCE)
    lab.write(
        "kernels/k.py",
        """\
        import torch, triton, triton.language as tl

        @triton.jit
        def k(x, y, n):
            i = tl.program_id(0) * 64 + tl.arange(0, 64)
            tl.store(y + i, 2 * tl.load(x + i, mask=i < n))

        def scale(x, y, n):
            k[(triton.cdiv(n, 64),)](x, own := torch.empty_like(x), n)
            y.copy_(own)
        """,
    )
    run = lab.vfunc("sanitize")
    found = run.result.get("findings", ())
    places = [(each["kind"], each.get("file"), each.get("line")) for each in found]
    assert places == [("out-of-bounds", "kernels/k.py", 6)], (found, run.stderr)
    lab.edit("kernels/k.py", "mask=i < n))", "mask=i < n), mask=i < n)")
    lab.ok("sanitize")
