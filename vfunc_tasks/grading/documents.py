"""Grades as a student's text, a zip of those, JUnit XML, Gradescope's `results.json`, and CSV."""

import io
import json
import re
import textwrap
import zipfile
from collections.abc import Mapping
from xml.etree import ElementTree

from ..model.results import Grade, GradedItem
from ..reports.tables import csv_text, visible
from .wording import why_not_graded

NOT_GRADED = "not graded"


def out_of(scored: Grade | GradedItem) -> str:
    """Such as `3 / 5`."""
    return f"{scored['score']:.10g} / {scored['max_score']:.10g}" if "score" in scored else NOT_GRADED


def any_graded(grade: Grade) -> bool:
    return any("score" in item for item in grade["items"])


def total(grade: Grade) -> str:
    if not any_graded(grade):
        return NOT_GRADED
    if not (pending := grade["not_graded"]):
        return out_of(grade)
    return f"{out_of(grade)}, with {pending:.10g} {'point' if pending == 1 else 'points'} {NOT_GRADED}"


def _for_student(item: GradedItem) -> list[str]:
    return item["reasons"] if "score" in item else why_not_graded(item["reasons"])


def feedback(title: str, grade: Grade, seed: int) -> str:
    lines = [f"{title}: {grade['name']}", f"Score: {total(grade)}", *grade["notes"], ""]
    for item in grade["items"]:
        lines.append(f"{item['name']}: {out_of(item)}")
        lines += [f"  - {textwrap.indent(reason, '    ').lstrip()}" for reason in _for_student(item)]
    lines += ["", f"To repeat this on your machine, without any hidden cases: vfunc grade --seed {seed}"]
    return visible("\n".join(lines)) + "\n"


def _xml_text(text: str) -> str:
    return re.sub("[\ufffe\uffff]", "?", visible(text))


def junit(grades: list[Grade]) -> str:
    """A suite for each submission, and a case for each item. One that is not graded is skipped."""
    top = ElementTree.Element("testsuites")
    for grade in grades:
        statuses = [item["status"] for item in grade["items"]]
        counts = {"tests": len(statuses), "errors": 0, "skipped": statuses.count("not_graded")}
        counts["failures"] = statuses.count("failed") + statuses.count("partial")
        named = {"name": _xml_text(grade["name"])} | {key: str(count) for key, count in counts.items()}
        suite = ElementTree.SubElement(top, "testsuite", named)
        properties = ElementTree.SubElement(suite, "properties")
        for key in ("score", "max_score", "not_graded"):
            ElementTree.SubElement(properties, "property", name=key, value=str(grade[key]))
        for item in grade["items"]:
            # JUnit's readers identify a case by its name and class name, and ignore its suite.
            owner = _xml_text(f"{grade['name']}.{item['target']}")
            case = ElementTree.SubElement(suite, "testcase", name=_xml_text(item["name"]), classname=owner)
            if item["status"] != "passed":
                text = _xml_text("\n".join(item["reasons"]))
                message = f"{out_of(item)}: {text.splitlines()[0]}"
                kind = "failure" if "score" in item else "skipped"
                ElementTree.SubElement(case, kind, message=message).text = text
    ElementTree.indent(top)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{ElementTree.tostring(top, encoding="unicode")}\n'


def gradescope(grade: Grade) -> str:
    """An item that is not graded gets neither a score nor a status."""
    tests: list[Mapping[str, str | float]] = []
    for item in grade["items"]:
        test = {"name": item["name"], "output": visible("\n".join(_for_student(item)))}
        if "score" in item:
            status = "passed" if item["status"] == "passed" else "failed"
            tests.append(test | {"score": item["score"], "max_score": item["max_score"], "status": status})
        else:
            tests.append(test | {"name": f"{item['name']} ({NOT_GRADED})"})
    formats = dict.fromkeys(("output_format", "test_output_format", "test_name_format"), "text")
    output = visible("\n".join([f"Score: {total(grade)}", *grade["notes"]]))
    # With no score at all, Gradescope reports a failed autograder rather than a zero.
    score = {"score": grade["score"]} if any_graded(grade) else {}
    return json.dumps(score | {"output": output, **formats, "tests": tests}, indent=2) + "\n"


def feedback_zip(texts: Mapping[str, str]) -> bytes:
    """The members have a fixed date, so the same feedback gives the same bytes."""
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, text in texts.items():
            member = zipfile.ZipInfo(name)
            member.external_attr = 0o644 << 16
            archive.writestr(member, text.encode(errors="replace"), zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def spreadsheet(grades: list[Grade]) -> str:
    """It begins with a BOM, without which Excel garbles accents. A platform's columns come last."""
    from_platform = any(
        grade.get("id", grade["name"]) != grade["name"] or grade.get("late") for grade in grades
    )
    titles = [item["name"] for item in grades[0]["items"]]
    rows: list[list[object]] = [["name", "score", "max_score", "not_graded", *titles, "notes"]]
    rows[0] += ["id", "late"] if from_platform else []
    for grade in grades:
        score = grade["score"] if any_graded(grade) else NOT_GRADED
        items = [item.get("score", NOT_GRADED) for item in grade["items"]]
        notes = " | ".join(grade["notes"])
        rows.append([grade["name"], score, grade["max_score"], grade["not_graded"], *items, notes])
        rows[-1] += [grade["id"], grade["late"]] if from_platform else []
    return "\ufeff" + csv_text(rows)
