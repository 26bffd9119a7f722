"""The processes that run kernels and references. A session keeps them from one request to the next."""

import threading
from typing import TYPE_CHECKING

from ...cache.reads import ReadSet
from ...system.process import Processes
from ...system.scratch import Scratch

if TYPE_CHECKING:
    from ...measure.executor import Executor, RunnerConfig


class RunnerPool:
    def __init__(
        self, processes: Processes, scratch: Scratch, warm: bool = False, kept: bool = False
    ) -> None:
        """A `kept` pool lives on while the user works. A `warm` one also prepares for the next request."""
        self.processes, self.scratch, self.warm, self.kept = processes, scratch, warm, kept or warm
        self._executor: Executor | None = None
        self.folder = ""  # of the built files that the processes load
        self.case_reads: ReadSet | None = None  # the files behind the prepared cases
        self.module_reads: list[ReadSet] = []  # the files behind modules that cannot be imported again
        self.has_user_library = False  # a library of the project's is loaded, and cannot be replaced
        self.threads: list[threading.Thread] = []  # that are warming up

    def executor(self, config: "RunnerConfig") -> "Executor":
        """The one that is there, if it can still be used."""
        from ...measure.executor import Executor

        self.wait()
        if self._executor and (self.has_user_library or self._executor.config != config):
            self.close()
        if not self._executor:
            self._executor, self.folder = Executor(self.processes, self.scratch, config), self.scratch.new()
            self.case_reads, self.module_reads, self.has_user_library = None, [], False
        self._executor.scripts.ahead = self.kept
        return self._executor

    def wait(self) -> None:
        while self.threads:
            self.threads.pop().join()

    def end_submission(self) -> None:
        """End the processes that ran a submission, so that nothing of it reaches the next."""
        self.wait()
        if self._executor:
            self._executor.use_sandbox(None)

    def rest(self) -> None:
        """Leave the GPU until the next request."""
        self.wait()
        if self._executor:
            self._executor.rest()

    def close(self) -> None:
        self.wait()
        if self._executor:
            self._executor.close()
            self._executor = None
