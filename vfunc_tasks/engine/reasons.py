"""Says why a step must run, by comparing the facts in its key with those of its last success."""

from typing import cast

# A fact's name is one of the phrases' keys, `command` or `worker`. Or it is `file:`, `executable:`, `env:`
# or `tool:`, followed by what it is about.
Facts = dict[str, object]

CODE_CHANGED = "its code changed"

_PHRASES = {
    "wrapper": "its entry or signature changed",
    "inputs": "its objects changed",
    "places": "a dep, library or tool moved",
    "vfunc": "vfunc changed",
    "code": CODE_CHANGED,
    "reference": "the reference kernel changed",
    "baseline": "the baseline changed",
    "profiles": "its profiles changed",
    "lines": "its lines moved",
    "harness": "the harness changed",
    "tolerance": "its tolerance changed",
    "launch": "its launch settings changed",
    "program": "its arguments or expectations changed",
    "case": "the case changed",
    "seed": "the seed changed",
    "timeout": "the timeout changed",
    "timer": "the timer or the state of L2 changed",
    "python": "Python or its packages changed",
    "method": "grading needs to know what it launches",
    "round": "the round of grading changed",
    "confined": "the files that a submission may see changed",
}


def _command(before: list[str], now: list[str]) -> str:
    removed = [argument for argument in before if argument not in now and "build/.gen" not in argument]
    added = [argument for argument in now if argument not in before and "build/.gen" not in argument]
    parts = [
        f"{word} {' '.join(changed[:4])}"
        for word, changed in (("added", added), ("removed", removed))
        if changed
    ]
    return "the command changed" + (f": {', '.join(parts)}" if parts else "")


def _worker(before: list[str], now: list[str]) -> str:
    """Each holds the image's name, a digest of what is installed in it, and a digest of the worker."""
    if before[0] != now[0]:
        return f"the image changed from {before[0]} to {now[0]}"
    return "the image's packages changed" if before[1] != now[1] else "the worker changed"


def differences(before: Facts, now: Facts) -> list[str]:
    if before.get("vfunc") != now.get("vfunc"):
        # Another version may state the same facts in another form, so only files' digests can be compared.
        edited = (key for key in now if key.startswith("file:") and before.get(key, now[key]) != now[key])
        return [*(f"{key.removeprefix('file:')} changed" for key in edited), _PHRASES["vfunc"]]
    found = []
    for key in dict.fromkeys([*now, *before]):
        old, new = before.get(key), now.get(key)
        kind, _, name = key.partition(":")
        if old == new:
            continue
        if kind == "file":
            found.append(
                f"{name} {'changed' if old and new else 'was added' if new else 'is no longer used'}"
            )
        elif kind == "executable":
            if before.get(f"file:{name}") and now.get(f"file:{name}"):
                found.append(f"{name} is {'now' if new else 'no longer'} executable")
        elif kind == "worker":
            found.append(_worker(cast(list[str], old), cast(list[str], new)))
        elif kind == "env":
            found.append(f"{name} {'was unset' if new is None else 'was set' if old is None else 'changed'}")
        elif kind == "tool":
            titles = [str(identity).rpartition(" ")[0] for identity in (old, new)]
            detail = f" from {titles[0]} to {titles[1]}" if all(titles) and titles[0] != titles[1] else ""
            found.append(f"{name} changed{detail}")
        elif kind == "command":
            found.append(_command(cast(list[str], old or []), cast(list[str], new or [])))
        else:
            found.append(_PHRASES.get(kind, _PHRASES["vfunc"]))
    return found


def brief(reasons: list[str]) -> str:
    reasons = list(dict.fromkeys(reasons))
    return ", ".join(reasons[:2]) + (f", and {len(reasons) - 2} more" if len(reasons) > 2 else "")
