"""Reads the failure of an emulated link, which decides whether a program uses what needs a GPU.

The emulator's compiler replaces such code with a call of an undefined function, whose name holds the reason.
"""

import json
import re

DROP_UNUSED_CODE = "-Wl,--gc-sections"
# On a link's command line, this leaves the decision to the run. Grading asks for it, so that code which never
# runs cannot keep a kernel from being judged.
REFUSE_WHEN_REACHED = "-DVFEMU_REFUSE_WHEN_REACHED"
_GIVE_UP = """#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
static void give_up(const char* record) {
  const char* path = getenv("VFUNC_TRACE");
  if (FILE* file = path ? fopen(path, "a") : nullptr) fprintf(file, "%s\\n", record), fclose(file);
  _exit(1);
}
"""
_REFUSAL = re.compile(r"\bvfemu_needs_gpu_((?:[0-9a-f]{2})+)")


def refusal(log: str) -> str:
    """The first reason that the linker's messages name; empty if there is none."""
    found = _REFUSAL.search(log)
    return bytes.fromhex(found[1]).decode(errors="replace") if found else ""


def definitions(log: str) -> str:
    """A source that defines the functions that the linker misses. Each reports its reason, and exits."""
    lines = [_GIVE_UP]
    for symbol in sorted({found[0] for found in _REFUSAL.finditer(log)}):
        record = json.dumps({"type": "needs_gpu", "message": refusal(symbol)})
        lines.append(f'extern "C" void {symbol}() {{ give_up({json.dumps(record)}); }}\n')
    return "".join(lines)
