"""Any public CUDA programs through `vfunc init` and `vfunc test`: emulated, and on the GPU if there is one.

A program is a `.cu` file with a `main`, copied with the headers beside it. One that names managed memory is
only emulated, since it may oversubscribe a shared GPU.
"""

import argparse
import re
import shutil
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from common import describe_machine, table
from samples import DEVICES, VERDICTS, Outcome, add_run_options, gather, try_sample

HEADERS = (".h", ".cuh", ".hpp", ".hxx")


def text_of(path: Path) -> str:
    return path.read_text(errors="replace")


def tried(source: Path, folder: Path, devices: list[str], timeout: int) -> tuple[str, dict[str, Outcome]]:
    folder.mkdir()
    files = [source, *(path for path in source.parent.iterdir() if path.suffix in HEADERS)]
    for path in files:
        shutil.copy(path, folder)
    if any(re.search("managed", text_of(path), re.I) for path in files):
        devices = [on for on in devices if on == "cpu"]
    return try_sample(folder, devices, timeout)


def verdict(found: dict[str, Outcome], on: str) -> str:
    if on not in found:
        return "not run"
    status, message, _ = found[on]
    return (
        "does not build"
        if status == "build_failed" or "not installed" in message
        else VERDICTS.get(status, "failed")
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("-k", metavar="REGEX", default="", help="only the programs whose paths match")
    add_run_options(parser, timeout=5)
    options = parser.parse_args()
    sources = {
        re.sub(r"\W+", "_", f"{top.name}/{path.relative_to(top).with_suffix('')}"): path
        for top in map(Path.resolve, options.folders)
        for path in sorted(top.rglob("*.cu"))
        if re.search(options.k, str(path)) and re.search(r"int\s+main\s*\(", text_of(path))
    }
    describe_machine()
    with tempfile.TemporaryDirectory() as scratch:
        trials = (partial(tried, path, Path(scratch, name)) for name, path in sources.items())
        data = gather(trials, options, sys.stdout)
    counts = Counter(tuple(verdict(found, on) for on in DEVICES) for found in data.values())
    table(["emulated", "on the GPU", "programs"], ([*pair, str(n)] for pair, n in counts.most_common()))


if __name__ == "__main__":
    main()
