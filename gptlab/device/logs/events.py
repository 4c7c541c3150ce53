"""What happened in a log, and to which process. Each end and each known error is an event."""

import csv
import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gptlab import files
from gptlab.device.logs import records
from gptlab.device.logs.crash_reports import CrashReport
from gptlab.device.logs.frames import FRAME
from gptlab.device.logs.records import PATTERNS, LogLines, Processes, named_in
from gptlab.errors import GptlabError

COLUMNS = ("code", "pattern", "cause", "remedy", "source")
SAME_END = 5  # seconds between two lines about one end, if no pid ties them
LONGEST_TRACE = 300  # lines, counting those of other processes in between
JAVA_CRASH = "FATAL EXCEPTION"
THROWN = re.compile(r"(?:Caused by: )?(?:[\w$]++\.)++[\w$]++(?::|$)")


@dataclass(frozen=True)
class LogRule:
    code: str
    pattern: str  # searched for in the whole log, so it should start with a literal
    cause: str = ""
    remedy: str = ""  # "{name}" stands for the pattern's group of that name
    source: str = ""
    is_fatal: bool = True
    details: str = ""  # the line must match this too, and its groups fill in the event
    killer: str = ""


def load_rules(own_table: Path | None) -> list[LogRule]:
    """Return the rules, the most telling first. A user's row replaces ours of the same code."""
    kills = [LogRule(**PATTERNS["memory-kill"] | row) for row in PATTERNS["kills"]]
    own = list(_read_table(own_table)) if own_table else []
    replaced = {rule.code for rule in own}
    ours = _read_table(files.DATA / "known_messages.csv")
    return [*kills, *own, *(rule for rule in ours if rule.code not in replaced)]


def _read_table(path: Path) -> Iterator[LogRule]:
    text = files.read_text(path, limit_mb=1).lstrip()
    separator = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.DictReader(io.StringIO(text), delimiter=separator, restval="")
    try:
        reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or []]
        if not set(COLUMNS[:4]) <= set(reader.fieldnames):
            raise GptlabError(f"{path} needs the columns {', '.join(COLUMNS)}.")
        for row in reader:
            if row["pattern"].strip():
                re.compile(row["pattern"])
                is_fatal = row.get("fatal", "").strip().lower() in ("yes", "true", "1")
                yield LogRule(**{name: row.get(name, "") for name in COLUMNS}, is_fatal=is_fatal)
    except (re.error, csv.Error) as error:
        raise GptlabError(f"{path} has a bad pattern on line {reader.line_num}: {error}.") from None


@dataclass
class LogEvent:
    rule: LogRule
    rank: int  # the rule's place in the order of `load_rules`
    lines: tuple[int, ...]  # the numbers of the lines that it explains
    text: str  # the line, or for a Java crash its exception
    details: dict[str, str]  # the groups that the rule matched, such as a kill's reason and limit
    process: str | None
    pid: str | None
    time: str | None
    seconds: float
    report: CrashReport | None

    @property
    def is_routine(self) -> bool:
        return re.search(PATTERNS["routine"], self.text) is not None

    @property
    def size_mb(self) -> float:
        sizes = self.details if self.is_kill else {}
        return int(sizes.get("kb", 0)) / 1024 or float(sizes.get("mb", 0))

    @property
    def limit_mb(self) -> float:
        return float(self.details.get("limit", 0)) if self.is_kill else 0

    @property
    def is_kill(self) -> bool:
        return self.rule.code == "memory-kill"

    @property
    def is_crash(self) -> bool:
        return self.rule.is_fatal and self.rule.code not in PATTERNS["not-crashes"]


def find_events(lines: LogLines, processes: Processes, rules: list[LogRule]) -> Iterator[LogEvent]:
    for rank, rule in enumerate(rules):
        for number, found in lines.search(rule.pattern):
            line = lines.around(number, found)
            details = re.search(rule.details, line)
            if not details or FRAME.match(line):  # a function's name does not report an error
                continue
            groups = found.groupdict() | details.groupdict()
            groups = {name: value.strip() for name, value in groups.items() if value}
            record = lines.records[number]
            where = (*named_in(line), record.time, lines.seconds[number], record.report)
            event = LogEvent(rule, rank, (number,), line, groups, *where)
            if found[0] == JAVA_CRASH:
                _add_trace(event, lines)
            _add_process(event, record, processes)
            if not (event.is_kill and "non-fatal" in line.lower()):
                yield event


def _add_process(event: LogEvent, record: records.LogRecord, processes: Processes) -> None:
    """A line that names no process is about its writer, unless the system is reporting a kill."""
    writer = processes.writer(record)
    name = event.details.get("process", event.process)
    event.pid = event.details.get("pid", event.pid)
    event.process = processes.add(name, event.pid) if name else processes.of_pid(event.pid)
    is_system = records.is_system(writer or "") and record.category not in records.REPORTS
    if event.process == writer or not (event.process or (event.is_kill and is_system)):
        event.process, event.pid = writer, event.pid or record.pid


def _add_trace(event: LogEvent, lines: LogLines) -> None:
    """AndroidRuntime logs the thread, the process, the exception, and then each of its causes."""
    (start,) = event.lines
    first = lines.records[start]
    trace = [start]
    for number, record in enumerate(lines.records[start + 1 : start + LONGEST_TRACE], start + 1):
        if (record.pid, record.category) == (first.pid, first.category):
            if JAVA_CRASH in lines.texts[number]:
                break
            trace.append(number)
    texts = [lines.texts[number].strip() for number in trace]
    thrown = list(filter(THROWN.match, texts)) or texts
    event.text = thrown[0]
    for text in thrown:
        if text.startswith("Caused by: "):
            event.details["root_cause"] = text.removeprefix("Caused by: ")
    event.process, event.pid = named_in("".join(texts[1:2]))
    event.lines = tuple(trace)


def ends(events: Iterable[LogEvent]) -> list[LogEvent]:
    """Return one event for each end of a process, the latest first.

    Several lines report one end. The most telling gives its cause, and the others fill the gaps.
    """
    by_process: dict[str | None, list[LogEvent]] = defaultdict(list)
    for event in sorted((event for event in events if event.rule.is_fatal), key=_when):
        earlier = by_process[event.process]
        if earlier and _is_same_end(earlier[-1], event):
            best, other = sorted([earlier.pop(), event], key=lambda each: each.rank)
            known = {name: value for name, value in vars(best).items() if value is not None}
            event = replace(other, **known)
            event.details = other.details | best.details
        earlier.append(event)
    return sorted((end for each in by_process.values() for end in each), key=_when, reverse=True)


def _when(event: LogEvent) -> tuple[float, int]:
    return event.seconds, event.lines[0]


def _is_same_end(earlier: LogEvent, later: LogEvent) -> bool:
    if earlier.pid and later.pid:
        return earlier.pid == later.pid
    return later.seconds - earlier.seconds <= SAME_END
