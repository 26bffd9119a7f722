"""Finds torch extensions, and drafts a tensor harness for each function that they export."""

import ast
import keyword
import posixpath
import re
from typing import NamedTuple

from ...plan import scan
from .linking import Linker
from .survey import stem
from .toml_writer import Table, Toml, UniqueNames, one_or_list
from .translation_units import SourceIndex

_EXPORT = re.compile(
    r'\.def\(\s*"(?:\w+::)?(?P<name>\w+)(?:\((?P<schema>[^"]*)\) *->[^"]*")?'
    r'(?:"\s*,\s*(?:(?:torch::wrap_pybind_function|TORCH_FN)\()?\s*&?(?:\w+::)*(?P<function>\w+))?'
)
_HEAD = '''"""Written by `vfunc init`, and yours to edit. The inputs are guesses; the answers are missing."""

import torch
'''
_FUNCTIONS = """

def {name}_inputs(n, device):
    return [{values}]


def {name}({parameters}):
    raise NotImplementedError("return here what `{entry}` should, computed with torch")
"""
_TENSOR = "torch.randn(n, device=device)"


class Export(NamedTuple):
    files: list[str]
    entry: str
    parameters: dict[str, str]  # by name: Python for a guess at its value


def _parameters(declared: str) -> dict[str, str]:
    """From a C++ parameter list, or an operator's schema."""
    found = {}
    texts = (text.partition("=")[0] for text in re.sub(r"<[^<>]*>|\([^()]*\)", "", declared).split(","))
    for index, text in enumerate(text for text in texts if re.search(r"\w", text)):
        words = [word for word in re.findall(r"[\w:]+", text) if word != "const"]
        name = words[-1] if len(words) > 1 and words[-1].isidentifier() else f"arg{index}"
        kinds = {"Tensor": _TENSOR, "float": "1.0", "double": "1.0", "bool": "False"}
        found[name] = next((value for kind, value in kinds.items() if kind in text), "1")
    return found


def _declared(function: str, text: str) -> dict[str, str]:
    found = re.search(rf"[\w>&]\s+{re.escape(function)}\s*\(([^;{{}}]*)\)\s*[{{;]", text)
    return _parameters(found[1] if found else "")


def _in_sources(files: list[str], index: SourceIndex) -> list[Export]:
    """What the sources bind. Without a binding, the last function of the first file that takes tensors."""
    reached = dict.fromkeys(path for file in files for path in index.unit(file).files)
    text = "\n".join(
        scan.without_comments(index.survey.read(p) or b"").decode(errors="replace") for p in reached
    )
    found = {
        each["name"]: _parameters(each["schema"])
        if each["schema"]
        else _declared(each["function"] or "", text)
        for each in _EXPORT.finditer(text)
    }
    if not found:
        own = (
            s for s in index.outline(files[0]).defined if any("Tensor" in p.type for p in s.parameters or ())
        )
        found = {symbol.name: _declared(symbol.short_name, text) for symbol in list(own)[-1:]}
    return [Export(files, name, parameters) for name, parameters in found.items()]


def _is_load(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and ast.unparse(node.func).rpartition(".")[2] in ("load", "load_inline")


def in_python(path: str, body: list[ast.stmt], text: str) -> list[Export]:
    """In a file that imports `cpp_extension`: its last module or function, or else what it has loaded."""
    named = [node for node in body if isinstance(node, ast.ClassDef | ast.FunctionDef)]
    for node in reversed(named):
        methods = (each for each in node.body if isinstance(each, ast.FunctionDef) and each.name == "forward")
        function = node if isinstance(node, ast.FunctionDef) else next(methods, None)
        names = (
            [each.arg for each in function.args.args if each.arg not in ("self", "ctx")] if function else []
        )
        if names and not any(map(_is_load, ast.walk(node))):
            return [Export([path], node.name, dict.fromkeys(names, _TENSOR))]
    found = []
    for statement in body:
        if isinstance(statement, ast.Assign) and _is_load(call := statement.value):
            listed = (each.value for each in getattr(call, "keywords", ()) if each.arg == "functions")
            for name in re.findall(r"'(\w+)'", " ".join(map(ast.unparse, listed))):
                found.append(
                    Export([path], f"{ast.unparse(statement.targets[0])}.{name}", _declared(name, text))
                )
    return found


def find(index: SourceIndex, in_python_files: list[Export]) -> list[Export]:
    """A source that a Python file loads belongs to that file's kernel."""
    loaders = b"".join(index.survey.read(each.files[0]) or b"" for each in in_python_files)
    found = list(in_python_files)
    for files in Linker(index, torch=True).extensions():
        if posixpath.basename(files[0]).encode() not in loaders:
            exports = _in_sources(files, index)
            found += exports
            if not exports:
                index.survey.leave_out(
                    files[0], "it includes torch, but no function that takes tensors was found"
                )
    return found


def tables(
    exports: list[Export], settings: list[dict[str, Toml]], reference: str, names: UniqueNames
) -> tuple[list[Table], str]:
    """The manifest's tables, and the text of the file `reference`. `settings` are those of each export."""
    kernels: dict[str, Table] = {}
    found, text = [], _HEAD
    for (files, entry, parameters), own in zip(exports, settings, strict=True):
        if files[0] not in kernels:
            name = names.take("kernels", stem(files[0]), files[0].rpartition(".")[0])
            kernels[files[0]] = Table("kernels", name, {"source": one_or_list(files), **own})
        short = re.split("[.:]", entry)[-1]
        name = names.take("harnesses", short, f"{stem(files[0])}_{short}")
        function = re.sub(r"\W|^(?=\d)|^torch$", "_", name)
        functions = {"inputs": f"{reference}:{function}_inputs", "reference": f"{reference}:{function}"}
        found.append(Table("harnesses", name, {"entry": entry, **functions}))
        target: dict[str, Toml] = {
            "harness": name,
            "kernels": [kernels[files[0]].name],
            "test": [{"n": 1000}],
        }
        found.append(Table("targets", names.take("targets", name), target))
        safe = [f"{each}_" if keyword.iskeyword(each) else each for each in parameters]
        values = ", ".join(parameters.values())
        text += _FUNCTIONS.format(name=function, entry=entry, parameters=", ".join(safe), values=values)
    return [*kernels.values(), *found], text
