"""What `tune` says about a finished search, above the winner's row in the table of times."""

from ...model.results import Result
from .names import plural, result_name
from .terminal import Terminal

_FATES = {
    "timed": "timed",
    "dropped": "dropped as slow",
    "same_code": "with the code of another",
    "pruned": "pruned after compiling",
    "too_large": "too large for the GPU",
    "skipped": "skipped",
    "wrong": "wrong",
    "crashed": "crashed",
    "timeout": "timed out",
    "build_failed": "not built",
    "error": "ended by an error",
}
_NOTABLE_SHARE = 0.05


def show_search(terminal: Terminal, result: Result) -> None:
    search = result["search"]
    if result["status"] == "passed":
        gain, first = "", search.get("vs_first")
        if first:
            gain = f": {first['speed']:.2f}x the speed of the first variant"
            gain += ", which is too close to call" if first.get("verdict") == "same" else ""
        terminal.status("Tuned", result_name(result) + gain)
    tried = sum(search["counts"].values())
    extent = "all that are valid" if search["complete"] else f"of {search['combinations']:,} combinations"
    fates = ", ".join(f"{n:,} {text}" for fate, text in _FATES.items() if (n := search["counts"].get(fate)))
    terminal.status("tried", f"{tried:,} {plural(tried, 'variant')}, {extent}: {fates}", "cyan")
    for failure in search["failures"]:
        if failure["cause"] == "too_large" and result["status"] == "passed":
            continue
        text = f"{failure['kernel']}: {failure['message'].splitlines()[0]}"
        terminal.status("such as", f"{text} ({_FATES[failure['cause']]})", "yellow")
    shares = sorted(search["importance"].items(), key=lambda pair: -pair[1])
    if notable := [f"{name} {share:.0%}" for name, share in shares if share >= _NOTABLE_SHARE]:
        terminal.status("mattered", ", ".join(notable), "cyan")
