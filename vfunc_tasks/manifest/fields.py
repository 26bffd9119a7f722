"""The types of the manifest's values. Each accepts the usual spellings, and normalizes them to one."""

import math
import posixpath
import re
from collections.abc import Callable
from typing import Annotated, Any, get_args

from pydantic import AfterValidator, BeforeValidator, Discriminator, PlainValidator, Tag, WithJsonSchema

from ..errors import suggest
from ..model import archs
from ..model.plan import Feature, Value
from . import expressions, signature

_TEXT = {"type": "string"}
_SCALAR = {"type": ["string", "number", "boolean"]}
_NUMERIC = {"type": ["string", "number"]}
# nvcc hands its arguments to a shell, between double quotes.
_UNSAFE_IN_PATH = re.compile(r'[$`"\\,\x00-\x1f]')
_UNSAFE_IN_ARGUMENT = re.compile(r"[$`\x00-\x1f]")
_NAME = re.compile(r"\w[\w.+-]{0,99}")
_TEMPLATE = re.compile(r"\{\{.*?\}\}")
_HIDDEN_SPACE = "\udc20"  # no valid text holds a lone surrogate
ONE_TABLE, LIST_OF_TABLES = "[table]", "[list]"  # pydantic puts these in the place of an error
_MISPLACED_FLAGS = {
    r"-+(arch|gencode|code|gpu-architecture|generate-code|gpu-code)(=|$)": "use `archs`",
    r"-+(rdc|relocatable-device-code|dc|device-c)(=|$)": "use `rdc = true`",
    r"-+(o|c|E|M|MM|MD|MMD|MF|ptx|cubin|fatbin|run|shared|dryrun|keep|keep-dir)$": "vfunc names outputs",
    r"-+(ccbin|compiler-bindir)(=|$)": "name the host compiler with --ccbin or NVCC_CCBIN",
}


class _OneOrList:
    """Annotates a list that may also be written as a single item. `item` is an item's JSON schema."""

    def __init__(self, item: dict[str, Any]) -> None:
        self._item = item

    def __get_pydantic_core_schema__(self, source: Any, handler: Any) -> Any:
        listed = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
        return listed.__get_pydantic_core_schema__(source, handler)

    def __get_pydantic_json_schema__(self, schema: Any, handler: Any) -> dict[str, Any]:
        return {"anyOf": [self._item, {"type": "array", "items": self._item}]}


def check_path(path: str) -> str:
    if not path:
        raise ValueError("a path cannot be empty")
    if found := _UNSAFE_IN_PATH.search(path):
        raise ValueError(f"nvcc cannot safely be given a path with {found[0]!r} in it: {path!r}")
    path = posixpath.normpath(path)
    return f"./{path}" if path[0] in "-@" else path


def check_argument(text: str) -> str:
    if found := _UNSAFE_IN_ARGUMENT.search(text):
        raise ValueError(f"{text!r} holds {found[0]!r}, which nvcc would hand to a shell")
    return text


def check_flag(text: str) -> str:
    expressions.template(text)
    for pattern, advice in _MISPLACED_FLAGS.items():
        if re.match(pattern, text):
            raise ValueError(f"`{text}` cannot be a flag: {advice}")
    return check_argument(text)


def split_flags(value: object) -> list[object]:
    """`"-O2 -g"` and `"-Xptxas -O2"` are two arguments each; `"-DTEXT=a b"` and `"-Imy folder"` are one."""
    words: list[object] = []
    for item in value if isinstance(value, list) else [value]:
        if not isinstance(item, str):
            words.append(item)
            continue
        # A space within `{{ }}` separates nothing, so it is hidden while the text is split.
        hidden = _TEMPLATE.sub(lambda found: found[0].replace(" ", _HIDDEN_SPACE), item.strip())
        for word in re.split(r" +(?=-)", hidden):
            option = re.fullmatch(r"(-[\w-]+) +(.+)", word) if not re.match(r"-[DILU]\S", word) else None
            parts = option.groups() if option else filter(None, [word])
            words += [part.replace(_HIDDEN_SPACE, " ") for part in parts]
    return words


