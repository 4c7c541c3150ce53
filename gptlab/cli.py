"""The command line."""

import argparse
import json
import os
import shutil
import sys
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from gptlab import files
from gptlab.errors import GptlabError, require_choice

JSON_FIELDS = ("verdict", "low_mb", "high_mb", "parts", "reason")
NEURAL = ("ane-", "block-scales", "channel-scales")  # findings that do not matter on the CPU


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("gptlab", description="Ship small language models to phones.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    table = files.read_table("commands.toml")
    for run in (lab, report, check, cache):
        described = table[run.__name__]
        command = commands.add_parser(run.__name__, **described.pop("about"))
        command.register("type", "number", float)
        command.set_defaults(run=run)
        for names, settings in described.items():
            command.add_argument(*names.split(), **settings)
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


def lab(folder: str, ip: str, port: str | None, jupyter_options: list[str]) -> None:
    from gptlab.ui.pages.report import EXPORTER

    root = files.absolute(folder)
    for notebook in files.NOTEBOOKS.glob("0*.ipynb"):
        if not os.path.lexists(root / notebook.name):
            with files.replacing(root / notebook.name) as draft:
                shutil.copyfile(notebook, draft)
    settings = {
        "ServerApp.ip": ip,
        "ServerApp.port": port,
        "ServerApp.root_dir": root,
        "ServerApp.allow_root": True,  # Containers seldom have another user.
        # An upload is one websocket message, and Tornado hangs up on one over 10 MB. This is well
        # above the readers' limits, so that they can refuse a file in words.
        "ServerApp.tornado_settings": {"websocket_max_message_size": 1024 * files.MB},
        "LabApp.default_url": "/lab/tree/01_explorer.ipynb",
        # These settings stop JupyterLab from calling home.
        "LabApp.app_settings_dir": Path(__file__).parent / "ui" / "settings",
        "LabApp.extension_manager": "readonly",
        **{f"HTMLExporter.{name}": value for name, value in EXPORTER.items()},
    }
    # Jupyter refuses a setting that is given twice, under any of its names.
    given = {_setting(option) for option in jupyter_options}
    flags = [f"--{name}={value}" for name, value in settings.items() if value]
    flags = [flag for flag in flags if _setting(flag) not in given]
    os.execv(sys.executable, [sys.executable, "-m", "jupyterlab", *flags, *jupyter_options])


def _setting(flag: str) -> str:
    """Both --allow-root and --ServerApp.allow_root=True give allow_root."""
    return flag.partition("=")[0].rpartition(".")[2].lstrip("-").replace("-", "_")


def report(notebook: str, output: str | None, overwrite: bool) -> None:
    from gptlab.ui.pages.report import rerun

    bundled = {path.stem: path for path in sorted(files.NOTEBOOKS.glob("0*.ipynb"))}
    named = [files.absolute(notebook), files.absolute(f"{notebook}.ipynb")]
    own = next((path for path in named if path.is_file()), None)
    source = own or bundled.get(notebook.removesuffix(".ipynb"))
    if not source:
        raise GptlabError(f"There is no notebook {notebook}. Bundled: {', '.join(bundled)}.")
    print(f"Wrote {rerun(source, output or f'{source.stem}.html', overwrite)}")


def check(
    packages: list[str],
    readings: list[str],
    accept: str,
    fail_on: list[str],
    as_json: bool,
    budget_mb: str | None,
    **app: Any,
) -> bool:
    """Return whether a package's verdict is not accepted, or it has one of the named findings."""
    from gptlab import Study, check, read_readings
    from gptlab.fit.check import Unset
    from gptlab.formats.coreml.audit import CODES

    codes = [code for listed in fail_on for code in listed.split(",")]
    for code in codes:
        require_choice("--fail-on", code, CODES)
    study = sum(map(read_readings, readings), Study())
    budget = Unset(has_usual=False) if budget_mb is None else budget_mb
    verdicts = [check(package, budget, study=study, **app) for package in packages]
    rows = []
    has_failed = False
    for name, found in zip(packages, verdicts, strict=True):
        named = [finding for finding in found.findings if finding.code in codes]
        passes = found.verdict in (None, "fits", accept) and not named
        has_failed |= not passes
        fields = {key: getattr(found, key) for key in JSON_FIELDS}
        rows.append({"package": name, **fields, "findings": list(map(asdict, found.findings))})
        if as_json:
            continue
        if passes and found.verdict:
            print(f"{name}: {found}")
        else:
            is_on_cpu = found.compute_units == "CPU_ONLY"
            others = [f for f in found.findings if not (is_on_cpu and f.code.startswith(NEURAL))]
            print(f"{name}\n{found.reason}", *(named or others), sep="\n", end="\n\n")
    if as_json:
        print(json.dumps(rows, indent=2))
    return has_failed


def cache(clear: bool) -> None:
    from gptlab import cache

    if clear:
        cache.clear()
    entries = cache.entries()
    for folder, size in entries.items():
        names = sorted(item.name for item in folder.glob("[!.]*") if item.name != cache.RECEIPT)
        print(f"{files.megabytes(size):>12}  {folder.name[:8]}  {' '.join(names)}")
    used = files.megabytes(sum(entries.values()))
    cap = files.megabytes(cache.cap_bytes())
    which = "entries still in use" if clear else "entries"
    print(f"{len(entries)} {which} take {used} of {cap} in {cache.root()}")
