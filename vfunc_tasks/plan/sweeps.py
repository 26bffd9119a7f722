"""Expands swept lists into variants and cases, and evaluates the templates in their values."""

import itertools
import random
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from ..errors import suggest
from ..manifest import Place, Problem
from ..manifest.expressions import expression, template
from ..model.expressions import ExpressionError, as_text, evaluate, names_in
from ..model.plan import Value, Values
from .problems import reported_at
from .selectors import holds
from .space import MAX_TRIES, Condition, Point, Space, TooManyTries

MAX_VARIANTS = 4096
MAX_CASES = 4096
MAX_TABLES = 4096
MAX_AXES = 64
_COUNTED = 2000  # combinations on which an empty sweep's conditions are tried

Swept = Value | list[Value]  # a list is swept


class Setting(NamedTuple):
    """A define, a param, a case value or a condition, as the manifest has it."""

    value: Swept
    place: Place

    @property
    def options(self) -> list[Value]:
        return self.value if isinstance(self.value, list) else [self.value]


Table = dict[str, Setting]


class ExpandedCase(NamedTuple):
    label: str
    name: str | None
    values: Values
    place: Place


def label(values: Mapping[str, Value]) -> str:
    return ",".join(f"{name}={as_text(value)}" for name, value in values.items())


def written(value: Value) -> str:
    """A swept value as a variant's name has it."""
    return as_text(value).replace("{{", "").replace("}}", "").strip()


def titled(name: str, values: Mapping[str, Value]) -> str:
    return f"{name}[{label(values)}]" if values else name


def fill_in(settings: Mapping[str, Setting], outer: Values) -> tuple[Values, set[str]]:
    """Evaluate templates, which may use each other and `outer`. Also gives the names used from `outer`."""
    done: Values = {}
    used: set[str] = set()

    def visit(name: str, path: tuple[str, ...]) -> None:
        value, place = settings[name]
        if name in path:
            raise Problem(place, f"`{name}` depends on itself")
        if len(path) > 50:
            raise Problem(place, "values depend on each other more than 50 deep, the limit")
        tree = template(value)
        for other in sorted(names_in(tree)):
            if other not in settings or (other == name and name in outer):
                used.add(other)
            elif other not in done:
                visit(other, (*path, name))
        with reported_at(place, [*outer, *settings]):
            done[name] = evaluate(tree, {**outer, **done})
            if isinstance(done[name], list):
                raise ExpressionError("a template must give one value; to sweep, write a list")

    for name in settings:
        if name not in done:
            visit(name, ())
    return {name: done[name] for name in settings}, used


def swept(settings: Mapping[str, Setting]) -> list[str]:
    return [name for name, setting in settings.items() if isinstance(setting.value, list)]


def tables_of(given: Mapping[str, Swept] | Sequence[Mapping[str, Swept]], place: Place) -> list[Table]:
    """The manifest's `defines` or `params`. In a list of tables every name counts as swept."""
    if isinstance(given, Mapping):
        return [{name: Setting(value, (*place, name)) for name, value in given.items()}]
    return [
        {name: Setting(Setting(value, ()).options, (*place, index, name)) for name, value in table.items()}
        for index, table in enumerate(given)
    ]


def crossed(earlier: list[Table], later: list[Table], place: Place) -> list[Table]:
    """Each table of one list joined with each of the other. For a name in both, the later one counts."""
    if len(earlier) * len(later) > MAX_TABLES:
        raise Problem(place, f"lists of tables combine to over {MAX_TABLES:,}, the limit", at_key=True)
    return [one | other for one in earlier for other in later]


