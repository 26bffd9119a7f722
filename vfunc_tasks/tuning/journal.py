"""What became of each variant that a search has tried. It is in the cache, so that the next run goes on.

It only guides the search. A winner is checked and timed by the engine, under the engine's own keys.
"""

import math
import time
from collections.abc import Iterator
from typing import NamedTuple

from ..cache.store import Store
from ..model.plan import Values
from ..model.results import TOO_LARGE, Outcome
from ..plan.space import Point
from ..plan.sweeps import Sweep
from ..results.timing import counted_us

_SAVE_SECONDS = 1
_MESSAGE_LENGTH = 400
_NO_VERDICT = ("error", "skipped")  # the cause may be this machine, or the reference
_ALIKE_ERRORS, _ALIKE_FAILURES = 8, 64  # a source may refuse most variants with one `static_assert`


class Entry(NamedTuple):
    fate: str  # a key of a result's `search.counts`
    us: float | None = None  # its rough time, or its predicted one if it was pruned; None if it failed
    code: str = ""
    resources: tuple[int, ...] = ()  # registers, spilled bytes and shared bytes
    message: str = ""

    @property
    def is_measured(self) -> bool:
        return self.fate in ("timed", "dropped")


def resources_in(figures: object) -> tuple[int, ...]:
    keys = "registers", "spill_bytes", "shared_bytes"
    return (
        tuple(figures.get(key, 0) for key in keys) if isinstance(figures, dict) and keys[0] in figures else ()
    )


def entry_for(outcome: Outcome, where: str = "") -> Entry:
    """`where` names the test case, if the outcome is not from the bench case."""
    code, resources = outcome.get("code", ""), resources_in(outcome)
    if outcome["status"] == "passed":
        return Entry("timed" if "samples_us" in outcome else "dropped", counted_us(outcome), code, resources)
    fate = "too_large" if outcome["message"].startswith(TOO_LARGE) else outcome["status"]
    return Entry(fate, None, code, resources, (where + outcome["message"])[:_MESSAGE_LENGTH])


class Journal:
    def __init__(self, store: Store, key: str, sweep: Sweep, fresh: bool) -> None:
        self._store, self._name, self._sweep = store, f"probes/{key}", sweep
        self.entries: dict[Point, Entry] = {}  # in the order in which they were first tried
        self._outside: list[
            tuple[Values, tuple[object, ...]]
        ] = []  # the sweep has lost these, maybe not for good
        self._by_code: dict[str, Point] = {}
        self._saved_at = time.monotonic()
        for choices, fields in (None if fresh else store.load(self._name)) or ():
            if (point := sweep.point_of(choices)) is None:
                self._outside.append((choices, fields))
            else:
                self.add(point, Entry(*fields))

    def add(self, point: Point, entry: Entry) -> None:
        """A variant with the code of an earlier one shares its time, or its failure."""
        first = (
            self._by_code.setdefault(entry.code, point) if entry.code and entry.fate != "pruned" else point
        )
        self.entries[point] = entry._replace(fate="same_code") if first != point and entry.us else entry

    def disqualify(self, point: Point, entry: Entry) -> None:
        """It failed after it had been timed. Those with its code may differ in other cases, so they stay."""
        code = self.entries[point].code if point in self.entries else ""
        self.entries[point] = entry._replace(code="")
        if self._by_code.get(code) == point:
            del self._by_code[code]
            for twin, other in list(self.entries.items()):
                if other.code == code and other.fate == "same_code":
                    self.add(twin, other._replace(fate="timed"))

    def with_code(self, code: str) -> Entry | None:
        return self.entries[self._by_code[code]] if code in self._by_code else None

    def measured(self) -> Iterator[tuple[Point, float]]:
        return ((point, entry.us) for point, entry in self.entries.items() if entry.is_measured and entry.us)

    @property
    def best_us(self) -> float:
        return min((us for _, us in self.measured()), default=math.inf)

    def fails_alike(self) -> bool:
        """Whether so many have all failed with one message that the fault cannot be in their values."""
        failures = [entry for entry in self.entries.values() if entry.fate != "too_large"]
        if not failures or any(entry.us or entry.message != failures[0].message for entry in failures):
            return False
        return len(failures) >= (_ALIKE_ERRORS if failures[0].fate in _NO_VERDICT else _ALIKE_FAILURES)

    def save(self, only_if_due: bool = False) -> None:
        """If nothing has passed, the fault may be anywhere, and no failure is remembered."""
        if only_if_due and time.monotonic() < self._saved_at + _SAVE_SECONDS:
            return
        passed = math.isfinite(self.best_us)
        lasting = (pair for pair in self.entries.items() if passed and pair[1].fate not in _NO_VERDICT)
        rows = [(self._sweep.choices(point), tuple(entry)) for point, entry in lasting]
        self._store.save(self._name, [*rows, *self._outside])
        self._saved_at = time.monotonic()
