"""One column of a platform's export is filled in, and every other byte stays."""

import contextlib
from types import SimpleNamespace

import pytest
from support.downloads import BLACKBOARD, CANVAS, GITHUB, MOODLE, zipped

from vfunc_tasks import UsageError
from vfunc_tasks.grading import download
from vfunc_tasks.grading.gradebook import Gradebook

ONE = {"one_101_1_k.cu": 7.5}
ROSTER = (
    "name,canvas_user_id,user_id,login_id,sections,group_name,canvas_group_id,group_id\n"
    '"One, Student",101,000101,s1,A,Team A,7,\n'
    '"Two, Student",102,000102,s2,A,Team A,7,\n'
    '"Left, Student",999,000999,s9,A,Team A,7,\n'
    '"Three, Student",103,000103,s3,A,,,\n'
    '"Four, Student",104,000104,s4,A,,,\n'
)
FILLED = CANVAS.replace("s1,A,,", "s1,A,7.5,")


@pytest.fixture
def fill(lab):
    def fill(export, scores=ONE, column="Lab 1", points=10, groups=None):
        """`scores` is by the path in the download. None stands for an item that is not graded."""
        warnings = []
        lab.write("class.zip", zipped(dict.fromkeys(scores, "")))
        (path := lab.root / "export.csv").write_bytes(export.encode() if isinstance(export, str) else export)
        with contextlib.ExitStack() as stack:
            platform, found = download.find(str(lab.root / "class.zip"), ["k.cu"], [], print, stack)
        groups = groups and str(lab.write("groups.csv", groups))
        book = Gradebook(str(path), column, platform, found, points, warnings.append, groups)
        by_name = [scores[name] for name in sorted(scores, key=str.casefold)]
        grades = {
            each.name: {"score": score or 0, "items": [{} if score is None else {"score": score}]}
            for each, score in zip(found, by_name, strict=True)
        }
        data = book.filled(grades)
        late = [each.id for each in found if book.is_late(each)]
        return SimpleNamespace(data=data, text=data.decode(errors="replace"), warnings=warnings, late=late)

    return fill


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r").encode("mac-roman"),
        lambda text: text.rstrip("\n").encode("cp1252"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: f"\ufeff{text}".encode("utf-16-be"),
        lambda text: f"sep=;\n{text}".replace(",", ";").replace(".", ",").encode(),
        lambda text: f'Grades, spring\n"a 5"" disk"\n\n{text}\n,,,,\n'.encode(),
        lambda text: text.replace(",101,", ',"=""101""",').replace("Student,ID", "STUDENT, Id ").encode(),
    ],
)
def test_an_export_comes_back_as_it_was_saved(fill, save):
    assert fill(save(CANVAS)).data == save(FILLED)


def test_a_decimal_comma_is_quoted_and_a_short_row_is_extended(fill):
    export = 'Student,ID,Lab 1 (5)\nPoints Possible,,"10,00"\nOne,101\n'
    assert fill(export).text == export.replace("101", '101,"7,5"')


def test_everyone_who_gets_no_score_is_listed(fill):
    scores = {"a_101_1_k.cu": 8, "b_102_2_k.cu": None, "c_103_3_k.cu": 9, "e_105_5_k.cu": 1}
    got = fill(CANVAS, scores, "lab 2 (502)", points=20)
    assert got.text == CANVAS.replace("7.50", "8")
    assert got.warnings == [
        "`Lab 2 (502)` is out of 10, but the rubric is out of 20; scores are not scaled",
        "no submission, so left as they were in the gradebook: 104 (Four, Student)",
        "not fully graded, so left as they were in the gradebook: b_102",
        "excused, so left as they were in the gradebook: 103 (Three, Student)",
        "no row in the gradebook: e_105",
        "scores that are replaced in the gradebook: 101 (One, Student) had 7.50",
    ]


def test_typed_text_that_nobody_has_read_does_not_become_a_zero(fill):
    got = fill(CANVAS, {**ONE, "three_103_link.html": 0, "w_104_text.html": 0})
    assert got.text == FILLED
    assert "no file to grade, so left as they were in the gradebook: three_103, w_104" in got.warnings


@pytest.mark.parametrize("before", ["B+", "80%", "Exempt", "Needs Grading", "-", "0.00"])
def test_a_mark_that_is_replaced_is_listed_even_if_it_is_text(fill, before):
    got = fill(CANVAS.replace("s1,A,", f"s1,A,{before}"))
    assert got.text == FILLED
    assert got.warnings[-1].endswith(f" had {before}") == (before in ("B+", "80%", "Exempt"))