class Sweep:
    """The combinations of some tables' lists that pass `where`. Each swept name is an axis of `space`."""

    def __init__(self, tables: list[Table], where: Sequence[Setting], place: Place) -> None:
        self._tables, self._where, self.place = tables, where, place
        self.names = list(dict.fromkeys(name for table in tables for name in swept(table)))
        if len(self.names) > MAX_AXES:
            message = f"this sweep has {len(self.names)} lists; the limit is {MAX_AXES}"
            raise Problem(place, message, at_key=True)
        self.fixed = {
            name: each for table in tables for name, each in table.items() if name not in self.names
        }
        self._order = list(dict.fromkeys(name for table in tables for name in table))
        # For each axis, its values by their text. None stands for a table that lacks the name.
        by_text: list[dict[str | None, Setting | None]] = [{} for _ in self.names]
        texts = [
            [_add_options(table.get(n), known) for n, known in zip(self.names, by_text, strict=True)]
            for table in tables
        ]
        self.options = [list(known.values()) for known in by_text]
        self._indexes = [{text: index for index, text in enumerate(known)} for known in by_text]
        boxes = [
            [[at[text] for text in some] for some, at in zip(box, self._indexes, strict=True)]
            for box in texts
        ]
        self.space = Space(boxes, [self._condition(each, None) for each in where])

    def settings(self, point: Sequence[int]) -> Table:
        """All of the defines and params, with one value each."""
        chosen = self.fixed | self._swept_settings(point)
        return {name: chosen[name] for name in self._order if name in chosen}

    def _swept_settings(self, point: Sequence[int]) -> Table:
        picked = zip(self.names, map(list.__getitem__, self.options, point), strict=True)
        return {name: setting for name, setting in picked if setting}

    def choices(self, point: Point) -> Values:
        """The swept values, as the manifest writes them."""
        return {name: setting.options[0] for name, setting in self._swept_settings(point).items()}

    def texts(self, point: Point) -> dict[str, str]:
        return {name: written(value) for name, value in self.choices(point).items()}

    def point_of(self, choices: Values) -> Point | None:
        """The point with exactly these choices, if the space has it."""
        found = (
            at.get(written(choices[n]) if n in choices else None)
            for n, at in zip(self.names, self._indexes, strict=True)
        )
        point = tuple(index for index in found if index is not None)
        fits = len(point) == len(self.names) and choices.keys() <= set(self.names)
        return point if fits and point in self.space else None

    def matching(self, wanted: Mapping[str, str]) -> Space:
        """The part of the space that a selector's pairs name."""
        if not wanted.keys() <= set(self.names):
            return Space([])
        allowed: dict[int, Sequence[int]] = {
            axis: [i for text, i in self._indexes[axis].items() if holds({name: wanted[name]}, {name: text})]
            for axis, name in enumerate(self.names)
            if name in wanted
        }
        return self.space.narrowed(allowed)

    def like(self, choices: Values) -> Point | None:
        """The point for a stored winner, if one fits. The sweep may have gained or lost names since."""
        if (point := self.point_of(choices)) is not None:
            return point
        return first(self.matching({name: written(choices[name]) for name in self.names if name in choices}))

    def for_case(self, space: Space, requires: Sequence[Setting], case: Values) -> Space:
        """The part of `space` whose `requires` hold in this case."""
        return space.narrowed({}, [self._condition(each, case) for each in requires]) if requires else space

    def _condition(self, condition: Setting, case: Values | None) -> Condition:
        tree = expression(condition.value)
        needed = _dependencies(names_in(tree), self._tables)
        if case is None and (unknown := sorted(needed - set(self._order))):
            help = f"{suggest(unknown[0], self._order)} (a condition on the case belongs in `requires`)"
            raise Problem(condition.place, f"`{unknown[0]}` is not a define or param", help.strip())
        axes = [axis for axis, name in enumerate(self.names) if name in needed]
        fixed = {name: setting for name, setting in self.fixed.items() if name in needed}

        def test(point: Sequence[int]) -> bool:
            chosen = fixed | {self.names[a]: option for a in axes if (option := self.options[a][point[a]])}
            values = {name: setting.options[0] for name, setting in chosen.items()}
            if any(isinstance(value, str) for value in values.values()):
                values = fill_in(chosen, case or {})[0]
            try:
                return bool(evaluate(tree, (case or {}) | values))
            except ExpressionError as error:
                raise Problem(condition.place, f"{error}, with {label(values | (case or {}))}") from None

        return Condition(axes, test).remembering()

    def listed(self, space: Space, limit: int, help: str = "") -> list[Point]:
        """All points of `space`, which is the sweep's or a part of it. Raises if there are over `limit`."""
        message = f"this sweep has {space.size:,} combinations; the limit is {limit:,}"
        if space.size <= limit or space.conditions:
            try:
                if len(points := list(itertools.islice(space.walk(), limit + 1))) <= limit:
                    return points
                message = f"this sweep has over {limit:,} combinations after pruning, the limit"
            except TooManyTries:
                message = f"pruning this sweep takes over {MAX_TRIES:,} tries, the limit"
        raise Problem(self.place, message, help, at_key=True)

    @cached_property
    def start(self) -> Point:
        """The first point. If `where` leaves none, this raises at the condition that excludes the most."""
        try:
            if (found := self.space.first()) is not None:
                return found
            message = "`where` leaves no variant"
        except TooManyTries:
            message = "`where` leaves no variant that a short search could find"
        whole, rng = Space(self.space.boxes), random.Random(0)
        counted = whole.size <= _COUNTED
        points = list(whole.walk()) if counted else [whole.draw(rng) for _ in range(_COUNTED)]
        excluded = [sum(_excludes(each, point) for point in points) for each in self.space.conditions]
        most = max(excluded)
        worst, share = self._where[excluded.index(most)], f"about {most / len(points):.0%}"
        share = "all" if most == len(points) and counted else f"{most:,}" if counted else share
        help = f"`{worst.value}` excludes the most: {share} of the {whole.size:,} combinations"
        raise Problem(worst.place, message, help)


