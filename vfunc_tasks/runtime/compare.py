"""Decides whether an output is right, and says how it is wrong."""

from typing import Any, NamedTuple

import numpy as np

from ..model.dtypes import DTYPES
from ..model.layout import Resolved, with_tolerance
from ..model.plan import Tolerance
from .arrays import HOST, Array, Arrays, numpy_type

WORST_SHOWN = 5
ALL_ZEROS = "is all zeros and the reference is not, though the tolerance lets zeros pass"
_FEW_VALUES = 16
_SMALLEST_MASK = 1e4
_SAMPLE_SIZE = 4096
_INDISTINCT_SHARE = 0.75


class _Differences(NamedTuple):
    """In one chunk of an output."""

    wrong: int
    unwritten: int  # of the wrong ones
    worst: list[tuple[float, int]]  # negated errors, with their places


def _index(buffer: Resolved, flat: int) -> str:
    indexes = list(np.unravel_index(flat, buffer["shape"]))
    part = (".real", ".imag")[indexes.pop()] if "in_parts" in buffer else ""
    return buffer["name"] + (f"[{', '.join(map(str, indexes))}]" if indexes else "") + part


def _unwritten(arrays: Arrays, got: Array, poison: int) -> Array:
    """Which elements of a flat array still hold the poison."""
    word = int.from_bytes(bytes([poison]) * got.itemsize, signed=True)
    return got.view(getattr(arrays.xp, f"int{8 * got.itemsize}")) == word


def count_unwritten(arrays: Arrays, got: Array, poison: int) -> int:
    return sum(arrays.map_chunks(lambda chunk: int(_unwritten(arrays, got[chunk], poison).sum()), len(got)))


def _scale(arrays: Arrays, values: Array) -> float:
    """The mean magnitude of the finite values, leaving out masks such as -1e9 that dwarf the rest."""
    xp = arrays.xp

    def mean_and_peak_below(limit: float) -> tuple[float, float]:
        def part(chunk: slice) -> tuple[float, int, float]:
            sizes = abs(values[chunk])
            kept = sizes < limit
            sizes = xp.where(kept, sizes, 0)
            return float(sizes.sum(dtype=xp.float64)), int(xp.count_nonzero(kept)), float(sizes.max())

        totals, counts, peaks = zip((0.0, 0, 0.0), *arrays.map_chunks(part, len(values)), strict=True)
        return sum(totals) / max(1, sum(counts)), max(peaks)

    mean, peak = mean_and_peak_below(np.inf)
    if peak >= _SMALLEST_MASK / 2 and len(values) >= _FEW_VALUES:
        rest, highest = mean_and_peak_below(peak / 2)
        return rest if 0 < highest < peak / 100 else mean
    return mean


def _finite_range(arrays: Arrays, values: Array) -> tuple[float, float]:
    """The least and the greatest finite value; infinities if there is none."""

    def part(chunk: slice) -> tuple[float, float]:
        finite = values[chunk][arrays.xp.isfinite(values[chunk])]
        return (float(finite.min()), float(finite.max())) if len(finite) else (np.inf, -np.inf)

    lows, highs = zip((np.inf, -np.inf), *arrays.map_chunks(part, len(values)), strict=True)
    return min(lows), max(highs)


