"""Submissions as students hand them in."""

import contextlib
import re
import unicodedata

import pytest
from support.downloads import zipped

from vfunc_tasks import UsageError
from vfunc_tasks.grading import download, intake

TEXT = b"int a;\nint b;\n"
WANTED = "src/résumé.cu"


def taken_from(path, starters, patterns=(), is_free=bool):
    return intake.take(download.one(str(path), starters), starters, list(patterns), is_free)


@pytest.fixture(params=["folder", "zip", "zip in a folder"])
def take(request, lab):
    def take(files, starters=(WANTED,), patterns=(), own="src/given.cuh"):
        if request.param == "folder":
            for name, data in files.items():
                lab.write(f"s/{name}", data)
        else:
            lab.write("s.zip" if request.param == "zip" else "s/work.zip", zipped(files))
        path = lab.root / ("s.zip" if request.param == "zip" else "s")
        return taken_from(path, list(starters), patterns, lambda path: path != own)

    return take


@pytest.mark.parametrize(
    "files",
    [
        {"hw 1 (final)/src/résumé.cu": TEXT, "__MACOSX/src/résumé.cu": b"\0", "src/._résumé.cu": b"\0"},
        {"résumé.cu": b"\xef\xbb\xbfint a;\r\nint b;\r\n"},
        {"SRC/RÉSUMÉ.CU": TEXT.decode().encode("utf-16")},
        {unicodedata.normalize("NFD", WANTED): b"int a;\rint b;\r"},
        {"hw\\src\\résumé.cu": TEXT},
        {WANTED: TEXT, "old/src/résumé.cu": b"old", "résumé.cu": b"stray", "vfunc.toml": b"", "ref.py": b""},
        {"a/résumé.cu": TEXT, "b/résumé.cu": TEXT.replace(b"\n", b"\r\n")},
    ],
)
def test_the_same_file_is_found_however_it_was_packed(take, files):
    taken = take(files)
    assert (taken.files, taken.lacking) == ({WANTED: TEXT}, {})


@pytest.mark.parametrize(
    ("files", "status", "cause"),
    [
        ({"résumé.cu.txt": TEXT, "notes.md": b""}, "missing", "résumé.cu.txt`"),
        ({"a/résumé.cu": b"1", "b/résumé.cu": b"2"}, "error", "either could be meant"),
        ({WANTED: b" " * (5 << 20)}, "error", "larger than 4 MiB"),
    ],
)
def test_a_file_that_cannot_be_taken_has_its_cause_named(take, files, status, cause):
    taken = take(files)
    assert not taken.files and taken.lacking[WANTED]["status"] == status and cause in taken.notes[0]


def test_one_exercises_file_does_not_stand_in_for_anothers(take):
    taken = take({"hw/one/k.cu": TEXT, "k.cu": b"whose?"}, ["one/k.cu", "two/k.cu"])
    assert (taken.files, list(taken.lacking)) == ({"one/k.cu": TEXT}, ["two/k.cu"])


def test_a_glob_takes_further_headers_beside_the_kernel_but_no_python_and_nothing_of_the_teachers(take):
    files = {
        f"hw/{name}": TEXT for name in ("k.cu", "mine.cuh", "given.cuh", "numpy.py", "$(x).cuh", "a/b.cuh")
    }
    assert list(take(files, ["src/k.cu"], ["src/*"]).files) == ["src/k.cu", "src/mine.cuh"]


def test_links_are_not_followed_and_a_broken_archive_is_not_a_zero(lab):
    lab.write("linked/notes.txt", "")
    (lab.root / "linked/k.cu").symlink_to(lab.write("solution/k.cu", TEXT))
    (lab.root / "linked/src").symlink_to(lab.root / "solution")
    lab.write("cut.zip", zipped({"k.cu": TEXT})[:40])
    lab.write("packed.rar", "Rar!")
    for name, cause in {
        "linked": "it is a link",
        "cut.zip": "not a zip",
        "packed.rar": "only folders and zips",
    }.items():
        taken = taken_from(lab.root / name, ["k.cu"])
        assert not taken.files and taken.lacking["k.cu"]["status"] == "error" and cause in taken.notes[0]


def test_a_class_is_its_folders_and_zips_under_names_of_their_own(lab):
    with pytest.raises(UsageError, match="no subfolder or zip"):
        download.find(str(lab.root), [], [], print, contextlib.ExitStack())
    for name in ("a/k.cu", "a.zip", "B.ZIP", "Jos\udce9/k.cu", "__MACOSX/a", ".git/a", "loose.cu", "out/a"):
        lab.write(name, "")
    warnings = []
    _, found = download.find(
        str(lab.root), [], [str(lab.root / "out")], warnings.append, contextlib.ExitStack()
    )
    assert [each.name for each in found] == ["a", "a.zip", "B", "José"]
    assert "loose.cu" in warnings[0] and "two of `a`" in warnings[1]


@pytest.mark.parametrize(("name", "cause"), [("hw.zip", ""), ("hw.tar.gz", "only folders and zips")])
def test_an_archive_within_that_cannot_be_opened_is_not_a_zero(take, name, cause):
    lacking = take({name: b"cut"}).lacking[WANTED]
    assert lacking["status"] == "error" and f"{name}`, which cannot be opened: {cause}" in lacking["message"]
    assert take({name: b"cut", WANTED: TEXT}) == ({WANTED: TEXT}, {}, [])


def test_zips_within_zips_are_opened_up_to_a_limit(take):
    files = {WANTED: TEXT}
    for depth in range(1, 10):
        files = {"in.zip": zipped(files), "report.pdf": b""}
        if depth == 3:
            assert take(files).files == {WANTED: TEXT}
    assert "too many zips" in take(files).lacking[WANTED]["message"]


def test_other_versions_of_a_file_are_listed_but_not_the_courses_own_files(take):
    names = ("k.cu", "k (1).cu", "k_final.cu", "k_test.cu", "keys.cu", "k.o")
    [note] = take({f"hw/src/{name}": TEXT for name in names}, ["src/k.cu"], own="src/k_test.cu").notes
    assert re.findall(r"/src/(.*?)`", note) == ["k (1).cu", "k_final.cu"]


def test_a_file_is_listed_although_only_an_exercise_that_is_left_out_would_mention_it(lab):
    one = download.one(str(lab.write("s.zip", zipped({"a.cu": "", "a_2.cu": ""}))), [])
    taken = intake.take(one, ["a.cu", "b.cu"], [], bool, left_out={"b.cu"})
    assert taken.notes == ["not part of what is graded: `a_2.cu`"]


def test_a_students_own_header_that_is_not_taken_is_named(take):
    [note] = take({WANTED: b'#include "mine.h"\n#include <stdio.h>', "src/mine.h": b"", "idle.h": b""}).notes
    assert note.startswith("`mine.h` was not taken")


def test_one_file_is_a_submission(lab):
    assert taken_from(lab.write("k.cu", TEXT), ["src/k.cu"]).files == {"src/k.cu": TEXT}
