"""Has doit run the steps that missed the cache, in parallel and in order.

doit's own freshness check can go stale, so doit is given no state, and runs every task that it gets.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Literal, NamedTuple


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
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(len(first)) as pool:
        started = {task.name: pool.submit(task.action) for task in first}
        for task in rest:
            for name, each in started.items():
                if name in task.after or each.done():
                    each.result()
            task.action()
    for each in started.values():
        each.result()


def _run_with_doit(tasks: list[Task], jobs: int) -> None:
    from doit import task as doit_task
    from doit.control import TaskControl
    from doit.dependency import Dependency
    from doit.runner import MThreadRunner

    errors: list[BaseException] = []
    numbers = {task.name: str(number) for number, task in enumerate(tasks)}  # doit refuses `=` in a name

    def for_doit(task: Task) -> object:
        def action() -> bool:
            try:
                task.action()
            except BaseException as error:
                errors.append(error)
            return not errors

        after = [numbers[name] for name in task.after if name in numbers]
        return doit_task.Task(numbers[task.name], [action], task_dep=after, io={"capture": False})

    control = TaskControl(list(map(for_doit, tasks)))
    # Tasks with a resource come first, or doit would look at them only after starting all of the others.
    control.process([numbers[task.name] for task in sorted(tasks, key=lambda task: not task.resource)])
    runner = MThreadRunner(Dependency(_Silent, ""), _Silent(), num_process=jobs + 1)
    runner.run_all(control.task_dispatcher())
    if errors:
        raise errors[0]