def first(space: Space) -> Point | None:
    """None if a short search finds no point."""
    try:
        return space.first()
    except TooManyTries:
        return None


def _excludes(condition: Condition, point: Point) -> bool:
    try:
        return not condition.holds(point)
    except Problem:  # such as a division by a zero that an earlier condition rules out
        return False


def _add_options(setting: Setting | None, known: dict[str | None, Setting | None]) -> list[str | None]:
    """Add one table's values for an axis to those that are known. Returns their texts."""
    if not setting:
        known.setdefault(None)
        return [None]
    for index, option in enumerate(setting.options):
        known.setdefault(written(option), Setting(option, (*setting.place, index)))
    return list(map(written, setting.options))


def _dependencies(names: set[str], tables: list[Table]) -> set[str]:
    """These names, and the names that their templates use at any depth."""
    needed, pending = set(), list(names)
    while pending:
        if (name := pending.pop()) not in needed:
            needed.add(name)
            for option in (option for table in tables if name in table for option in table[name].options):
                pending += names_in(template(option))
    return needed


def cases(tables: Sequence[Mapping[str, Swept]], place: Place) -> list[ExpandedCase]:
    found: dict[str, ExpandedCase] = {}
    for index, table in enumerate(tables):
        here = (*place, index)
        sweep = Sweep(tables_of(table, here), [], here)
        for point in sweep.listed(sweep.space, MAX_CASES):
            values = fill_in(sweep.settings(point), {})[0]
            name = as_text(values.pop("name")) if "name" in values else None
            varied = {key: values[key] for key in sweep.names if key != "name"}
            title = label(values) if name is None else titled(name, varied)
            if found.setdefault(title, ExpandedCase(title, name, values, here)).values != values:
                raise Problem(here, f"two different cases are called `{title}`")
            if len(found) > MAX_CASES:
                raise Problem(place, f"there are more than {MAX_CASES:,} cases, the limit", at_key=True)
    return list(found.values())
