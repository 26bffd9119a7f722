"""Turns results into points, with a reason for each point lost. No reason reveals a hidden case."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from ..model.plan import RubricItem, SpeedScale, Target
from ..model.results import Grade, GradedItem, Result
from ..reports.tables import figure
from ..results.timing import counted_us
from . import method, wording
from .course import Course
from .evidence import Evidence, Verdict, failed, ruled_out

MOST_REASONS, MOST_LINES, LONGEST_LINE = 8, 12, 300
_UNITS: dict[str, tuple[Literal["speed_vs_baseline", "bytes_per_second", "flops_per_second"], float]] = {
    "baseline": ("speed_vs_baseline", 1.0),
    "GB/s": ("bytes_per_second", 1e9),
    "TB/s": ("bytes_per_second", 1e12),
    "GFLOP/s": ("flops_per_second", 1e9),
    "TFLOP/s": ("flops_per_second", 1e12),
}
_OUTCOMES = {"wrong": "wrong answer", "crashed": "crashed", "timeout": "timed out", "skipped": "skipped"}
_ONLY_IF_CORRECT = {
    "bench": "speed counts only once your kernel is correct:\n",
    "profile": "these points count only once your kernel is correct:\n",
}
# The only parts of a message that are passed on for a hidden case.
_SAFE_PHRASES = (
    "a launch failed",
    "wrote past the end",
    "wrote before the start",
    "changed its input",
    "never written",
    "needs a GPU",
)


class _Mark(NamedTuple):
    share: float | None  # of the points; None if it could not be judged
    reasons: list[str]


def grade(course: Course, evidence: Evidence, name: str, notes: Iterable[str] = ()) -> Grade:
    items = [_Item(item, course.targets[item["target"]], evidence).scored() for item in course.items]
    _shorten_repeats(items)
    return {
        "name": name,
        "score": _points(sum(item.get("score", 0) for item in items)),
        "max_score": _points(sum(item["max_score"] for item in items)),
        "not_graded": _points(sum(item["max_score"] for item in items if "score" not in item)),
        "items": items,
        "notes": list(notes),
    }


def _shorten_repeats(items: list[GradedItem]) -> None:
    """Give a failure's details once, since several items of a target often fail in the same way."""
    first: dict[tuple[str, str], str] = {}
    for item in items:
        for index, reason in enumerate(item["reasons"]):
            lead = next((each for each in _ONLY_IF_CORRECT.values() if reason.startswith(each)), "")
            failure = reason.removeprefix(lead)
            shown_in = first.setdefault((item["target"], failure), item["name"])
            if shown_in != item["name"] and "\n" in failure:
                summary = failure.partition("\n")[0].rstrip(":")
                item["reasons"][index] = f"{lead}{summary} (see `{shown_in}`)"


def is_complete(graded: Grade) -> bool:
    return all("score" in item for item in graded["items"])


def _points(amount: float) -> float:
    return int(rounded) if (rounded := round(float(amount), 2)).is_integer() else rounded


def _excerpt(text: str, end: bool = False) -> list[str]:
    lines = text.strip("\n").splitlines()
    kept = lines[-MOST_LINES:] if end else lines[:MOST_LINES]
    return [line if len(line) <= LONGEST_LINE else f"{line[:LONGEST_LINE]}..." for line in kept]


def _message(result: Verdict) -> list[str]:
    return _excerpt(wording.for_student(result["message"]))


def _worst(marks: Iterable[_Mark]) -> _Mark:
    """The lowest share. If one could not be judged, the whole is not judged either, unless another is 0."""
    marks = list(marks)
    lost = [reason for mark in marks if mark.share is not None for reason in mark.reasons]
    if not any(mark.share == 0 for mark in marks) and any(mark.share is None for mark in marks):
        return _mean(marks)
    return _Mark(min((mark.share for mark in marks if mark.share is not None), default=1), lost)


def _mean(marks: list[_Mark]) -> _Mark:
    shares = [mark.share for mark in marks if mark.share is not None]
    # The reasons of those that could not be judged come first.
    reasons = [reason for mark in sorted(marks, key=lambda m: m.share is not None) for reason in mark.reasons]
    return _Mark(sum(shares) / len(marks) if len(shares) == len(marks) else None, reasons)


