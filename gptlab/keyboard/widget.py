"""A box to type in, with a keyboard's suggestions under it."""

from pathlib import Path
from typing import Any

import anywidget
import traitlets

from gptlab.files import AnyPath
from gptlab.keyboard.suggest import Suggesting
from gptlab.models import Model
from gptlab.predict.loaded import Loaded, load
from gptlab.text.cursor import cursor_in


class TypingBox(anywidget.AnyWidget):
    """It takes `next_words`' options, except `count`. ipywidgets' Text hides its cursor."""

    _esm = Path(__file__).with_suffix(".js")

    before = traitlets.Unicode().tag(sync=True)  # the text up to the cursor
    answer = traitlets.Dict().tag(sync=True)

    def __init__(self, model: Model, package: "AnyPath | Loaded", **options: Any) -> None:
        self._model = model
        self._loaded = package if isinstance(package, Loaded) else load(package)
        self._suggesting = Suggesting.of(**options)
        super().__init__(answer=self._answer_to(""))

    @traitlets.observe("before")
    def _suggest(self, change: Any) -> None:
        self.answer = self._answer_to(change.new)

    def _answer_to(self, before: str) -> dict[str, Any]:
        """The words, and the text that each of them is to follow."""
        cursor = cursor_in(before)
        kept = before[: len(before) - len(cursor.typed)] + cursor.gap
        words = self._suggesting.next_words(self._model, self._loaded, before)
        return {"before": before, "kept": kept, "words": words}
