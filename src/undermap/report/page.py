"""One HTML file that opens offline, with its figures inside it."""

import base64
import io
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from undermap import __version__
from undermap.core.embedding import EMBEDDING
from undermap.core.numbers import number
from undermap.tables.samples import Samples

# The Okabe-Ito colours, which stay apart under colour blindness.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#666666")
_TEMPLATES = Path(__file__).with_name("templates")
_LIBRARIES = ("numpy", "scipy", "numba", "scikit-learn", "rasterio", "pyproj")


class Picture(NamedTuple):
    drawing: Figure
    title: str
    caption: str = ""


class Section(NamedTuple):
    title: str
    paragraphs: list[str]
    pictures: list[Picture]
    table: pd.DataFrame | None = None


def new_figure(width: float = 5.2, height: float = 4.0) -> Figure:
    """A figure, sized in inches, that shares no state with pyplot or the user's own plots."""
    return Figure(figsize=(width, height), dpi=130, layout="constrained")


def new_axes(width: float, height: float, **settings: Any) -> tuple[Figure, Axes]:
    """A figure of one plot, open at the top and the right."""
    figure = new_figure(width, height)
    axes = figure.add_subplot(**settings)
    axes.spines[["top", "right"]].set_visible(False)
    return figure, axes


def literal(text: object) -> str:
    """A user's text as a label, which Matplotlib must not read as mathematics."""
    return str(text).replace("$", r"\$")


def _data_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def write_page(path: Path, template: str | Path, samples: Samples, **context: Any) -> None:
    """Render a template, of this package or at a whole path, that extends ``base.html``. All text is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([_TEMPLATES, (_TEMPLATES / template).parent]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "data_uri": _data_uri, "percent": lambda share: f"{share:.0%}"}
    versions = {"undermap": __version__} | {library: version(library) for library in _LIBRARIES}
    reasons = samples.dropped_rows()["reason"].value_counts().head(20).rename("rows").reset_index()
    context |= {"samples": samples, "reasons": reasons}
    page = environment.get_template(Path(template).name).render(
        attribution=EMBEDDING.attribution, versions=versions, **context
    )
    path.write_text(page, encoding="utf-8")
