"""The score that a problem's own site would give, from vfunc's times."""

from collections import defaultdict

from ..model.results import Result
from .actions import CaseRun

_MEANS = {"mean": "mean", "geom": "geometric mean"}


class Scores:
    def __init__(self) -> None:
        self._times: dict[tuple[str, str], dict[int, float]] = defaultdict(dict)  # by target, kernel and case

    def add(self, run: CaseRun, result: Result) -> str:
        """A note for a timed result, if it is the last that its kernel's score needs."""
        problem = run.case["harness"].get("problem") if run.case["harness"] else None
        if not problem or not problem["score"] or "median_us" not in result:
            return ""
        site, cases = problem["site"], run.target["cases"]
        if problem["score"] == "speed-up":
            speed = (
                result.get("vs_baseline", {}).get("speed") if run.target["baseline"] == "reference" else None
            )
            score = speed and f"its speed-up over eager torch, here {speed:.2f}x"
        else:
            from statistics import fmean, geometric_mean

            from ..results.timing import counted_us

            times = self._times[run.target_name, result["kernel"]]
            times[run.indexes[0]] = counted_us(result)
            needed = [index for index, case in enumerate(cases) if "bench" in case["sets"]]
            title = _MEANS.get(problem["score"])
            mean = geometric_mean if problem["score"] == "geom" else fmean
            what = f"the {title} of its {len(needed)} benchmarks" if title else "its last benchmark"
            needed = needed if title else needed[-1:]
            complete = run.indexes[0] in needed and times.keys() >= set(needed)
            score = complete and f"{what}, here {mean(times[index] for index in needed):,.2f} µs"
        return f"{site} scores {score}; the site's own timer differs from vfunc's" if score else ""
