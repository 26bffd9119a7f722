"""Tests the solutions in leetgpu/ against a clone of LeetGPU's challenges: emulated, and on a GPU if any."""

import argparse
import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import tomli_w
from common import ROOT, VFUNC, describe_machine, document, table, write

SOLUTIONS = ROOT / "benchmarks/leetgpu"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clone", type=Path)
    parser.add_argument("--on", choices=["cpu", "local"], action="append", help="default: all that there are")
    options = parser.parse_args()
    describe_machine()
    files, targets = {}, {}
    for source in sorted(SOLUTIONS.glob("*.cu")):
        [problem] = options.clone.resolve().glob(f"challenges/*/{source.stem}")
        files[f"{source.stem}/cuda.cu"] = source.read_text()
        files[f"{source.stem}/in_triton.py"] = source.with_suffix(".py").read_text()
        targets[f"p{source.stem}"] = {"problem": str(problem), "kernels": f"{source.stem}/*"}
    rows, failures = [], []
    with tempfile.TemporaryDirectory() as scratch:
        folder = write(Path(scratch), files | {"vfunc.toml": tomli_w.dumps({"targets": targets})})
        for on in options.on or ["cpu", *(["local"] if "gpu" in document(ROOT, "doctor") else [])]:
            done = subprocess.run([VFUNC, "test", "--json", "--on", on], cwd=folder, capture_output=True)
            results = json.loads(done.stdout).get("results") or sys.exit(done.stderr.decode())
            for kernel in ("cuda", "in_triton"):
                own = [each for each in results if each["kernel"] == kernel]
                failed = [each for each in own if each["status"] not in ("passed", "skipped")]
                passed = {each["target"] for each in own if each["status"] == "passed"}
                solved = passed - {each["target"] for each in failed}
                cases = ", ".join(f"{n} {status}" for status, n in Counter(r["status"] for r in own).items())
                rows.append([on, kernel, f"{len(solved)} of {len(targets)}", cases])
                failures += failed
    table(["--on", "solutions", "problems solved", "cases"], rows)
    for each in failures:
        print(f"{each['target']}, {each['kernel']}, {each['case_label']}: {each['message']}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
