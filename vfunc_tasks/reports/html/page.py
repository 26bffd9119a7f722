"""A project's history as one self-contained HTML page."""

import base64
import hashlib
from importlib.resources import files

import jinja2
from markupsafe import Markup

from ...model.results import Observation
from ...results import timing
from .. import tables
from . import counters, plot
from .sections import sections


def _asset(name: str) -> str:
    return (files(__package__) / name).read_text(encoding="utf-8")


def _policy(scripts: list[str]) -> str:
    """A content security policy that allows no requests, and only our scripts. Plotly needs inline styles."""
    digests = (base64.b64encode(hashlib.sha256(script.encode()).digest()).decode() for script in scripts)
    allowed = " ".join(f"'sha256-{digest}'" for digest in digests)
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )


def _printable(value: object) -> object:
    return tables.visible(value) if type(value) is str else value


def render(template: str, scripts: list[str], **values: object) -> str:
    """Render a page with the style and script that all pages share. The caller must write it as UTF-8."""
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(_asset),
        autoescape=True,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    formats = (tables.figure, tables.interval, tables.moment, tables.revision, tables.status, plot.duration)
    environment.filters |= {each.__name__: each for each in (*formats, timing.counted_us, timing.warnings)}
    environment.globals["counted"] = counters.view
    scripts = [*scripts, _asset("page.js")]
    return environment.get_template(template).render(
        policy=_policy(scripts), style=Markup(_asset("page.css")), scripts=map(Markup, scripts), **values
    )


def page(title: str, observations: list[Observation]) -> str:
    """`observations` are oldest first."""
    from plotly.offline import get_plotlyjs

    shown = sections(observations)
    scripts = [get_plotlyjs()] if any(section.charts for section in shown) else []
    return render("page.html.jinja", scripts, title=title, sections=shown, observations=observations)
