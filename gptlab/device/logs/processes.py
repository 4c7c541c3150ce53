"""The processes in a log: each gets one name, and one of them is taken to be the app."""

import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from gptlab.device.logs.apple import JETSAM
from gptlab.device.logs.records import PID, Lines, Record

# By Unix's custom, a daemon's name ends in d.
SYSTEM = re.compile(
    r"(?:com\.apple|com\.android|com\.google\.(?:android|process)|android|vendor)\..*"
    r"|/(?:system|vendor|apex)/.*|(?!.*keyboard)[a-z_-]{2,40}d"
    r"|kernel|SpringBoard|WindowServer|loginwindow|Finder|Dock|InputUI|CommCenter|UserEventAgent"
    r"|ReportCrash|ReportMemoryException|ReportSystemMemory|(?:ANE|MTL)CompilerService"
    r"|system_server|system_process|surfaceflinger|zygote(?:64)?|crash_dump\d\d"
)
UNNAMED = re.compile(r"pid[ -]\d+|\?")  # as gptlab and Android Studio call such a process
# Words, in lower case, that show a process to be running a model.
RUNTIMES = ("coreml", "core ml", "espresso", "e5rt", "executorch", "pytorch", "gptlab")
MODEL_FILES = ("mlmodel", "mlpackage", r"\.(?:pt[el]|gguf|tflite|onnx)\b")

PACKAGE = r"(?P<name>[\w.:]{1,200})"
IN_BRACKETS = r"\((?P<name>[^)]{1,99})\)"
# Each key finds lines quickly, and its value reads a name and a pid from them. The best names
# come first: RunningBoard knows only a bundle id, and a signal's line cuts the name short.
NAMINGS = {
    "memorystatus: ": rf"pid {PID} \[(?P<name>[^\]]{{1,99}})\]",
    "Process: ": rf"Process: {PACKAGE}, PID: {PID}",
    "Start proc ": rf"Start proc {PID}:{PACKAGE}",
    "PROCESS ": rf"PROCESS (?:STARTED|ENDED) \({PID}\) for package {PACKAGE}",
    "has died": rf"Process {PACKAGE} \(pid {PID}\) has died",
    "Killing ": rf"Killing {PID}:{PACKAGE}/",
    r"' \(": rf"(?:Kill|Reclaim) '(?P<name>[^']{{1,200}})' \({PID}\)",
    "realUid=": rf" pid={PID} realUid=.{{0,200}}? process=(?P<name>\S{{1,200}})",
    "ANR in ": rf"ANR in {PACKAGE}",
    r"Process \d+ exited": rf"Process {PID} exited ",
    "Sending signal": rf"Sending signal\. PID: {PID}",
    "Killed process ": rf"Killed process {PID} {IN_BRACKETS}",
    "Fatal signal ": rf", pid {PID} {IN_BRACKETS}",
    "<(?<=[a-z]<)": (  # an extension's pid follows its host's, if it names one
        r"(?:app|application|xpcservice|daemon|osservice|anon)<(?:application\.)?"
        rf"(?P<name>[\w. -]{{1,200}}?)(?:\.\d++\.\d++)?[(>](?:(?:\S{{0,300}}>)?:{PID})?"
    ),
}


class Subject(NamedTuple):
    """The process that a line is about, as far as the line says."""

    name: str | None = None
    pid: str | None = None


def named_in(line: str) -> Subject:
    for pattern in NAMINGS.values():
        if found := re.search(pattern, line):
            return Subject(**found.groupdict())
    return Subject()


class Processes:
    """Gives each process one name, whether a line gives its pid, its bundle id or its name."""

    def __init__(self, lines: Lines, format: str, is_android: bool) -> None:
        self._lines = lines
        self._format = format
        self._is_android = is_android
        self.by_pid: dict[str, str] = {}
        self.by_spelling: dict[str, str] = {}
        self.writers = Counter([(record.process, record.pid) for record in lines.records])
        for name, pid in self.writers:
            if name and not is_unnamed(name):
                self.add(name, pid)
        for report in [record.report for record in lines.records if record.report]:
            if report.process and report.bundle_id:
                self.by_spelling[report.bundle_id.casefold()] = self.add(report.process)
        for sign in NAMINGS:
            for line in lines.search(sign):
                name, pid = named_in(line.text)
                if name:
                    self.add(name, pid)

    def add(self, name: str, pid: str | None = None) -> str:
        """The name that the process already has, or else this one."""
        known = self.by_spelling.get(name.casefold())
        same_pid = self.by_pid.get(pid or "")
        if not known and same_pid and same_pid.endswith(name):  # Android may keep 15 letters
            known = same_pid
        if not known and "." in name and not self._is_android:  # a bundle id
            known = same_pid or (None if is_system(name) else self.by_spelling.get(_short(name)))
        known = known or name
        self.by_spelling.setdefault(name.casefold(), known)
        if "." not in name:
            self.by_spelling.setdefault(_short(name), known)
        if pid:
            self.by_pid.setdefault(pid, known)
        return known

    def find(self, wanted: str) -> str | None:
        """The process that a user means by a name or a bundle id."""
        if known := self.by_spelling.get(wanted.casefold()):
            return known
        alike = [name for key, name in self.by_spelling.items() if _short(key) == _short(wanted)]
        return min(alike, key=is_system, default=None)

    def name_of(self, name: str | None, pid: str | None) -> str | None:
        """The one name of a process that a record gives as `name` and `pid`."""
        if name and not is_unnamed(name):
            return self.by_spelling[name.casefold()]
        return pid and self.by_pid.get(pid, f"pid {pid}")

    def writer(self, record: Record) -> str | None:
        return self.name_of(record.process, record.pid)

    def guess_app(self, dead: list[str]) -> str | None:
        """Prefer the process that runs a model, then one that died, then the busiest."""
        counts = Counter[str | None]()
        for (name, pid), count in self.writers.items():
            counts[self.name_of(name, pid)] += count
        with_model = self._running_models()
        died = set(dead)
        writers = [name for name in counts if name and (name in with_model or not is_unnamed(name))]
        if self._format == JETSAM:  # which lists every process, and none of them wrote it
            writers = []
        names = [name for name in [*dead, *writers] if not is_system(name)]
        if not names:  # an app can be named like a daemon
            names = [name for name in writers if name in with_model and name in died]
        apps = {name for name in self.by_spelling.values() if not is_system(name)}
        if not names and len(apps) == 1 and len(counts) == 1:  # an excerpt about one process
            names = list(apps)
        ranks = {n: (n in with_model, not is_unnamed(n), n in died, counts[n]) for n in names}
        return max(names, key=lambda name: ranks[name], default=None)

    def _running_models(self) -> set[str | None]:
        """The processes that mention a runtime or a model file. Ignore ids like org.pytorch."""
        lower = self._lines.text.encode("ascii", "replace").decode().lower()  # of the same length
        words = [rf"{word}(?<![a-z]\.{word})" for word in RUNTIMES]
        found = (self._lines.search(sign, within=lower) for sign in [*words, *MODEL_FILES])
        return {self.writer(line.record) for lines in found for line in lines}


@lru_cache(maxsize=1024)
def is_unnamed(name: str | None) -> bool:
    return UNNAMED.fullmatch(name or "") is not None


def is_system(name: str) -> bool:
    return SYSTEM.fullmatch(name[:200]) is not None


def _short(name: str) -> str:
    """Reduce both "My Notes" and "com.example.My-Notes" to "mynotes"."""
    return re.sub(r"[\W_]", "", name.rpartition(".")[2]).casefold()
