"""Has doit run the steps that missed the cache, in parallel and in order.

doit's own freshness check can go stale, so doit is given no state, and runs every task that it gets.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from itertools import count, pairwise
from typing import Literal, NamedTuple

_TURN_SECONDS = 0.0005
_TASKS_BETWEEN_TRIMS = 64


class Task(NamedTuple):
    name: str
    after: Sequence[str]  # names that are not among the tasks count as done
    action: Callable[[], None]
    # Tasks that declare the same resource run one at a time, in the order in which they are given.
    resource: Literal["gpu"] | None = None


class _Silent:
    """Stands in for doit's reporter and its state file, and does nothing."""

    def __init__(self, *arguments: object, **options: object) -> None:
        pass

    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *arguments: None


@contextlib.contextmanager
def short_turns() -> Iterator[None]:
    """The thread that drives the GPU needs Python's lock after each launch, and must not wait long for it."""
    interval = sys.getswitchinterval()
    sys.setswitchinterval(min(interval, _TURN_SECONDS))
    try:
        yield
    finally:
        if interval > _TURN_SECONDS:  # or else another thread has shortened it, and will restore it
            sys.setswitchinterval(interval)


def _with_resources_ordered(tasks: list[Task]) -> list[Task]:
    """doit has no resource pools, so a task depends on the one that held its resource before it.

    Unlike a lock, this keeps no thread waiting while there are compiles to run.
    """
    ordered, holders = [], dict[str, str]()
    for task in tasks:
        if resource := task.resource:
            if resource in holders:
                task = task._replace(after=[*task.after, holders[resource]])
            holders[resource] = task.name
        ordered.append(task)
    return ordered


def run(tasks: list[Task], jobs: int) -> None:
    """Run `jobs` tasks at once, and one more, so that using the GPU takes no compiler's place.

    After an exception no other task starts, and it is raised once the running ones have ended.
    """
    tasks = _with_resources_ordered(tasks)
    names = {task.name for task in tasks}
    first = [task for task in tasks if names.isdisjoint(task.after)]
    rest = [task for task in tasks if not names.isdisjoint(task.after)]
    # Most edits need a compile or two and then a chain, and importing doit would take longer than the link.
    if len(first) <= max(2, jobs) and all(before.name in task.after for before, task in pairwise(rest)):
        _run_as_chain(first, rest)
    else:
        _run_with_doit(tasks, jobs)


def _run_as_chain(first: list[Task], rest: list[Task]) -> None:
    """The `first` need nothing, and start at once. The `rest` follow one another."""
    if len(first) <= 1:
        for task in (*first, *rest):
            task.action()
        return
    from concurrent.futures import Future, ThreadPoolExecutor, wait

    with ThreadPoolExecutor(len(first)) as pool:
        started = {task.name: pool.submit(task.action) for task in first}
        for task in rest:
            wait([each for name, each in started.items() if name in task.after])
            for each in filter(Future.done, started.values()):
                each.result()
            task.action()
    for each in started.values():
        each.result()


def _release_free_memory() -> None:
    """Each compile frees megabytes of preprocessed text, which glibc would keep in ever more scraps."""
    import ctypes

    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)


def _each_after_its_needs(tasks: list[Task]) -> list[str]:
    """The order in which doit starts a task with a resource as soon as it can.

    Listed later, it would be looked at too late. Listed earlier, the next one's needs would queue before it.
    """
    left, ordered = {task.name: task for task in tasks}, list[str]()

    def add(name: str) -> None:
        if task := left.pop(name, None):
            for need in task.after:
                add(need)
            ordered.append(name)

    for task in sorted(tasks, key=lambda task: not task.resource):
        add(task.name)
    return ordered


def _run_with_doit(tasks: list[Task], jobs: int) -> None:
    from doit import task as doit_task
    from doit.control import TaskControl
    from doit.dependency import Dependency
    from doit.runner import MThreadRunner

    errors: list[BaseException] = []
    finished = count(1)
    numbers = {task.name: str(number) for number, task in enumerate(tasks)}  # doit refuses `=` in a name

    def for_doit(task: Task) -> object:
        def action() -> bool:
            try:
                task.action()
            except BaseException as error:
                errors.append(error)
            if not next(finished) % _TASKS_BETWEEN_TRIMS:
                _release_free_memory()
            return not errors

        after = [numbers[name] for name in task.after if name in numbers]
        return doit_task.Task(numbers[task.name], [action], task_dep=after, io={"capture": False})

    control = TaskControl(list(map(for_doit, tasks)))
    control.process([numbers[name] for name in _each_after_its_needs(tasks)])
    runner = MThreadRunner(Dependency(_Silent, ""), _Silent(), num_process=jobs + 1)
    with short_turns():
        runner.run_all(control.task_dispatcher())
    if errors:
        raise errors[0]
