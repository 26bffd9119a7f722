"""Drives the emulator's compiler and runtime directly, with g++ (or `$VFUNC_TEST_CXX`)."""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest

from vfunc_tasks.cache.disk import write_atomic

EMULATOR = Path(__file__).parents[2] / "vfunc_tasks" / "emulator"
PROGRAMS = Path(__file__).parent / "programs"
CXX = os.environ.get("VFUNC_TEST_CXX", "g++")


@dataclass
class Run:
    code: int
    stdout: str
    stderr: str
    findings: list[dict[str, Any]]
    errors: list[str]


class Emulator:
    def __init__(self, folder: Path, lasting: Path) -> None:
        """The runtime takes seconds to compile, so it is kept in `lasting` until a source or g++ changes."""
        self.folder = folder
        sources = sorted(path for name in ("include", "runtime") for path in (EMULATOR / name).rglob("*.*"))
        inputs = [subprocess.check_output([CXX, "--version"]), *(path.read_bytes() for path in sources)]
        self.runtime = lasting / f"runtime-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:16]}.o"
        if not self.runtime.exists():
            write_atomic(str(self.runtime), self.build_runtime("runtime.o", "-O2").read_bytes())

    def build_runtime(self, name: str, *flags: str) -> Path:
        argv = [CXX, "-std=c++17", *flags, "-fPIC", "-pthread", f"-I{EMULATOR}/include"]
        subprocess.run([*argv, "-c", EMULATOR / "runtime/runtime.cpp", "-o", self.folder / name], check=True)
        return self.folder / name

    def cc(self, cwd: Path, *argv: str) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-I", "-S", str(EMULATOR / "cc.py"), "--cxx", CXX, *argv]
        return subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)

    def build(self, name: str, *flags: str, shared: bool = False, runtime: Path | None = None) -> Path:
        """Build `programs/NAME.cu`, once for each set of options."""
        output = self.folder / "".join(
            [Path(name).name, *flags, ".so" if shared else "", runtime.stem if runtime else ""]
        )
        if not output.exists():
            result = self.cc(PROGRAMS, *flags, "-c", f"{name}.cu", "-o", f"{output}.o")
            assert (result.returncode, result.stderr) == (0, "")
            link = [CXX, f"{output}.o", str(runtime or self.runtime), "-pthread", "-o", str(output)]
            subprocess.run([*link, "-shared"] if shared else link, check=True)
        return output

    def execute(self, *argv: str | Path, order: str = "") -> Run:
        trace = self.folder / "trace.jsonl"
        trace.write_text("")
        env = {**os.environ, "VFUNC_TRACE": str(trace), "VFUNC_THREAD_ORDER": order}
        done = subprocess.run(
            argv, cwd=self.folder, env=env, capture_output=True, text=True, timeout=60, check=False
        )
        records = [json.loads(line) for line in trace.read_text().splitlines()]
        findings = [record for record in records if record["type"] == "finding"]
        errors = [record["name"] for record in records if record["type"] == "error"]
        return Run(done.returncode, done.stdout, done.stderr, findings, errors)

    def run(self, name: str, scenario: str, *flags: str, order: str = "") -> Run:
        return self.execute(self.build(name, *flags), scenario, order=order)

    @staticmethod
    def line(name: str, label: str) -> int:
        """The line of `programs/NAME.cu` that ends in the comment `// LABEL`."""
        lines = (PROGRAMS / f"{name}.cu").read_text().splitlines()
        [number] = [number for number, line in enumerate(lines, 1) if line.endswith(f"// {label}")]
        return number


@pytest.fixture(scope="session")
def emulator(tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config) -> Emulator:
    return Emulator(tmp_path_factory.mktemp("emulator"), pytestconfig.cache.mkdir("emulator"))
