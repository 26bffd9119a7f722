"""Host code that is compiled with precompiled headers must be what g++ makes of the whole text."""

import pytest

from vfunc_tasks import Project

pytestmark = pytest.mark.slow

SOURCE = """
#include <cstdio>
__global__ void k(int* p) { *p = 1; }
int main(int count, char**) {
  if (count > 1) k<<<1, VALUE>>>(nullptr);
#if VALUE == 5
  printf("%s", VALUE);
#endif
  printf("%d", VALUE);
}
"""


def test_programs_and_warnings_are_those_of_a_compile_by_itself(project, tmp_path, monkeypatch):
    manifest = '[targets.t]\nkernels = "k.cu"\nflags = "-Xcompiler=-Wformat"\ndefines.VALUE = [1, 2, 3, 5]'
    project.write("vfunc.toml", manifest)
    project.write("k.cu", SOURCE)
    calls, steps = tmp_path / "calls", []
    project.env["CXX"] = project.script("../bin/g++", f'echo "$@" >> {calls}\nexec g++ "$@"')
    monkeypatch.setenv("CXX", project.env["CXX"])
    monkeypatch.setenv("VFUNC_CACHE_DIR", str(tmp_path / "warm"))
    with Project(project.root, progress=steps.append) as warm:
        assert all(result.ok for value in (1, 2, 3, 5) for result in warm.build(kernel=f"k[VALUE={value}]"))
    lines = calls.read_text().splitlines()
    compiled = [line.split()[-3].rpartition("/")[2] for line in lines if " -S " in line]
    # The last variant has a warning, so it is compiled again from the whole text.
    assert compiled == ["all.ii", "all.ii", "rest.ii", "rest.ii", "all.ii"]
    assert [step.kernel for step in steps if "-Wformat" in (step.output or "")] == ["k[VALUE=5]"]

    program = project.root / "build/t/k[VALUE=3]"
    from_saved_headers = program.read_bytes()
    assert project.ok("build", "-k", "k[VALUE=3]").compiled and program.read_bytes() == from_saved_headers
    assert project.prints("build/t/k[VALUE=3]") == "3"
