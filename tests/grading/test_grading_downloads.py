"""The platforms' downloads become one submission for each student, zipped or not."""

import contextlib
from types import SimpleNamespace

import pytest
from support.downloads import blackboard_attempt, zipped

from vfunc_tasks import UsageError
from vfunc_tasks.grading import download, intake, listing


@pytest.fixture(params=["folder", "zip", "zip of the folder"])
def read(request, lab):
    def read(files, name="class", starters=("k.cu",), patterns=()):
        if request.param == "folder":
            for path, data in files.items():
                lab.write(f"{name}/{path}", data)
        elif request.param == "zip":
            lab.write(name := f"{name}.zip", zipped(files))
        else:
            lab.write("all.zip", zipped({f"{name}/{path}": data for path, data in files.items()}))
            name = "all.zip"
        warnings, students = [], {}
        with contextlib.ExitStack() as stack:
            platform, found = download.find(str(lab.root / name), list(starters), [], warnings.append, stack)
            for each in found:
                taken = intake.take(each, list(starters), list(patterns), bool)
                students[each.name] = SimpleNamespace(**each._asdict() | taken._asdict())
        work = {name: (each.id, each.files.get("k.cu")) for name, each in students.items()}
        return SimpleNamespace(platform=platform.name, students=students, work=work, warnings=warnings)

    return read


def test_canvas_files_lose_their_prefixes_and_suffixes(read):
    got = read(
        {
            "one_101_9001_k.cu": "1",
            "one_101_9002_2_notes.pdf": "",
            "twö_LATE_102_9003_k-1-2.cu": "2",
            "three_103_9004_k-0a1b2c3d-0000-4000-8000-123456789012.cu": "3",
            "four_104_9005_work.zip": zipped({"lab/k.cu": "4"}),
            "five_LATE_105_text.html": "<p>void k() {}</p>",
            "LATE_anon_a1B2c_9006_k.cu": "6",
            "7_107_9007_k.cu": "7",
            "emailed/k.cu": "8",
            "readme.txt": "",
        }
    )
    assert got.platform == "Canvas"
    assert got.work == {
        "one_101": ("101", b"1"),
        "twö_102": ("102", b"2"),
        "three_103": ("103", b"3"),
        "four_104_9005_work": ("104", b"4"),
        "five_105": ("105", None),
        "anon_a1B2c": ("anon_a1B2c", b"6"),
        "7_107": ("107", b"7"),
        "emailed": ("emailed", b"8"),
    }
    assert {name for name, each in got.students.items() if each.late} == {"twö_102", "five_105", "anon_a1B2c"}
    assert got.students["one_101"].notes == ["not part of what is graded: `2_notes.pdf`"]
    assert "`five_LATE_105_text.html` has typed text" in got.students["five_105"].notes[0]
    assert [warning.rpartition(": ")[2] for warning in got.warnings] == ["readme.txt", "five_105"]


def test_of_two_canvas_uploads_the_later_counts_and_the_earlier_is_listed(read):
    got = read(
        {
            "one_101_999_k.cu": "old",
            "one_LATE_101_1000_k-1.cu": "new",
            "two_102_1_hw.zip": zipped({"k.cu": "old"}),
            "two_102_2_hw-1.zip": zipped({"k.cu": "new"}),
        }
    )
    assert got.work == {"one_101": ("101", b"new"), "two_102_2_hw-1": ("102", b"new")}
    assert got.students["one_101"].late
    assert [each.notes for each in got.students.values()] == [
        ["`one_LATE_101_1000_k-1.cu` counts, and not the earlier `one_101_999_k.cu`"],
        ["`two_102_2_hw-1.zip` counts, and not the earlier `two_102_1_hw.zip`"],
    ]


def test_the_number_of_a_canvas_group_is_not_taken_for_an_id(read):
    names = ["team_1_101_9001_k.cu", "team_2_LATE_102_9002_k.cu", "team_3_103_text.html", "a_4_9004_7_k.cu"]
    got = read(dict.fromkeys(names, "1"))
    assert list(got.work.values()) == [("4", None), ("101", b"1"), ("102", b"1"), ("103", None)]
    assert [each.feedback_name for each in got.students.values()] == [
        "a_4_9004_feedback.txt",
        "team1_101_9001_feedback.txt",
        "team2_LATE_102_9002_feedback.txt",
        "",
    ]


def test_a_number_that_belongs_to_a_name_is_kept(read):
    files = {"a_1_10_k-1.cu": "1", "a_1_11_k-2-1.cu": "2", "a_1_12_tile-3.cuh": "3"}
    [each] = read(files, starters=["k-1.cu", "k-2.cu"], patterns=["*.cuh"]).students.values()
    assert each.files == {"k-1.cu": b"1", "k-2.cu": b"2", "tile-3.cuh": b"3", "tile.cuh": b"3"}
    assert each.notes == []