def test_a_zero_is_a_score(fill):
    assert fill(CANVAS, {"a_104_1_k.cu": 0}).text == CANVAS.replace(",4.00,", ",0,")


def test_moodles_worksheet_says_who_is_late(fill):
    scores = {f"Student {name}_assignsubmission_file/k.cu": 5 for name in ("One_11", "Two_12")}
    got = fill(MOODLE, scores, None)
    assert got.text == MOODLE.replace('grading",,', 'grading",5,').replace('late",,', 'late",5,')
    assert got.late == ["12"]


def test_moodles_worksheet_in_another_language_needs_only_the_column(fill):
    export = "ID;Vollständiger Name;Bewertung;Bestwertung\nTeilnehmer/in11;Student One;;10,00\n"
    got = fill(export, {"Student One_11_assignsubmission_file/k.cu": 2.25}, "Bewertung")
    assert got.text == export.replace(";;", ";2,25;")


@pytest.mark.parametrize("code_page", ["cp1250", "cp1251", "cp1252"])
@pytest.mark.parametrize("name", ["学生 一", "Студент Первый", "Học Viễn", "Uczeń Piąty"])
def test_a_name_that_was_saved_in_a_windows_code_page_does_not_contradict_the_id(fill, name, code_page):
    export = f"Identifier,Full name,Grade\nParticipant 11,{name},\n".encode(code_page, "replace")
    got = fill(export, {f"{name}_11_assignsubmission_file/k.cu": 3}, None)
    assert got.data == export.replace(b",\n", b",3\n")


def test_a_column_is_found_by_a_title_that_excel_saved(fill):
    title = "Lab 1 \N{EN DASH} “GPU”"
    got = fill(CANVAS.replace("Lab 1", title).encode("cp1252"), column=title)
    assert got.data == FILLED.replace("Lab 1", title).encode("cp1252")


def test_moodles_blind_marking_has_no_names(fill):
    export = "Identifier,Status,Grade\nParticipant 11,Submitted,\n"
    assert fill(export, {"Participant_11_assignsubmission_file/k.cu": 3}, None).text.endswith("Submitted,3\n")


def test_a_moodle_groups_score_goes_to_its_members_and_not_to_whoever_has_its_number(fill):
    rows = "Identifier,Full name,Group,Grade\nParticipant 1,One,A_1,{0}\nParticipant 2,Two,A_1,{0}\n"
    rows += "Participant 3,Three,B,\n"
    assert fill(rows.format(""), {"A 1_3_assignsubmission_file/k.cu": 6}, None).text == rows.format(6)


def test_blackboards_quotes_stay_and_its_username_is_found_in_any_language(fill):
    for export in (BLACKBOARD, BLACKBOARD.replace("Username", "Benutzername")):
        got = fill(export.encode("utf-16-le"), {"Lab_s2_attempt_2026-03-01-12-00-00_k.cu": 9}, None)
        assert got.data == export.replace('102"\t"Needs Grading', '102"\t"9').encode("utf-16-le")


def test_a_github_teams_score_goes_to_each_member(fill):
    assert fill(GITHUB, {"lab-1-team-a/k.cu": 4}, None).text == GITHUB.replace("team-a,0", "team-a,4")


def test_a_canvas_groups_score_goes_to_the_members_on_its_roster(fill):
    got = fill(CANVAS, {"teama_102_1_k.cu": 7.5, "four_104_2_k.cu": 4}, groups=ROSTER)
    assert got.text == FILLED.replace("s2,A,,", "s2,A,7.5,")
    assert [warning.rpartition(": ")[2] for warning in got.warnings] == [
        "999",
        "four_104",
        "103 (Three, Student)",
    ]


@pytest.mark.parametrize(
    "groups",
    [
        '"Group Code","User Name","Student Id"\nTeam_gc_1,s_1,1\nTeam_gc_1,S2,2\nTeam_gc_10,s3,3\n',
        "Group Code;User Name;Title\nx7;s_1;Team 1\nx7;s2;Team 1\n",
        "id,group\ns_1,team-1\ns2,team-1\ns2,team-1\n",
    ],
)
def test_a_blackboard_group_is_found_by_its_name(fill, groups):
    got = fill(BLACKBOARD, {"Lab_Team 1_attempt_2026-03-01-12-00-00_k.cu": 9}, None, groups=groups)
    assert got.text == BLACKBOARD.replace("Needs Grading", "9")


