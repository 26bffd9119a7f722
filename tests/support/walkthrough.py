"""Follows a page of the manual as its reader would, and compares what happens with what the page shows.

| Block | What the reader does |
| `cuda` | saves it as the `.cu` file that the text before it names last |
| `diff` | makes that change in that file |
| `sh` | types it. A word after `sh`, such as `gpu`, says what the commands need |
| `python` | runs it |
| `text`, after `sh` | expects this output. Without one, the commands only have to succeed |
"""

import os
import re
import shlex
import subprocess
import sys
from typing import NamedTuple

from . import VFUNC

_BLOCK = re.compile(r"^```(\w+) ?(\w*)\n(.*?)^```\n", re.M | re.S)
_PROGRESS = re.compile(r" *(Using|Compiling|Restored|Reusing|Running|Profiling|Timing|Working|Finished) ")
_FAILURE = re.compile(r"^ *(Wrong|Crashed|error:) ", re.M)
# These depend on the cache, on the version of nvcc, and on why there is no GPU.
_INCIDENTAL = re.compile(r", checked \d+ \w+ ago|\d+(?= registers)|(?<=there is no GPU here) \(.*\)")


class Step(NamedTuple):
    language: str
    needs: str
    text: str
    file: str  # that it writes or changes
    shown: str | None  # as its output


def steps(page):
    text, found, end = page.read_text(), [], 0
    for block in _BLOCK.finditer(text):
        language, needs, body = block.groups()
        before, end = text[end : block.start()], block.end()
        if language in ("cuda", "diff"):
            found.append(Step(language, needs, body, re.findall(r"`([\w/]+\.cu)`", before)[-1], None))
        elif language == "python":
            found.append(Step("sh", "torch", shlex.join([sys.executable, "-c", body]), "", None))
        elif language == "sh":
            found.append(Step(language, needs, body, "", None))
        elif language == "text":
            assert found[-1].language == "sh" and found[-1].shown is None, f"nothing prints this:\n{body}"
            found[-1] = found[-1]._replace(shown=body)
    return found


def without_progress(output):
    return "".join(line for line in output.splitlines(True) if not _PROGRESS.match(line)).strip("\n")


def exact(output):
    """A page may wrap long lines. Passes are sorted, since cases run side by side."""
    text = " ".join(_INCIDENTAL.sub("", output).split())
    return sorted(part.strip() for part in re.split(r"(?=Passed |error: )", text))


class Reader:
    def __init__(self, workspace, **env):
        self.folder = workspace.root
        command = workspace.script("../bin/vfunc", f'exec {shlex.join(VFUNC)} "$@"')
        self._env = workspace.env | env | {"PATH": f"{os.path.dirname(command)}:{os.environ['PATH']}"}
        self._last_folder = workspace.root.parent / "last-folder"

    def type(self, commands):
        """Returns the exit code and what the terminal shows. A `cd` holds for later commands."""
        script = f"trap 'pwd > \"$0\"' EXIT; exec 2>&1\n{commands}"
        shell = ["sh", "-ec", script, self._last_folder]
        done = subprocess.run(shell, cwd=self.folder, env=self._env, stdout=subprocess.PIPE, text=True)
        self.folder = self.folder / self._last_folder.read_text().removesuffix("\n")
        return done.returncode, without_progress(done.stdout)

    def follow(self, step, essence=exact):
        """`essence` picks what must agree out of an output."""
        if step.language == "cuda":
            (self.folder / step.file).write_text(step.text)
        elif step.language == "diff":
            lines, text = step.text.splitlines(True), (self.folder / step.file).read_text()
            old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
            assert text.count(old) == 1, f"{step.file} should have this once:\n{old}"
            (self.folder / step.file).write_text(text.replace(old, new))
        else:
            code, output = self.type(step.text)
            story = f"$ {step.text}{output}"
            print(story)  # `pytest -s` shows what to paste into a page
            assert bool(code) == bool(_FAILURE.search(step.shown or "")), story
            assert step.shown is None or essence(output) == essence(step.shown), story
