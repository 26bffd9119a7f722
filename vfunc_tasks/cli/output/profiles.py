"""A profile as a few lines of text."""

import re
import textwrap

from ...model.results import Profile, ProfiledLaunch, Result
from .counters import show_counters
from .terminal import Terminal

_SHOWN_LAUNCHES = 6
_TOTALS = {
    "duration": ("{:,.1f} µs", 1e3),
    "instructions": ("{:,.0f} instructions", 1),
    "dram_read_bytes": ("{:,.1f} MB read from DRAM", 1e6),
    "dram_write_bytes": ("{:,.1f} MB written", 1e6),
    "sm_throughput": ("compute {:.0f}%", 1),
    "dram_throughput": ("DRAM {:.0f}%", 1),
    "occupancy": ("occupancy {:.0f}%", 1),
}


def totals_text(totals: dict[str, float]) -> str:
    parts = (form.format(totals[key] / unit) for key, (form, unit) in _TOTALS.items() if key in totals)
    return ", ".join(parts)


def _throughput(launch: ProfiledLaunch) -> str:
    shares = {"compute": launch.get("compute_percent"), "memory": launch.get("memory_percent")}
    shares["DRAM"] = launch.get("dram_percent")
    parts = [f"{unit} {share:.0f}%" for unit, share in shares.items() if share is not None]
    return f"{', '.join(parts)} of peak" if parts else ""


def _occupancy(launch: ProfiledLaunch) -> str:
    parts = [f"{launch['occupancy_percent']:.0f}% achieved"] if "occupancy_percent" in launch else []
    if "theoretical_occupancy_percent" in launch:
        parts.append(f"{launch['theoretical_occupancy_percent']:.0f}% possible")
    if "arch" in launch:
        parts[-1] += f" on {launch['arch']}"
    if "occupancy_limit" in launch:
        parts.append(f"limited by {launch['occupancy_limit']}")
    return ", ".join(parts)


def _gist(advice: str) -> str:
    """The rule's name and its first sentence with a figure, since that one is about this kernel."""
    rule, colon, text = advice.partition(": ")
    sentences = text.split(". ")
    return rule + colon + next((each for each in sentences if re.search(r"\b\d", each)), sentences[0])


def show_launch(terminal: Terminal, launch: ProfiledLaunch, verbose: bool) -> None:
    facts = [f"{launch['duration_us']:,.1f} µs"] if "duration_us" in launch else []
    facts += [f"{launch['count']:,} launches"] if launch.get("count", 1) > 1 else []
    facts += [f"{key} {'×'.join(map(str, launch[key]))}" for key in ("grid", "block") if key in launch]
    facts += [f"{launch['registers']} registers"] if "registers" in launch else []
    facts += [f"a sample of {launch['blocks_counted']:,} blocks"] if "blocks_counted" in launch else []
    stalls = [
        f"{stall['share']:3.0%} {stall['reason']}" + (f": {stall['meaning']}" if "meaning" in stall else "")
        for stall in launch.get("stalls", [])[:3]
    ]
    lines = [
        f"{line['share']:3.0%} {line['file']}:{line['line']}  {line.get('text', '')[:80]}"
        for line in launch.get("hot_lines", ())
    ]
    if launch.get("hot_lines_by") == "instructions":
        lines.append("(by instructions executed, for want of samples)")
    hints = [text if verbose else _gist(text) for text in launch.get("advice", ())]
    terminal.status("kernel", f"{launch['name']}: {', '.join(facts)}", "bold")
    for title, rows in {
        "bottleneck": [launch.get("bottleneck", "")],
        "throughput": [_throughput(launch)],
        "occupancy": [_occupancy(launch)],
        "stalls": stalls,
        "hot lines": lines,
        "advice": [textwrap.fill(hint, 100, subsequent_indent="  ") for hint in hints],
    }.items():
        if any(rows):
            terminal.status(title, "\n".join(rows), "cyan")


def show_profile(terminal: Terminal, result: Result, profile: Profile, verbose: bool) -> None:
    launches = profile["launches"]
    for launch in launches if verbose else launches[:_SHOWN_LAUNCHES]:
        show_launch(terminal, launch, verbose)
    if len(launches) > _SHOWN_LAUNCHES and not verbose:
        terminal.status("", f"and {len(launches) - _SHOWN_LAUNCHES} more, which -v shows")
    if "costly_lines" in profile:
        show_counters(terminal, result, profile, verbose)
    if "path" in profile:
        terminal.status("report", profile["path"], "cyan")
    terminal.write("\n")