class _Item:
    def __init__(self, item: RubricItem, target: Target, evidence: Evidence) -> None:
        self._item, self._target, self._evidence = item, target, evidence
        self._sweeps: dict[str, list[str]] = {}
        for kernel in target["kernels"]:
            if kernel["name"] in item["kernels"]:
                self._sweeps.setdefault(kernel["base"], []).append(kernel["name"])

    def scored(self) -> GradedItem:
        item, (share, reasons) = self._item, self._mark()
        reasons = list(dict.fromkeys(reasons))
        if len(reasons) > MOST_REASONS:
            reasons[MOST_REASONS:] = [f"and {len(reasons) - MOST_REASONS} more"]
        scored = GradedItem(
            name=item["name"],
            target=item["target"],
            step=item["step"],
            status="not_graded",
            score=_points((share or 0) * item["points"]),
            max_score=_points(item["points"]),
            reasons=reasons,
        )
        if share is None:
            del scored["score"]
        else:
            scored["status"] = "passed" if share == 1 else "partial" if share else "failed"
        return scored

    def _mark(self) -> _Mark:
        """A broken rule makes it zero, even if the rest could not be judged."""
        if (mark := self._mark_for_results()).share == 0:
            return mark
        broken, unknown, rules = list[str](), list[str](), self._item["rules"]
        has_hidden = any("hidden" in case for case in self._target["cases"])
        for kernel in rules["kernels"]:
            methods, is_whole = self._evidence.methods(self._item, kernel)
            if all(ruled_out(self._result(kernel, case)) for case in self._item["cases"]):
                continue
            ruling = method.judge(rules, methods, is_whole, has_hidden)
            broken += [self._where(kernel, None) + reason for reason in ruling.broken]
            unknown += [ruling.unknown] if ruling.unknown else []
        if broken:
            return _Mark(0, [*broken, *(mark.reasons if mark.share else ())])
        return _Mark(None, [*unknown, *mark.reasons]) if unknown and mark.share else mark

    def _mark_for_results(self) -> _Mark:
        item = self._item
        checks = [self._mark_of(*check) for check in self._evidence.checks(item) if not ruled_out(check[2])]
        if item["speed"]:
            timed = ((k, c, self._result(k, c)) for k in item["kernels"] for c in item["cases"])
            checks += [self._mark_of(*each) for each in timed if failed(each[2])]
        correct = _worst(checks)
        if correct.share == 0:
            has_run = any("observed_at" in result for _, _, result in self._evidence.checks(item))
            return _Mark(0, [(_ONLY_IF_CORRECT[item["step"]] if has_run else "") + correct.reasons[0]])
        if correct.share is None:
            return correct
        marks = [_worst(self._sweep(each, case) for each in self._sweeps.values()) for case in item["cases"]]
        return _mean(marks) if item["per_case"] or item["speed"] else _worst(marks)

    def _result(self, kernel: str, case: int) -> Verdict:
        return self._evidence.result(self._item["step"], self._item["target"], kernel, case)

    def _sweep(self, variants: list[str], case: int) -> _Mark:
        """Every variant that can run must be right, and the best is the one that counts."""
        results = {kernel: self._result(kernel, case) for kernel in variants}
        results = {kernel: result for kernel, result in results.items() if not ruled_out(result)} or results
        correct = _worst(self._mark_of(kernel, case, result) for kernel, result in results.items())
        if correct.share == 1 and self._item["at_most"]:
            marks = [self._within_limits(kernel, case, result) for kernel, result in results.items()]
            return max(marks, key=lambda mark: 0.5 if mark.share is None else mark.share)
        if correct.share != 1 or not (scale := self._item["speed"]):
            return correct
        passed = {kernel: result for kernel, result in results.items() if result["status"] == "passed"}
        fastest = min(passed, key=lambda name: counted_us(passed[name]) if "median_us" in passed[name] else 0)
        return self._speed(fastest, case, passed[fastest], scale)

    def _within_limits(self, kernel: str, case: int, result: Verdict) -> _Mark:
        if result["status"] != "passed" or "counters" not in result:
            return _Mark(None, [f"{self._where(kernel, case)}the profiler counted none of your accesses"])
        reasons = method.over_limits(self._item["at_most"], result, "hidden" in self._target["cases"][case])
        return _Mark(0 if reasons else 1, [self._where(kernel, case) + reason for reason in reasons])

    def _speed(self, kernel: str, case: int, result: Result, wanted: SpeedScale) -> _Mark:
        zero, full, unit = wanted["zero"], wanted["full"], wanted["unit"]
        field, scale = _UNITS[unit]
        if field not in result:
            why = self._baseline_problem(case) if unit == "baseline" else f"it has no {unit}"
            return _Mark(None, [self._where(kernel, case) + why])
        if (speed := result[field] / scale) >= full:
            return _Mark(1, [])
        named = "× the baseline's speed" if unit == "baseline" else f" {unit}"
        scale_text = f"points begin above {zero:g} and are full at {full:g}"
        reason = f"{self._where(kernel, case)}{figure(speed)}{named}; {scale_text}"
        share = (speed - zero) / (full - zero) if speed > zero else 0
        advice = "`vfunc profile` shows what holds it back"
        if cause := result.get("delayed_by"):
            advice = f"The whole call counts, since most of it goes to {cause} and not to the GPU"
        return _Mark(share, [f"{reason}. {advice}"])

    def _baseline_problem(self, case: int) -> str:
        message = self._result(self._target["baseline"] or "", case).get("message", "")
        why = "it failed" if "hidden" in self._target["cases"][case] else message.partition("\n")[0]
        return f"the baseline could not be timed: {why}"

    def _where(self, kernel: str, index: int | None) -> str:
        """The start of a reason, which names the kernel if the item has several, and the case."""
        parts = [kernel] if len(self._item["kernels"]) > 1 else []
        if index is not None:
            case = self._target["cases"][index]
            name = f" ({case['name']})" if case["name"] else ""
            parts.append(f"hidden case {case['hidden']}{name}" if "hidden" in case else case["label"])
        return "".join(f"{part}: " for part in parts if part)

    def _mark_of(self, kernel: str, case: int, result: Verdict) -> _Mark:
        if result["status"] == "passed":
            return _Mark(1, [])
        share = 0 if failed(result) or ruled_out(result) else None
        return _Mark(share, [self._reason(kernel, case, result)])

    def _reason(self, kernel: str, case: int, result: Verdict) -> str:
        status, message = result["status"], _message(result)
        if status == "build_failed":
            log = _excerpt(self._evidence.log(self._item["target"], kernel))
            lines = log if set(message) <= set(log) else [*message, *log]
            return "\n".join([f"{self._where(kernel, None)}your code does not build:", *lines])
        if "observed_at" in result or (result["status"] == "skipped" and ruled_out(result)):
            return self._failure(kernel, case, result)
        # A kernel that cannot run at all has the same message in every case, so no case is named.
        return self._where(kernel, None) + "\n".join(message)

    def _failure(self, kernel: str, case: int, result: Result) -> str:
        status, message = result["status"], _message(result)
        found = "a fault was found" if result.get("findings") else ""
        head = self._where(kernel, case) + (found or _OUTCOMES.get(status, "it could not be judged"))
        if "hidden" in self._target["cases"][case]:
            # A kernel could leak a hidden case through its output or message, so neither is passed on.
            files = next(k["files"] for k in self._target["kernels"] if k["name"] == kernel)
            lines = [f for f in result.get("findings", ()) if f.get("file") in files and "line" in f]
            phrases = [phrase for phrase in _SAFE_PHRASES if phrase in result["message"] and not found]
            head += f" ({phrases[0]})" if phrases else ""
            return f"{head} at {lines[0]['file']}:{lines[0]['line']}" if lines else head
        printed = [] if result.get("findings") else _excerpt(result.get("output", ""), end=True)
        return "\n".join([f"{head}: " + "\n".join(message), *(["it printed:", *printed] if printed else [])])
