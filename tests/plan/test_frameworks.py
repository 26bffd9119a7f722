"""Which framework a kernel is of, frameworks as data, and code from outside."""

import os
import shutil
import subprocess
import tomllib

import pytest
from support import PRINTS_VALUE, PROGRAM, REFERENCE, SCALE, Workspace, doctor

USES_LIBRARY = '#include "library.h"' + PRINTS_VALUE


def commands(workspace):
    planned = workspace.ok("explain").document["planned"]
    return {step["kernel"]: step["command"] for step in planned if step["kind"] == "compile"}


def test_by_the_manifest_then_by_includes_then_by_folder(project):
    project.write(
        "vfunc.toml",
        '[targets.t]\nkernels = ["*/*.cu", "named"]\n[kernels.named]\nsource = "cute/by_folder.cu"\nframework = "cuda"',
    )
    project.write("cuda/by_include.cu", '#include "deep.cuh"')
    project.write("cuda/deep.cuh", "#include <cute/tensor.hpp>")
    project.write("cuda/plain.cu", "// #include <cute/tensor.hpp>")
    project.write("cute/by_folder.cu", "")

    def with_cutlass():
        return sorted(name for name, command in commands(project).items() if "cutlass_library" in command)

    assert with_cutlass() == ["by_folder", "by_include"]
    project.write("cuda/plain.cu", "#include <cutlass/half.h>")
    assert with_cutlass() == ["by_folder", "by_include", "plain"]
    assert not (project.cache / "deps").exists(), "explain fetched something"
    project.edit("vfunc.toml", '"cuda"', '"cutee"')
    assert "did you mean `cute`?" in project.vfunc("check").stderr


def test_a_huge_include_is_not_searched(project):
    project.write("vfunc.toml", PROGRAM)
    project.write("k.cu", '#include "table.inc"')
    table = project.write("table.inc", "#include <cute/tensor.hpp>\n")
    assert "cutlass_library" in commands(project)["k"]
    os.truncate(table, 65 << 20)
    assert "cutlass_library" not in commands(project)["k"]


@pytest.mark.slow
def test_cutlass_needs_no_declaration(lab):
    """The wheel is used if it is installed, and else fetched from the index that pip is set to."""
    lab.write(
        "k.cu",
        '#include <cute/layout.hpp>\nint main() { printf("%d", int(cute::size(cute::make_shape(2, 3)))); }',
    )
    assert lab.prints(lab.ok("build", "k.cu").result["path"]) == "6"
    skipped = lab.vfunc("test", "k.cu", "--on", "cpu").result
    assert skipped["message"] == "needs a GPU: cute::size from CuTe (k.cu:2)"


def test_a_missing_package_comes_with_its_install_command(lab):
    lab.write(
        "vfunc.toml",
        '[frameworks.mine]\nimports = "absent"\npackages = "absent-kernels"\n[targets.t]\nkernels = "k.py"',
    )
    lab.write("k.py", "from absent.ops import gemm")
    run = lab.vfunc("test")
    assert (run.code, run.result["status"]) == (
        5,
        "skipped",
    ) and "-m pip install absent-kernels" in run.stderr


@pytest.mark.slow
def test_a_new_framework_is_one_table(lab):
    table = '[frameworks.tiles]\nincludes = "tiles/"\ninclude = "vendor"\ndefines = { VALUE = 4 }\n'
    lab.write("vfunc.toml", table + PROGRAM)
    lab.write("vendor/tiles/core.h", "")
    lab.write("k.cu", "#include <tiles/core.h>" + PRINTS_VALUE)
    lab.ok("build")
    assert lab.prints() == "4"


@pytest.fixture
def toy(lab):
    """A language whose compiler wraps an expression in a kernel, and makes PTX of it."""
    lab.script(
        "toyc",
        f"""
        printf 'extern "C" __global__ void scale(const float* x, float* y, int n) {{ int i = threadIdx.x; if (i < n) y[i] =\\n#include "%s"\\n; }}' "$PWD/$1" > "$2.cu"
        source=$1 output=$2 depfile=$3; shift 3
        exec {doctor()["nvcc"]} -ptx "$output.cu" -o "$output" -MD -MF "$depfile" "$@"
        """,
    )
    command = (
        '["./toyc", "{{ source }}", "{{ output }}", "{{ depfile }}", "-arch={{ arch }}", "{{ defines }}"]'
    )
    tables = f'[frameworks.toy]\nsuffixes = ".toy"\nproduces = "ptx"\ncommand = {command}\n'
    kernel = '[kernels.k]\nsource = "k.toy"\ngrid = 1\nblock = 1024\ndefines = { ONE = 1 }\n'
    lab.write("vfunc.toml", tables + kernel + SCALE.replace("kernels/*.cu", "k"))
    lab.write("reference.py", REFERENCE)
    lab.write("k.toy", 'x[i] * ONE *\n#include "factor.h"')
    lab.write("factor.h", "2")
    return lab


