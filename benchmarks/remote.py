"""A one-kernel edit through a coordinator on loopback, beside the same here. Needs the `server` extra."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from itertools import count
from pathlib import Path
from statistics import median

from common import ROOT, VFUNC, describe_machine, document, table, timed, verdict

ROUNDS = 3
DELAY = 0.25  # each way is half of this
EDITS = count(1)


def edit(lab: Path) -> None:
    original = (ROOT / "examples/gemm/kernels/naive.cu").read_text()
    (lab / "kernels/naive.cu").write_text(original.replace("sum = 0;", f"sum = {next(EDITS)}e-12f;"))


def watched(lab: Path, command: list[str]) -> float:
    watcher = subprocess.Popen(
        [*command, "--watch"], cwd=lab, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert watcher.stdout
    seconds = []
    for turn in range(ROUNDS + 1):
        if turn:
            time.sleep(0.5)
            edit(lab)
        began = time.perf_counter()
        while "Watching" not in (line := watcher.stdout.readline()):
            assert line and "error" not in line, line
        seconds.append(time.perf_counter() - began)
    watcher.send_signal(signal.SIGINT)
    watcher.communicate()
    return median(seconds[1:])


class Relay:
    """Forwards to a port, and notes when each request begins and when its answer does."""

    def __init__(self, port: int) -> None:
        self.spans: list[list[float]] = []
        self._listener, self._port = socket.create_server(("127.0.0.1", 0)), port
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            near, far, waiting = (
                self._listener.accept()[0],
                socket.create_connection(("127.0.0.1", self._port)),
                [],
            )
            for ends in ((near, far, True, waiting), (far, near, False, waiting)):
                threading.Thread(target=self._pump, args=ends, daemon=True).start()

    def _pump(self, source: socket.socket, sink: socket.socket, asking: bool, waiting: list[float]) -> None:
        while data := source.recv(1 << 20):
            if asking and not waiting:
                waiting.append(time.perf_counter())
                time.sleep(DELAY)  # so that requests made side by side do overlap
            elif waiting and not asking:
                self.spans.append([waiting.pop(), time.perf_counter()])
            sink.sendall(data)
        sink.close()

    def sequential(self) -> int:
        """The longest chain of requests of which each began after the last was answered."""
        length, reached = 0, 0.0
        for began, answered in sorted(self.spans, key=lambda span: span[1]):
            if began >= reached:
                length, reached = length + 1, answered
        return length


def main() -> None:
    describe_machine()
    action, case = ("bench", "m=1024") if "gpu" in document(ROOT, "doctor") else ("test", "ragged")
    with tempfile.TemporaryDirectory() as scratch:
        data = ["--data", f"{scratch}/data"]
        key = subprocess.run(
            [VFUNC, "key", "add", "user", *data], capture_output=True, text=True, check=True
        ).stdout
        server = subprocess.Popen([VFUNC, "serve", "--port", "0", *data], stdout=subprocess.PIPE, text=True)
        assert server.stdout
        url = next(word for word in server.stdout.readline().split() if word.startswith("http"))
        os.environ |= {"GFAAS_API_KEY": key.strip(), "VFUNC_CACHE_DIR": f"{scratch}/cache"}
        lab = Path(shutil.copytree(ROOT / "examples/gemm", f"{scratch}/gemm"))
        (lab / "vfunc.toml").write_text((lab / "vfunc.toml").read_text().replace('baseline = "cublas"', ""))
        arguments = [action, "--kernel", "naive", "--case", case]
        commands = [[VFUNC, *arguments], [VFUNC, "--api-base", url, *arguments]]
        try:
            pairs = [[(edit(lab), timed(command, lab))[1] for command in commands] for _ in range(ROUNDS + 1)]
            plain = [median(times[1:]) for times in zip(*pairs, strict=True)]
            watching = [watched(lab, command) for command in commands]
            relay = Relay(int(url.rpartition(":")[2].partition("/")[0]))
            for _ in range(2):
                relay.spans.clear()
                edit(lab)
                timed([VFUNC, "--api-base", relay.url, *arguments], lab)
        finally:
            server.terminate()
            server.wait()
    rows = [
        [title, f"{here:.2f}", f"{there:.2f}", verdict(there - here, target, " s")]
        for title, (here, there), target in ((f"vfunc {action}", plain, 1), ("with --watch", watching, 0.3))
    ]
    table(["one kernel edited", "here, s", "remote, s", "more"], rows)
    print(f"Sequential round trips: {relay.sequential()} (at most 6), of {len(relay.spans)} requests")


if __name__ == "__main__":
    main()
