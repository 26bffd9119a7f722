"""How well the emulator's counters agree with a GPU's. With --record, on a GPU, it records them anew."""

import json
import re
import shutil
import sys
import tempfile
from pathlib import Path

from common import ROOT, describe_machine, document, table

sys.path.insert(0, str(ROOT / "tests/textbook"))
import agreement


def profiles(lab: Path, on: str, case: str) -> dict[str, dict]:
    return {each["kernel"]: each for each in document(lab, "profile", "--on", on, "--case", case)["results"]}


def record(lab: Path) -> None:
    small = profiles(lab, "local", "small")
    programs = {name: agreement.summary(result) for name, result in small.items()}
    for name, result in profiles(lab, "local", "large").items():
        programs[name]["large_us"] = {
            each["name"]: each["duration_us"] for each in result["profiles"][0]["launches"]
        }
    text = json.dumps({"device": small["banks"]["device"], "programs": programs})
    agreement.RECORDING.write_text(re.sub(r'(\["|"\w+": \{)', r"\n\1", text).replace(" \n", "\n") + "\n")


def main() -> None:
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch:
        for folder in ("textbook", "corpus"):
            shutil.copytree(ROOT / "tests" / folder, Path(scratch, folder))
        lab = Path(scratch, "textbook")
        if "--record" in sys.argv:
            return record(lab)
        small, large = profiles(lab, "cpu", "small"), profiles(lab, "cpu", "large")
    rows, differences = [], []
    for name, theirs in agreement.recorded().items():
        ours = agreement.summary(small[name])
        count, different = agreement.disagreements(ours, theirs)
        exact = sum(a == b for a, b in zip(ours["occupancy"], theirs["occupancy"], strict=True))
        pairs, wrong = agreement.rungs(name), agreement.misordered(name, ours, theirs)
        differences += [f"{key}: {a:.2f} against {b:.2f} on the GPU" for key, (a, b) in different.items()]
        differences += [f"{a} and {b}: by {unit} in another order" for a, b, unit in wrong]
        # The large cases are sampled. Only pairs whose times clearly differ have an order.
        costs, times = (
            agreement.totals(name, agreement.summary(large[name])) if pairs else {},
            theirs.get("large_us"),
        )
        timed = {(a, b): order for a, b in pairs if (order := agreement.compare(times[a], times[b]))}
        missed = [
            (a, b) for (a, b), order in timed.items() if agreement.costlier(costs[a], costs[b]) != order
        ]
        differences += [f"{a} and {b}: by time in another order" for a, b in missed]
        shares = [(count - len(different), count), (exact, len(theirs["occupancy"]))]
        shares += [(2 * len(pairs) - len(wrong), 2 * len(pairs)), (len(timed) - len(missed), len(timed))]
        rows.append([name, *(f"{good} of {whole}" if whole else "" for good, whole in shares)])
    table(["program", "rows within 10%", "exact occupancy", "pairs ordered as counted", "as timed"], rows)
    print("\n".join(differences))
    print("Targets: 90% of the rows, every occupancy, and every pair in the order of the GPU's counters.")


if __name__ == "__main__":
    main()