def test_a_header_that_was_uploaded_again_replaces_the_earlier_one(read):
    files = {"a_1_10_k.cu": "", "a_1_11_tile.cuh": "old", "a_1_12_tile-1.cuh": "new"}
    [each] = read(files, patterns=["*.cuh"]).students.values()
    assert each.files["tile.cuh"] == b"new"
    assert each.notes == ["`a_1_12_tile-1.cuh` counts, and not the earlier `a_1_11_tile.cuh`"]


def test_a_students_zips_and_loose_files_are_taken_together(read):
    got = read(
        {
            "a_1_10_hw.zip": zipped({"hw/k.cu": "zipped"}),
            "a_1_11_k.cu": "loose",
            "b_2_12_code.zip": zipped({"k.cu": "b"}),
            "b_2_13_plots.zip": "damaged",
            "c_3_14_x.zip": zipped({"k.cu": "x"}),
            "c_3_15_y.zip": zipped({"k.cu": "y"}),
        }
    )
    assert list(got.work.values()) == [("1", b"zipped"), ("2", b"b"), ("3", None)]
    first, _, third = got.students.values()
    assert "both by itself and in a zip" in first.notes[0] and third.lacking["k.cu"]["status"] == "error"


@pytest.mark.parametrize(
    "names",
    [
        ["lab_1_1001_final", "lab_1_1002_final"],
        ["Mon_1_1001_final", "Mon_1_1002_final", "Tue_2_1003_final"],
        ["mon_1_1001_a", "mon_1_1002_b", "tue_1_1003_c"],
        ["lab_one_a_2026-03-01-12-00-00_final", "lab_one_b_2026-03-02-12-00-00_final"],
    ],
)
def test_zips_that_only_look_like_a_platforms_stay_apart(read, names):
    got = read({f"{name}.zip": zipped({"k.cu": name}) for name in names})
    assert (got.platform, got.work) == ("", {name: (name, name.encode()) for name in names})


@pytest.mark.parametrize("ends", [("final", "final"), ("a", "b"), ("team-1", "team-2")])
def test_zips_with_one_canvas_prefix_stay_apart_if_each_has_the_work(read, ends):
    names = [f"mon_1_1001_{ends[0]}", f"mon_1_1002_{ends[1]}", "tue_2_1003_c"]
    got = read({f"{name}.zip": zipped({"k.cu": name}) for name in names})
    assert {name: text.decode() for name, (_, text) in got.work.items()} == {name: name for name in names}
    assert got.warnings[0].endswith(f"by itself: {names[0]}.zip, {names[1]}.zip")


def test_a_canvas_students_zips_stay_together_if_one_has_the_work_or_replaces_another(read):
    code, plots = zipped({"k.cu": "1"}), zipped({"a.png": ""})
    got = read(
        {"a_1_10_hw.zip": code, "a_1_11_plots.zip": plots, "b_2_12_hw.zip": code, "b_2_13_hw-1.zip": code}
    )
    assert list(got.work.values()) == [("1", b"1"), ("2", b"1")] and not got.warnings


def test_a_download_that_is_alone_in_a_folder_is_pointed_out(read):
    got = read({"submissions.zip": zipped({"one_101_9001_k.cu": ""})})
    assert list(got.work) == ["submissions"] and "if it is Canvas's download" in got.warnings[0]


@pytest.mark.parametrize("end", ["", "_"])
def test_a_moodle_students_folders_are_one_submission_under_the_uploads_name(read, end):
    got = read(
        {
            f"Student One_11_assignsubmission_file{end}/src/k.cu": "1",
            f"Student One_11_assignsubmission_onlinetext{end}/onlinetext.html": "see the file",
            f"Student One_12_assignsubmission_file{end}/hw.zip": zipped({"k.cu": "2"}),
            f"Student Three_13_assignsubmission_onlinetext{end}/onlinetext.html": "void k() {}",
            f"Default group_assignsubmission_file{end}/k.cu": "4",
        }
    )
    assert got.platform == "Moodle"
    assert got.work == {
        f"Student One_11_assignsubmission_file{end}": ("11", b"1"),
        f"Student One_12_assignsubmission_file{end}": ("12", b"2"),
        f"Student Three_13_assignsubmission_onlinetext{end}": ("13", None),
        f"Default group_assignsubmission_file{end}": ("Default group", b"4"),
    }
    assert "typed text" in got.students[f"Student One_11_assignsubmission_file{end}"].notes[0]


def test_a_student_whose_first_name_is_a_dot_is_not_a_hidden_file(read):
    got = read({". One_11_assignsubmission_file/k.cu": "1", "._Two_12_assignsubmission_file": ""})
    [each] = got.students.values()
    assert each.files == {"k.cu": b"1"} and each.feedback_name == "One_11_assignsubmission_file_feedback.txt"