class Expectation:
    """An element is right if `|got - expected| <= atol + rtol * |expected|`.

    The default `atol` is `rtol` times the mean size of the expected values, so it follows the scale of
    the data. A NaN is right only where the reference has one, and an infinity only where it has the same.
    """

    def __init__(self, buffer: Resolved, expected: Array, arrays: Arrays = HOST) -> None:
        dtype = DTYPES[buffer["dtype"]]
        self._buffer, self._arrays = buffer, arrays
        self.rtol = dtype.rtol if buffer["rtol"] is None else buffer["rtol"]
        self._exact = not (dtype.is_float or self.rtol or buffer["atol"])
        self._real = "f32" if dtype.is_float and dtype.size <= 4 and self.rtol >= 1e-6 else "f64"
        given = flat = arrays.flat(expected)
        if dtype.is_float and not self.rtol and not buffer["atol"]:
            # With no tolerance, the best that a kernel can do is the nearest value of its type.
            flat = arrays.cast(flat, buffer["dtype"])
        flat = flat if self._exact else arrays.cast(flat, self._real)
        self._expected = arrays.copy(flat) if flat is given else flat
        self._sample = arrays.to_numpy(self._expected[:: len(flat) // _SAMPLE_SIZE | 1])
        self.atol = buffer["atol"] or 0.0
        derived = buffer["atol"] is None and bool(self.rtol)
        if derived:
            self.atol = self.rtol * _scale(arrays, self._expected)
        self.has_few_values = len(flat) < _FEW_VALUES  # too few to tell their usual size
        self.atol_uncertain = derived and self.has_few_values
        self._others: list[Array] = []
        self._zeros_pass = self._all_zeros_pass()
        self._accepted_zeros = "all zeros" if self._zeros_pass else self._many_zeros()

    def widen_atol(self, others: list[Array]) -> None:
        """Raise `atol` to suit the usual size of `others`, the expected values for other inputs."""
        arrays, self._others = self._arrays, others
        if not (self.atol_uncertain and others):
            return
        usual = np.median([_scale(arrays, arrays.cast(arrays.flat(each), self._real)) for each in others])
        self.atol = max(self.atol, self.rtol * float(usual))
        self._zeros_pass = self._all_zeros_pass()

    def with_tolerance(self, tolerance: Tolerance | None) -> "Expectation":
        """The same values under a kernel's own tolerance; this object if that changes nothing."""
        if not tolerance or (buffer := with_tolerance(self._buffer, tolerance)) == self._buffer:
            return self
        changed = Expectation(buffer, self._expected, self._arrays)
        changed.widen_atol(self._others)
        return changed

    @property
    def tolerance(self) -> str:
        return f"tolerance of `{self._buffer['name']}` (rtol {self.rtol:.3g}, atol {self.atol:.3g})"

    def _many_zeros(self) -> str:
        sample = self._sample[self._sample != 0]
        share = 1 - self._wrong(HOST, np.zeros_like(sample), sample).mean() if sample.size else 0
        return f"zeros in place of {share:.0%} of its values" if share >= 0.25 else ""

    def warning(self, other: "Expectation | None") -> str:
        """A warning if wrong answers would pass the tolerance. `other` is for the second input set."""
        tolerance = f"the {self.tolerance}"
        if self._accepted_zeros:
            return f"{tolerance} would let {self._accepted_zeros} pass"
        advice = "so a wrong answer may pass; lower `rtol` (to 0 if values are only selected or moved)"
        if self._exact:
            return ""
        if spread := self._narrow_spread():
            return f"{tolerance} exceeds the spread of its right values ({spread:.3g}), {advice}"
        if other and self._accepts_most_of(other._sample):
            return f"{tolerance} also accepts the answer for other inputs, {advice}"
        return ""

    def _beyond_rounding(self, one: Array, other: Array) -> Array:
        """Which pairs differ by more than rounding. A reference for a narrow type rounds only once."""
        dtype = DTYPES[self._buffer["dtype"]]
        ulps = 0 if not dtype.is_float else 4 if dtype.size >= 4 else 1
        with np.errstate(all="ignore"):
            step = HOST.cast(np.spacing(HOST.cast(one, self._buffer["dtype"])), self._real)
            return np.abs(one - other) > ulps * np.abs(step)

    def _narrow_spread(self) -> float:
        """The range of the expected values, if one constant would pass for all of them; else 0."""
        # The sample rules most outputs out quickly.
        for arrays, values in ((HOST, self._sample), (self._arrays, self._expected)):
            ends = np.array(_finite_range(arrays, values), numpy_type(self._real))
            if ends[0] > ends[1] or self._wrong(HOST, np.full(2, (ends / 2).sum()), ends).any():
                return 0
        return float(ends[1] - ends[0]) if self._beyond_rounding(ends[:1], ends[1:])[0] else 0

    def _accepts_most_of(self, other: Array) -> bool:
        if other.shape != self._sample.shape:
            return False
        differ = self._beyond_rounding(self._sample, other)
        accepted = ~self._wrong(HOST, other[differ], self._sample[differ])
        return bool(accepted.size and accepted.mean() >= _INDISTINCT_SHARE)

    def _all_zeros_pass(self) -> bool:
        arrays, expected = self._arrays, self._expected
        if self._exact or self._wrong(HOST, np.zeros_like(self._sample), self._sample).any():
            return False

        def zeros_fail(chunk: slice) -> bool:
            return bool(self._wrong(arrays, arrays.xp.zeros_like(expected[chunk]), expected[chunk]).any())

        return self._has_nonzero(expected) and not any(arrays.map_chunks(zeros_fail, len(expected)))

    def _has_nonzero(self, flat: Array) -> bool:
        arrays = self._arrays
        return any(arrays.map_chunks(lambda at: bool(arrays.cast(flat[at], self._real).any()), len(flat)))

    def _has_nan(self, flat: Array) -> bool:
        arrays, isnan = self._arrays, self._arrays.xp.isnan
        return any(arrays.map_chunks(lambda at: bool(isnan(arrays.cast(flat[at], "f64")).any()), len(flat)))

    def _wrong(self, arrays: Arrays, got: Array, expected: Array) -> Array:
        if self._exact:
            if self._buffer["dtype"] == "bool" and got.itemsize == 1:  # as a bool, poison would equal `true`
                got = got.view(arrays.xp.uint8)
            got, expected = arrays.for_exact_comparison(got, expected)
            return got != expected
        got = arrays.cast(got, self._real)
        with np.errstate(all="ignore"):
            allowed, excess = abs(expected), got - expected  # the rest is done in place, which is quicker
            allowed *= self.rtol
            allowed += self.atol
            arrays.xp.abs(excess, out=excess)
            excess -= allowed
            wrong = ~(excess <= 0)
        if wrong.any():
            wrong &= (got != expected) & ~(arrays.xp.isnan(got) & arrays.xp.isnan(expected))
        return wrong

    def _differences(self, got: Array, chunk: slice, poison: int) -> _Differences:
        arrays, mine, expected = self._arrays, got[chunk], self._expected[chunk]
        places = arrays.places(self._wrong(arrays, mine, expected))
        if not len(places):
            return _Differences(0, 0, [])
        with np.errstate(all="ignore"):
            errors = abs(arrays.cast(mine, "f64")[places] - arrays.cast(expected, "f64")[places])
        errors = arrays.xp.where(arrays.xp.isnan(errors), np.inf, errors)
        worst = [
            (-float(errors[i]), chunk.start + int(places[i])) for i in arrays.largest(errors, WORST_SHOWN)
        ]
        return _Differences(len(places), int(_unwritten(arrays, mine, poison)[places].sum()), worst)

    def complaint(self, output: Array, poison: int) -> str:
        """Empty if the output is right."""
        arrays, name = self._arrays, self._buffer["name"]
        got = arrays.flat(output)
        parts = arrays.map_chunks(lambda chunk: self._differences(got, chunk, poison), len(got))
        wrong, missed = sum(part.wrong for part in parts), sum(part.unwritten for part in parts)
        if not wrong:
            return self.zeros_complaint(got) if self._zeros_pass else ""
        if missed == len(got):
            advice = "if the kernel adds to it, its role must be `zeroed`"
            advice = "it holds what `torch.empty` left there" if "returned" in self._buffer else advice
            return f"`{name}` was never written ({advice})"
        worst = sorted(item for part in parts for item in part.worst)[:WORST_SHOWN]
        lines = [f"{wrong:,} of {len(got):,} elements of `{name}` differ"]
        lines[0] += self._hint(got, missed, -worst[0][0])
        for _, place in worst:
            mine, expected = (arrays.to_numpy(each[place : place + 1]) for each in (got, self._expected))
            value = "nothing" if _unwritten(HOST, mine, poison)[0] else _number(mine[0])
            lines.append(f"{_index(self._buffer, place)}: got {value}, expected {_number(expected[0])}")
        return "\n".join(lines)

    @property
    def values(self) -> Array:
        """Flat, and in the type in which they are compared."""
        return self._expected

    def zeros_complaint(self, got: Array) -> str:
        """For a flat output that has passed the tolerance."""
        only_zeros = not self._has_nonzero(got) and self._has_nonzero(self._expected)
        return f"`{self._buffer['name']}` {ALL_ZEROS}" if only_zeros else ""

    def _hint(self, got: Array, missed: int, largest_error: float) -> str:
        if missed:
            return f"; {missed:,} of them {'was' if missed == 1 else 'were'} never written"
        if largest_error == np.inf and self._has_nan(got):
            return (
                "; there is a NaN, as from a read outside an input, or of shared memory that is not yet "
                "written (`vfunc sanitize` finds those)"
            )
        hint = "" if self._exact else f" (rtol {self.rtol:.3g}, atol {self.atol:.3g})"
        if largest_error < 10 * self.atol:
            hint += "; if that is only rounding, as in a long sum, raise the harness's `atol`"
        return hint


def _number(value: Any) -> str:
    return str(value) if value.dtype.kind in "iub" or value.dtype.itemsize == 8 else f"{float(value):.8g}"
