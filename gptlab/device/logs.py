"""`read_log`: a device's log as records and findings."""

import os
import re
from pathlib import Path
from typing import Any

import pandas as pd

from gptlab import files
from gptlab.device import diagnosis, private, records, sheets
from gptlab.errors import Findings, GptlabError, numbers_in
from gptlab.study.study import Study

LIMIT_MB = 256
SUFFIXES = (".txt", ".log", ".ips", ".json", ".ndjson", ".logcat")
SIGNS = {
    "iOS": (
        *("UIApplicationMain", "GSEventRunModal", "UIKit"),
        *("SpringBoard", "iPhone OS", "/var/containers/"),
    ),
    "macOS": ("NSApplicationMain", "AppKit", "WindowServer", "/Contents/MacOS/", "loginwindow"),
}
PRINTED_SHAPE = re.compile(r"gptlab-shape (\S+) \[((?:\d{1,12}(?:, ?)?){0,16})\]")


class Log:
    """`records`, `findings`, stack `frames`, printed `shapes`, and a memory kill's `limit_mb`."""

    def __init__(self, text: str, known: Path | None) -> None:
        parsed = records.parse(text)
        self.format, self.prose_lines = parsed.format, len(parsed.prose)
        self.records = pd.DataFrame(parsed.rows, columns=records.COLUMNS, dtype="str")
        logged = "\n".join(str(row[-1]) for row in parsed.rows)
        everything = "\n".join([logged, *parsed.prose])

        frames = [(int(n), at, symbol.strip()) for n, at, symbol in records.FRAME.findall(logged)]
        self.frames = pd.DataFrame(frames, columns=["frame", "address", "symbol"])
        self.frames["private"] = self.frames.symbol.astype("str").str.startswith("<private>")
        printed = PRINTED_SHAPE.findall(everything)
        shapes = [(name, tuple(numbers_in(sizes))) for name, sizes in printed]
        self.shapes = pd.DataFrame(shapes, columns=["name", "shape"])

        self.platform = self._platform(logged, text)
        self._is_webkit = any(name in text for name in ("WebKit", "JavaScriptCore", "WTFReport"))
        kills = diagnosis.kills(everything, parsed.killed)
        self.limit_mb: float | None = next((k["limit"] for k in kills if "limit" in k), None)
        self.findings = Findings(diagnosis.kill_findings(kills))
        self.findings += diagnosis.known_findings(everything, known)
        if hidden := logged.count("<private>") or everything.count("<private>"):
            counts = (hidden, len(self.frames), int(self.frames.private.sum()))
            self.findings.append(private.finding(*counts, self.platform, self._is_webkit))

    def _platform(self, logged: str, text: str) -> str | None:
        """The messages decide, before the paths and prose around them."""
        if self.format.startswith("logcat"):
            return "Android"
        for evidence in (logged, text):
            counts = {name: sum(map(evidence.count, signs)) for name, signs in SIGNS.items()}
            if len(set(counts.values())) > 1:
                return max(counts, key=lambda name: counts[name])
        return "iOS" if self.format in ("iOS syslog", "JetsamEvent") else None

    def __repr__(self) -> str:
        origin = ", ".join(filter(None, [self.format, self.platform]))
        prose = f"; lines of prose around them: {self.prose_lines:,}" if self.prose_lines else ""
        return f"{len(self.records):,} records ({origin}){prose}"

    def reveal(self, subsystem: str | None = None) -> private.Reveal:
        """What shows `<private>` values next time, for `subsystem` or those that hid some here."""
        hiding = self.records[self.records.message.str.contains("<private>", regex=False)]
        named = [
            name.partition(":")[0] for name in hiding.category.dropna().unique() if "." in name
        ]
        guess = "com.apple.WebKit" if self._is_webkit else "com.example.your-subsystem"
        app = next(iter(hiding.process.mode()), "App")
        addresses = self.frames.address[self.frames.private].unique().tolist()
        return private.reveal([subsystem] if subsystem else named or [guess], app, addresses)

    def to_csv(self, path: files.AnyPath) -> Path:
        """The records, safe to open in a spreadsheet."""
        cells = self.records.map(sheets.inert, na_action="ignore")
        with files.replacing(path := files.absolute(path)) as draft:
            cells.to_csv(draft, index=False, encoding="utf-8-sig")
        return path

    def viewer(self, study: Study | None = None) -> Any:
        """A widget to filter this log, or to upload or paste another, or readings for `study`."""
        from gptlab.ui.logs import Viewer

        return Viewer(self, study)

    def _ipython_display_(self) -> None:
        from gptlab.ui import logs

        logs.show(self)


def read_log(source: files.AnyPath | bytes, *, known: files.AnyPath | None = None) -> Log:
    """A file or pasted text. `known` is a table of your own, like `data/known_messages.csv`."""
    if isinstance(source, str | bytes) and len(source) > LIMIT_MB * files.MB:
        raise GptlabError(f"The log is over the limit of {LIMIT_MB} MB: filter it first.")
    if isinstance(source, str) and not _is_path(source):
        text = files.decode(source.encode(errors="replace"), "The log")
    elif isinstance(source, bytes):
        text = files.decode(source, "The log")
    else:
        text = files.read_text(files.or_bundled(source), LIMIT_MB)
    if not text.strip():
        raise GptlabError("The log is empty: paste its text, or name a file that has some.")
    return Log(text, None if known is None else files.absolute(known))


def _is_path(text: str) -> bool:
    is_short = 0 < len(text) < 1024 and "\n" not in text and ": " not in text
    return is_short and (
        text.lower().endswith(SUFFIXES) or os.path.exists(os.path.expanduser(text))
    )
