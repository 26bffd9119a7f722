"""Lets `tune` and `bench` run without a GPU. Kernels are really built, run and judged, under emulation.

Only the GPU's name and the clock are made up: a launch takes as many microseconds as the variant's param `US`
says. Where there is a GPU, the same tests also run with real times. Run this file in place of `vfunc`.
"""

import os
from functools import partialmethod
from unittest import mock

from vfunc_tasks.engine import pipeline
from vfunc_tasks.engine.project import context, machine, planning
from vfunc_tasks.measure.declared_timing import TimedLaunches
from vfunc_tasks.measure.executor import Executor
from vfunc_tasks.measure.sampling import Sampler

GPU = {
    **{
        "name": os.environ.get("MADE_UP_GPU", "Made-up GPU"),
        "uuid": "0" * 32,
        "capability": 80,
        "driver": "0",
    },
    **{"library": "", "cuda": "99.0", "memory_bytes": 1 << 34, "l2_bytes": 1 << 20, "multiprocessors": 1},
    **{"clock_khz": 10**6, "memory_clock_khz": 10**6, "bus_bits": 4096, "max_threads": 1024},
    **{"max_shared_bytes": 48 << 10, "lasting": True},
}


def _sample(self, method, **arguments):
    if method != "sample":
        return {}
    us, count = self._candidate.values["US"], arguments["count"]
    call = {"us": us + 5, "entry_us": 2, "round_trip_us": 5, "cuda_us": {}}
    breakdown = {"k": {"count": 1, "us": us, "symbol": None, "registers": None}}
    return {"times": {"us": [us] * count, "breakdowns": [breakdown] * count, "calls": [call] * count}}


def _add(self, samples, breakdowns, seconds, calls, launching_seconds, real=None):
    real(self, samples, breakdowns, 0.002 * len(samples), calls)


def install():
    def mode_of(request, machine):
        return "cpu" if request.command.tool else "build"

    context.mode_of = planning.mode_of = mode_of
    pipeline.mode_of = lambda request, machine: "gpu" if request.command.tool else "build"
    machine.LocalMachine.gpu = machine.DescribedMachine.gpu = GPU
    machine.find_gpu = lambda *arguments: GPU
    TimedLaunches._call, Sampler.add = _sample, partialmethod(_add, real=Sampler.add)
    Executor.conditions = mock.Mock(**{"end.return_value": []})


def _install_on_workers_too():
    from vfunc_tasks.remote import step_bundle

    contents = step_bundle.contents
    step_bundle.contents = lambda files: contents(files) | {"vfunc_tasks/remote/__init__.py": __file__}


if __name__ == "vfunc_tasks.remote":
    install()
elif __name__ == "__main__":
    from vfunc_tasks.cli import main

    install()
    if "GFAAS_API_BASE" in os.environ:
        _install_on_workers_too()
    main()
