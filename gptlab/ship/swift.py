"""What Python hands to the Swift: rendered templates, and a package's layout."""

from pathlib import Path
from typing import Any

import jinja2

from gptlab.ship import literals
from gptlab.spec import Buckets, Layout, Range

HERE = Path(__file__).parent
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