@pytest.mark.slow
def test_a_frameworks_own_compiler_is_never_stale(toy):
    assert [toy.ok("build").compiled for _ in range(2)] == [["k"], []]
    toy.write("factor.h", "3")
    assert "factor.h changed" in toy.ok("build").reason
    toy.edit("toyc", "exec", "\nexec")
    assert "toyc changed" in toy.ok("build").reason
    assert toy.text("ninja").code == 0
    toy.edit("toyc", '-MD -MF "$depfile"', "")
    assert "wrote no {{ depfile }}" in toy.ok("build").stderr and toy.ok("build").compiled == ["k"]


@pytest.mark.gpu
def test_what_a_frameworks_own_compiler_makes_is_checked(toy):
    toy.ok("test")
    toy.write("factor.h", "3")
    assert toy.vfunc("test").result["status"] == "wrong"


def test_a_frameworks_command_may_make_objects(lab):
    command = '["{{ nvcc }}", "-DVALUE=6", "-arch={{ arch }}", "-c", "{{ source }}", "-o", "{{ output }}"]'
    lab.write(
        "vfunc.toml",
        f'[frameworks.own]\nfolders = "own"\ncommand = {command}\n[targets.t]\nkernels = "own/k.cu"',
    )
    lab.write("own/k.cu", PRINTS_VALUE)
    lab.ok("build")
    assert lab.prints() == "6"


@pytest.fixture
def upstream(tmp_path):
    repository = Workspace(tmp_path / "upstream", tmp_path / "unused")
    repository.git("init", "-q", "-b", "main")

    def publish(value):
        repository.write("include/library.h", f"#define VALUE {value}")
        repository.write("examples/show.py", "from neighbour import VALUE\nprint(VALUE)")
        repository.write("examples/neighbour.py", f"VALUE = {value}")
        return repository.commit()

    repository.publish = publish
    return repository


def depend(project, upstream, rev="main"):
    dep = f'[deps.lib]\ngit = "file://{upstream.root}"\nrev = "{rev}"\ninclude = "include"\n'
    project.write("vfunc.toml", dep + PROGRAM + 'deps = "lib"')
    project.write("k.cu", USES_LIBRARY)


@pytest.mark.slow
def test_a_git_dep_is_pinned_and_works_offline(project, upstream, tmp_path):
    first = upstream.publish(1)
    depend(project, upstream)
    project.ok("check")
    assert not (project.root / "vfunc.lock").exists()
    assert "Fetching lib" in project.ok("build").stderr and project.prints() == "1"
    lock = tomllib.loads((project.root / "vfunc.lock").read_text())
    assert (lock["format"], lock["deps"]["lib"]["commit"]) == (1, first)

    second = upstream.publish(2)
    clone = Workspace(shutil.copytree(project.root, tmp_path / "clone"), tmp_path / "another-cache")
    clone.ok("build")
    assert clone.prints() == "1", "the branch moved, but the pin did not"
    upstream.root.rename(tmp_path / "offline")
    project.ok("cache", "gc", "--max-size", "0")
    assert project.ok("build").compiled == ["k"]
    assert project.text("run", "repos/lib/examples/show.py").stdout == "1\n"

    project.edit("vfunc.toml", '"main"', f'"{second[:9]}"')
    run = project.vfunc("build")
    assert (
        run.code == 5
        and "`lib` could not be fetched" in run.stderr
        and not (project.root / "build/t/k").exists()
    )
    (tmp_path / "offline").rename(upstream.root)
    project.ok("build")
    assert project.prints() == "2" and second in (project.root / "vfunc.lock").read_text()


