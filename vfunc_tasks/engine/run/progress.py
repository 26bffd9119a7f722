"""Shows how far a long emulated launch has come. The emulator writes that to a file each second."""

import contextlib
import os
import re
import threading
from collections.abc import Iterator

from ...cache.disk import read_text
from ...model.events import Activity, Emit, Notice

_POLL_SECONDS, _FIRST_NOTE_SECONDS = 0.5, 3


def _read(path: str) -> tuple[int, str]:
    """For how many seconds the launch has run, and a phrase. Zero and nothing if no long one is running."""
    if not (found := re.fullmatch(r"(\d+) (\d+) (\d+) (.*)\n", read_text(path))):
        return 0, ""
    done, blocks, seconds = map(int, found.groups()[:3])
    left = f", about {seconds * (blocks - done) / done:.0f}s left" if done else ""
    return seconds, f"kernel {found[4]}: {done:,} of {blocks:,} blocks{left}"


def _watch(path: str, emit: Emit, interactive: bool, ended: threading.Event) -> None:
    """A program that has the terminal is interrupted by whole lines, and less and less often."""
    current, next_note = "", _FIRST_NOTE_SECONDS
    while True:
        seconds, phrase = (0, "") if ended.wait(_POLL_SECONDS) else _read(path)
        if interactive and seconds >= next_note:
            emit(Notice("note", f"emulating {phrase}"))
            next_note = 3 * seconds
        elif not interactive and phrase != current:
            for event in (Activity(phrase, done=False), Activity(current, done=True)):
                if event.what:
                    emit(event)
            current = phrase
        if ended.is_set() and not current:
            return


@contextlib.contextmanager
def shown(path: str, emit: Emit, interactive: bool) -> Iterator[None]:
    """`path` is empty on a GPU."""
    if not path:
        yield
        return
    ended = threading.Event()
    thread = threading.Thread(target=_watch, args=(path, emit, interactive, ended), daemon=True)
    thread.start()
    try:
        yield
    finally:
        ended.set()
        thread.join()
        with contextlib.suppress(FileNotFoundError):  # a launch that was killed leaves it
            os.unlink(path)
