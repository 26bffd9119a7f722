"""`vfunc init --course`. tests/grading/test_grading_example.py grades what it writes."""

import json
import shutil
import subprocess
import sys
import zipfile

import pytest
from support import ROOT, Run, Workspace

from vfunc_tasks.importers.init import course

COMMIT = "0123456789abcdef0123456789abcdef01234567"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_it_writes_a_valid_project_whose_solutions_stay_out_of_git(project):
    paths = project.ok("init", "--course").document["paths"]
    assert set(paths) == set(contents(project.root))
    assert [target["name"] for target in project.ok("check").document["targets"]] == [
        "saxpy",
        "transpose",
        "histogram",
    ]
    project.git("init")
    project.commit()
    private = set(paths) - set(project.git("ls-files").splitlines())
    assert private == {
        f"solutions/{name}" for name in ("hidden.toml", "saxpy.cu", "transpose.cu", "histogram.cu")
    }
    container = json.loads((project.root / ".devcontainer/devcontainer.json").read_text())
    for text in (container["postCreateCommand"], (project.root / ".github/workflows/check.yml").read_text()):
        assert "pip install -r requirements.txt" in text


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_is_valid():
    subprocess.run(["actionlint", ROOT / "examples/course/.github/workflows/check.yml"], check=True)


@pytest.mark.parametrize(
    ("names", "said"),
    [(["README.md", ".gitignore"], ": .gitignore, README.md"), (["solutions"], "cannot create")],
)
def test_it_writes_nothing_if_a_file_is_in_the_way(project, names, said):
    for name in names:
        project.write(name, "mine")
    run = project.text("init", "--course")
    assert run.code == 5 and said in run.stderr
    assert {path.name: path.read_text() for path in project.root.iterdir()} == dict.fromkeys(names, "mine")


@pytest.fixture
def requirement(tmp_path, monkeypatch):
    """The course's requirement, if pip had left this record of where vfunc came from."""

    def given(record):
        site = Workspace(tmp_path / "site", tmp_path)
        site.write("vfunc_tasks-0.dist-info/METADATA", "Name: vfunc-tasks")
        site.write("vfunc_tasks-0.dist-info/direct_url.json", json.dumps(record))
        monkeypatch.syspath_prepend(site.root)
        files, notes = course.repository()
        address = files["requirements.txt"].decode().splitlines()[-1].removeprefix("vfunc-tasks[cuda] @ git+")
        assert address in notes[0]
        return address

    return given


@pytest.mark.parametrize(
    ("url", "address"),
    [
        ("https://example.com/a/vfunc.git", f"https://example.com/a/vfunc.git@{COMMIT}"),
        ("https://me:se@cret@example.com:8443/a/vfunc", f"https://example.com:8443/a/vfunc@{COMMIT}"),
        ("ssh://git@example.com:2222/a/vfunc.git", f"https://example.com/a/vfunc.git@{COMMIT}"),
        ("https://example.com/a/vfunc?token=secret", "ADDRESS-OF-VFUNC"),
        ("ssh://me@example.com/home/me/vfunc", "ADDRESS-OF-VFUNC"),
        ("file:///home/me/vfunc", "ADDRESS-OF-VFUNC"),
    ],
)
def test_students_get_the_teachers_version_and_none_of_the_teachers_secrets(requirement, url, address):
    assert requirement({"url": url, "vcs_info": {"vcs": "git", "commit_id": COMMIT}}) == address


def test_a_wheels_address_is_not_taken_for_a_repository(requirement):
    assert requirement({"url": "https://example.com/vfunc.whl", "archive_info": {}}) == "ADDRESS-OF-VFUNC"


def test_a_clone_gives_its_origin_and_a_commit_that_was_pushed(requirement, tmp_path):
    clone = Workspace(tmp_path / "my clone", tmp_path)
    record = {"url": clone.root.as_uri(), "dir_info": {}}
    clone.git("init")
    assert requirement(record) == "ADDRESS-OF-VFUNC"
    clone.git("remote", "add", "origin", "git@example.com:a/vfunc.git")
    assert requirement(record) == "https://example.com/a/vfunc.git"
    clone.write("inner/file", "pushed")
    clone.git("update-ref", "refs/remotes/origin/HEAD", pushed := clone.commit())
    clone.write("inner/file", "not pushed")
    clone.commit()
    assert requirement(record) == f"https://example.com/a/vfunc.git@{pushed}"
    assert requirement(record | {"url": (clone.root / "inner").as_uri()}) == "ADDRESS-OF-VFUNC"


@pytest.mark.slow
def test_an_installed_wheel_writes_the_same_course(project, tmp_path):
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    command = [sys.executable, "-m", "vfunc_tasks", "-C", project.root, "init", "--course"]
    run = Run(subprocess.run(command, cwd=tmp_path / "site", capture_output=True, text=True))
    assert run.code == 0 and "ADDRESS-OF-VFUNC" in run.stderr, run.stderr
    assert contents(project.root) | {"requirements.txt": b""} == course.repository()[0] | {
        "requirements.txt": b""
    }
