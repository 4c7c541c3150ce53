"""The one seam through which imports point upwards.

A result's `.plot()`, `.to_html()`, `.export()` and notebook display are written in `ui/` and
`ship/`. The result reaches them as `views.NAME`, which imports that module on first use.
"""

import importlib
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gptlab.ship import folder, kit  # noqa: F401
    from gptlab.ui import display  # noqa: F401
    from gptlab.ui.pages import advice, logs, needs, report, studies  # noqa: F401
    from gptlab.ui.plots import figures, plans, sweeps  # noqa: F401

HOMES = ("gptlab.ship", "gptlab.ui", "gptlab.ui.pages", "gptlab.ui.plots")


def __getattr__(name: str) -> ModuleType:
    for module in (f"{home}.{name}" for home in HOMES):
        if find_spec(module):
            return importlib.import_module(module)
    raise AttributeError(name)
