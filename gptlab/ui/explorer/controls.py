"""The explorer's kinds of control."""

import bisect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import anywidget
import ipywidgets as widgets
import traitlets

Action = Callable[[], object]

STEPS = sorted(size * 2**power for size in (1, 3) for power in range(24))  # 1, 2, 3, 4, 6, 8, 12…


class Clickable(anywidget.AnyWidget):
    """HTML in which each button names its action. It redraws far sooner than many widgets would."""

    _esm = Path(__file__).with_name("clickable.js")
    _css = Path(__file__).with_name("explorer.css")

    value = traitlets.Unicode().tag(sync=True)

    def __init__(self, perform: Callable[[Action], None]) -> None:
        super().__init__()
        self.actions: dict[str, Action] = {}
        self._perform = perform
        self.on_msg(lambda _, name, buffers: self.click(name))

    def show(self, markup: str, actions: dict[str, Action]) -> None:
        self.actions = actions
        self.value = markup

    def click(self, name: str) -> None:
        if action := self.actions.get(name):  # it may have gone while the click was on its way
            self._perform(action)


def menu(label: str, help: str, choices: dict[Any, str]) -> widgets.Dropdown:
    options = [(title, value) for value, title in choices.items()]
    return widgets.Dropdown(description=label, tooltip=help, options=options)


def number(label: str, help: str, value: int, most: int) -> widgets.BoundedIntText:
    """`value` is both its first value and the least that it takes."""
    return widgets.BoundedIntText(value, min=value, max=most, description=label, tooltip=help)


def text(label: str, help: str, value: str = "", unset: str = "") -> widgets.Text:
    return widgets.Text(value, description=label, tooltip=help, placeholder=unset)


def offer(field: widgets.Dropdown, choices: dict[Any, str], value: Any) -> None:
    """Give a menu other choices. If `value` is not among them, it takes the first."""
    field.options = [(title, each) for each, title in choices.items()]
    field.value = value if value in choices else next(iter(choices))


def with_slider(field: widgets.BoundedIntText) -> widgets.Box:
    """The slider moves in useful steps, and any other number can be typed."""
    slider = widgets.IntSlider(readout=False, tooltip=field.tooltip)

    def place_of(size: int) -> int:
        return bisect.bisect_left(STEPS, size)

    def size_at(place: int) -> int:
        return int(min(STEPS[place], field.max))

    for bound in ("max", "min"):
        traitlets.dlink((field, bound), (slider, bound), place_of)
    traitlets.link((field, "value"), (slider, "value"), (place_of, size_at))
    return box("sliding", [field, slider])


def button(label: str, help: str, action: Action) -> widgets.Button:
    made = widgets.Button(description=label, tooltip=help)
    made.on_click(lambda _: action())
    return made


def box(style: str, children: Sequence[widgets.Widget], kind: Any = widgets.HBox) -> widgets.Box:
    """`explorer.css` lays it out."""
    return kind(children).add_class(f"gptlab-{style}")


def reveal(widget: widgets.Widget, is_shown: object) -> None:
    widget.layout.display = None if is_shown else "none"
