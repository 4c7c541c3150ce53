"""`read_log`: a device's log as records and findings."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from gptlab import cache, files
from gptlab.device.logs import formats, frames, words
from gptlab.device.logs.diagnosis import Diagnosis
from gptlab.device.logs.known import load_rules
from gptlab.device.logs.processes import Processes, is_unnamed
from gptlab.device.logs.records import PROSE, Lines, Record, printable
from gptlab.device.logs.reveal import Reveal, reveal
from gptlab.errors import Findings, GptlabError, numbers_in
from gptlab.measurement.study import Study

LIMIT_MB = 256
FILE_NAME = re.compile(r"(?i)\.(txt|log|ips|crash|(nd)?json|logcat|logarchive)$|^[~.]*/.*\.\w+$")
PRINTED_SHAPE = re.compile(r"gptlab-shape (\S{1,300}) \[((?:\d{1,12}+(?:, ?)?){0,16})\]")


class Log:
    """A log's `records`, stack `frames` and printed `shapes`, and its `findings` about `app`."""

    def __init__(self, text: str, known: Path | None, app: str | None = None) -> None:
        self.text = text = printable(text)
        self.known = known
        parsed = formats.parse(text)
        self.format = parsed.format
        self.prose_lines = len(parsed.prose)
        self.platform = formats.platform_of(parsed, text)
        lines = Lines(parsed)
        processes = Processes(lines, self.format, is_android=self.platform == "Android")
        diagnosis = Diagnosis(lines, processes, load_rules(known), app)
        self.app = diagnosis.app
        self.processes = diagnosis.names
        kills = filter(None, (end.kill for end in diagnosis.own_ends))
        self.limit_mb = next((float(kill.limit_mb) for kill in kills if kill.limit_mb), None)
        self.findings = Findings(diagnosis.findings(self.platform))
        self.records = _table(parsed.records, processes, self.app)

        report = next((end.report for end in diagnosis.own_ends if end.report), None)
        self._frames = (report and report.frames) or _logged_frames(lines)
        self._exception_frames = report.exception_frames if report else []
        stack = [(f.number, f.address, f.symbol, f.is_private, f.binary) for f in self._frames]
        columns = ["frame", "address", "symbol", "private", "binary"]
        self.frames = pd.DataFrame(stack, columns=columns).astype({"private": bool})
        printed = PRINTED_SHAPE.findall(lines.text)
        shapes = [(name, tuple(numbers_in(sizes))) for name, sizes in printed]
        self.shapes = pd.DataFrame(shapes, columns=["name", "shape"])

        in_records = sum([record.message.count("<private>") for record in parsed.records])
        hidden = in_records or lines.text.count("<private>")
        if hidden and self.platform != "Android":
            self.findings.append(words.private_values(hidden, self._frames, self.platform))

    def __repr__(self) -> str:
        origin = ", ".join(filter(None, [self.format, self.platform]))
        text = f"{len(self.records):,} records ({origin})"
        if self.app:
            text += f"; the app is taken to be {self.app}"
        if self.prose_lines:
            text += f"; lines that are not records: {self.prose_lines:,}"
        return text

    def reveal(self, subsystem: str | None = None) -> Reveal:
        """The steps that show `<private>` values in the next log, and name this one's frames."""
        hiding = self.records[self.records.message.str.contains("<private>", regex=False)]
        categories = hiding.category.dropna().unique()
        named = [category.partition(":")[0] for category in categories if "." in category]
        if subsystem:
            named = [printable(subsystem)]
        is_webkit = any(name in self.text for name in ("WebKit", "JavaScriptCore", "WTFReport"))
        guess = "com.apple.WebKit" if is_webkit else "com.example.your-subsystem"
        atos = frames.atos(self._exception_frames + self._frames, self.app)
        return reveal(named or [guess], atos, self.platform)

    def to_csv(self, path: files.AnyPath, *, overwrite: bool = False) -> Path:
        """Write the records to a file that is safe to open in a spreadsheet."""
        cells = self.records.map(files.escape_formula, na_action="ignore")
        path = files.absolute(path)
        with files.replacing(path, overwrite=overwrite or cache.is_as_written(path)) as draft:
            cells.to_csv(draft, index=False, encoding="utf-8-sig")
        cache.note_written(path)
        return path

    def viewer(self, study: Study | None = None) -> Any:
        """Return a widget that filters this log, and takes other logs or readings for `study`."""
        from gptlab.ui.pages.logs import LogViewer

        return LogViewer(self, study)

    def _ipython_display_(self) -> None:
        from gptlab.ui.pages.logs import show_log

        show_log(self)


def read_log(
    source: files.AnyPath | bytes, *, app: str | None = None, known: files.AnyPath | None = None
) -> Log:
    """Read a log from a file, or from pasted text.

    `app` is the name or bundle id of the process to diagnose. It is guessed if it is not given.
    `known` is your own table of messages, like `data/known_messages.csv`.
    """
    if app is not None and not (isinstance(app, str) and app.strip()):
        raise GptlabError(f"app must be a process's name or bundle id, not {app!r}.")
    if isinstance(source, str | bytes) and len(source) > LIMIT_MB * files.MB:
        raise GptlabError(f"The log is over the limit of {LIMIT_MB} MB: filter it first.")
    if isinstance(source, str) and not _is_path(source):
        text = source
    elif isinstance(source, bytes):
        text = files.decode(source, "The log")
    else:
        text = files.read_text(files.or_bundled(source), LIMIT_MB)
    if not text.strip():
        raise GptlabError("The log is empty: paste its text, or name a file that has some.")
    table = None if known is None else files.absolute(known)
    return Log(text, table, app and printable(app.strip()))


def _is_path(text: str) -> bool:
    """Tell a file's name from a log of one line, even if the file does not exist."""
    if not 0 < len(text) < 1024 or "\n" in text or ": " in text:
        return False
    is_name = " " not in text and re.search(r"[/\\]|\.[a-z0-9]{1,10}$", text)
    return bool(is_name or FILE_NAME.search(text)) or os.path.exists(os.path.expanduser(text))


def _table(records: list[Record], processes: Processes, app: str | None) -> pd.DataFrame:
    """A plain logcat gives only a pid and a tag. The tag stands in if nothing names the pid."""
    names = {}
    for process, pid in processes.writers:
        name = processes.name_of(process, pid)
        names[process, pid] = name if name == app or not is_unnamed(name) else process
    columns = {
        "time": [record.time for record in records],
        "level": [record.level for record in records],
        "process": [names[record.process, record.pid] or record.category for record in records],
        "category": [record.category for record in records],
        "message": [record.message.rstrip() for record in records],
    }
    return pd.DataFrame(columns, dtype="str")


def _logged_frames(lines: Lines) -> list[frames.StackFrame]:
    logged = [line for line in lines.search("0x") if line.record.level != PROSE]
    found = (frames.read_frame(line.text, line.record.process) for line in logged)
    return list(filter(None, found))
