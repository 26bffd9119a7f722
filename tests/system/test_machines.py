"""Systems and GPUs unlike the usual server: WSL, MIG, Jetson, containers, and paths with spaces."""

import contextlib
import os
import subprocess
import sys
import sysconfig
import types
import zipfile

import pytest
from support import ROOT
from support.fake_driver import fake_driver

from vfunc_tasks.results import rates
from vfunc_tasks.system import confine
from vfunc_tasks.system.process import Processes


def python(code, env):
    done = subprocess.run([sys.executable, "-c", code], env=os.environ | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_a_new_driver_has_a_new_version_although_its_library_keeps_its_name(tmp_path):
    def version(**driver):
        code = "from vfunc_tasks.system.gpu_probe import ask_driver; print(ask_driver()['driver'])"
        return python(code, fake_driver(tmp_path, **driver))

    assert version(version="535.104.05") == "535.104.05"
    before, after = version(version="1.1", cuda=(12, 2)), version(version="1.1", cuda=(12, 6))
    assert len({"1.1", before, after}) == 3 and version(version="1.1", cuda=(12, 2)) == before


@pytest.mark.parametrize("bindings", [12, 13])
def test_the_harness_opens_a_mig_slice(monkeypatch, bindings):
    gpu = pytest.importorskip("vfunc_tasks.runtime.gpu")

    def uuid(byte):
        return lambda device: (0, types.SimpleNamespace(bytes=bytes([byte] * 16)))

    opening = "cuInit cuDeviceGet cuCtxSetCurrent cuDevicePrimaryCtxRetain cuStreamCreate cuMemAlloc"
    functions = dict.fromkeys(opening.split(), lambda argument: (0, 0))
    functions |= {
        12: {"cuDeviceGetUuid": uuid(1), "cuDeviceGetUuid_v2": uuid(2)},
        13: {"cuDeviceGetUuid": uuid(2)},
    }[bindings]
    monkeypatch.setattr(gpu, "driver", types.SimpleNamespace(**functions, CUresult=gpu.driver.CUresult))
    gpu.GpuDevice({"uuid": "02" * 16, "multiprocessors": 1})
    with pytest.raises(gpu.Refusal, match="not the one"):
        gpu.GpuDevice({"uuid": "01" * 16, "multiprocessors": 1})


def test_a_gpu_is_not_available_if_cuda_core_cannot_be_imported(tmp_path):
    code = """
import sys
from vfunc_tasks.harness import GpuContext, GpuNotAvailable
print(GpuContext().available)
sys.modules["cuda.core"] = None
print(GpuContext().available)
try:
    GpuContext().synchronize()
except GpuNotAvailable as error:
    print(error)
"""
    usable, unusable, why = python(code, fake_driver(tmp_path)).splitlines()
    assert (usable, unusable) == ("True", "False") and "pip install 'cuda-core" in why


def described(capability, multiprocessors, clock_mhz, memory_mhz, bus_bits):
    return {
        "capability": capability,
        "multiprocessors": multiprocessors,
        "clock_khz": clock_mhz * 1000,
        "memory_clock_khz": memory_mhz * 1000,
        "bus_bits": bus_bits,
    }


GB300, ORIN = described(103, 152, 2070, 3996, 8192), described(87, 16, 1300, 1300, 128)
THOR, SPARK = described(110, 20, 1049, 0, 0), described(121, 48, 2418, 8533, 256)


@pytest.mark.parametrize(
    ("gpu", "dtype", "published_tflops"),
    [
        (GB300, "f32", 80),
        (GB300, "bf16", 2500),
        (GB300, "f8e4m3", 5000),
        (ORIN, "f32", 5.3),
        (ORIN, "f16", 43),
        (THOR, "f8e4m3", 517),
        (SPARK, "f16", 125),
    ],
)
def test_peak_rates_agree_with_nvidias(gpu, dtype, published_tflops):
    assert rates.peak_flops(gpu, dtype) == pytest.approx(published_tflops * 1e12, rel=0.06)


def test_peak_bandwidth_does_not_trust_the_driver_of_a_gpu_that_shares_the_cpus_memory():
    assert [rates.peak_bandwidth(gpu) for gpu in (SPARK, THOR, ORIN)] == [273e9, 273e9, 0]
    assert rates.peak_bandwidth(GB300) == pytest.approx(8e12, rel=0.03)


@pytest.mark.parametrize(
    ("files", "advice"),
    [
        ({"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n"}, "apparmor_parser -r"),
        (
            {"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "1\n", ".dockerenv": ""},
            "--security-opt",
        ),
        ({"proc/sys/user/max_user_namespaces": "0\n"}, "sysctl user.max_user_namespaces"),
        ({"proc/sys/kernel/apparmor_restrict_unprivileged_userns": "0\n"}, "unprivileged user namespaces"),
    ],
)
def test_the_advice_for_a_sandbox_that_cannot_start_fits_the_system(project, files, advice):
    for name, text in files.items():
        project.write(name, text)
    assert advice in confine.namespace_advice(str(project.root))


def test_nobody_is_told_to_install_a_bubblewrap_that_is_installed(example):
    course = example("course")
    bwrap = course.script("../bin/bwrap", "echo 'bwrap: setting up uid map: Permission denied' >&2; exit 1")
    run = course.text("grade", "solutions", PATH=f"{os.path.dirname(bwrap)}:{os.environ['PATH']}")
    said = " ".join(run.stderr.split())
    assert run.code == 5 and "uid map" in said and "install" not in said
    assert confine.namespace_advice()[:30] in said


def test_the_command_starts_in_an_environment_whose_path_has_a_space(tmp_path):
    venv = tmp_path / "my env"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    # This environment's packages, pip and hatchling among them, so that nothing is downloaded.
    env = os.environ | {"PYTHONPATH": sysconfig.get_path("purelib")}
    options = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", "--no-compile"]
    subprocess.run([venv / "bin/python", "-m", "pip", "install", *options, ROOT], env=env, check=True)
    started = subprocess.run([venv / "bin/vfunc", "--version"], env=env, capture_output=True, text=True)
    assert started.returncode == 0 and "vfunc" in started.stdout


@pytest.mark.skipif(" " in sys.executable, reason="this Python's path has a space")
def test_elsewhere_the_command_is_the_plain_script_that_starts_fastest(tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        texts = {name.rpartition("/")[2]: wheel.read(name) for name in wheel.namelist()}
    assert texts["vfunc"] == (ROOT / "bin/vfunc").read_bytes()
    assert b"console_scripts" not in texts["entry_points.txt"]


@pytest.mark.parametrize("in_background", [False, True])
def test_processes_in_the_background_give_way(in_background):
    with contextlib.closing(Processes(1, in_background)) as processes:
        child = processes.spawn(["cat"], stdin=subprocess.PIPE)
        own, its = (os.getpriority(os.PRIO_PROCESS, pid) for pid in (0, child.pid))
        child.communicate()
    assert its in ({10, max(own, 10)} if in_background else {own})
