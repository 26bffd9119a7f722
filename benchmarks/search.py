"""Replays Kernel Tuner's cache files without a GPU, and counts the variants that each search tries until one
is within 5% of the fastest. A variant counts once, however often it is asked for, and so does one that fails.
"""

import argparse
import contextlib
import gzip
import io
import json
import math
import random
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from common import table, verdict
from threadpoolctl import threadpool_limits

from vfunc_tasks.plan.space import Point, TooManyTries
from vfunc_tasks.tuning.strategy import Strategy

BATCH = 16
# All that search for one objective, and need no further package.
PEERS = (
    *("genetic_algorithm", "dual_annealing", "simulated_annealing", "diff_evo", "pso", "firefly_algorithm"),
    *("greedy_ils", "greedy_mls", "ordered_greedy_mls", "mls", "basinhopping", "minimize"),
    *("hybrid_vndx", "adaptive_tabu_greywolf", "bayes_opt"),
)


class Recording:
    """A cache file, as a space to search. A point is valid if the file has it."""

    def __init__(self, path: Path, percent: float) -> None:
        data = path.read_bytes()
        text = (gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data).decode("utf-8-sig").strip()
        try:
            cache = json.loads(text)
        except ValueError:  # Kernel Tuner leaves the file open if it is interrupted
            cache = json.loads(text.removesuffix(",") + "}}")
        self.name, self.keys = path.name.partition(".json")[0], cache["tune_params_keys"]
        self.axes = [cache["tune_params"][key] for key in self.keys]
        indexes = [{repr(value): index for index, value in enumerate(values)} for values in self.axes]
        self.times: dict[Point, float | None] = {}
        for entry in cache["cache"].values():
            point = tuple(at[repr(entry[key])] for key, at in zip(self.keys, indexes, strict=True))
            time = entry.get("time")
            self.times[point] = time if isinstance(time, int | float) and 0 < time < 1e19 else None
        self.points = list(self.times)
        limit = (1 + percent / 100) * min(filter(None, self.times.values()))
        self.good = {point for point, time in self.times.items() if time and time <= limit}

    def __contains__(self, point: Point) -> bool:
        return point in self.times

    def walk(self, tries: int) -> Iterator[Point]:
        yield from self.points[:tries]
        if len(self.points) > tries:
            raise TooManyTries

    def sample(self, rng: random.Random) -> Point:
        return rng.choice(self.points)

    def values(self, point: Point) -> list[Any]:
        return [values[index] for values, index in zip(self.axes, point, strict=True)]


def by_vfunc(space: Recording, most: int, batch: int, seed: int) -> float:
    """A batch is proposed whole, before any of its times is known."""
    strategy, count = Strategy(space, space.axes, seed), 0
    while count < most and (points := strategy.ask(batch)):
        for point in points:
            count += 1
            if point in space.good:
                return count
            strategy.tell(point, 1000 * time if (time := space.times[point]) else None)
    return math.inf


def at_random(space: Recording, seed: int) -> float:
    order = random.Random(seed).sample(space.points, len(space.points))
    return next(count for count, point in enumerate(order, 1) if point in space.good)


def median_of(run: Callable[[int], float], seeds: int) -> float:
    """Infinite as soon as half of the runs have failed to get there."""
    counts: list[float] = []
    while len(counts) < seeds and 2 * counts.count(math.inf) < seeds:
        counts.append(run(len(counts)))
    return median(counts) if len(counts) == seeds else math.inf


class _Ended(BaseException):
    """Ends a strategy of Kernel Tuner's, some of which catch every `Exception`."""


