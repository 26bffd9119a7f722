"""The helper keeps work warm between commands, and cannot be told from its absence in any other way."""

import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import pytest
from support import ROOT, SCALE, descendants, is_alive, processes_with, scale_kernel, wait_for

from vfunc_tasks import Project
from vfunc_tasks.api.helper import protocol
from vfunc_tasks.system.process import has_gpu_open

# A user has one helper, so these tests take turns.
pytestmark = [pytest.mark.xdist_group("helper"), pytest.mark.slow]
RIGHT, WRONG = "if (i < n) y[i] = 2.000001f * x[i];", "if (i < n) y[i] = 3 * x[i];"


def helpers(lab):
    """The ids of the live helpers that this workspace's commands started."""
    parents = {}
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            ours = lab.env["XDG_CONFIG_HOME"].encode() in (entry / "environ").read_bytes()
            if ours and b"helper.server" in (entry / "cmdline").read_bytes():
                parents[int(entry.name)] = int((entry / "stat").read_text().rpartition(")")[2].split()[1])
    # A helper's child has the same command line until it has started its own program.
    return [pid for pid, parent in parents.items() if parent not in parents]


def calls(lab):
    """The process of each call of the reference."""
    return (lab.root.parent / "calls").read_text().split()


def reference(lab, body="return 2 * x", top=""):
    log = f"    with open({str(lab.root.parent / 'calls')!r}, 'a') as file: print(os.getpid(), file=file)"
    lab.write("reference.py", f"import os\n{top}\ndef scale(x):\n{log}\n    {body}\n")


@pytest.fixture
def lab(lab):
    lab.env[protocol.SETTING] = "60"
    lab.write("vfunc.toml", SCALE)
    reference(lab, top=f"# {lab.root}")
    lab.write("kernels/k.cu", scale_kernel())
    yield lab
    for pid in helpers(lab):
        os.kill(pid, signal.SIGTERM)
    wait_for(lambda: not helpers(lab))


def status_after(lab, body, *arguments, **env):
    lab.write("kernels/k.cu", scale_kernel(body))
    return lab.vfunc("test", *arguments, **env).result["status"]


def test_an_edit_to_a_kernel_calls_no_reference_and_is_still_judged(lab, on):
    assert lab.ok("test", "--on", on).result["status"] == "passed"
    [helper], first = helpers(lab), calls(lab)
    assert status_after(lab, WRONG, "--on", on) == "wrong"
    assert status_after(lab, RIGHT, "--on", on) == "passed"
    assert calls(lab) == first and len(first) == 2
    [check] = [each for each in lab.ok("doctor").document["checks"] if each["name"] == "helper"]
    assert check["detail"].startswith(f"process {helper}, which ends after 60 idle seconds")
    assert helpers(lab) == [helper] and os.readlink(f"/proc/{helper}/cwd") == "/"
    assert not any(map(has_gpu_open, [helper, *descendants(helper)]))
    assert not processes_with(str(lab.root) + "/")


def test_output_is_the_same_as_without_it(lab):
    lab.write("kernels/wrong.cu", scale_kernel(WRONG))
    lab.write("kernels/broken.cu", "not C++")
    lab.vfunc("test")

    def outputs(seconds):
        env = {protocol.SETTING: seconds}
        runs = [
            lab.text("test", *more, cwd="kernels", **env) for more in ([], ["-k", "none"], ["-C", "nowhere"])
        ]
        ends = [(run.code, run.stdout, run.stderr.splitlines()[-1]) for run in runs]
        return re.sub(r"[\d.]+ ?s\b|just now", "", repr(ends))

    assert outputs("60") == outputs("0")
    lab.write("vfunc.toml", "[targets.t]\nkernels = 3\n")
    error = lab.vfunc("test").document["error"]
    assert error["line"] == 2 and error == lab.vfunc("test", **{protocol.SETTING: "0"}).document["error"]


def test_a_changed_reference_gets_a_new_process_with_none_of_the_old_ones_settings(lab):
    reference(lab, "return getattr(numpy, 'factor', 2) * x", "import numpy; numpy.factor = 3")
    assert lab.vfunc("test").result["status"] == "wrong"
    reference(lab, "return getattr(numpy, 'factor', 2) * x", "import numpy")
    assert lab.vfunc("test").result["status"] == "passed"
    lab.ok("test", "--fresh")
    assert len(set(calls(lab))) == 3 and len(helpers(lab)) == 1


