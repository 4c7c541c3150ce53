"""What the explorer shows on demand, under its buttons."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import ipywidgets as widgets
from msgspec import structs

from gptlab.errors import GptlabError
from gptlab.fit.calls import call, literal
from gptlab.measurement.study import Study
from gptlab.ui.display import render
from gptlab.ui.explorer import exporting, own
from gptlab.ui.explorer.actions import Actions
from gptlab.ui.explorer.controls import box, button, reveal, text


class Panels:
    """Panels that each open from a toggle button. At most one is open."""

    def __init__(self, opened: Callable[[], None]) -> None:
        self.open: str | None = None
        self.toggles: list[widgets.ToggleButton] = []
        self.box = widgets.VBox()
        self._opened = opened

    def add(self, title: str, content: widgets.Widget) -> None:
        toggle = widgets.ToggleButton(description=title, icon="caret-down")
        panel = box("panel", [content], widgets.VBox)
        reveal(panel, False)
        toggle.observe(lambda _: self._switch(toggle, panel), "value")
        self.toggles.append(toggle)
        self.box.children += (panel,)

    def _switch(self, toggle: widgets.ToggleButton, panel: widgets.Box) -> None:
        reveal(panel, toggle.value)
        self.open = None
        if toggle.value:
            for other in self.toggles:
                other.value = other is toggle
            self.open = toggle.description
            self._opened()


def own_panel(actions: Actions) -> widgets.Box:
    path = text("Path", "Type it, and press Enter", unset="or a model's name on the hub")
    upload = widgets.FileUpload(multiple=True, layout={"width": "auto", "padding": "0 11px"})

    def add_path(*_: Any) -> None:
        if source := path.value.strip().strip("'\""):  # as a terminal quotes a dropped file
            actions.background.perform(partial(actions.add, source))

    def add_uploads(change: Any) -> None:
        if change.new:
            actions.background.perform(lambda: actions.add(own.store(change.new)))
            upload.value = ()  # so that the same file can be sent again

    path.on_msg(add_path)  # Enter is its only message
    upload.observe(add_uploads, "value")
    buttons = box("buttons", [button("Add", "Add what is at this path", add_path), upload])
    return widgets.VBox([widgets.HTML(render("explorer.own")), box("fields", [path, buttons])])


def export_panel(actions: Actions, to_html: Callable[[Path], object]) -> widgets.Box:
    name = text(
        "Name", "It is saved beside this notebook, and never over another file", unset="my_model"
    )
    code = widgets.HTML()
    form, background = actions.form, actions.background

    def destination(suffix: str) -> tuple[Path, str]:
        path = own.free_path(name.value.strip().removesuffix(".html") or name.placeholder, suffix)
        return path, os.path.relpath(path)

    def write_folder() -> None:
        if form.package:
            raise GptlabError("This package is your own: add it to your app as it is.")
        request, budget = form.request, form.budget
        evidence = Study(actions.evidence())
        folder, shown = destination("")

        def work() -> str:
            ready = structs.replace(request, model=actions.reread(request.language_model))
            warnings = exporting.write_folder(ready, folder, budget, evidence)
            code.value = render("explorer.exported", exporting.folder_code(ready, shown, budget))
            return f"Wrote the folder {shown} beside this notebook. See its README. {warnings}"

        background.start(work, stages=5)

    def write_report() -> None:
        path, shown = destination(".html")

        def work() -> str:
            to_html(path)
            code.value = render("explorer.exported", call("explorer.to_html", [literal(shown)], {}))
            return f"Wrote the report {shown} beside this notebook."

        background.start(work, stages=1)

    help = "The verified package, its tokenizer, and the code that calls it"
    folder = button("Folder for your app", help, partial(background.perform, write_folder))
    help = "The verdict and the runs, as one HTML file"
    report = button("Report", help, partial(background.perform, write_report))
    return widgets.VBox([box("fields", [name, box("buttons", [folder, report])]), code])
