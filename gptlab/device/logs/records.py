"""A log's records, and the processes that wrote them. `patterns.toml` has each line's format."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import Any, NamedTuple

import pandas as pd

from gptlab.files import read_table

PATTERNS = read_table("device/logs/patterns.toml")
LEVELS = {other: level for level, others in PATTERNS["levels"].items() for other in others}
COLUMNS = ("time", "level", "process", "category", "message")
REPORTS = ("crash report", "JetsamEvent", "ApplicationExitInfo")  # formats, and their categories
DAY = 86400  # seconds
QUOTED = 500  # characters on either side of a match

_PIECES = PATTERNS["pieces"]
_LAYOUTS = [
    (name, re.compile(re.sub(r"(?<!\?P)<\w+>", lambda piece: _PIECES[piece[0]], pattern)))
    for name, pattern in PATTERNS["layouts"]
]
_TEXT = {name: re.compile(pattern) for name, pattern in PATTERNS["text"].items()}
_COLOUR = re.compile(r"\x1b\[[0-9;]*+m")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
NAMINGS = PATTERNS["namings"]


class LogRecord(NamedTuple):
    time: str | None = None
    level: str | None = None
    process: str | None = None  # the tag, where logcat names no process
    category: str | None = None
    message: str = ""
    pid: str | None = None
    report: Any = None  # the CrashReport that the record is a part of


def make_record(message: str = "", **fields: str | None) -> LogRecord:
    """Build a record with the usual name for its level, and None for what is blank."""
    level = (fields.get("level") or "").lower()
    fields["level"] = LEVELS.get(level, level)
    fields["process"] = fields.get("process") or fields.get("category")
    return LogRecord(message=message, **{name: value or None for name, value in fields.items()})


@dataclass
class ParsedLog:
    format: str
    records: list[LogRecord] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)


PROSE = LogRecord(level="prose")  # stands in for the record of a line that belongs to none


class LogLines:
    """All messages as one text, in which a match leads back to its line and its record."""

    def __init__(self, parsed: ParsedLog, platform: str | None) -> None:
        self.format = parsed.format
        self.platform = platform
        self.texts: list[str] = []
        self.records: list[LogRecord] = []  # one for each line
        for record in parsed.records:
            for line in record.message.split("\n"):
                self.texts.append(line)
                self.records.append(record)
        self.texts += parsed.prose
        self.records += [PROSE] * len(parsed.prose)
        self.text = "\n".join(self.texts)
        self._starts = list(accumulate((len(line) + 1 for line in self.texts), initial=0))

    @cached_property
    def seconds(self) -> list[float]:
        """The time of each line. A line that has none takes its neighbour's."""
        times = pd.Series([record.time for record in self.records], dtype="str")
        return list(seconds(times).ffill().bfill().fillna(0))

    def search(self, pattern: str) -> Iterable[tuple[int, re.Match[str]]]:
        """Return the number of each line that matches, with its first match."""
        matches: dict[int, re.Match[str]] = {}
        for found in re.finditer(pattern, self.text) if self.texts else ():
            matches.setdefault(bisect_right(self._starts, found.start()) - 1, found)
        return matches.items()

    def around(self, number: int, found: re.Match[str]) -> str:
        """Return the line of a match, or only the part near the match if the line is long."""
        column = found.start() - self._starts[number]
        return self.texts[number][max(0, column - QUOTED) : column + QUOTED]


def seconds(times: pd.Series) -> pd.Series:
    """Return each time in seconds. One that has no date or year takes that of its neighbours."""
    parts = times.str.extract(_TEXT["time"])
    years = parts.year.ffill().bfill().fillna("2000")
    dates = years + " " + parts.day.ffill().bfill().fillna("01-01")
    midnights = pd.to_datetime(dates, format="mixed", errors="coerce").dt.as_unit("s")
    clock = pd.to_timedelta(parts.clock.str.replace(",", "."), errors="coerce").dt.total_seconds()
    total = (midnights - midnights.min()).dt.total_seconds() + clock
    for missing, period in ((parts.day, DAY), (parts.year, 366 * DAY)):
        has_wrapped = missing.isna() & (total.ffill().diff() < -period / 2)
        total += period * has_wrapped.cumsum()  # The log passed midnight, or New Year.
    return total


