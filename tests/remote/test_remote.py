"""The same commands on a remote: a real coordinator in another process, reached over loopback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time

import pytest
from support import (
    PRINTS_VALUE,
    PROGRAM,
    SCALE,
    Watcher,
    Workspace,
    has_gpu,
    scale_kernel,
    wait_for,
)
from support.coordinator import Coordinator

import vfunc_tasks
from vfunc_tasks.client.calls import Client, ClientConfig
from vfunc_tasks.client.transport import Transport
from vfunc_tasks.remote import call_log, dispatch, pools, worker

pytestmark = pytest.mark.xdist_group("remote")
SLEEPS = '#include <cstdio>\n#include <unistd.h>\nint main() { puts("began"); fflush(stdout); sleep(%d); puts("ended"); }'


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    exposed = tmp_path_factory.mktemp("exposed")
    with Coordinator(tmp_path_factory.mktemp("service"), "--expose", exposed) as coordinator:
        coordinator.exposed = exposed  # files of the worker's own
        coordinator.key = coordinator.add_key("user")
        coordinator.client = Client(ClientConfig(api_base=coordinator.url, api_key=coordinator.key))
        coordinator.calls = lambda: coordinator.client.list_calls(limit=100)["items"]
        yield coordinator


@pytest.fixture
def laptop(lab, service):
    """It has no compiler of any kind."""
    absent = str(lab.root / "absent")
    lab.env |= {
        "GFAAS_API_BASE": service.url,
        "GFAAS_API_KEY": service.key,
        "CUDACXX": absent,
        "NVCC_CCBIN": absent,
    }
    return lab


@pytest.fixture
def scale(laptop, tmp_path):
    laptop.write("vfunc.toml", SCALE)
    laptop.write("reference.py", "from helpers import factor\ndef scale(x):\n    return factor.TWO * x")
    laptop.write("helpers/factor.py", "TWO = 2")
    laptop.write("kernels/a.cu", '#include "two.cuh"' + scale_kernel().replace("2 *", "TWO *"))
    # The folder's name makes it new to the remote, whichever tests ran before.
    laptop.write("kernels/two.cuh", f"// {tmp_path}\n#define TWO 2")
    laptop.write("kernels/b.cu", scale_kernel())
    return laptop


@pytest.fixture
def in_process(laptop, monkeypatch):
    """The project through `Project`, and the contents of the files that it uploads."""
    for name in ("VFUNC_CACHE_DIR", "XDG_DATA_HOME", "GFAAS_API_BASE", "GFAAS_API_KEY"):
        monkeypatch.setenv(name, laptop.env[name])
    sent, upload = [], Client.upload_artifact

    def spy(client, data, **options):
        if options["kind"] == "input" and "filename" not in options:
            sent.append(data)
        return upload(client, data, **options)

    monkeypatch.setattr(Client, "upload_artifact", spy)
    return lambda: {result.kernel: result for result in vfunc_tasks.Project(laptop.root).test()}, sent


@pytest.mark.slow
def test_an_edit_costs_one_kernel_and_no_change_costs_no_call(scale, service):
    assert scale.ok("test").statuses == {"a": "passed", "b": "passed"}
    service.kill()
    try:
        again = scale.ok("test")
        assert [result["cached"] for result in again.results] == [True, True] and "as seen" in again.stderr
    finally:
        service.start()
    scale.edit("kernels/two.cuh", "TWO 2", "TWO 3")
    assert [step["will_run"] for step in scale.ok("explain", "test").document["planned"]] == [True, False]
    edited = scale.vfunc("test")
    assert (edited.code, edited.statuses, edited.compiled) == (3, {"a": "wrong", "b": "passed"}, ["a"])
    assert {step["reason"] for step in edited.steps("compile", "ran")} == {"kernels/two.cuh changed"}
    assert service.client.get_call(edited.document["call_id"])["state"] == "succeeded"
    scale.edit("helpers/factor.py", "2", "3")
    assert scale.vfunc("test").statuses == {"a": "passed", "b": "wrong"}
    scale.write("three", "3")
    scale.write("helpers/factor.py", "TWO = int(open('three').read())")
    assert "it looked for three, which the remote was not sent" in scale.text("test", "-k", "a").stdout


@pytest.mark.slow
def test_an_image_that_follows_the_selection_is_not_called_another_worker(laptop):
    laptop.write("vfunc.toml", '[targets.p]\nkernels = "k.cpp"\n[targets.s]\nkernels = "s.py"')
    laptop.write("k.cpp", "int main() {}")
    laptop.write("s.py", "print()")
    laptop.ok("build", "--on", "remote")
    laptop.ok("build", "-t", "p", "--on", "remote")
    said = laptop.text("explain", "--on", "remote")
    assert "the image changed from cuda-nvcc to pytorch-cu130" in said.stdout + said.stderr


@pytest.mark.slow
def test_only_what_is_needed_travels_and_only_once(scale, in_process):
    test, sent = in_process
    for name in (".env", "notes.txt", "kernels/unused.cuh", "build/old.cuh"):
        scale.write(name, "private")
    assert all(result.ok for result in test().values())
    assert b"private" not in sent and (scale.root / "kernels/two.cuh").read_bytes() in sent
    sent.clear()
    scale.edit("kernels/two.cuh", "TWO 2", "TWO 2.f")
    assert test()["a"].ok and sent == [(scale.root / "kernels/two.cuh").read_bytes()]


@pytest.mark.slow
def test_stages_and_a_service_that_keeps_no_cache(scale, in_process, service, monkeypatch):
    """As a hosted gfaas is: what was compiled goes from stage to stage, and from Call to Call, as Artifacts."""
    test, capabilities = in_process[0], Client.get_capabilities
    monkeypatch.setenv("VFUNC_CACHE_DIR", str(scale.root.parent / "own"))
    monkeypatch.setattr(Client, "get_capabilities", lambda c: {"gpu_pools": capabilities(c)["gpu_pools"]})
    monkeypatch.setattr(pools, "is_staged", lambda work, on_gpu: bool(work))
    calls, create = [], Client.create_call
    monkeypatch.setattr(Client, "create_call", lambda *a, **k: calls.append(create(*a, **k)) or calls[-1])
    scale.write("kernels/b.cu", "oops")

    def compiles():
        log = service.client.get_call_logs(calls[-1]["id"])["stderr"]
        events = (
            json.loads(line[line.index("[") :])[1] for line in log.split("\n") if line.startswith("\x1e")
        )
        return sorted(
            e[1].get("kernel", "") for e in events if e[0] == "StepStarted" and e[1]["kind"] == "compile"
        )

    assert [result.status for result in test().values()] == ["passed", "build_failed"]
    assert compiles().count("a") == compiles().count("b") > 0, "the second stage compiled again"
    scale.edit("helpers/factor.py", "2", "2.0")
    assert test()["a"].ok and set(compiles()) == {"b"}


@pytest.mark.slow
def test_what_has_expired_on_the_remote_is_sent_again(scale, in_process, monkeypatch):
    recall = dispatch.Dispatcher.recall
    monkeypatch.setattr(
        dispatch.Dispatcher, "recall", lambda d, *w: "art_gone" if w[0] == "blob" else recall(d, *w)
    )
    assert in_process[0]()["a"].ok


@pytest.mark.slow
def test_a_worker_of_another_kind_is_noticed_and_nothing_is_reused(scale, in_process, monkeypatch):
    test, recall = in_process[0], dispatch.Dispatcher.recall
    test()

    def remembered(dispatcher, *what):
        found = recall(dispatcher, *what)
        if what[0] == "identity":
            found[0]["cuda"] |= {"title": "nvcc 12.0.0", "identity": "older"}
        return found

    monkeypatch.setattr(dispatch.Dispatcher, "recall", remembered)
    scale.edit("kernels/two.cuh", "TWO 2", "TWO 3")
    assert [result.status for result in test().values()] == ["wrong", "passed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("include", "said"),
    [
        ("../../outside.h", "--allow-outside"),
        ("link.h", "is a link"),
        ("../.env", "never sent"),
        ("big.h", "the limit"),
    ],
)
def test_what_must_not_travel_is_refused_before_sending(scale, service, include, said):
    scale.ok("test", "-k", "b")
    scale.write("../outside.h", "")
    scale.write(".env", "")
    (scale.root / "kernels/link.h").symlink_to("two.cuh")
    if include == "big.h":
        scale.edit("vfunc.toml", "test =", 'data = "big"\ntest =')
        os.truncate(scale.write("big", ""), 1 << 30)
    scale.write("kernels/a.cu", f'#include "{include}"' + scale_kernel())
    before, run = service.calls()[0]["id"], scale.vfunc("test")
    assert run.code == 5 and said in run.stderr and service.calls()[0]["id"] == before
    if "outside" in include:
        scale.ok("test", "--allow-outside")


@pytest.mark.slow
def test_data_arrives_unchanged_and_outputs_come_back(laptop):
    laptop.write("vfunc.toml", PROGRAM + 'data = "in.bin"\noutputs = "out.bin"')
    laptop.write("in.bin", bytes(range(256)) * 5000)
    laptop.write("k.cu", '#include <cstdio>\nint main() { return rename("in.bin", "out.bin"); }')
    for _ in range(2):
        [path] = laptop.ok("test").result["files"]
        assert (laptop.root / path).read_bytes() == bytes(range(256)) * 5000
        (laptop.root / path).unlink()


@pytest.mark.slow
def test_build_brings_programs_back_and_never_leaves_an_old_one(laptop):
    laptop.write("vfunc.toml", PROGRAM)
    # Neither header is named by an #include.
    laptop.write("asked.h", "")
    laptop.write("named.h", '#if __has_include("asked.h")\n#define FOUND 1\n#endif')
    laptop.write("k.cu", '#define NAMED "named.h"\n#include NAMED\n#define VALUE 1 * FOUND' + PRINTS_VALUE)
    assert laptop.ok("build", "--on", "remote").result["registers"] > 0 and laptop.prints() == "1"
    laptop.edit("k.cu", "VALUE 1", "VALUE oops")
    run = laptop.vfunc("build", "--on", "remote")
    assert run.code == 1 and "k.cu(" in run.stderr and not (laptop.root / "build/t/k").exists()
    laptop.edit("k.cu", "VALUE oops", "VALUE 1")
    assert "call_id" not in laptop.ok("build", "--on", "remote").document and laptop.prints() == "1"


@pytest.mark.slow
def test_output_streams_live_and_ctrl_c_cancels(laptop, service):
    laptop.write("k.cu", SLEEPS % 60)
    process = laptop.start("run", "k.cu")
    assert process.stdout.readline() == "began\n"
    process.send_signal(signal.SIGINT)
    assert process.communicate(timeout=20)[0] == "" and process.returncode == 130
    wait_for(lambda: service.calls()[0]["state"] == "cancelled", seconds=20)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["detach", "hang up"])
def test_a_call_outlives_its_client_and_the_same_command_picks_it_up(laptop, service, how):
    laptop.write("k.cu", SLEEPS % 1)
    if how == "detach":
        call = laptop.text("run", "k.cu", "--detach").stdout.strip()
    else:
        process = laptop.start("run", "k.cu")
        process.stdout.readline()
        process.send_signal(signal.SIGHUP)
        process.communicate(timeout=20)
        call = service.calls()[0]["id"]
    wait_for(lambda: service.client.get_call(call)["state"] == "succeeded")
    run = laptop.text("run", "k.cu")
    assert (run.code, run.stdout, service.calls()[0]["id"]) == (0, "began\nended\n", call)
    assert f"Resuming {call}" in run.stderr


@pytest.mark.slow
def test_a_call_is_picked_up_after_other_commands_and_with_other_output(scale):
    call = scale.text("test", "-k", "a", "--detach").stdout.strip()
    scale.ok("build", "-k", "a", "--on", "remote")
    run = scale.ok("test", "-k", "a", NVCC_APPEND_FLAGS="-DX")
    assert run.document["call_id"] == call and "is not given NVCC_APPEND_FLAGS" in run.stderr
    assert [(each["call_id"], each["remote"]) for each in run.document["calls"]] == [(call, "remote")]


def test_ctrl_c_does_not_wait_for_a_silent_service(laptop, service):
    laptop.write("k.cu", SLEEPS % 0)
    laptop.text("run", "k.cu", "--detach")
    before = service.calls()[0]["id"]
    service.process.send_signal(signal.SIGSTOP)
    try:
        process = laptop.start("run", "k.cu", "--", "another")
        assert "Using" in process.stderr.readline()
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=20)
    finally:
        service.process.send_signal(signal.SIGCONT)
    assert process.returncode == 130 and service.calls()[0]["id"] == before


@pytest.mark.slow
def test_a_services_fault_is_told_from_a_kernels(laptop, service):
    laptop.write("k.py", "print('x' * 100000)\nopen('out', 'w').write('x' * 100000)")
    run = laptop.text("run", "k.py", "--output", "o=out", "--max-output", "1KiB")
    assert run.code == 1 and "no verdict on the kernels" in run.stderr
    refused = laptop.vfunc("test", "k.py", GFAAS_API_KEY="wrong")
    assert refused.code == 5 and not refused.results
    assert "no pool" in laptop.vfunc("test", "k.py", "--gpu-type", "h900").stderr.lower().replace(
        "unknown", "no"
    )


@pytest.mark.slow
def test_a_call_asks_for_no_more_time_than_the_service_allows(laptop, tmp_path):
    laptop.write("k.py", "print(1)")
    with Coordinator(tmp_path / "service") as service:
        laptop.env |= {"GFAAS_API_BASE": service.url, "GFAAS_API_KEY": service.add_key("user")}
        laptop.ok("test", "k.py")
        service.stop()
        service.arguments += ["--max-time", "1m"]
        service.start()
        laptop.write("k.py", "print(2)")
        laptop.ok("test", "k.py")


@pytest.mark.slow
def test_gfaass_records_and_declared_outputs(laptop):
    laptop.write(
        "work/k.py",
        "import os\nos.mkdir('d')\nopen('d/f', 'w').write(os.environ.get('GFAAS_API_KEY', 'no key'))\nprint(1)",
    )
    run = laptop.text("run", "k.py", "--json", "--output-directory", "o=d", cwd="work")
    first, *events, last = map(json.loads, run.stdout.splitlines())
    assert (first["type"], {event["type"] for event in events}) == ("submitted", {"call_event"})
    assert (last["call_id"], last["value"]["stdout"], last["value"]["execution"]) == (
        first["call_id"],
        "1\n",
        "remote",
    )
    assert (laptop.root / "work/d/f").read_text() == "no key"
    assert "Submitted" not in laptop.text("local", "run", "work/k.py", NVCC_CCBIN="", CUDACXX="").stderr


@pytest.mark.slow
def test_several_places_at_once_and_one_that_fails_costs_the_others_nothing(scale, service):
    scale.env = {name: value for name, value in scale.env.items() if name not in ("CUDACXX", "NVCC_CCBIN")}
    scale.edit("kernels/b.cu", "2 *", "3 *")
    pool = service.client.get_capabilities()["gpu_pools"][0]["name"]
    run = scale.text("test", "--on", "cpu,remote", "--gpu-type", pool)
    rows = [line.split() for line in run.stdout.partition("side by side")[2].splitlines()]
    assert run.code == 3 and ["a", "passed", "passed"] in rows and ["b", "wrong", "wrong"] in rows
    assert "t/b n=1000 on remote" in run.stdout
    run = scale.text("test", "--on", "remote,cpu", "-k", "a", "--fresh", "--json", GFAAS_API_KEY="wrong")
    assert run.code == 5 and "on remote:" in run.stderr
    assert [(result["on"], result["status"]) for result in json.loads(run.stdout)["results"]] == [
        ("cpu", "passed")
    ]
    assert "no remote is called `nope`" in scale.text("test", "--on", "cpu,nope").stderr
    assert scale.text("build", "--on", "cpu,remote").code == 2
    run = scale.text("test", "--on", "remote,cpu", "--fresh", "--detach")
    assert run.code == 2 and "Submitted" not in run.stderr
    run = scale.vfunc("explain", "test", "--on", "cpu,remote", GFAAS_API_KEY="of an unused account")
    assert run.code == 5 and "nothing has run on" in run.document["error"]["message"]
    assert {step["on"] for step in run.document["planned"]} == {"cpu"}


@pytest.mark.skipif(has_gpu(), reason="the coordinator has a GPU")
def test_a_pool_with_no_gpu_times_nothing(scale):
    run = scale.vfunc("bench")
    assert run.code == 5 and "the pool cpu of remote has no GPU" in run.stderr


@pytest.mark.slow
def test_a_dep_that_the_worker_fetches_is_pinned_here(lab, tmp_path):
    upstream = Workspace(tmp_path / "upstream", tmp_path / "unused")
    upstream.git("init", "-q", "-b", "main")
    upstream.write("library.h", "#define VALUE 1")
    commit = upstream.commit()
    lab.write(
        "vfunc.toml", f'[deps.lib]\ngit = "file://{upstream.root}"\nrev = "main"\n{PROGRAM}deps = "lib"'
    )
    lab.write("k.cu", '#include "library.h"' + PRINTS_VALUE)
    with Coordinator(tmp_path / "service", "--unconfined") as service:
        lab.ok("build", "--on", "remote", GFAAS_API_BASE=service.url, GFAAS_API_KEY=service.add_key("user"))
    assert lab.prints() == "1" and commit in (lab.root / "vfunc.lock").read_text()


@pytest.mark.slow
def test_a_kernel_with_a_space_in_its_name_keeps_its_history(laptop):
    laptop.write("vfunc.toml", PROGRAM.replace("k.cu", "*.cu"))
    for value, reason in (("1", "first build"), ("2", "k é.cu changed")):
        laptop.write("k é.cu", f"#define VALUE {value}{PRINTS_VALUE}")
        assert laptop.ok("build", "--on", "remote").reason == reason


@pytest.mark.slow
def test_watch(scale):
    with Watcher(scale, "test", "-k", "a") as watcher:
        assert watcher.verdict() == ["passed"]
        scale.edit("kernels/two.cuh", "TWO 2", "TWO 4")
        assert watcher.verdict() == ["wrong"]
        # The worker is kept warm, and must not keep the answer that it expects.
        scale.edit("helpers/factor.py", "2", "4")
        assert watcher.verdict() == ["passed"]
        # Nor may it keep a folder where there is now a file.
        scale.write("reference.py", "def scale(x):\n    return 4 * x")
        assert watcher.verdict() == ["passed"]
        shutil.rmtree(scale.root / "helpers")
        scale.write("helpers", "")
        scale.edit("vfunc.toml", "test =", 'data = "helpers"\ntest =')
        assert watcher.verdict() == ["passed"]


def test_records_are_parted_from_a_programs_words_wherever_the_stream_is_cut():
    text = 'a\x1eb\x1eTOKEN[0, ["Notice", "note", ""]]\nc\n'
    for cut in range(len(text)):
        seen = []
        records = call_log.Records("TOKEN", seen.append)
        records.feed(text[:cut]), records.feed(text[cut:]), records.feed("", last=True)
        assert "".join(getattr(event, "text", "|") for event in seen) == "a\x1eb|c\n"


def test_a_workers_fresh_copies_are_not_taken_for_edits_during_a_compile(tmp_path, monkeypatch):
    monkeypatch.setenv("GFAAS_SCRATCH_ROOT", str(tmp_path))
    (tmp_path / "vfunc").mkdir()
    files, started = worker._CopiedFiles(str(tmp_path)), time.time_ns()
    for path, trusted in (("vfunc/sent.h", True), ("system.h", False)):
        (tmp_path / path).touch()
        assert files.unchanged_since(path, started, frozenset()) == trusted


def test_the_bundle_needs_no_site_packages(tmp_path):
    from vfunc_tasks.cache.files import Files
    from vfunc_tasks.remote import step_bundle

    files = Files("/")
    (tmp_path / "bundle.tgz").write_bytes(step_bundle.archive(files, step_bundle.contents(files)))
    subprocess.run(["tar", "xzf", "bundle.tgz"], cwd=tmp_path, check=True)
    folders = (tmp_path / "vfunc_tasks" / name for name in ("engine", "measure", "toolchain", "system"))
    paths = (path.relative_to(tmp_path) for folder in folders for path in folder.rglob("[a-z]*.py"))
    modules = [".".join(path.with_suffix("").parts) for path in paths]
    modules = [name for name in modules if ".shipping." not in name]  # operators are never made on a remote
    assert "vfunc_tasks.engine.run.profiling" in modules
    script = f"import vfunc_steps, tomli_w, packaging.requirements, {', '.join(modules)}"
    subprocess.run([sys.executable, "-S", "-E", "-c", script], cwd=tmp_path, check=True)


@pytest.mark.skipif(has_gpu(), reason="the coordinator has a GPU")
def test_a_pool_without_a_gpu_times_nothing(scale):
    run = scale.vfunc("bench", "-k", "b")
    assert (run.code, run.result["device"]) == (5, "cpu") and "timed: the pool cpu of" in run.stderr


@pytest.mark.gpu
def test_bench_and_sanitize_on_a_remote_gpu(scale, service):
    scale.edit("vfunc.toml", "test =", 'baseline = "b"\ntest =')
    scale.git("init", "-q")
    scale.commit()
    first = scale.ok("bench")
    assert first.by_kernel["a"]["vs_baseline"]["verdict"] == "same" and first.results[0]["timer"] == "cupti"
    events = service.client.iter_events(first.document["call_id"])
    assert {e["attributes"].get("stage") for e in events if e["type"] == "state"} >= {"compile", "execute"}
    scale.edit("kernels/a.cu", "if (i < n)", "__nanosleep(50000); if (i < n)")
    edited = scale.ok("bench")
    assert edited.compiled == ["a"] and edited.by_kernel["a"]["vs_previous"]["verdict"] == "slower"
    assert "call_id" not in scale.ok("bench").document
    assert scale.vfunc("bench", "--against", "HEAD", "--fail-slower", "3%").code == 7
    scale.ok("report")
    scale.write("kernels/b.cu", scale_kernel("y[i] = 2 * x[i];"))
    assert scale.vfunc("sanitize", "-k", "b").result["findings"][0]["file"] == "kernels/b.cu"


@pytest.mark.gpu
def test_a_profile_comes_back_from_a_remote(lab, tmp_path):
    """Unconfined, since a driver may keep its counters for administrators."""
    lab.write("k.cu", "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }")
    with Coordinator(tmp_path / "service", "--unconfined") as service:
        lab.env |= {"GFAAS_API_BASE": service.url, "GFAAS_API_KEY": service.add_key("user")}
        [profile] = lab.ok("profile", "k.cu").result["profiles"]
    assert profile["launches"][0]["name"] == "k" and (lab.root / profile["path"]).stat().st_size > 10000


WRITES_BYTES = r"""
#include <cstdio>
int main() {
  for (int round = 0; round < 300; round++) for (int i = 0; i < 256; i++) putchar(i);
  fputs("\xc2\xb5 \xf4\x8f\xb8\x80 \xe2\x82", stdout);
  fputs("<\r\x1e\xff>", stderr);
}
"""


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--max-log", "20000"]])
def test_run_gives_a_file_the_programs_exact_bytes(laptop, tmp_path, options):
    laptop.write("m.cpp", WRITES_BYTES)
    with open(tmp_path / "out", "wb") as out, open(tmp_path / "err", "wb") as err:
        assert laptop.start("run", "m.cpp", *options, stdout=out, stderr=err).wait() == 0
    assert (tmp_path / "out").read_bytes() == bytes(range(256)) * 300 + b"\xc2\xb5 \xf4\x8f\xb8\x80 \xe2\x82"
    assert (tmp_path / "err").read_bytes().count(b"<\r\x1e\xff>") == 1


@pytest.mark.slow
def test_what_a_worker_cannot_track_or_alone_can_check_is_not_answered_here(scale, service):
    def reason():
        return scale.ok("explain", "test", "-k", "b").document["planned"][0]["reasons"]

    scale.write("reference.py", "import os\ndef scale(x):\n    return (2 + os.system('true')) * x")
    scale.ok("test", "-k", "b")
    assert reason() == ["not cached: reference.py:3 starts a child process"]
    assert scale.ok("test", "-k", "b").ran("test") == ["b"]

    given = scale.write(service.exposed / "given", "1")
    scale.write("vfunc.toml", f'[targets.t]\nkernels = "b.cpp"\nargs = ["--in={given}"]')
    scale.write(
        "b.cpp", "#include <cstdio>\nint main(int, char** a) { return fgetc(fopen(a[1] + 5, \"r\")) != '1'; }"
    )
    scale.ok("test")
    assert reason() == [f"only the worker can tell whether {given} changed"]
    given.write_text("2")
    assert scale.vfunc("test").result["status"] == "wrong"


@pytest.mark.slow
def test_all_that_a_call_uploads_or_declares_expires(scale, in_process, monkeypatch):
    scale.edit("vfunc.toml", "test =", 'data = "large"\ntest =')
    scale.write("large", os.urandom(2 << 20))
    monkeypatch.setenv("VFUNC_CACHE_DIR", str(scale.root.parent / "own"))
    lives, create = {}, Transport.create

    def spy(transport, path, **request):
        body, header = request.get("json", {}), request.get("headers", {}).get("X-Gfunc-Ttl-Seconds")
        for made in body.get("outputs", [body]) if "artifact" in path or "calls" in path else ():
            lives.setdefault(path, set()).add(int(header or made["retention"]["ttl_seconds"]))
        return create(transport, path, **request)

    monkeypatch.setattr(Transport, "create", spy)
    assert in_process[0]()["a"].ok
    routes = ("artifacts", "artifact-uploads", "artifact-trees", "calls")
    assert lives == {f"/v1/{route}": {dispatch.TTL_SECONDS} for route in routes}


@pytest.mark.slow
def test_a_detached_call_whose_outputs_have_expired_is_made_again(scale, in_process, service, monkeypatch):
    call = scale.ok("test", "--detach").document["call_id"]
    wait_for(lambda: service.client.get_call(call)["state"] == "succeeded")
    expired = {item["artifact"]["id"] for item in service.client.list_call_artifacts(call)["items"]}
    asked = set()

    def without_expired(real):
        def ask(client, id):
            asked.add(id)
            return real(client, "art_gone" if id in expired else id)

        return ask

    for method in ("get_artifact", "download_artifact"):
        monkeypatch.setattr(Client, method, without_expired(getattr(Client, method)))
    assert in_process[0]()["a"].ok and service.calls()[0]["id"] != call
    assert asked & expired, "the detached Call was not even considered"
