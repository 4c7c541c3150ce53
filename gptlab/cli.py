"""The command line."""

import argparse
import os
import shutil
import sys
from collections.abc import Sequence

from gptlab import files
from gptlab.errors import GptlabError


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("gptlab", description="Ship GPT-2-style models to phones.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    command = commands.add_parser("lab", help="copy the notebooks to a folder and open them")
    command.add_argument("folder", nargs="?", default="gptlab-notebooks")
    command.epilog = "Any other --option=value goes to JupyterLab."
    command.set_defaults(run=lab)

    command = commands.add_parser("report", help="run a notebook and save it as one HTML file")
    command.add_argument("notebook", help="a path, or a bundled name such as 01_explorer")
    command.add_argument("-o", "--output", help="default: the notebook's name, with .html")
    command.set_defaults(run=report)

    parsed, unknown = parser.parse_known_args(arguments)
    options = vars(parsed)
    if parsed.run is lab:
        options["jupyter_options"] = unknown
    elif unknown:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    try:
        return int(options.pop("run")(**options) or 0)
    except (GptlabError, OSError) as error:
        print(f"gptlab: {error}", file=sys.stderr)
        return 2


def lab(folder: str, jupyter_options: list[str]) -> None:
    from gptlab.ui.report import EXPORTER

    root = files.absolute(folder)
    for notebook in files.NOTEBOOKS.glob("0*.ipynb"):
        if not os.path.lexists(root / notebook.name):
            with files.replacing(root / notebook.name) as draft:
                shutil.copyfile(notebook, draft)
    settings = {
        "ServerApp.ip": "127.0.0.1",
        "ServerApp.root_dir": root,
        "ServerApp.allow_root": True,  # containers seldom have another user
        "LabApp.default_url": "/lab/tree/01_explorer.ipynb",
        "LabApp.check_for_updates_class": "jupyterlab.NeverCheckForUpdate",
        "LabApp.news_url": None,
        "LabApp.extension_manager": "readonly",
        **{f"HTMLExporter.{name}": value for name, value in EXPORTER.items()},
    }
    flags = [f"--{name}={value}" for name, value in settings.items()]
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *flags, *jupyter_options])


def report(notebook: str, output: str | None) -> None:
    from gptlab.ui.report import rerun

    bundled = {path.stem: path for path in sorted(files.NOTEBOOKS.glob("0*.ipynb"))}
    named = [files.absolute(notebook), files.absolute(f"{notebook}.ipynb")]
    source = next((path for path in named if path.is_file()), None)
    if not (source := source or bundled.get(notebook.removesuffix(".ipynb"))):
        raise GptlabError(f"There is no notebook {notebook}. Bundled: {', '.join(bundled)}.")
    print(f"Wrote {rerun(source, output or f'{source.stem}.html')}")