def check_name(name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ValueError(f"`{name}` cannot be a name: use up to 100 letters, digits and `_.+-`")
    return name


def _matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.A):
            raise ValueError(f"`{text}` is not {what}")
        return text

    return AfterValidator(check)


def _check_parses(value: object, parse: Callable[[Any], object], *types: type) -> object:
    """Returns the value as written, since the planner parses it again where it needs the result."""
    if type(value) not in types:
        kinds = {str: "text", int: "a number", float: "a number", bool: "true or false"}
        raise ValueError(f"expected {' or '.join(dict.fromkeys(kinds[kind] for kind in types))}")
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError("expected a finite number")
    parse(value)
    return value


def _parsed_by(parse: Callable[[Any], object], *types: type) -> PlainValidator:
    return PlainValidator(lambda value: _check_parses(value, parse, *types))


def _sweep(value: object) -> object:
    items = value if isinstance(value, list) else [value]
    if not items:
        raise ValueError("an empty list sweeps over nothing")
    for item in items:
        _check_parses(item, expressions.template, str, int, float, bool)
    if len(set(map(str, items))) != len(items):
        raise ValueError("a value appears twice in this list")
    return value


def _some_tables(tables: list[object]) -> list[object]:
    if not tables:
        raise ValueError("an empty list sweeps over nothing")
    return tables


def _regex(text: str) -> None:
    try:
        re.compile(text)
    except (re.error, RecursionError, OverflowError) as error:
        raise ValueError(f"not a regular expression: {error}") from None


def _function(text: str) -> str:
    file, _, name = text.rpartition(":")
    if not file.endswith(".py") or not name.isidentifier():
        raise ValueError(f"`{text}` does not name a function; write it like `reference.py:gemm`")
    return f"{posixpath.normpath(file)}:{name}"


def _inputs(value: object) -> object:
    if isinstance(value, str):
        return _function(value)
    if not isinstance(value, dict) or not all(isinstance(text, str) for text in value.values()):
        raise ValueError('expected `"gen.py:function"`, or a distribution for each buffer')
    return value


def _tolerance(value: Any) -> object:
    for number in value.values() if isinstance(value, dict) else [value]:
        if type(number) not in (int, float) or not 0 <= number < math.inf:
            raise ValueError("expected a number of at least 0, or a table of them by output")
    return value


def _std(value: object) -> str:
    if found := re.fullmatch(r"(?:c\+\+)?(11|14|17|20|23)", str(value).lower()):
        return f"c++{found[1]}"
    raise ValueError(f"`{value}` is not a C++ standard; write it like `c++17`")


def _relative_path(path: str) -> str:
    if path.startswith(("/", "../")) or path == "..":
        raise ValueError(f"`{path}` leads out of its folder")
    return path


def _requirement(text: str) -> str:
    from packaging.requirements import InvalidRequirement, Requirement

    try:
        Requirement(text)
    except InvalidRequirement:
        raise ValueError(f"`{text}` is not a package; write it as for pip, like `triton>=3.2`") from None
    return text.strip()


def _feature(name: object) -> object:
    if name not in (known := get_args(Feature)):
        near = suggest(str(name).lower(), known)
        help = near if near.startswith("did") else f"there are {', '.join(known)}"
        raise ValueError(f"`{name}` is nothing that a rule can ask about; {help}")
    return name


def _one_or_table(schema: dict[str, Any]) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [schema, {"type": "object", "additionalProperties": schema}]})


