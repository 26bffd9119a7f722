"""Right and wrong kernels, which must get the same verdicts on a GPU and under emulation.

`tests/corpus/` is a project, and so is each of its folders that has a `vfunc.toml`. In each, `verdicts.txt`
has a line for every result, and exactly the kernels named `bad_*` fail. An H100 or an H200 has given those
verdicts.
"""

import pytest
from support import ROOT, Workspace

CORPUS = ROOT / "tests/corpus"
PROJECTS = sorted(path.parent for path in CORPUS.glob("**/vfunc.toml"))


@pytest.mark.slow
@pytest.mark.parametrize("folder", PROJECTS, ids=lambda folder: folder.name)
def test_the_corpus(shared_cache, on, folder):
    results = Workspace(folder, shared_cache).vfunc("test", "--on", on).results
    if absent := [r["message"] for r in results if "is not installed" in (r.get("message") or "")]:
        pytest.skip(absent[0])
    verdicts = [
        " ".join(filter(None, [f"{r['target']}/{r['kernel']}", r.get("case_label"), r["status"]]))
        for r in results
    ]
    assert verdicts == (folder / "verdicts.txt").read_text().splitlines()
    failing = {result["kernel"] for result in results if result["status"] != "passed"}
    assert failing == {result["kernel"] for result in results if result["kernel"].startswith("bad_")}
    assert failing >= {path.stem for path in folder.glob("kernels/bad_*")}
