"""The order of tasks, and what an error stops. With few tasks that need nothing, doit is not used."""

import threading
import time

import pytest

from vfunc_tasks.engine.schedule import Task, run


def graph(width, act):
    first = [Task(f"compile {n}", ["cached"], lambda n=n: act(f"compile {n}")) for n in range(width)]
    link = Task("link", ["compile 0"], lambda: act("link"))
    return [*first, link, Task("run", [task.name for task in (*first, link)], lambda: act("run"))]


@pytest.mark.parametrize("width", [2, 3])
def test_a_task_waits_for_what_it_needs_and_for_nothing_else(width):
    done, linked = [], threading.Event()

    def act(name):
        assert name != "compile 1" or linked.wait(60)
        done.append(name)
        if name == "link":
            linked.set()

    run(graph(width, act), jobs=2)
    assert done.index("compile 0") < done.index("link") < done.index("compile 1")
    assert done[-1] == "run" and len(done) == width + 2


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("failing", [0, -1])
def test_an_error_is_raised_and_stops_what_needs_its_task(width, failing):
    done, name_of_failing = [], f"compile {range(width)[failing]}"

    def act(name):
        if name == name_of_failing:
            raise KeyError(name)
        done.append(name)

    with pytest.raises(KeyError, match=name_of_failing):
        run(graph(width, act), jobs=2)
    assert "run" not in done


def test_no_task_starts_after_an_error_that_it_does_not_depend_on():
    done = []
    tasks = [Task("slow", [], lambda: time.sleep(0.3)), Task("bad", [], lambda: 1 / 0)]
    with pytest.raises(ZeroDivisionError):
        run([*tasks, Task("link", ["slow"], lambda: done.append("link"))], jobs=2)
    assert not done


def test_the_gpu_does_not_wait_behind_the_compiles_of_its_next_task():
    done, began = [], threading.Event()

    def act(name):
        assert name != "compile 1" or began.wait(60)  # so one thread does all the rest, in order
        done.append(name)
        if name == "part 0":
            began.set()

    compiles = [f"compile {n}" for n in range(20)]
    tasks = [Task(name, [], lambda name=name: act(name)) for name in compiles]
    for n, needs in enumerate([compiles[:1], compiles[1:]]):
        tasks.append(Task(f"part {n}", needs, lambda n=n: act(f"part {n}"), "gpu"))
    run(tasks, jobs=1)
    assert done.index("part 0") <= 2 and done[-1] == "part 1"
