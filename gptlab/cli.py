"""The command line."""

import json
import os
import shutil
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

from gptlab import files
from gptlab.errors import GptlabError, require_choice

JSON_FIELDS = ("verdict", "low_mb", "high_mb", "parts", "reason")


def main(arguments: Sequence[str] | None = None) -> int:
    """Return the exit status: 1 if a check fails, and 2 if the input is refused."""
    parser = make_parser()
    options, unknown = parser.parse_known_args(arguments)
    if unknown and options.run is not lab:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    options.jupyter_options = unknown
    try:
        return options.run(options) or 0
    except (GptlabError, OSError) as error:
        print(f"gptlab: {error}", file=sys.stderr)
        return 2


def make_parser() -> ArgumentParser:
    parser = ArgumentParser("gptlab", description="Ship small language models to phones.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(run: Callable[[Namespace], int | None]) -> ArgumentParser:
        added = commands.add_parser(run.__name__, help=run.__doc__, description=run.__doc__)
        added.set_defaults(run=run)
        return added

    add = command(lab).add_argument
    add("folder", nargs="?", default="gptlab-notebooks", help="default: %(default)s")
    add("--ip", default="127.0.0.1", help="the address to listen on")
    add("--port", help="default: the first free port from 8888")

    add = command(report).add_argument
    add("notebook", help="a path, or the name of one of gptlab's notebooks, such as 01_explorer")
    add("-o", "--output", help="the HTML file to write (default: the notebook's name)")
    add("--overwrite", action="store_true", help="replace that file, even if you have edited it")

    add = command(check).add_argument
    add("packages", nargs="+", metavar="PACKAGE", help="a converted model, or an exported folder")
    add(
        "--budget-mb",
        help=(
            "the app's memory limit, or a name such as keyboard (default: "
            "an exported folder's own). With no budget, there is no verdict to fail"
        ),
    )
    add("--app-mb", type=float, help="how much of the budget your own code takes")
    add("--compute-units", help="the processors that Core ML may use, such as CPU_ONLY")
    add("--readings", action="append", default=[], help="a table of measurements from a phone")
    add(
        "--accept",
        choices=["fits", "may fit"],
        default="fits",
        help="the worst verdict that passes",
    )
    add(
        "--fail-on",
        action="append",
        default=[],
        help="Core ML audit codes that also fail the check, with commas between them",
    )
    add("--json", action="store_true", help="print JSON instead of text")

    add = command(cache).add_argument
    add("--clear", action="store_true", help="delete every entry that is not in use")
    return parser


def lab(options: Namespace) -> None:
    """Copy the notebooks to a folder, and open them. Any other --name=value goes to JupyterLab."""
    from gptlab.ui.pages.report import EXPORTER

    root = files.absolute(options.folder)
    for notebook in files.NOTEBOOKS.glob("0*.ipynb"):
        if not os.path.lexists(root / notebook.name):
            with files.replacing(root / notebook.name) as draft:
                shutil.copyfile(notebook, draft)
    settings = {
        "ServerApp.ip": options.ip,
        "ServerApp.port": options.port,
        "ServerApp.root_dir": root,
        "ServerApp.allow_root": True,  # Containers seldom have another user.
        # An upload is one websocket message, and Tornado hangs up on one over 10 MB. This is well
        # above the readers' limits, so that a file that is too large gets a clear error.
        "ServerApp.tornado_settings": {"websocket_max_message_size": 1024 * files.MB},
        "LabApp.default_url": "/lab/tree/01_explorer.ipynb",
        # These settings stop JupyterLab from calling home.
        "LabApp.app_settings_dir": Path(__file__).parent / "ui" / "settings",
        "LabApp.extension_manager": "readonly",
        **{f"HTMLExporter.{name}": value for name, value in EXPORTER.items()},
    }
    # Jupyter refuses a setting that is given twice. This misses aliases such as --notebook-dir.
    given = {_setting(option) for option in options.jupyter_options}
    flags = [f"--{name}={value}" for name, value in settings.items() if value]
    flags = [flag for flag in flags if _setting(flag) not in given]
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *flags, *options.jupyter_options])


def _setting(flag: str) -> str:
    """Both --allow-root and --ServerApp.allow_root=True give allow_root."""
    return flag.partition("=")[0].rpartition(".")[2].lstrip("-").replace("-", "_")


def report(options: Namespace) -> None:
    """Run a notebook, and save it as one HTML file."""
    from gptlab.ui.pages.report import rerun

    notebook = options.notebook
    bundled = {path.stem: path for path in sorted(files.NOTEBOOKS.glob("0*.ipynb"))}
    named = [files.absolute(notebook), files.absolute(f"{notebook}.ipynb")]
    own = next((path for path in named if path.is_file()), None)
    source = own or bundled.get(notebook.removesuffix(".ipynb"))
    if not source:
        raise GptlabError(
            f"There is no notebook {notebook}. gptlab's own are {', '.join(bundled)}."
        )
    written = rerun(source, options.output or f"{source.stem}.html", options.overwrite)
    print(f"Wrote {written}")


def check(options: Namespace) -> int:
    """Say whether packages fit a memory budget. Exit with 1 if a verdict is worse than --accept."""
    import gptlab as gl
    from gptlab.fit.check import Unset
    from gptlab.formats.coreml.audit import neural_engine, rules

    fatal_codes = [code for listed in options.fail_on for code in listed.split(",")]
    for code in fatal_codes:
        require_choice("--fail-on", code, rules.ALL.codes)
    study = sum(map(gl.read_readings, options.readings), gl.Study())
    budget = Unset(has_usual=False) if options.budget_mb is None else options.budget_mb
    verdicts = [
        gl.check(package, budget, options.app_mb, study, compute_units=options.compute_units)
        for package in options.packages
    ]
    status = 0
    rows = []
    for name, found in zip(options.packages, verdicts, strict=True):
        fatal = [each for each in found.findings if each.code in fatal_codes]
        passes = found.verdict in (None, "fits", options.accept) and not fatal
        if not passes:
            status = 1
        if options.json:
            fields = {key: getattr(found, key) for key in JSON_FIELDS}
            rows.append({"package": name, **fields, "findings": list(map(asdict, found.findings))})
        elif passes and found.verdict:
            print(f"{name}: {found}")
        else:
            irrelevant = neural_engine.ALL.codes if found.is_on_cpu else []
            others = [each for each in found.findings if each.code not in irrelevant]
            print(name, found.reason, *(fatal or others), sep="\n", end="\n\n")
    if options.json:
        print(json.dumps(rows, indent=2))
    return status


def cache(options: Namespace) -> None:
    """List the converted packages that gptlab keeps."""
    from gptlab import cache

    if options.clear:
        cache.clear()
    entries = cache.entries()
    for folder, size in entries.items():
        names = sorted(item.name for item in folder.glob("[!.]*") if item.name != cache.RECEIPT)
        print(f"{files.megabytes(size):>12}  {folder.name[:8]}  {' '.join(names)}")
    used = files.megabytes(sum(entries.values()))
    print(
        f"The cache in {cache.root()} holds {used}, "
        f"of at most {files.megabytes(cache.cap_bytes())}."
    )
    if options.clear and entries:
        print("The entries above are in use, so they were kept.")