def test_each_upload_in_a_moodle_folder_is_used_or_listed(read):
    files = {"k.cu": "1", "report.pdf": "", "new.rar": "", "hw.zip": zipped({"k.cu": "2", "Makefile": ""})}
    got = read(
        {f"One_11_assignsubmission_file/{name}": data for name, data in files.items()}
        | {"One_11_assignsubmission_onlinetext/onlinetext.html": ""}
    )
    _, rivals, idle = got.students["One_11_assignsubmission_file"].notes
    assert rivals == "`k.cu` was taken as `k.cu`, and not `hw.zip/k.cu`"
    assert set(idle.removeprefix("not part of what is graded: ").split(", ")) == {"`report.pdf`", "`new.rar`"}


def test_moodle_files_without_folders(read):
    got = read(
        {
            "Student One_11_assignsubmission_file_k.cu": "1",
            "Student One_11_assignsubmission_onlinetext_onlinetext.html": "",
            "Student Two_12_assignsubmission_file_my_1_work.zip": zipped({"k.cu": "2"}),
        }
    )
    assert got.work == {
        "Student One_11": ("11", b"1"),
        "Student Two_12_assignsubmission_file_my_1_work": ("12", b"2"),
    }


def test_blackboards_latest_attempt_counts_and_its_receipt_gives_the_names(read):
    got = read(
        blackboard_attempt("s_1", 1, {"k.cu": "old"})
        | blackboard_attempt("s_1", 2, {"k.cu": "new"}, stored=lambda name: "k(1).cu", comment="Sorry")
        | blackboard_attempt("s_2", 1, {"k.cu": "old"})
        | blackboard_attempt("s_2", 3, {}, typed="void k() {}")
        | blackboard_attempt("s_3", 1, {"k.cu": "3"})
    )
    assert got.platform == "Blackboard"
    assert got.work == {"Lab_1_s_1": ("s_1", b"new"), "Lab_1_s_2": ("s_2", None), "Lab_1_s_3": ("s_3", b"3")}
    first, second, third = (each.notes for each in got.students.values())
    assert first[0] == "the attempt of 2026-03-02-12-00-00 counts, and not that of 2026-03-01-12-00-00"
    assert "a comment in `Lab_1_s_1_attempt_2026-03-02" in first[1] and "typed text" in second[1]
    assert third == [] and got.warnings[0].endswith(": Lab_1_s_2")


def test_blackboard_in_another_language_and_without_receipts(read):
    got = read({f"Übung_1_{user}_Versuch_2026-03-01-12-00-00_k.cu": user for user in ("a_b", "c")})
    assert got.work == {"Übung_1_a_b": ("a_b", b"a_b"), "Übung_1_c": ("c", b"c")}


def test_github_classrooms_clones_keep_their_names(read):
    got = read(
        {"lab-1-user-1/k.cu": "1", "lab-1-user-1/.git/k.cu": "", "lab-1-x/k.cu": "2"}, "lab-1-submissions"
    )
    assert got.platform == "GitHub Classroom"
    assert got.work == {"lab-1-user-1": ("user-1", b"1"), "lab-1-x": ("x", b"2")}


def test_a_zip_of_folders_and_zips_is_a_class_and_an_empty_folder_is_in_it(lab):
    lab.write("class.zip", zipped({"all/a/k.cu": "", "all/b.zip": zipped({"k.cu": ""}), "all/c/": ""}))
    with contextlib.ExitStack() as stack:
        _, found = download.find(str(lab.root / "class.zip"), ["k.cu"], [], print, stack)
        taken = {each.name: list(intake.take(each, ["k.cu"], [], bool).files) for each in found}
    assert taken == {"a": ["k.cu"], "b": ["k.cu"], "c": []}


def test_one_file_from_a_download_can_be_graded_by_itself(lab):
    one = download.one(str(lab.write("two_LATE_102_9002_k-1.cu", "2")), ["k.cu"])
    assert intake.take(one, ["k.cu"], [], bool) == ({"k.cu": b"2"}, {}, [])


def test_a_download_that_is_damaged_or_too_large_is_refused(lab, monkeypatch):
    def find(data):
        with contextlib.ExitStack() as stack:
            found = download.find(str(lab.write("class.zip", data)), ["k.cu"], [], print, stack)[1]
            return intake.take(found[0], ["k.cu"], [], bool)

    with pytest.raises(UsageError, match="cannot be opened as a zip"):
        find(zipped({"a/k.cu": ""})[:30])
    with pytest.raises(UsageError, match="over 10,000 submissions"):
        find(zipped({f"s_{n}_1_k.cu": "" for n in range(10_001)}))
    monkeypatch.setattr(listing, "MAX_INNER_ZIP_BYTES", 10)
    assert "the limit for a zip in another" in find(zipped({"a.zip": zipped({"k.cu": ""})})).notes[0]
