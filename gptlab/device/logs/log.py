"""`read_log`: a device's log as records and findings."""

import os
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from gptlab import cache, files, views
from gptlab.device.logs import crash_reports, frames, records
from gptlab.device.logs.crash_reports import REPORT, read_crash_text, read_ips
from gptlab.device.logs.diagnosis import Diagnosis, finding
from gptlab.device.logs.events import load_rules
from gptlab.device.logs.records import PROSE, LogLines, ParsedLog
from gptlab.errors import Findings, GptlabError, numbers_in
from gptlab.measurement.study import Study

LIMIT_MB = 256
SIGNS = records.PATTERNS["platforms"]
FILE_NAME = re.compile(r"(?i)\.(txt|log|ips|crash|(nd)?json|logcat|logarchive)$|^[~.]*/.*\.\w+$")
OS_VERSION = re.compile(r'(?:OS Version:|"os_version"|"train")\W++(?:(macOS|Mac OS)|i\w* ?OS)')
PRINTED_SHAPE = re.compile(r"gptlab-shape (\S{1,300}) \[((?:\d{1,12}+(?:, ?)?){0,16})\]")


class Log:
    """A log's `records`, stack `frames` and printed `shapes`, and its `findings` about `app`."""

    def __init__(self, text: str, known: Path | None, app: str | None = None) -> None:
        self.text = text = records.printable(text)
        self.known = known
        parsed = _parse(text)
        parsed.records = list(records.with_tombstones(parsed.records))
        self.format = parsed.format
        self.prose_lines = len(parsed.prose)
        self.platform = _platform(parsed, text)
        lines = LogLines(parsed, self.platform)
        diagnosis = Diagnosis(lines, load_rules(known), app)
        self.app = diagnosis.app
        self.processes = diagnosis.names
        self.limit_mb = next((end.limit_mb for end in diagnosis.own_ends if end.limit_mb), None)
        self.findings = Findings(diagnosis.findings())
        named = (each._replace(process=diagnosis.process_of(each)) for each in parsed.records)
        rows = [record[: len(records.COLUMNS)] for record in named]
        self.records = pd.DataFrame(rows, columns=records.COLUMNS, dtype="str")

        report = next((end.report for end in diagnosis.own_ends if end.report), None)
        self._frames = (report and report.frames) or list(_logged_frames(lines))
        self._exception_frames = report.exception_frames if report else []
        stack = [(f.number, f.address, f.symbol, f.is_private, f.binary) for f in self._frames]
        columns = ["frame", "address", "symbol", "private", "binary"]
        self.frames = pd.DataFrame(stack, columns=columns).astype({"private": bool})
        printed = PRINTED_SHAPE.findall(lines.text)
        shapes = [(name, tuple(numbers_in(sizes))) for name, sizes in printed]
        self.shapes = pd.DataFrame(shapes, columns=["name", "shape"])

        self._is_webkit = any(name in text for name in ("WebKit", "JavaScriptCore", "WTFReport"))
        in_records = sum(record.message.count("<private>") for record in parsed.records)
        if hidden := in_records or lines.text.count("<private>"):
            self.findings.append(finding("private-values", hidden, self._frames, self.platform))

    def __repr__(self) -> str:
        origin = ", ".join(filter(None, [self.format, self.platform]))
        text = f"{len(self.records):,} records ({origin})"
        if self.app:
            text += f"; the app is taken to be {self.app}"
        if self.prose_lines:
            text += f"; lines that are not records: {self.prose_lines:,}"
        return text

    def reveal(self, subsystem: str | None = None) -> frames.Reveal:
        """Return the settings that show `<private>` values in the next log."""
        hiding = self.records[self.records.message.str.contains("<private>", regex=False)]
        categories = hiding.category.dropna().unique()
        named = [category.partition(":")[0] for category in categories if "." in category]
        if subsystem:
            named = [records.printable(subsystem)]
        guess = "com.apple.WebKit" if self._is_webkit else "com.example.your-subsystem"
        atos = frames.atos(self._exception_frames + self._frames, self.app)
        return frames.reveal(named or [guess], atos)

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
        return views.logs.LogViewer(self, study)

    def _ipython_display_(self) -> None:
        views.display.show(views.logs.page(self))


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
    return Log(text, table, app and records.printable(app.strip()))


def _is_path(text: str) -> bool:
    """Tell a file's name from a log of one line, even if the file does not exist."""
    if not 0 < len(text) < 1024 or "\n" in text or ": " in text:
        return False
    is_name = " " not in text and re.search(r"[/\\]|\.[a-z0-9]{1,10}$", text)
    return bool(is_name or FILE_NAME.search(text)) or os.path.exists(os.path.expanduser(text))


def _parse(text: str) -> ParsedLog:
    """Reports may be pasted after one another or among a log's lines, so each is read apart."""
    if '"eventMessage"' in text:
        return ParsedLog("log show, JSON", list(crash_reports.read_log_show(text)))
    if '"logcatMessages"' in text:
        exported = crash_reports.read_android_studio(text)
        return ParsedLog("logcat, Android Studio", list(exported))
    parts = list(map(_parse_part, REPORT["start"].split(text)))
    main = max(parts, key=lambda part: (part.format != "messages", len(part.records)))
    whole = ParsedLog(main.format)
    for part in parts:
        if part.format == "messages" and main.format != "messages":
            whole.prose += [record.message for record in part.records]
        else:
            whole.records += part.records
            whole.prose += part.prose
    return whole


def _parse_part(text: str) -> ParsedLog:
    parsed = records.parse(text)
    is_alone = parsed.format == "messages"
    report = read_crash_text(text)
    if report and is_alone:
        reported = [report.record(record.message) for record in parsed.records]
    elif report := report or read_ips(text):
        reported = list(map(report.record, report.lines()))
    else:
        reported = [*crash_reports.read_jetsam(text), *crash_reports.read_exit_info(text)]
    if reported and is_alone:
        return ParsedLog(str(reported[0].category), reported)
    return ParsedLog(parsed.format, reported + parsed.records) if reported else parsed


def _platform(parsed: ParsedLog, text: str) -> str | None:
    """The messages outweigh the paths and prose around them."""
    if parsed.format.startswith(("logcat", "ApplicationExitInfo")):
        return "Android"
    if stated := OS_VERSION.search(text):
        return "macOS" if stated[1] else "iOS"
    logged = "\n".join(record.message for record in parsed.records)
    for evidence in (logged, text):
        counts = Counter({name: sum(map(evidence.count, signs)) for name, signs in SIGNS.items()})
        (platform, most), (_, runner_up) = counts.most_common(2)
        if most > runner_up:
            return platform
    return "iOS" if parsed.format in ("iOS syslog", "JetsamEvent") else None


def _logged_frames(lines: LogLines) -> Iterator[frames.StackFrame]:
    for line, record in zip(lines.texts, lines.records, strict=True):
        if record is not PROSE and (frame := frames.read_frame(line, record.process)):
            yield frame