def test_data_that_only_another_case_read_is_not_stale(lab):
    lab.write("vfunc.toml", SCALE.replace("n = 1000", "n = [10, 20]"))
    reference(lab, "return x * (float(open('factor').read()) if len(x) == 20 else 2)")
    lab.write("factor", "2")
    lab.ok("test")
    assert status_after(lab, RIGHT, "--case", "n=10") == "passed"
    lab.write("factor", "3")
    assert lab.vfunc("test", "--case", "n=20").result["status"] == "wrong"


def with_a_check(lab, verdict):
    """Its module `limits` is imported only when an output is judged."""
    lab.write("vfunc.toml", SCALE.replace('reference = "reference.py:scale"', 'check = "check.py:check"'))
    judged = f"open({str(lab.root.parent / 'judged')!r}, 'w').close()"
    lab.write(
        "check.py", f"def check(x, y):\n    import limits\n    {judged}\n    return limits.ok(y - 2 * x)"
    )
    lab.write("limits.py", f"def ok(error): return {verdict}")


def test_what_a_check_read_before_an_interrupt_is_not_stale(lab):
    with_a_check(lab, "(abs(error) < 100).all()")
    launch = "static int calls; if (calls++ == 2) sleep(2); k<<<4, 256>>>(x, y, n);"
    lab.write("kernels/k.cu", scale_kernel(WRONG, launch, "#include <unistd.h>"))
    command = lab.start("test", "--on", "cpu")
    wait_for((lab.root.parent / "judged").exists)
    time.sleep(0.3)  # until the kernel sleeps, so that the oracle is idle and survives
    command.send_signal(signal.SIGINT)
    assert command.wait() == 130
    with_a_check(lab, "(abs(error) < 0.001).all()")
    assert lab.vfunc("test", "--on", "cpu").result["status"] == "wrong"


def test_a_checks_error_goes_away_when_its_module_is_mended(lab):
    with_a_check(lab, "error == 0")
    assert "must return True, False" in lab.vfunc("test").result["message"]
    with_a_check(lab, "(error == 0).all()")
    assert lab.vfunc("test").result["status"] == "passed"


def test_a_module_that_is_changed_inside_an_installed_package_is_read_again(lab):
    packages = lab.write("../installed/factors-1.dist-info/METADATA", "").parent.parent
    lab.write("../installed/factors-1.dist-info/RECORD", "factors.py,,")
    lab.write("../installed/factors.py", "FACTOR = 2")
    lab.env["PYTHONPATH"] = str(packages)
    reference(lab, "return factors.FACTOR * x", "import factors")
    lab.ok("test")
    lab.edit("../installed/factors.py", "2", "3.0")  # another size, or Python would trust its bytecode
    assert status_after(lab, RIGHT) == "wrong"


def test_it_is_replaced_when_a_variable_a_limit_a_package_or_vfunc_changes(lab):
    copy = shutil.copytree(ROOT / "vfunc_tasks", lab.root.parent / "copy/vfunc_tasks")
    lab.env["PYTHONPATH"] = str(copy.parent)
    seen = []

    def is_new(before="", **env):
        command = ["sh", "-c", f'{before}\nexec "$@"', "sh", sys.executable, str(ROOT / "bin/vfunc"), "test"]
        done = subprocess.run([*command, "-k", "none"], cwd=lab.root, env=lab.env | env, capture_output=True)
        assert done.returncode == 2, done.stderr
        wait_for(lambda: len(helpers(lab)) == 1)
        seen.extend(helpers(lab))
        return seen[-1] not in seen[:-1]

    assert is_new() and not is_new(UNRELATED="1")
    assert is_new(CUDA_VISIBLE_DEVICES="7") and is_new()
    assert is_new("umask 077") and is_new("ulimit -n 500") and is_new()
    with open(copy / "engine/pipeline.py", "a") as file:
        file.write("# changed\n")
    assert is_new() and not is_new()
    (copy.parent / "notes.txt").touch()
    assert not is_new()
    (copy.parent / "added-1.dist-info").mkdir()
    assert is_new()


