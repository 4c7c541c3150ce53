"""Swift for a package: the code that an app ships."""

import json
from pathlib import Path
from typing import Any

from gptlab.mil import reader
from gptlab.spec.shapes import Buckets, Range

SWIFT = Path(__file__).parent / "swift"


def layout(package: Path) -> dict[str, Any]:
    """The fields of Swift's `Layout`, in its order."""
    interface = reader.read(package).interface
    shape = interface.shape
    assert shape
    is_range, are_buckets = isinstance(shape, Range), isinstance(shape, Buckets)
    return {
        "lengths": [shape.lengths[0], shape.longest] if is_range else list(shape.lengths),
        "isRange": is_range,
        "functions": [interface.function_for(n) for n in shape.lengths] if are_buckets else [],
        "takesPosition": interface.takes_position,
        "isStateful": bool(interface.stamp.context),
    }


def swift_for(package: Path) -> str:
    """`Predictor`, with an initialiser for this very package."""
    fields = ", ".join(f"{name}: {json.dumps(value)}" for name, value in layout(package).items())
    shipped = (SWIFT / "Shipped.swift").read_text(encoding="utf-8")
    shipped = shipped.replace("FIELDS", fields).replace("RESOURCE", package.stem)
    return (
        (SWIFT / "Sources/MemoryKit/Predictor.swift").read_text(encoding="utf-8") + "\n" + shipped
    )
