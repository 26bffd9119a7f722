"""The manual agrees with the product: its commands, options, manifests, Python and links all work."""

import ast
import importlib
import re
import shlex

import pytest
from release import surface
from support import ROOT

from vfunc_tasks.cli import parsing
from vfunc_tasks.manifest.load import Document

README = ROOT / "README.md"
INDEX = ROOT / "docs/README.md"
PAGES = [
    README,
    *sorted(ROOT.glob("docs/**/*.md")),
    *sorted(ROOT.glob("examples/**/README.md")),
    ROOT / "benchmarks/README.md",
]
# The manual also names these options of nvcc, ncu and sbatch.
OTHER_TOOLS_OPTIONS = {"--dryrun", "--clock-control", "--cpus-per-task", "--gres", "--mem", "--time"}


def blocks(page, language):
    return re.findall(rf"^```{language}(?: \w+)?\n(.*?)^```", page.read_text(), re.M | re.S)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)


def commands(block):
    """The arguments of each `vfunc` command in a shell block."""
    lines = re.findall(r"(?:^|\$\(|&& |\| )vfunc ([^\n)|>&]*)", block.replace("\\\n", " "), re.M)
    return [shlex.split(line, comments=True) for line in lines]


def command_lines(page):
    return [shlex.join(words) for block in blocks(page, "sh") for words in commands(block)]


def links(page):
    return re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page))


def anchors(page):
    titles = re.findall(r"^#+ (.*)", prose(page), re.M)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def for_each(name, find):
    """Runs a test for each distinct text that `find` gets from each page. Finding none is an error."""
    cases = [
        pytest.param(page, text, id=f"{page.relative_to(ROOT)}: {text.splitlines()[0]}")
        for page in PAGES
        for text in dict.fromkeys(find(page))
    ]
    assert cases, f"no page has a {name}, so the pattern that finds them must be out of date"
    return pytest.mark.parametrize(("page", name), cases)


@pytest.fixture(scope="module")
def command_facts():
    """What each command accepts, such as `{"vfunc build": ["--arch repeats", ...]}`, found through --help."""
    return surface.in_child(ROOT, surface.describe_commands)


@for_each("line", command_lines)
def test_a_command_line_parses(page, line):
    parsing.parse(shlex.split(line))


@for_each("command", lambda page: re.findall(r"`vfunc ([a-z]+)\b", prose(page)))
def test_a_command_exists(command_facts, page, command):
    assert f"vfunc {command}" in command_facts or f"lists {command}" in command_facts["vfunc"]


def options(page):
    named = re.findall(r"`(--[a-z][\w-]*\w)[` =]", prose(page))
    return [option for option in named if option not in OTHER_TOOLS_OPTIONS]


@for_each("option", options)
def test_an_option_exists(command_facts, page, option):
    assert any(option in fact.split() for facts in command_facts.values() for fact in facts)


@for_each("block", lambda page: blocks(page, "toml"))
def test_a_toml_block_is_valid(page, block):
    """A block is a manifest, a part of one, or the hidden cases of `vfunc grade`."""
    whole = block if "[targets." in block else f'{block}\n[targets.t]\nkernels = "k.cu"'
    document = Document(whole.encode(), page.name)
    if "kernels" in whole:
        document.manifest()
    else:
        document.hidden()


@for_each("block", lambda page: blocks(page, "python"))
def test_a_python_block_parses_and_imports_what_exists(page, block):
    for node in ast.walk(ast.parse(block)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("vfunc_tasks"):
            module = importlib.import_module(node.module)
            assert all(getattr(module, alias.name) for alias in node.names)


@for_each("link", links)
def test_a_link_leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    assert target.exists()
    assert not anchor or anchor in anchors(target)


def test_the_index_links_to_every_page():
    linked = {(INDEX.parent / link.partition("#")[0]).resolve() for link in links(INDEX)}
    pages = {page.resolve() for page in ROOT.glob("docs/**/*.md") if page != INDEX}
    assert pages and pages - linked == set()
