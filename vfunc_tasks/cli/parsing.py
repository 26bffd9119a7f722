"""From a command line to its row of the table, and its options."""

import argparse
import os
from functools import partial
from typing import NamedTuple, NoReturn

from ..errors import UsageError, suggest
from ..model.commands import BUILD
from ..version import __version__
from . import exercise_folder, table
from .options import choice
from .table import CLI_COMMANDS, CliCommand
from .values import flag_of

_CLIENT_VARIABLES = {"--request-timeout": "GFAAS_REQUEST_TIMEOUT", "--poll-interval": "GFAAS_POLL_INTERVAL"}
GLOBAL_FLAGS = ("-C", "--api-base", *_CLIENT_VARIABLES)
# Their values may begin with a dash, which argparse would take for the next option.
_DASHED = ("--flags", "--nvcc-flag", "--nvcc-flags", "--ncu-arg", "--ncu-args", "--arg")


class Parser(argparse.ArgumentParser):
    def __init__(self, row: CliCommand, parent: CliCommand | None = None) -> None:
        """`parent` is the command of which `row` is an action."""
        prog = f"vfunc {parent.name} {row.name}" if parent else f"vfunc {row.name}"
        # argparse makes a formatter for each option, and one without a width imports shutil to find it.
        fixed = partial(argparse.HelpFormatter, width=80)
        super().__init__(prog, None, row.description or row.help, formatter_class=fixed, allow_abbrev=False)
        self.row = row
        for add in row.options if row.handler else [choice(*(action.name for action in row.actions))]:
            add(self)

    def print_help(self, file: object = None) -> None:
        self.formatter_class = argparse.HelpFormatter
        print(self.format_help(), end="")  # argparse's own would hide a failure to write

    def error(self, message: str) -> NoReturn:
        raise UsageError(message, f"see `{self.prog} --help`")


class CommandLine(NamedTuple):
    """A command line whose command has been found, but whose options are not yet parsed."""

    global_options: dict[str, str]  # by flag
    name: str | None  # with an alias resolved
    row: CliCommand | None  # None for an unknown command
    action: CliCommand | None
    rest: list[str]  # the arguments but for these

    def parser(self) -> Parser:
        assert self.row
        return Parser(self.action, self.row) if self.action else Parser(self.row)


def split(argv: list[str]) -> CommandLine:
    before, rest = {"-C": "."}, list(argv)
    while rest:
        flag, equals, value = rest[0].partition("=")
        if flag not in GLOBAL_FLAGS or not (equals or rest[1:]):
            break
        before[flag], rest = (value, rest[1:]) if equals else (rest[1], rest[2:])
    index = next((i for i, word in enumerate(rest) if word not in ("--json", "--jsonl", "-v")), None)
    if index is None:
        return CommandLine(before, None, None, None, rest)
    word = rest.pop(index)
    name, *rest = table.ALIASES.get(word, [word]) + rest
    row = CLI_COMMANDS.get(name)
    actions = {action.name: action for action in row.actions} if row else {}
    action = actions.get(rest[0]) if rest else None
    return CommandLine(before, name, row, action, rest[1:] if action else rest)


def _without_command(word: str | None) -> NoReturn:
    if word in ("--version", "-V"):
        print(f"vfunc {__version__}")
    elif word in (None, "-h", "--help", "help"):
        commands = "\n".join(f"  {row.name:<11} {row.help}" for row in CLI_COMMANDS.values())
        usage = "usage: vfunc [-C DIR] COMMAND [OPTIONS]\n\nThe build system for GPU kernels."
        print(f"{usage}\n\n{commands}\n\n`vfunc COMMAND --help` lists a command's options.")
    else:
        raise UsageError(f"unknown command `{word}`", suggest(str(word), CLI_COMMANDS))
    raise SystemExit(0 if word else 2)


def parse(argv: list[str]) -> argparse.Namespace:
    """The options, with the chosen `row`, its engine `command`, and the arguments that are `passed` on."""
    line = split(argv)
    before, row, rest, passed = line.global_options, line.row, line.rest, list[str]()
    if not row:
        _without_command(line.name)
    if row.passes_on == "everything":
        rest, passed = [], rest
    elif row.passes_on == "after --" and "--" in rest:
        rest, passed = rest[: rest.index("--")], rest[rest.index("--") + 1 :]
    in_exercise = row.exercise_action and exercise_folder.is_meant(before["-C"], rest)
    parser = Parser(table.for_exercise(row)) if in_exercise else line.parser()
    options = _parse_options(parser, rest, row.passes_on == "after --")
    if not parser.row.handler:
        raise UsageError(f"options of `vfunc {row.name}` follow `{options.what}`")
    _check_together(options)
    os.environ.update({name: before[flag] for flag, name in _CLIENT_VARIABLES.items() if flag in before})
    options.row, options.command = parser.row, parser.row.command or BUILD
    options.argv, options.passed, options.api_base = argv, passed, before.get("--api-base")
    options.directory = getattr(options, "directory", None) or before["-C"]
    return options


def _parse_options(parser: Parser, arguments: list[str], passes_on: bool) -> argparse.Namespace:
    words = iter(arguments)
    joined = [f"{word}={next(words, '')}" if word in _DASHED else word for word in words]
    options, unknown = parser.parse_known_args(joined)
    # argparse takes only the first run of positional arguments, so files after an option are added here.
    files = next((getattr(options, each.dest) for each in parser._actions if each.nargs == "*"), None)
    for word in unknown:
        if word.startswith("-"):
            flags = [flag for flag in parser._option_string_actions if flag.startswith("--")]
            help, command = suggest(word.partition("=")[0], flags), parser.row.command
            if passes_on and command and command.interactive:
                near = f"{help} If not, " if help.startswith("did") else ""
                help = f"{near}a program's arguments follow `--`"
            raise UsageError(f"`{parser.prog}` has no option `{word}`", help)
        if files is None:
            raise UsageError(f"unexpected argument `{word}`", _where_a_word_goes(word, parser, options))
        files.append(word)
    return options


def _where_a_word_goes(word: str, parser: argparse.ArgumentParser, options: argparse.Namespace) -> str:
    if f"--{word}" in parser._option_string_actions:
        return f"did you mean `--{word}`?"
    if hasattr(options, "target"):
        return "select with --target or --kernel"
    return "name a folder with -C" if "-C" in parser._option_string_actions else ""


def _check_together(options: argparse.Namespace) -> None:
    given = vars(options).get
    if given("fail_slower") is not None and options.against is None:
        raise UsageError("--fail-slower needs --against", "such as `--against main`")
    for_a_file = ["harness", "profile", "ncu_arg", "output_directory"]
    if hasattr(options, "output_directory"):  # other commands' --output is another option
        for_a_file.append("output")
    for name in filter(given, for_a_file):
        if not given("files") or given("target"):
            raise UsageError(f"{flag_of(name)} is for a FILE without --target")
