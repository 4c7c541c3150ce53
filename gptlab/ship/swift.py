"""Renders the templates of an exported folder, and gives the Swift code a package's layout."""

import re
from pathlib import Path
from typing import Any

import jinja2

from gptlab.ship import literals
from gptlab.spec import Buckets, Layout, Range

HERE = Path(__file__).parent
TYPE = re.compile(r"^( *)((?:public |private |final )*(?:struct|class|enum|extension) )", re.M)
COMPUTE_UNITS = {
    "ALL": ".all",
    "CPU_ONLY": ".cpuOnly",
    "CPU_AND_GPU": ".cpuAndGPU",
    "CPU_AND_NE": ".cpuAndNeuralEngine",
}
TEMPLATES = jinja2.Environment(
    loader=jinja2.FileSystemLoader([HERE / "templates", HERE.parent / "formats"]),
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
TEMPLATES.filters |= {
    "swift": literals.swift,
    "kotlin": literals.kotlin,
    "kotlin_name": literals.kotlin_name,
    "plain": literals.markdown,
}


def render(template: str, path: Path, /, **values: Any) -> None:
    path.write_text(TEMPLATES.get_template(template).render(values), encoding="utf-8")


def write_nonisolated(source: Path, path: Path) -> None:
    """A copy for an app's own target, where a new Xcode project puts types on the main actor.

    Swift takes the keyword on a type only from 6.1, so the Swift package cannot have it.
    """
    text = TYPE.sub(r"\1nonisolated \2", source.read_text(encoding="utf-8"))
    path.parent.mkdir()
    path.write_text(text, encoding="utf-8")


def package_layout(layout: Layout) -> dict[str, Any]:
    """The fields of Swift's `PackageLayout`, in its order."""
    shape = layout.shape
    assert shape
    is_range = isinstance(shape, Range)
    are_buckets = isinstance(shape, Buckets)
    return {
        "lengths": [shape.lengths[0], shape.longest] if is_range else list(shape.lengths),
        "isRange": is_range,
        "functions": [layout.function_for(n) for n in shape.lengths] if are_buckets else [],
        "takesPosition": bool(layout.position),
        "isStateful": bool(layout.context),
        "chunk": layout.chunk,
        "givesLastRow": layout.gives_last_row,
        "vocabSize": layout.vocab_size,
    }
