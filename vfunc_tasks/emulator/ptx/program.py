"""Translate the PTX of one `asm` statement: its scopes, registers, labels and predicates."""

import re
from collections import ChainMap

from . import arithmetic, conversions, matrices, memory, threads
from .instruction import WIDTHS, Handler, Instruction, Register, UnsupportedError

_HANDLERS: dict[str, Handler] = {
    **arithmetic.HANDLERS,
    **conversions.HANDLERS,
    **memory.HANDLERS,
    **threads.HANDLERS,
    **matrices.HANDLERS,
}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_PART = re.compile(r"\s*(?:(?P<brace>[{}])|(?P<label>[\w$%]+)\s*:(?!:)|(?P<statement>[^;]*);)")
_INSTRUCTION = re.compile(r"(?:@\s*(!?\s*[\w$%]+)\s+)?([a-z][\w.:]*(?:\s+\.[\w.:]+)*)(.*)", re.DOTALL)
_DECLARATION = re.compile(r"\.reg\s*\.(\w+)\s+(.*)", re.DOTALL)
_NAMES = re.compile(r"\s*([\w$%]+)\s*(?:<\s*(\d{1,3})\s*>)?\s*")


def translate_program(text: str, operands: list[Register], label_prefix: str) -> str:
    """C++ statements, in which `$` stands for the namespace `vfemu::ptx`."""
    text = re.sub(r"%([%=])", lambda escape: "%" if escape[1] == "%" else "", _COMMENT.sub(" ", text)).strip()
    program, at = _Program(operands, label_prefix), 0
    while at < len(text):
        if not (part := _PART.match(text, at)):
            raise UnsupportedError(f"inline PTX `{text[at:].split()[0]}` without a semicolon")
        program.add(part)
        at = part.end()
    return program.finish()


class _Program:
    def __init__(self, operands: list[Register], label_prefix: str) -> None:
        self._registers = ChainMap({f"%{number}": each for number, each in enumerate(operands)})
        self._label_prefix = label_prefix
        self._labels: dict[str, str] = {}
        self._defined_labels: set[str] = set()
        self._declarations: list[str] = []  # these come first, so that no `goto` crosses one
        self._code: list[str] = []

    def add(self, part: re.Match[str]) -> None:
        statement = (part["statement"] or "").strip()
        if part["brace"] == "{":
            self._registers = self._registers.new_child()
        elif part["brace"]:
            if len(self._registers.maps) == 1:
                raise UnsupportedError("inline PTX whose braces span several asm statements")
            self._registers = self._registers.parents
        elif part["label"]:
            if part["label"] in self._defined_labels:
                raise UnsupportedError(f"inline PTX with two labels `{part['label']}`")
            self._defined_labels.add(part["label"])
            self._code.append(f"{self._label(part['label'])}:;")
        elif declaration := _DECLARATION.fullmatch(statement):
            self._declare(declaration[1], declaration[2])
        elif statement and not statement.startswith(".pragma"):
            self._code.append(self._instruction(statement))

    def finish(self) -> str:
        if len(self._registers.maps) > 1:
            raise UnsupportedError("inline PTX whose braces span several asm statements")
        if missing := sorted(set(self._labels) - self._defined_labels):
            raise UnsupportedError(f"inline PTX that jumps to `{missing[0]}` in another asm statement")
        return " ".join(self._declarations + self._code)

    def _label(self, name: str) -> str:
        return self._labels.setdefault(name, f"{self._label_prefix}{len(self._labels)}")

    def _declare(self, kind: str, names: str) -> None:
        for each in names.split(","):
            found = _NAMES.fullmatch(each)
            if kind not in WIDTHS or not found:
                raise UnsupportedError(f"inline PTX `.reg .{kind} {each.strip()}`")
            for suffix in range(int(found[2])) if found[2] else [""]:
                register = Register(f"vfemu_register{len(self._declarations)}", WIDTHS[kind])
                self._registers[f"{found[1]}{suffix}"] = register
                self._declarations.append(f"$u{register.bits} {register.name} = $u{register.bits}($POISON);")

    def _instruction(self, statement: str) -> str:
        found = _INSTRUCTION.fullmatch(statement)
        if not found:
            raise UnsupportedError(f"inline PTX `{statement.split()[0]}`")
        instruction = Instruction("".join(found[2].split()), found[3], self._registers)
        handler = self._branch if instruction.name == "bra" else _HANDLERS.get(instruction.name)
        if not handler:
            raise instruction.unsupported
        code = handler(instruction)
        if instruction.modifiers:  # one that the handler does not know may change the meaning
            raise instruction.unsupported
        return f"if ({instruction.read(found[1], 'pred')}) {{ {code} }}" if found[1] else f"{{ {code} }}"

    def _branch(self, instruction: Instruction) -> str:
        instruction.take("uni")
        [label] = instruction.operands(1)
        # A loop may be waiting for another thread.
        return f"{'::vfemu::spin(); ' if label in self._defined_labels else ''}goto {self._label(label)};"