def test_folders_that_a_teacher_named_match_any_id_column(fill):
    got = fill(CANVAS, {"000101/k.cu": 7.5, "S2/k.cu": 1})
    assert got.text == FILLED.replace("s2,A,,", "s2,A,1,")
    assert fill("id,score\na,\nb,\n", {"b/k.cu": 1}, None).text == "id,score\na,\nb,1\n"


def test_lost_zeros_are_allowed_for_only_if_the_whole_column_lost_them(fill):
    scores = {"007/k.cu": 1, "a/k.cu": 2}
    got = fill("id,score\n7,\na,\n", scores, None)
    assert got.text == "id,score\n7,1\na,2\n" and "leading zeros" in got.warnings[0]
    assert fill("id,score\n7,\na,\n08,\n", scores, None).text == "id,score\n7,\na,2\n08,\n"


def test_a_formula_in_the_export_stays_and_is_pointed_out(fill):
    got = fill(CANVAS.replace("s2,", "=1+1,"))
    assert got.text == FILLED.replace("s2,", "=1+1,") and got.warnings[0].endswith("formula, on line: 5")


@pytest.mark.parametrize(
    ("export", "options", "message"),
    [
        (CANVAS, {"column": None}, "give --column one of `Lab 1 (501)`, `Lab 2 (502)`"),
        (CANVAS, {"column": "Lab1"}, "did you mean `Lab 1`?"),
        (CANVAS.replace("Lab 2", "Lab 1"), {}, "several columns"),
        (CANVAS, {"column": "Current Score"}, "does not take scores"),
        (CANVAS, {"column": "ID"}, "does not take scores"),
        (CANVAS.replace(",102,", ",101,"), {}, "is on lines 4 and 5"),
        (CANVAS.replace("s2", "101"), {"scores": {"101/k.cu": 1}}, "is on lines 4 and 5"),
        (CANVAS, {"scores": {**ONE, "s1/k.cu": 1}}, ":4: both `one_101` and `s1` belong in this row"),
        (CANVAS, {"scores": {"x_999_1_k.cu": 1}}, "no submission has a row"),
        (CANVAS, {"scores": {"anon_a1b2c_1_k.cu": 1}}, "anonymous"),
        (CANVAS.replace(",102,", ",1.02E+15,"), {}, ":5: a spreadsheet has rounded this id"),
        (CANVAS.replace("Section", "ID"), {}, "two columns `ID`"),
        (CANVAS.replace(",ID,", ",Number,"), {}, "no column with the submissions' ids"),
        (CANVAS.replace('"Four, Student"', "Four, Student"), {}, ":7: this row has more cells"),
        (CANVAS.replace('Four, Student"', "Four"), {}, ":7: a quotation mark is out of place"),
        (CANVAS, {"scores": {"One_101_assignsubmission_file/k.cu": 1}}, "grading worksheet"),
        (MOODLE, {"scores": {"Other_11_assignsubmission_file/k.cu": 1}, "column": None}, "another name"),
        (
            "Identifier,Group,Grade\nParticipant 1,A-1,\nParticipant 2,A_1,\n",
            {"scores": {"A 1_7_assignsubmission_file/k.cu": 1}, "column": None},
            "several of the groups",
        ),
        (
            "Identifier,Full name,Group,Grade\nParticipant 7,?? ?,? 1,\n",
            {"scores": {"组 2_7_assignsubmission_file/k.cu": 1}, "column": None},
            "another name",
        ),
        (CANVAS, {"groups": CANVAS}, "does not list the members of groups"),
        (CANVAS, {"groups": ROSTER + "One,101,,,,Team B,8,\n"}, "both `Team A` and `Team B`"),
        (CANVAS, {"groups": ROSTER, "scores": {**ONE, "two_102_2_k.cu": 1}}, "belong in this row"),
        (MOODLE, {}, "Grades > Export"),
        (zipped({"xl/workbook.xml": ""}), {}, "is a workbook"),
        ("", {}, "has no cells"),
        (CANVAS.encode("utf-32"), {}, "not text"),
        (CANVAS + "x,1\n" * 50_000, {}, "over 50,000 rows"),
        ("," * 5_001, {}, "over 5,000 columns"),
        (b"x" * (17 << 20), {}, "larger than 16 MiB"),
    ],
    ids=lambda value: "" if len(value) > 60 or not isinstance(value, str) else value[:30],
)
def test_what_is_ambiguous_or_unreadable_is_refused(fill, export, options, message):
    with pytest.raises(UsageError) as caught:
        fill(export, **options)
    assert message in str(caught.value)
