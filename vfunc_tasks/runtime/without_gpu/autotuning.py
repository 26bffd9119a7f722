"""Triton's autotuner without a GPU: it takes one configuration, and says if trials would do harm."""

import ctypes
from collections.abc import Callable
from typing import Any

from triton.runtime.autotuner import Autotuner

from . import records
from .accesses import Buffer, Watcher


def _contents(buffers: list[Buffer]) -> dict[str, bytes]:
    return {buffer.name: ctypes.string_at(buffer.start, buffer.end - buffer.start) for buffer in buffers}


def _accumulated(run: Callable[[], bool], protected: set[str]) -> list[str]:
    """Run the kernel, and return the arguments that a second run would change again. That run is undone.

    `run` returns whether a GPU would have had trials.
    """
    Watcher.wanted, Watcher.last = True, None
    try:
        has_trials = run()
    finally:
        Watcher.wanted = False
    launch = Watcher.last
    if not has_trials or not launch or not (suspects := (launch.read & launch.written) - protected):
        return []
    written = [buffer for buffer in launch.buffers if buffer.name in launch.written]
    once = _contents(written)
    run()
    twice = _contents(written)
    for buffer in written:
        ctypes.memmove(buffer.start, once[buffer.name], buffer.end - buffer.start)
    return [name for name in sorted(suspects) if once[name] != twice[name]]


def install() -> None:
    run = Autotuner.run

    def run_without_trials(self: Any, *args: Any, **kwargs: Any) -> Any:
        is_first, self.cache_results = not self.cache, False
        results = []

        def launch() -> bool:
            results.append(run(self, *args, **kwargs))
            return len(getattr(self, "configs_timings", ())) > 1

        has_hook = self.user_defined_pre_hook or any(config.pre_hook for config in self.configs)
        if not is_first or len(self.configs) == 1 or has_hook or kwargs.get("warmup"):
            return run(self, *args, **kwargs)
        file, line = records.place()
        for name in _accumulated(launch, {*self.restore_value, *self.reset_to_zero}):
            records.write(
                "note",
                f"it autotunes `{self.base_fn.__name__}` ({file}:{line}), which updates `{name}` in place: "
                f'on a GPU each trial updates it again, so give `autotune` restore_value=["{name}"]',
            )
        return results[0]

    Autotuner.run = run_without_trials
    # Each configuration that is left after pruning must give the right answer, so the first one wins a tie.
    Autotuner._bench = lambda *args, **kwargs: [0.0, 0.0, 0.0]
