"""The magic, in a real Jupyter kernel that is reached through Unix sockets."""

import contextlib
import html
import json
import re
import sys
import tempfile
from importlib.util import find_spec

import pytest
from support import REFERENCE, ROOT, SCALE, descendants, has_gpu, scale_kernel, wait_for
from support.tuning import KERNEL, TuningLab

jupyter_client = pytest.importorskip("jupyter_client")
pytest.importorskip("ipykernel")
pytestmark = pytest.mark.slow


class Notebook:
    def __init__(self, manager, client):
        self.manager, self.client = manager, client

    def run(self, cell):
        return self.outputs(self.client.execute(cell, stop_on_error=False))

    def outputs(self, sent):
        """What a cell showed, by kind."""
        shown = {"text/html": "", "text/plain": "", "stdout": "", "stderr": "", "error": "", "progress": []}
        while True:
            message = self.client.get_iopub_msg(timeout=300)
            kind, content = message["msg_type"], message["content"]
            if message["parent_header"].get("msg_id") != sent:
                continue
            if kind == "execute_result":
                shown |= content["data"]
            elif kind == "update_display_data":
                shown["progress"].append(content["data"]["text/plain"])
            elif kind == "stream":
                shown[content["name"]] += content["text"]
            elif kind == "error":
                shown["error"] = content["ename"]
            elif kind == "status" and content["execution_state"] == "idle":
                return shown


@contextlib.contextmanager
def opened(workspace):
    with tempfile.TemporaryDirectory() as short:  # a socket's path is limited to about 100 bytes
        manager = jupyter_client.KernelManager(
            transport="ipc", ip=f"{short}/k", connection_file=f"{short}/k.json"
        )
        manager.kernel_spec.argv[0] = sys.executable
        manager.start_kernel(cwd=workspace.root, env=workspace.env | {"IPYTHONDIR": short, "TMPDIR": short})
        client = manager.client()
        try:
            client.start_channels()
            client.wait_for_ready(120)
            yield Notebook(manager, client)
        finally:
            client.stop_channels()
            manager.shutdown_kernel()


@pytest.fixture
def notebook(lab):
    with opened(lab) as started:
        assert not started.run("%load_ext vfunc_tasks")["error"]
        yield started


def test_the_example_goes_from_a_first_kernel_to_a_timing(lab):
    nbformat = pytest.importorskip("nbformat")
    document = nbformat.read(ROOT / "examples/first-kernel.ipynb", 4)
    nbformat.validate(document)
    with opened(lab) as notebook:
        cells = [
            (cell.source, notebook.run(cell.source)) for cell in document.cells if cell.cell_type == "code"
        ]
    assert [
        (source, shown["error"], shown["stderr"])
        for source, shown in cells
        if shown["error"] or shown["stderr"]
    ] == []
    right, wrong, profile, sanitized, timed, report = (
        s["text/html"] for source, s in cells if re.match("%+vfunc", source)
    )
    verdicts = [re.findall(r'color: #\w+">(\w+)', each) for each in (right, wrong, profile, sanitized)]
    assert verdicts == [["passed"] * 2, ["wrong"] * 2, ["passed"], ["passed"]]
    assert "never written" in wrong and "<iframe" in profile and "vfunc report ·" in report
    assert "speed vs naive" in timed if has_gpu() else "nothing was timed" in timed


def test_a_cell_is_a_targets_kernel_and_its_text_stays_text(lab, notebook):
    lab.write("vfunc.toml", SCALE)
    lab.write("reference.py", REFERENCE)
    lab.write("kernels/k.cu", scale_kernel())
    shown = notebook.run('%%vfunc test --on cpu\nstatic_assert(false, "<img src=x>");\nint a = typo;')
    assert "<img" not in shown["text/html"] and "cell.cu:2: static assertion" in shown["text/html"]
    assert 'cell.cu:3: identifier "typo" is undefined' in html.unescape(shown["text/html"])
    assert "Not built t/cell" in shown["text/plain"] and any(shown["progress"])
    assert notebook.run("[each.status for each in _]")["text/plain"] == "['build_failed']"
    [result] = json.loads(notebook.run(f"%%vfunc test -k k --on cpu --json\n{scale_kernel('')}")["stdout"])[
        "results"
    ]
    assert (result["kernel"], result["status"]) == ("k", "wrong")
    demo = "def scale(x, y, n): pass\nif __name__ == '__main__': print()"
    assert "reference checks it" in notebook.run(f"%%vfunc test --on cpu\n{demo}")["text/html"]
    for line, said in [
        ("serve", "takes one of"),
        ("test --watch", "for a terminal"),
        ("test -t tt", "unknown target"),
    ]:
        assert said in notebook.run(f"%vfunc {line}")["stderr"]


def test_a_program_needs_no_manifest_and_can_be_interrupted(lab, notebook):
    began = lab.root / "began"
    source = '#include <cstdio>\n#include <unistd.h>\nint main() { fclose(fopen("began", "w")); sleep(600); }'
    sent = notebook.client.execute(f"%%vfunc run --on cpu --timeout 600\n{source}", stop_on_error=False)
    wait_for(began.exists, 200)
    notebook.manager.interrupt_kernel()
    assert notebook.outputs(sent)["error"] == "KeyboardInterrupt"
    assert not any("/program" in line for line in descendants(notebook.manager.provisioner.pid).values())
    assert "<pre>1 &lt; 2\n</pre>" in notebook.run("%%vfunc run --on cpu\nprint('1 < 2')")["text/html"]


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_a_cell_solves_a_problem(lab, notebook):
    model = "import torch\nclass Model(torch.nn.Module):\n    def forward(self, x): return 2 * x\n"
    lab.write(
        "twice.py", f"{model}def get_inputs(): return [torch.rand(9)]\ndef get_init_inputs(): return []"
    )
    solution = model.replace("Model", "ModelNew")
    for text, verdict in [(solution, "Passed"), (solution.replace("2 *", "3 *"), "Wrong")]:
        shown = notebook.run(f"%%vfunc test --problem twice.py --on cpu\n{text}")
        assert f"{verdict} problem/cell" in shown["text/plain"], shown


def test_times_are_a_table_with_the_fastest_first(lab, notebook):
    tuning = TuningLab(lab.root, lab.cache, made_up=True)
    tuning.describe("params = { fault = 0, US = [300, 100] }")
    tuning.edit("vfunc.toml", "tune = true", "")
    notebook.run(f"import runpy; runpy.run_path({tuning.program[-1]!r})['install']()")
    shown = notebook.run(f"%%vfunc bench --like k --export times.csv\n{KERNEL}")["text/html"]
    cells = re.findall(r"<td[^>]*>(cell.*)</td>\s*<td[^>]*>([\d.]+)", shown)
    assert cells == [("cell[US=100]", "100.0"), ("cell[US=300]", "300.0")] and "time (µs)" in shown
    assert (lab.root / "times.csv").read_text().count("cell[US=") == 2