@pytest.mark.parametrize(
    ("lock", "said"),
    [
        ("<<<<<<< HEAD", "is damaged"),
        ("format = 2", "newer vfunc"),
        ('format = 1\n[deps.lib]\ngit = "x"\nrev = "main"\ncommit = "../../x"', "is damaged"),
    ],
)
def test_a_lock_file_that_cannot_be_used_is_left_as_it_is(lab, upstream, lock, said):
    depend(lab, upstream)
    lab.write("vfunc.lock", lock)
    run = lab.vfunc("build")
    assert run.code == 5 and said in run.stderr and (lab.root / "vfunc.lock").read_text() == lock


@pytest.mark.parametrize("address", ["ext::sh -c touch% ran", "--upload-pack=touch ran"])
def test_an_address_is_never_a_command(lab, address):
    lab.write("vfunc.toml", f'[deps.lib]\ngit = "{address}"\nrev = "main"\n{PROGRAM}deps = "lib"')
    lab.write("k.cu", "int main() {}")
    run = lab.vfunc("build")
    assert run.code == 5 and ("not allowed" in run.stderr or "not a repository's address" in run.stderr)


def test_cutlasss_examples_run_with_no_manifest(project, upstream, tmp_path):
    """git is told to take a local repository for NVIDIA's."""
    upstream.publish(5)
    upstream.git("tag", "v4.2.1")
    redirect = {"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": f"url.{upstream.root}.insteadOf"}
    project.env |= redirect | {"GIT_CONFIG_VALUE_0": "https://github.com/NVIDIA/cutlass.git"}
    assert project.text("run", "repos/cutlass/examples/show.py").stdout == "5\n"
    upstream.root.rename(tmp_path / "offline")
    assert project.text("run", "repos/cutlass/examples/show.py").stdout == "5\n"
    assert not list(project.root.iterdir())


@pytest.mark.slow
@pytest.mark.slow
@pytest.mark.parametrize("suits", [True, False])
def test_a_library_in_a_wheel_of_its_own_is_used_if_that_is_for_this_cuda(lab, tmp_path, suits):
    """The wheel is laid out as nvidia-cudnn-cu13 is."""
    said = subprocess.run(["nvcc", "--version"], capture_output=True, text=True, check=True).stdout
    major, top = int(said.partition("release ")[2].partition(".")[0]), tmp_path / "site/nvidia/answer"
    for folder in (
        top / "lib",
        top / "include",
        tmp_path / f"site/nvidia_answer_cu{major - (not suits)}-9.dist-info",
    ):
        folder.mkdir(parents=True)
    (top / "include/answer.h").write_text("int answer();")
    library = ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", top / "lib/libanswer.so.9"]
    subprocess.run(library, input=b"int answer() { return 42; }", check=True)
    lab.env["PYTHONPATH"] = os.pathsep.join([str(tmp_path / "site"), lab.env.get("PYTHONPATH", "")])
    lab.write("k.cu", "#include <answer.h>\n#define VALUE answer()" + PRINTS_VALUE)
    lab.write("vfunc.toml", f'{PROGRAM}libs = "answer"')
    result = lab.vfunc("build").result
    if suits:
        assert lab.prints() == "42"
    else:
        assert result["message"] == "the library `answer` is not installed"


def test_headers_inside_an_installed_wheel(lab, tmp_path):
    lab.write("vfunc.toml", f'[deps.lib]\npackage = "my-lib"\n{PROGRAM}deps = "lib"')
    lab.write("k.cu", USES_LIBRARY)
    assert "-m pip install my-lib" in lab.vfunc("build").result["message"]

    def install(version):
        site = tmp_path / f"site-{version}"
        (site / f"my_lib-{version}.dist-info").mkdir(parents=True)
        (site / "my_lib/include").mkdir(parents=True)
        (site / "my_lib/include/library.h").write_text(f"#define VALUE {version}")
        return {"PYTHONPATH": f"{site}:{lab.env.get('PYTHONPATH', '')}"}

    lab.ok("build", **install(3))
    assert lab.prints() == "3"
    assert "pins my-lib 3, but 4 is installed" in lab.vfunc("build", **install(4)).stderr


@pytest.mark.gpu
def test_six_frameworks_meet_in_one_table(example):
    pytest.importorskip("quack")
    frameworks = example("frameworks")
    results = frameworks.ok("bench", "--target", "gemm", "--param", "m=512").results
    assert [result["timer"] for result in results] == ["cupti"] * 6
    assert set(frameworks.ok("test", "-t", "softmax", "--param", "n=1024").statuses.values()) == {"passed"}
