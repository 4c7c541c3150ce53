"""What every format is read into: records, and a search that leads from a match to its record."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

import pandas as pd
from msgspec import Struct

from gptlab.device.logs.frames import StackFrame

CRASH_REPORT = "crash report"  # a format, and the category of its records
PROSE = "prose"  # the level of a line that is someone's remark
DAY = 86400  # seconds
QUOTED = 500  # characters on either side of a match
SAMPLED_TIMES = 1000  # records whose times are read, which is enough to see a log pass midnight
LEVELS = {
    **dict.fromkeys(["v", "verbose", "d", "db"], "debug"),
    "i": "info",
    **dict.fromkeys(["df", "notice"], "default"),
    **dict.fromkeys(["w", "warn"], "warning"),
    "e": "error",
    **dict.fromkeys(["f", "a", "assert", "critical", "alert", "emergency"], "fault"),
}
PID = r"(?P<pid>\d{1,10})"
TIME = re.compile(
    r"(?:(?P<year>\d{4})-)?(?:(?P<day>\d\d-\d\d|[A-Z][a-z]{2} +\d\d?)[ T]+)?"
    r"(?P<clock>\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?)"
)
COLOUR = re.compile(r"\x1b\[[0-9;]*+m")
UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


@dataclass
class CrashReport:
    """An Apple crash report, from an `.ips` or a `.crash` file."""

    process: str | None
    pid: str | None
    bundle_id: str | None
    time: str | None
    causes: list[str] = field(default_factory=list)  # as a `.crash` spells them
    frames: list[StackFrame] = field(default_factory=list)  # of the faulting thread
    exception_frames: list[StackFrame] = field(default_factory=list)


class Kill(NamedTuple):
    """What a log says of a kill for memory."""

    reason: str = ""
    size_mb: float = 0
    limit_mb: float = 0
    killer: str = ""  # if it is more exact than the platform's name
    note: str = ""


class Record(Struct, gc=False):
    message: str = ""
    time: str | None = None
    level: str | None = None
    process: str | None = None
    category: str | None = None  # or logcat's tag
    pid: str | None = None
    is_reported: bool = False  # whether the system wrote it, in a report on that process
    report: CrashReport | None = None
    kill: Kill | None = None  # from a report that has it as fields

    def __post_init__(self) -> None:
        if self.level:
            level = self.level.lower()
            self.level = LEVELS.get(level, level)


@dataclass
class Parsed:
    format: str
    records: list[Record] = field(default_factory=list)
    prose: list[str] = field(default_factory=list)


class Line(NamedTuple):
    number: int  # of its record
    record: Record
    text: str  # of a long line, only the part near the match
    groups: dict[str, str]  # those of the pattern that matched
    before: str = ""  # the text up to the match


class Lines:
    """All messages as one text, so that a pattern is searched for in one call."""

    def __init__(self, parsed: Parsed) -> None:
        self.records = parsed.records + [Record(line, level=PROSE) for line in parsed.prose]
        messages = [record.message for record in self.records]
        self.text = "\n".join(messages)
        self._starts = list(accumulate((len(message) + 1 for message in messages), initial=0))

    def search(self, pattern: str, within: str | None = None) -> Iterator[Line]:
        """Each line that matches, once. A pattern that starts with plain text is far quicker.

        `within` is searched instead, such as a copy in lower case. It must have the same length.
        """
        text = within or self.text
        compiled = re.compile(pattern, re.MULTILINE)
        end = -1
        while end < len(text) - 1 and (found := compiled.search(text, end + 1)):
            at = found.start()
            start = text.rfind("\n", 0, at) + 1
            end = text.find("\n", at)
            end = len(text) if end < 0 else end
            number = bisect_right(self._starts, at) - 1
            start = max(start, at - QUOTED)
            near = self.text[start : min(end, at + QUOTED)]
            yield Line(number, self.records[number], near, groups_of(found), near[: at - start])

    def seconds(self, numbers: Iterable[int]) -> dict[int, float]:
        """The time of each of these records, by number. One with none takes an earlier record's.

        The result also has a sample of the whole log, which shows where it passes midnight.
        """
        count = len(self.records)
        wanted = set(range(0, count, count // SAMPLED_TIMES + 1))
        for number in numbers:
            wanted |= {max(0, number - 1), number}
        times = pd.Series({n: self.records[n].time for n in sorted(wanted)}, dtype="str")
        return dict(seconds(times).ffill().bfill().fillna(0).items())


def groups_of(found: re.Match[str]) -> dict[str, str]:
    return {name: value.strip() for name, value in found.groupdict().items() if value}


def seconds(times: pd.Series) -> pd.Series:
    """Each time in seconds. One that has no date or year takes that of its neighbours."""
    parts = times.str.extract(TIME)
    years = parts.year.ffill().bfill().fillna("2000")
    dates = years + " " + parts.day.ffill().bfill().fillna("01-01")
    midnights = pd.to_datetime(dates, format="mixed", errors="coerce").dt.as_unit("s")
    clock = pd.to_timedelta(parts.clock.str.replace(",", "."), errors="coerce").dt.total_seconds()
    total = (midnights - midnights.min()).dt.total_seconds() + clock
    for missing, period in ((parts.day, DAY), (parts.year, 366 * DAY)):
        has_wrapped = missing.isna() & (total.ffill().diff() < -period / 2)
        total += period * has_wrapped.cumsum()  # The log passed midnight, or New Year.
    return total.fillna(pd.to_numeric(times, errors="coerce"))  # logcat can give plain seconds


def printable(text: str) -> str:
    """Replace the control characters and lone surrogates that a plist or UTF-8 cannot hold."""
    text = COLOUR.sub("", text)
    text = re.sub("\r\n?", "\n", text).replace("\xa0", " ").replace("\ufeff", "")
    return UNPRINTABLE.sub("\ufffd", text)
