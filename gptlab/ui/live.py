"""Widgets whose results any thread can redraw, and which an export can still show.

After the browser reloads, only widgets still get updates from the kernel. But an exported notebook
cannot show widgets. So a copy of the results goes in a second output, which JupyterLab hides.
"""

import json
import tempfile
import threading
from datetime import datetime
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from IPython.display import display

from gptlab import files
from gptlab.ui.display import NOTHING, SHARED, Bundle, block, render

PAGE = "application/vnd.gptlab.page+json"  # the type of the copy
PREFIX = "gptlab-page-"


class Slot(widgets.Output):
    """A place for one bundle, which is redrawn only when that changes."""

    def show(self, bundle: Bundle) -> None:
        output = {"output_type": "display_data", "data": bundle, "metadata": {}}
        self.outputs = () if bundle == NOTHING else (output,)


def fill(box: widgets.Box, bundles: list[Bundle]) -> None:
    """Show each bundle in a slot of its own. A box is given the same number each time."""
    box.children = box.children or [Slot() for _ in bundles]
    for slot, bundle in zip(box.children, bundles, strict=True):
        slot.show(bundle)


class Live:
    """A subclass puts its widgets in `_box`, and gives what an export shows in `_page`."""

    def __init__(self) -> None:
        self._box = widgets.VBox()
        self._hidden = widgets.Box(layout={"display": "none"})
        self._handle: Any = None
        self._lock = threading.RLock()
        # After a reload, no update reaches the hidden output. So the exporter prefers this file,
        # which only this user can read, and which is deleted when the kernel ends.
        self._latest = tempfile.NamedTemporaryFile(prefix=PREFIX)  # noqa: SIM115

    def _page(self) -> list[Bundle]:
        raise NotImplementedError

    def _ipython_display_(self) -> None:
        with self._lock:
            # The widgets hide this note for as long as their kernel lives.
            name = f"gptlab-{self._box.model_id}"
            display(block("common.asleep", name) | {PAGE: {"bundles": []}}, raw=True)
            awake = widgets.HTML(render("common.awake", name), layout={"display": "none"})
            display(widgets.VBox([awake, self._box]))
            self._handle = display(self._copy(), raw=True, display_id=True)

    def _update_copy(self) -> None:
        if self._handle:
            self._handle.update(self._copy(), raw=True)

    def _copy(self) -> Bundle:
        """Any exporter can show the copy's text. gptlab's own exporter draws the plots too."""
        shared = [bundle.get(SHARED, bundle) for bundle in self._page()]
        shared.append(block("common.as_of", datetime.now().astimezone()))
        latest = Path(self._latest.name)
        with files.replacing(latest) as draft:
            draft.write_text(json.dumps(shared))
        text = "".join(bundle.get("text/html", "") for bundle in shared)
        page = {"bundles": shared, "latest": latest.name.removeprefix(PREFIX)}
        return {**self._hidden._repr_mimebundle_(), "text/html": text, "text/plain": "", PAGE: page}


def latest_bundles(page: dict[str, Any]) -> list[Bundle]:
    """What a copy's widgets show now, if their kernel is alive on this machine."""
    latest = Path(tempfile.gettempdir(), PREFIX + Path(page.get("latest", "")).name)
    return list(json.loads(latest.read_text()) if latest.is_file() else page["bundles"])