def test_it_ends_when_idle_and_never_starts_when_off(lab):
    lab.ok("test", **{protocol.SETTING: "0"})
    assert not helpers(lab)
    lab.env[protocol.SETTING] = "2"
    assert status_after(lab, RIGHT) == "passed"
    [helper] = helpers(lab)
    children = descendants(helper)
    wait_for(lambda: not any(map(is_alive, [helper, *children])))
    assert children and "0 for no helper" in lab.text("test", **{protocol.SETTING: "off"}).stderr


def slow_second_case(lab):
    """Returns a command that has reported one case, and whose reference waits for the file `go`."""
    second = "[targets.u]\nharness = 'scale'\nkernels = 'kernels/k.cu'\ntest = [{ n = 7 }]"
    lab.write("vfunc.toml", SCALE + second)
    wait = f"while len(x) == 7 and not os.path.exists({str(lab.root.parent / 'go')!r}): time.sleep(0.01)"
    reference(lab, f"{wait}\n    return 2 * x", "import time")
    command = lab.start("test", "--jsonl")
    while json.loads(command.stdout.readline())["type"] != "result":
        pass
    wait_for(lambda: len(calls(lab)) == 3)
    return command


def test_a_command_finishes_by_itself_if_the_helper_is_killed(lab):
    command = slow_second_case(lab)
    [helper] = helpers(lab)
    children = descendants(helper)
    os.kill(helper, signal.SIGKILL)
    wait_for(lambda: not any(map(is_alive, children)))
    lab.write("../go", "")
    records = [json.loads(line) for line in command.stdout]
    assert [(each["target"], each["status"]) for each in records if each["type"] == "result"] == [
        ("u", "passed")
    ]
    assert command.wait() == 0


def test_a_child_that_is_killed_while_idle_is_not_blamed_on_a_kernel(lab):
    lab.ok("test")
    os.kill(int(calls(lab)[0]), signal.SIGKILL)
    assert status_after(lab, RIGHT) == "passed"


def test_a_second_command_does_not_wait_and_ctrl_c_stops_the_work(lab):
    command = slow_second_case(lab)
    [helper], oracle = helpers(lab), calls(lab)[-1]
    assert status_after(lab, WRONG, "-t", "t") == "wrong"
    assert calls(lab)[-1] != oracle
    command.send_signal(signal.SIGINT)
    assert command.wait() == 130 and not is_alive(oracle)
    assert status_after(lab, RIGHT, "-t", "t") == "passed" and helpers(lab) == [helper]


def test_a_long_wait_says_what_it_is_for(lab):
    command = slow_second_case(lab)
    assert any(
        re.search(r"Working \d+s, \d+ done; now the inputs and right answers for u n=7", each)
        for each in command.stderr
    )
    command.kill()


def test_a_stopped_helper_is_done_without(lab):
    lab.ok("test")
    [helper] = helpers(lab)
    os.kill(helper, signal.SIGSTOP)
    try:
        assert status_after(lab, WRONG) == "wrong"
    finally:
        os.kill(helper, signal.SIGCONT)


def test_it_holds_no_pipe_of_its_first_command_open(lab):
    reader, writer = os.pipe()
    command = [sys.executable, str(ROOT / "bin/vfunc"), "test"]
    subprocess.run(command, cwd=lab.root, env=lab.env, pass_fds=[writer], check=True, capture_output=True)
    os.close(writer)
    os.set_blocking(reader, False)
    assert helpers(lab) and os.read(reader, 1) == b""


@pytest.mark.skipif(os.getuid() != 0, reason="only root can become another user")
def test_another_user_gets_no_answer(lab):
    lab.ok("test")
    [helper], address = helpers(lab), protocol.address()
    if not (child := os.fork()):
        os.setuid(65534)
        with socket.socket(socket.AF_UNIX) as other:
            other.connect(address)
            os._exit(len(other.recv(1)))
    assert os.waitpid(child, 0)[1] == 0
    lab.ok("test")
    assert helpers(lab) == [helper]


def test_submissions_never_reach_it(example):
    course = example("course")
    course.env[protocol.SETTING] = "1"
    assert course.vfunc("grade").document["steps"] is not None and not helpers(course)