def quoted(text: str) -> str:
    text = " ".join(text.split())
    return f"“{text}”" if len(text) <= 2 * QUOTED else f"“{text[: 2 * QUOTED]}…”"


def printable(text: str) -> str:
    """Replace the control characters and lone surrogates that a plist or UTF-8 cannot hold."""
    text = _COLOUR.sub("", text)
    text = re.sub("\r\n?", "\n", text).replace("\xa0", " ").replace("\ufeff", "")
    return _UNPRINTABLE.sub("\ufffd", text)


def parse(text: str) -> ParsedLog:
    """A line with no prefix continues the record before it, unless it reads as someone's remark."""
    usual = _LAYOUTS[0]  # the layout of the last record, which the next is likely to share
    votes = Counter[str]()
    above: list[str] = []
    # Each entry holds a record's prefix, its message's lines, and the loose lines that follow.
    entries: list[tuple[LogRecord, list[str], list[str]]] = []
    for line in _split(text):
        bare = line.lstrip("> \t")
        loose = entries[-1][2] if entries else above
        for layout in [usual, *_LAYOUTS]:
            if found := layout[1].match(bare):
                break
        else:
            if not _TEXT["banner"].match(bare):
                loose.append(line)
            elif bare.startswith("```"):
                loose.append("")
            continue
        usual = layout
        votes[layout[0]] += 1
        prefix = make_record(**found.groupdict())
        rest = bare[found.end() :]
        if entries and prefix == entries[-1][0] and rest[:1].isspace():
            entries[-1][1].append(rest)  # logcat repeats the prefix on each line of a message
        else:
            entries.append((prefix, [rest], []))
    if not entries:
        messages = filter(str.strip, re.split(r"\n(?![ \t]++\S)", "\n".join(above)))
        return ParsedLog("messages", [LogRecord(message=message.rstrip()) for message in messages])
    parsed = ParsedLog(votes.most_common(1)[0][0], prose=list(filter(str.strip, above)))
    for prefix, message, loose in entries:
        end = _start_of_prose(loose, is_last=loose is entries[-1][2])
        parsed.records.append(prefix._replace(message="\n".join(message + loose[:end]).rstrip()))
        parsed.prose += filter(str.strip, loose[end:])
    return parsed


def with_tombstones(records: Iterable[LogRecord]) -> Iterator[LogRecord]:
    """Android's crash dumper writes a tombstone on behalf of the process that crashed."""
    crashed = None
    for record in records:
        if record.category in ("DEBUG", None):
            crashed = _TEXT["tombstone"].search(record.message) or crashed
            if crashed:
                record = record._replace(process=crashed["name"], pid=crashed["pid"])
        yield record


def _start_of_prose(loose: list[str], is_last: bool) -> int:
    for index, line in enumerate(loose):
        after_gap = index > 0 and not loose[index - 1].strip()
        is_remark = (is_last or after_gap) and _TEXT["remark"].match(line)
        if is_remark or (is_last and after_gap and line[:1].strip()):
            return index
    return len(loose)


def _split(text: str) -> Iterator[str]:
    """Yield the lines, and separate those of a Console.app log that a web page ran together."""
    for line in text.split("\n"):
        *pieces, last = _TEXT["run-together"].split(line)
        yield from pieces
        if pieces and (found := _TEXT["frame-then-prose"].search(last[:2000])):
            yield from (last[: found.end(1)], "", last[found.start(2) :])
        else:
            yield last


def named_in(line: str) -> tuple[str | None, str | None]:
    """Return the name and pid of the process that a line is about, as far as it gives them."""
    for pattern in NAMINGS.values():
        if found := re.search(pattern, line):
            groups = found.groupdict()
            return groups.get("name"), groups.get("pid") or groups.get("own_pid")
    return None, None


