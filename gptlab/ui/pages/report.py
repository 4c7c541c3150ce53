"""One self-contained HTML file, from a notebook or from results in hand."""

import base64
import hashlib
import re
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any

import nbformat
import plotly.io
from nbconvert import HTMLExporter
from nbconvert.preprocessors import Preprocessor
from plotly.offline import get_plotlyjs
from turbohtml.clean import OnDisallowed, Policy, Sanitizer

from gptlab import files
from gptlab.errors import GptlabError
from gptlab.measurement import host
from gptlab.ui.display import SHARED, TEMPLATES, Bundle, block, render
from gptlab.ui.live import PAGE, latest_bundles
from gptlab.ui.still import CONFIG, PLOTLY, SVG, with_still

WIDGET = "application/vnd.jupyter.widget-view+json"
_POLICY = Policy(
    tags=Policy.relaxed().tags | {"details", "summary"},
    attributes={**Policy.relaxed().attributes, "*": frozenset(["class", "style", "title"])},
    on_disallowed_tag=OnDisallowed.STRIP,
    remove_with_content=frozenset(["script", "style"]),
)
# A page that travels alone cannot lead to the files that lay beside its notebook.
_LOCAL_LINK = re.compile(r"\[([^][]*)\]\([^():]*\.(?:ipynb|md)(?:#[^()]*)?\)")
# JupyterLab's own export is given the same settings.
EXPORTER = {
    "extra_template_basedirs": str(Path(__file__).parent.parent / "templates"),
    "template_name": "offline",
    "filters": {"clean_html": f"{__name__}.sanitize"},
}


def sanitize(markup: str) -> str:
    """This replaces nbconvert's sanitiser, which would escape every heading and paragraph."""
    return Sanitizer(_POLICY).sanitize(markup)


class Offline(Preprocessor):
    """Plots share one plotly.js, or are pictures. `templates/offline/conf.json` names this."""

    def preprocess(self, notebook: Any, resources: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        notebook.metadata.pop("widgets", None)
        is_sanitized = bool(resources.get("should_sanitize_html"))
        for cell in notebook.cells:
            if cell.cell_type == "markdown":
                cell.source = _LOCAL_LINK.sub(r"\1", cell.source)
            elif "outputs" in cell:
                cell.outputs = [each for output in cell.outputs for each in _unpacked(output)]
            for data in (output.get("data", {}) for output in cell.get("outputs", ())):
                if is_sanitized and "text/html" in data:
                    data["text/html"] = sanitize(data["text/html"])
                if PLOTLY in data:
                    data["text/html"] = _plot(with_still(data), is_sanitized)
        when = f"{datetime.now().astimezone():%Y-%m-%d %H:%M %Z}"
        resources["plotly_js"] = get_plotlyjs()
        resources["style"] = TEMPLATES.get_template("style.css").render()
        resources["provenance"] = f"Written {when} on {host.name()}. Versions: {host.versions()}."
        return notebook, resources


def _unpacked(output: Any) -> list[Any]:
    """Replace a widget with its static copy, if any, and a private output with its public one."""
    data = output.get("data", {})
    if PAGE in data:
        return [nbformat.v4.new_output("display_data", each) for each in latest_bundles(data[PAGE])]
    if SHARED in data:
        return [nbformat.v4.new_output("display_data", data[SHARED])]
    if data.pop(WIDGET, None) and "text/html" not in data:
        return []
    return [output]


def _plot(data: Bundle, is_sanitized: bool) -> str:
    """A plot as HTML, with a picture to fall back on: gptlab's SVG, or JupyterLab's PNG."""
    picture = None
    if SVG in data:
        picture = f"data:{SVG};base64,{base64.b64encode(data[SVG].encode()).decode()}"
    elif "image/png" in data:
        picture = f"data:image/png;base64,{data['image/png']}"
    if is_sanitized:
        return render("report.still", picture, data.get("text/plain", ""))
    config = CONFIG | {"responsive": True}  # Plotly writes into its config, so it gets a copy.
    markup = plotly.io.to_html(
        data[PLOTLY], config, include_plotlyjs=False, full_html=False, validate=False
    )
    return render("report.plot", markup, picture, data.get("text/plain", ""))


def write(title: str, bundles: Iterable[Bundle], path: files.AnyPath, overwrite: bool) -> Path:
    _require_replaceable(path, overwrite)
    shown = [block("common.title", title), *bundles]
    outputs = [nbformat.v4.new_output("display_data", bundle) for bundle in shown]
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(outputs=outputs)])
    return _export(notebook, title, path, exclude_input=True)


def rerun(source: Path, path: files.AnyPath, overwrite: bool = False) -> Path:
    """Run the notebook top to bottom in a new kernel, then export it. `source` is left as it is."""
    from nbclient import NotebookClient
    from nbclient.exceptions import CellExecutionError, DeadKernelError

    if files.absolute(path) == source:
        raise GptlabError("The report would replace the notebook: give -o a name ending in .html.")
    _require_replaceable(path, overwrite)
    text = files.read_text(source, limit_mb=256)
    try:
        notebook = nbformat.reads(text, as_version=4)
    except (ValueError, AttributeError, nbformat.ValidationError):
        raise GptlabError(f"{source} is not a Jupyter notebook: pass an .ipynb file.") from None
    client = NotebookClient(
        notebook, kernel_name="python3", store_widget_state=False, coalesce_streams=True
    )
    try:
        with tempfile.TemporaryDirectory(dir="/tmp") as private:  # A socket's path must be short.
            manager = client.create_kernel_manager()
            manager.transport = "ipc"
            manager.ip = f"{private}/kernel"
            client.execute(cwd=str(source.parent))
    except (CellExecutionError, DeadKernelError) as error:
        reason = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
        raise GptlabError(f"{source.name} did not run to its end. {reason}") from None
    _require_replaceable(path, overwrite)  # again, since the notebook may have run for long
    return _export(notebook, source.stem, path)


def _require_replaceable(path: files.AnyPath, overwrite: bool) -> None:
    path = files.absolute(path)
    if overwrite or files.is_empty(path):
        return
    with suppress(GptlabError):
        data = files.read_bytes(path, limit_mb=1024)
        if data == _sealed(data[: -len(_sealed(b""))]):
            return
    raise GptlabError(
        f"{path} exists already, and is not an unedited gptlab report: "
        "choose another name, or pass overwrite=True (--overwrite)."
    )


def _sealed(page: bytes) -> bytes:
    """A report ends with its own digest, which proves that nobody has edited it."""
    return page + f"<!-- gptlab {hashlib.sha256(page).hexdigest()} -->\n".encode()


def _export(notebook: Any, title: str, path: files.AnyPath, **options: bool) -> Path:
    exporter = HTMLExporter(
        **EXPORTER, exclude_input_prompt=True, exclude_output_prompt=True, **options
    )
    markup, _ = exporter.from_notebook_node(notebook, {"metadata": {"name": title}})
    path = files.absolute(path)
    with files.replacing(path) as draft:
        draft.write_bytes(_sealed(markup.encode(errors="replace")))
    return path