@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
def test_each_command_gets_a_new_runner_without_importing_torch_again(lab, on):
    lab.write("vfunc.toml", SCALE.replace("*.cu", "*.py"))
    kernel = "import torch\ndef scale(x, y, n):\n    print(id(torch), hasattr(torch, 'seen'))\n    torch.seen = 1\n"
    results = []
    for line in ("y.copy_(2 * x)", "y.copy_(3 * x)", "import os; os.abort()", "y.copy_(x + x)"):
        lab.write("kernels/k.py", f"{kernel}    {line}")
        results.append(lab.vfunc("test", "--on", on).result)
    assert [result["status"] for result in results] == ["passed", "wrong", "crashed", "passed"]
    assert "signal 6" in results[2]["message"]
    [output] = {results[index]["output"] for index in (0, 1, 3)}  # torch is at one address in all of them
    assert output.split()[1] == "False"


def test_a_script_s_slow_imports_are_done_ahead_and_never_stale(lab):
    imported = lab.write("../imported", "")
    log = f"print(os.getpid(), file=open({str(imported)!r}, 'a'), flush=True)"
    packages = lab.write(
        "../installed/cupy.py", f"import os, time\nFACTOR, AT = 2, time.time()\n{log}"
    ).parent
    lab.env["PYTHONPATH"] = str(packages)
    lab.write("vfunc.toml", '[targets.t]\nkernels = "k.py"')

    def factor_and_age():
        began = time.time()
        lab.write("k.py", f"import cupy\nprint(cupy.FACTOR, cupy.AT < {began})")
        return lab.ok("test").result["output"].split()

    def waiting():
        [helper] = helpers(lab)
        [pid] = (pid for pid, command in descendants(helper).items() if "runtime.script" in str(command))
        wait_for(lambda: str(pid) in imported.read_text().split())
        return pid

    assert factor_and_age() == ["2", "False"]
    waiting()
    assert factor_and_age() == ["2", "True"]
    waiting()
    lab.edit("../installed/cupy.py", "= 2,", "= 3.0,")
    assert factor_and_age() == ["3.0", "False"]
    os.kill(pid := waiting(), signal.SIGKILL)
    wait_for(lambda: not is_alive(pid))
    assert factor_and_age() == ["3.0", "False"]


@pytest.mark.gpu
@pytest.mark.skipif(not find_spec("torch"), reason="needs torch")
@pytest.mark.parametrize("import_starts_cuda", [False, True])
def test_a_script_s_waiting_process_holds_no_gpu(lab, import_starts_cuda):
    started = "torch.zeros(1, device='cuda')" * import_starts_cuda
    packages = lab.write("../installed/cupy.py", f"import time, torch\n{started}\nAT = time.time()").parent
    lab.env["PYTHONPATH"] = os.pathsep.join([str(packages), lab.env.get("PYTHONPATH", "")])
    lab.write("vfunc.toml", '[targets.t]\nkernels = "k.py"')

    def waits(pid):
        return "pipe_read" in Path(f"/proc/{pid}/wchan").read_text()

    def sum_and_age(factor):
        total = f"int((torch.ones(1000, device='cuda') * {factor}).sum())"
        lab.write("k.py", f"import cupy, torch\nprint({total}, cupy.AT < {time.time()})")
        result = lab.ok("bench").result
        [helper] = helpers(lab)
        [pid] = (pid for pid, command in descendants(helper).items() if "runtime.script" in str(command))
        wait_for(lambda: waits(pid))
        assert not any(map(has_gpu_open, [helper, *descendants(helper)]))
        assert result["launches"]
        return result["output"].split()

    assert sum_and_age(2) == ["2000", "False"]
    assert sum_and_age(3) == ["3000", str(not import_starts_cuda)]


def test_a_project_in_a_with_statement_keeps_its_cases_until_the_end(lab, monkeypatch):
    for name in ("VFUNC_CACHE_DIR", "XDG_DATA_HOME"):
        monkeypatch.setenv(name, lab.env[name])

    def statuses(project, *bodies):
        return [next(project.test(sources={"new": scale_kernel(body)})).status for body in bodies]

    with Project(lab.root) as project:
        assert statuses(project, RIGHT, WRONG) == ["passed", "wrong"]
        [oracle] = set(calls(lab))
        for _ in project.test():  # a call inside another
            assert statuses(project, WRONG + " ") == ["wrong"]
        reference(lab, "return 3 * x")
        assert statuses(project, WRONG) == ["passed"]
    assert not any(map(is_alive, [oracle, *calls(lab)]))
