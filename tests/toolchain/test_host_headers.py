"""Host code that is compiled with precompiled headers must be what g++ makes of the whole text."""

import pytest
from support import Workspace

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


def test_programs_and_warnings_are_those_of_a_compile_by_itself(project, tmp_path):
    project.write(
        "vfunc.toml",
        '[targets.t]\nkernels = "k.cu"\nflags = "-Xcompiler=-Wformat"\ndefines.VALUE = [1, 2, 3, 4, 5]',
    )
    project.write("k.cu", SOURCE)
    calls = tmp_path / "calls"
    project.env["CXX"] = project.script("../bin/g++", f'echo "$@" >> {calls}\nexec g++ "$@"')
    swept = project.ok("build", "-j", "1")
    compiled = [
        line.split()[-3].rpartition("/")[2] for line in calls.read_text().splitlines() if " -S " in line
    ]
    # The last variant has a warning, so it is compiled again from the whole text.
    assert compiled == ["all.ii", "all.ii", "rest.ii", "rest.ii", "rest.ii", "all.ii"]
    assert ["-Wformat" in step.get("output", "") for step in swept.steps("compile")] == [False] * 4 + [True]

    program = project.root / "build/t/k[VALUE=4]"
    from_saved_headers, alone = program.read_bytes(), Workspace(project.root, tmp_path / "cold")
    alone.env["CXX"] = project.env["CXX"]
    assert alone.ok("build", "-k", "k[VALUE=4]").compiled and program.read_bytes() == from_saved_headers
    assert project.prints("build/t/k[VALUE=4]") == "4"
