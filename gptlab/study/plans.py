"""`plan`, for a file of any format."""

from typing import TYPE_CHECKING

from gptlab import files
from gptlab.mil import reader

if TYPE_CHECKING:
    from gptlab.mil.plan import Plan


def plan(
    package: files.AnyPath, length: int | None = None, *, function: str | None = None
) -> "Plan":
    """The weights and live activations at `length`, or at the longest."""
    from gptlab.mil.plan import make  # brings torch, which measuring keeps out of the kernel

    return make(reader.read(files.absolute(package)), length, function)
