"""The hooks by which `pytest vfunc.toml` works. Every run of pytest imports this, so it imports no more."""

from pathlib import Path

import pytest

from . import DEVICE_PROPERTY


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.getgroup("vfunc").addoption(
        "--vfunc-on", metavar="WHERE", help="where kernels run: `local` (a GPU here), `cpu` or a remote"
    )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    """Only a manifest that the command line or `testpaths` names is collected."""
    if file_path.name != "vfunc.toml" or not parent.session.isinitpath(file_path):
        return None
    from .pytest_items import ManifestFile

    return ManifestFile.from_parent(parent, path=file_path)


def pytest_terminal_summary(terminalreporter: "pytest.TerminalReporter") -> None:
    """A pass on the CPU says less than one on a GPU, so say which it was."""
    reports = (
        report for outcome in ("passed", "failed") for report in terminalreporter.stats.get(outcome, ())
    )
    properties = (each for report in reports for each in getattr(report, "user_properties", ()))
    if devices := sorted({str(each[1]) for each in properties if each[0] == DEVICE_PROPERTY}):
        terminalreporter.write_line(f"vfunc ran kernels on {' and '.join(devices)}")