class Peer:
    """Kernel Tuner takes this for a strategy, and hands it the space and the simulated GPU.

    It runs the real strategies on them, with their default options, so that the file is loaded only once.
    """

    def __init__(self, space: Recording, names: list[str], most: int, seeds: int) -> None:
        self._space, self._names, self._most, self._seeds = space, names, most, seeds
        self._good = {tuple(space.values(point)) for point in space.good}
        self.medians: dict[str, float] = {}

    def replay(self) -> dict[str, float]:
        from kernel_tuner import tune_kernel

        space, entries = self._space, {}
        for point, time in space.times.items():
            entry = dict(zip(space.keys, values := space.values(point), strict=True))
            entries[",".join(map(str, values))] = entry | {"time": time or "RuntimeFailedConfig"}
        domains = dict(zip(space.keys, space.axes, strict=True))
        head = {"device_name": "recorded", "kernel_name": "k", "tune_params_keys": space.keys}

        def recorded(*values: Any) -> bool:
            values = tuple(values[0][key] for key in space.keys) if isinstance(values[0], dict) else values
            return ",".join(map(str, values)) in entries

        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            cache = Path(folder) / "cache.json"
            cache.write_text(json.dumps(head | {"tune_params": domains, "cache": entries}))
            options = {"restrictions": recorded, "cache": str(cache), "simulation_mode": True, "quiet": True}
            with contextlib.redirect_stdout(io.StringIO()):
                tune_kernel("k", "__global__ void k() {}", 1, [], domains, strategy=self, **options)
        return self.medians

    def tune(self, searchspace: Any, runner: Any, options: Any) -> list[Any]:
        for name in self._names:
            self.medians[name] = median_of(
                partial(self._run, name, searchspace, runner, options), self._seeds
            )
        return []

    def _run(self, name: str, searchspace: Any, runner: Any, options: Any, seed: int) -> float:
        """A strategy that stops by itself is started again, for as long as that finds new variants."""
        from kernel_tuner.interface import Options, strategy_map
        from kernel_tuner.util import StopCriterionReached, TuningBudget

        tried: set[tuple[Any, ...]] = set()

        def run(configurations: Any, options: Any) -> Any:
            for values in map(tuple, configurations := list(configurations)):
                tried.add(values)
                if values in self._good or len(tried) >= self._most:
                    raise _Ended
            return type(runner).run(runner, configurations, options)

        random.seed(seed)
        np.random.seed(seed)
        runner.run, fruitless = run, 0
        while fruitless < 20:
            before, runner.visited_results = len(tried), set()
            options["budget"], options["max_fevals"] = TuningBudget(None, self._most), self._most
            options.strategy_options = Options(max_fevals=self._most)
            try:
                with contextlib.suppress(StopCriterionReached):
                    strategy_map[name].tune(searchspace, runner, options)
            except _Ended:
                break
            fruitless += len(tried) == before
        return len(tried) if tried & self._good else math.inf


def replay(
    peers: list[str], most: int, seeds: int, percent: float, path: Path
) -> tuple[str, dict[str, float]]:
    space = Recording(path, percent)
    runs = {
        "vfunc": partial(by_vfunc, space, most, 1),
        f"vfunc, in batches of {BATCH}": partial(by_vfunc, space, most, BATCH),
        "random": partial(at_random, space),
    }
    with threadpool_limits(1):
        found = {name: median_of(run, seeds) for name, run in runs.items()}
        print(
            f"{space.name}: {len(space.good)} of {len(space.points):,} within {percent:g}%; {found}",
            flush=True,
        )
        return space.name, found | (Peer(space, peers, most, seeds).replay() if peers else {})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", metavar="FILE", nargs="+", type=Path, help="a .json or .json.gz")
    parser.add_argument("--seeds", type=int, default=21, help="runs of each search; default: 21")
    parser.add_argument("--most", type=int, default=500, help="variants that a run may try; default: 500")
    parser.add_argument("--within", type=float, default=5, help="percent of the fastest; default: 5")
    parser.add_argument("--peers", default=",".join(PEERS), help="Kernel Tuner's strategies, or `none`")
    parser.add_argument("--jobs", type=int, help="files at once; default: one for each core")
    options = parser.parse_args()
    peers, most = [name for name in options.peers.split(",") if name != "none"], options.most
    try:
        import kernel_tuner  # noqa: F401
    except ImportError:
        print("Kernel Tuner's strategies are left out: pip install kernel_tuner\n")
        peers = []
    columns: dict[str, dict[str, float]] = {}
    with ProcessPoolExecutor(options.jobs) as pool:
        for name, found in pool.map(
            partial(replay, peers, most, options.seeds, options.within), options.files
        ):
            columns[f"{name} ({len(columns) + 1})" if name in columns else name] = found
    rows = {name: [found[name] for found in columns.values()] for name in found}
    # A peer that did not get there is given the limit, which flatters it. vfunc is given no such help.
    means = {
        name: geometric_mean([min(n, most) if name in peers else n for n in counts])
        for name, counts in rows.items()
    }

    def cell(count: float) -> str:
        return f"{count:,.0f}" if math.isfinite(count) else f"over {most:,}"

    print(f"\nThe median of {options.seeds} runs:\n")
    lines = ([name, *map(cell, counts), cell(means[name])] for name, counts in rows.items())
    table(["search", *columns, "geometric mean"], lines)
    if peers:
        best = min(peers, key=means.__getitem__)
        for name in list(rows)[:2]:
            print(f"{name} against {best}: {verdict(means[name] / means[best], 0.7)}")


if __name__ == "__main__":
    main()
