"""The base of the widgets."""

import threading
from typing import Any

import pandas as pd
from IPython.display import display

from gptlab.ui.display import Bundle, block, table


class Live:
    """A widget above a page of results, which any thread can refill in place.

    JupyterLab shows the widget. An export shows the table of its settings that travels with it.
    """

    _widget: Any

    def __init__(self) -> None:
        self._handles: list[Any] = []
        self._shown: list[Bundle] = []
        self._drawing = threading.RLock()

    def _settings(self) -> dict[str, Any]:
        raise NotImplementedError

    def _page(self) -> list[Bundle]:
        """Always as many bundles, of which some may be empty."""
        raise NotImplementedError

    def _snapshot(self) -> list[Bundle]:
        return [block(table(pd.DataFrame([self._settings()]))), *self._page()]

    def _everything(self) -> list[Bundle]:
        settings, *page = self._snapshot()
        return [self._widget._repr_mimebundle_() | settings, *page]

    def _ipython_display_(self) -> None:
        with self._drawing:
            self._shown = self._everything()
            self._handles = [display(part, raw=True, display_id=True) for part in self._shown]

    def _draw(self, everything: bool = False) -> None:
        with self._drawing:
            if not self._handles:
                return
            before, self._shown = self._shown, self._everything()
            for handle, old, new in zip(self._handles, before, self._shown, strict=True):
                is_widget = handle is self._handles[0]  # redrawing it would take the cursor away
                if everything or (old != new and not is_widget):
                    handle.update(new, raw=True)