Name = Annotated[str, AfterValidator(check_name)]
Identifier = Annotated[str, _matching(r"[A-Za-z_]\w*", "an identifier")]
Path = Annotated[str, AfterValidator(check_path)]
Pattern = Annotated[str, _parsed_by(_regex, str), WithJsonSchema(_TEXT)]
Template = Annotated[Value, _parsed_by(expressions.template, str, int, float, bool), WithJsonSchema(_SCALAR)]
Code = Annotated[str, _parsed_by(expressions.template, str), WithJsonSchema(_TEXT)]
Expression = Annotated[Value, _parsed_by(expressions.expression, str, int, float), WithJsonSchema(_NUMERIC)]
Function = Annotated[str, AfterValidator(_function)]
Reference = Annotated[str, AfterValidator(lambda ref: ref if ref.startswith("kernel:") else _function(ref))]
Std = Annotated[str, PlainValidator(_std), WithJsonSchema(_NUMERIC)]
Sweep = Annotated[
    Value | list[Value],
    PlainValidator(_sweep),
    WithJsonSchema({"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR, "minItems": 1}]}),
]
Inputs = Annotated[str | dict[str, str], PlainValidator(_inputs), _one_or_table(_TEXT)]
_AMOUNT = {"type": "number", "minimum": 0}
Tolerance = Annotated[float | dict[str, float], PlainValidator(_tolerance), _one_or_table(_AMOUNT)]
Plain = Annotated[Value, _parsed_by(str, str, int, float, bool)]
Sweeps = dict[Identifier, Sweep]
SweepTables = Annotated[
    Annotated[Sweeps, Tag(ONE_TABLE)]
    | Annotated[list[Sweeps], AfterValidator(_some_tables), Tag(LIST_OF_TABLES)],
    Discriminator(lambda value: LIST_OF_TABLES if isinstance(value, list) else ONE_TABLE),
]

_Arch = Annotated[str, PlainValidator(archs.normalize)]
_Library = Annotated[
    str, AfterValidator(lambda name: name.removeprefix("-l")), _matching(r"\w[\w.+-]*", "a library")
]
_Parameter = Annotated[str, _parsed_by(signature.parse, str)]
_Suffix = Annotated[str, _matching(r"(\.\w+)+", "a suffix like `.slang`")]
_Flag = Annotated[str, AfterValidator(check_flag)]
_Output = Annotated[Path, AfterValidator(_relative_path)]

Address = Annotated[str, _matching(r"[^-\s][^\x00-\x1f]*", "a repository's address")]
Revision = Annotated[str, _matching(r"\w[\w./+-]*", "a commit, tag or branch")]
Package = Annotated[str, _matching(r"\w[\w.-]*", "a package's name")]
_Argument = Annotated[Code, AfterValidator(check_argument), WithJsonSchema(_TEXT)]

Command = list[_Argument]
Requirements = Annotated[list[Annotated[str, AfterValidator(_requirement)]], _OneOrList(_TEXT)]
Suffixes = Annotated[list[_Suffix], _OneOrList(_TEXT)]
Texts = Annotated[list[str], _OneOrList(_TEXT)]
Features = Annotated[
    list[Annotated[Feature, BeforeValidator(_feature)]], _OneOrList({"enum": list(get_args(Feature))})
]
Paths = Annotated[list[Path], _OneOrList(_TEXT)]
Outputs = Annotated[list[_Output], _OneOrList(_TEXT)]
Archs = Annotated[list[_Arch], _OneOrList(_NUMERIC)]
Libraries = Annotated[list[_Library], _OneOrList(_TEXT)]
Signature = Annotated[list[_Parameter], _OneOrList(_TEXT)]
Flags = Annotated[list[_Flag], _OneOrList(_TEXT), BeforeValidator(split_flags)]
Expressions = Annotated[list[Expression], _OneOrList(_NUMERIC)]
Templates = Annotated[list[Template], _OneOrList(_SCALAR)]
ExitCodes = Annotated[list[int], _OneOrList({"type": "integer"})]
Cases = Annotated[list[Sweeps], _OneOrList({"type": "object"})]
