"""Only what is really installed goes untracked, wherever and however the modules beside it are kept."""

import os
import subprocess
import sys
import sysconfig

import pytest
from support import ROOT

pytestmark = pytest.mark.slow
MANIFEST = '[targets.t]\nkernels = ["k.py"]\n'


@pytest.fixture
def lab(lab):
    lab.write("vfunc.toml", MANIFEST)
    lab.write("k.py", "import mine\nprint(mine.VALUE)")
    return lab


@pytest.fixture
def site_packages(lab):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", lab.root / "../env"], check=True)
    lab.env["VIRTUAL_ENV"] = str(lab.root.parent / "env")
    [folder] = lab.root.parent.glob("env/lib/*/site-packages")
    return folder


def add_to_path(lab, folder):
    lab.env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(folder), lab.env.get("PYTHONPATH")]))


def install(folder, name, version):
    """As pip does with `--upgrade --target`, it leaves other versions' descriptions there."""
    (described := folder / f"{name}-{version}.dist-info").mkdir(parents=True, exist_ok=True)
    (described / "new").write_text(f"{name}.py,sha256=,9\n{described.name}/RECORD,,\n../../bin/{name},,\n")
    (described / "new").rename(described / "RECORD")
    (folder / f"{name}.py").write_text(f"VALUE = {version}")


def sees_an_edit(lab, file):
    """The edit keeps the size and the time, so Python would trust its bytecode."""
    file.write_text("VALUE = 2")
    subprocess.run([sys.executable, "-m", "py_compile", file], check=True)
    assert lab.ok("test").result["output"] == "2\n"
    assert lab.ok("test").result["cached"]
    before = file.stat()
    file.write_text("VALUE = 3")
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    return lab.ok("test").result["output"] == "3\n"


@pytest.mark.parametrize("name", ["project/lib", "project", "lib", "."])
def test_a_module_beside_packages_that_pip_put_in_a_folder(lab, name):
    install(folder := lab.root.parent / name, "other", 1)
    add_to_path(lab, folder)
    assert sees_an_edit(lab, folder / "mine.py")


def test_such_a_package_is_keyed_by_the_version_that_was_installed_last(lab):
    add_to_path(lab, folder := lab.root / "lib")
    lab.write("k.py", "import mine\nprint(mine.VALUE, type(mine.__loader__).__name__)")
    for version in (1, 300, 20, 1):
        install(folder, "mine", version)
        assert lab.ok("test").result["output"] == f"{version} SourceFileLoader\n"
        assert lab.ok("test").result["cached"]


def test_a_link_from_site_packages_to_sources(lab, site_packages):
    file = lab.write("src/mine/__init__.py", "")
    (site_packages / "mine").symlink_to(file.parent)
    assert sees_an_edit(lab, file)


def test_a_link_to_an_installed_package_leaves_it_installed(lab, site_packages):
    install(store := lab.root.parent / "store", "mine", 1)
    (site_packages / "mine.py").symlink_to(store / "mine.py")
    lab.ok("test")
    (store / "mine.py").write_text("VALUE = 1  # only the version counts")
    assert lab.ok("test").result["cached"]


def test_a_module_that_another_finder_loads(lab):
    spec = f"s = u.spec_from_file_location('mine', {str(file := lab.root.parent / 'mine.py')!r})"
    load = "s.loader.exec_module(mine := u.module_from_spec(s))"
    lab.write("k.py", f"import importlib.util as u\n{spec}\n{load}\nprint(mine.VALUE)")
    assert sees_an_edit(lab, file)


def test_a_jit_cache_that_has_the_project_in_it(lab):
    add_to_path(lab, (file := lab.write("../common/mine.py", "")).parent)
    lab.env["TRITON_CACHE_DIR"] = str(lab.root.parent)
    assert sees_an_edit(lab, file)


def test_a_relative_folder_on_pythons_path_starts_where_the_command_does(lab):
    add_to_path(lab, "lib")
    for start, value in [("a", 2), ("b", 3)]:
        folder = lab.write(f"{start}/lib/mine.py", f"VALUE = {value}").parent.parent
        assert lab.ok("test", cwd=folder).result["output"] == f"{value}\n"


def test_headers_of_a_project_that_is_inside_pythons_prefix(lab):
    prefix = lab.root.parent
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", prefix], check=True)
    add_to_path(lab, f"{ROOT}:{sysconfig.get_path('purelib')}")
    header = lab.write("../common/v.h", '#if __has_include("w.h")\n#error found\n#endif')
    lab.write("vfunc.toml", f'[project]\ninclude = ["{header.parent}"]\n[targets.t]\nkernels = ["k.cpp"]')
    lab.write("k.cpp", "#include <v.h>\nint main() {}")
    command = [prefix / "bin/python", ROOT / "bin/vfunc", "build"]
    subprocess.run(command, cwd=lab.root, env=lab.env, check=True)
    header.with_name("w.h").touch()
    assert b"#error found" in subprocess.run(command, cwd=lab.root, env=lab.env, capture_output=True).stderr