class Processes:
    """Gives each process one name, whether a line gives its pid, its bundle id or its name."""

    def __init__(self, lines: LogLines) -> None:
        self._lines = lines
        self._is_logcat = lines.platform == "Android"
        self.by_pid: dict[str, str] = {}
        self.by_spelling: dict[str, str] = {}
        for record in lines.records:
            if name := self._own_name(record):
                name = self.add(name, record.pid)
                if record.report and record.report.bundle_id:
                    self.by_spelling[record.report.bundle_id.casefold()] = name
        for literal in NAMINGS:
            for number, found in lines.search(literal):
                name, pid = named_in(lines.around(number, found))
                if name:
                    self.add(name, pid)

    def add(self, name: str, pid: str | None = None) -> str:
        """Return the name that the process already has, or else give it this one."""
        known = self.by_spelling.get(name.casefold())
        if not known and "." in name:  # a bundle id, or a package's name cut short
            known = self.by_pid.get(pid or "")
            if self._is_logcat and known and not known.endswith(name):
                known = None  # Android has given this pid to another package.
            if not self._is_logcat and not is_system(name):
                known = known or self.by_spelling.get(_short(name))
        known = known or name
        self.by_spelling.setdefault(name.casefold(), known)
        if "." not in name:
            self.by_spelling.setdefault(_short(name), known)
        if pid:
            self.by_pid.setdefault(pid, known)
        return known

    def find(self, wanted: str) -> str | None:
        """Return the process that a user means by a name or a bundle id."""
        if known := self.by_spelling.get(wanted.casefold()):
            return known
        alike = [name for key, name in self.by_spelling.items() if _short(key) == _short(wanted)]
        return min(alike, key=is_system, default=None)

    def writer(self, record: LogRecord) -> str | None:
        if name := self._own_name(record):
            return self.by_spelling[name.casefold()]
        return self.of_pid(record.pid)

    def of_pid(self, pid: str | None) -> str | None:
        return pid and self.by_pid.get(pid, f"pid {pid}")

    def guess_app(self, dead: list[str]) -> str | None:
        """Prefer the process that runs a model, then one that died, then the busiest."""
        lines = self._lines
        counts = Counter(map(self.writer, lines.records))
        mentions = lines.search(PATTERNS["runtimes"])
        with_model = {self.writer(lines.records[number]) for number, _ in mentions}
        died = set(dead)
        # A JetsamEvent lists every process, and none of them wrote its record.
        writers = [] if lines.format == "JetsamEvent" else [name for name in counts if name]
        writers = [name for name in writers if name in with_model or not is_unnamed(name)]
        names = [name for name in [*dead, *writers] if not is_system(name)]
        if not names:  # an app can be named like a daemon
            names = [name for name in writers if name in with_model and name in died]
        apps = {name for name in self.by_spelling.values() if not is_system(name)}
        if not names and len(apps) == 1 and len(counts) == 1:  # an excerpt about one process
            names = list(apps)
        ranks = {n: (n in with_model, not is_unnamed(n), n in died, counts[n]) for n in names}
        return max(names, key=lambda name: ranks[name], default=None)

    def _own_name(self, record: LogRecord) -> str | None:
        is_only_tag = self._is_logcat and record.process == record.category
        return None if is_only_tag or is_unnamed(record.process) else record.process


@lru_cache(maxsize=1024)  # It is asked about every record.
def is_unnamed(name: str | None) -> bool:
    return _TEXT["unnamed"].fullmatch(name or "") is not None


def is_system(name: str) -> bool:
    return _TEXT["system"].fullmatch(name[:200]) is not None


def _short(name: str) -> str:
    """Reduce both "My Notes" and "com.example.My-Notes" to "mynotes"."""
    return re.sub(r"[\W_]", "", name.rpartition(".")[2]).casefold()
