"""What happened in a log, and to which process. Each kill and each known message is an event."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain

from gptlab.device.logs import android
from gptlab.device.logs.frames import FRAME
from gptlab.device.logs.kills import find_kills
from gptlab.device.logs.known import Rule
from gptlab.device.logs.processes import Processes, Subject, is_system, named_in
from gptlab.device.logs.records import Kill, Line, Lines, Record

LOWER_THE_PEAK = (
    "Lower the app's peak memory: gl.advise finds a way to convert the model that fits a budget."
)
# Ordinary exits: idle, quit by the user, or killed in the background.
# Android gives hidden apps an oom_score_adj of at least 700, and an importance of at least 400.
ROUTINE = re.compile(
    r"(?i:idle[-_](?:exit|process))|vnode-limit|fc-thrashing"
    r"|\| voluntary|force-quit|termination reported by launchd"
    r"|adj (?:[7-9]\d\d|1\d{3})\b|importance=(?:400|1000)|has died: (?:cch|prev)"
    r"|\): (?:stop |remove task)|\((?:USER \w+|EXIT_SELF|PACKAGE [A-Z ]+)\)"
    r"|Process \d+ exited (?:cleanly|due to signal \(?9\b)"
)
# A program that prints an exception may quote any words, such as those of a crash.
HANDLED = re.compile(
    r"(?i:\b(?:caught|handled|non-fatal)(?::|\b.{0,30}(?:exception|error)))"
    r"|\b[a-z]++\.[a-z]\w*+\.[\w.$]{0,200}(?:Exception|Error): "  # Java's, with its package
)


@dataclass
class Event:
    rule: Rule
    line: Line
    text: str  # the line, or for a Java crash its exception
    subject: Subject
    kill: Kill | None = None
    root_cause: str = ""
    explained: list[str] = field(default_factory=list)  # more lines that it accounts for
    # `find_events` fills in the rest.
    rank: int = 0  # 0 is the best cause: kills, and then the rules in their order
    process: str | None = None
    pid: str | None = None
    is_self_reported: bool = False  # whether the process itself wrote it

    @property
    def record(self) -> Record:
        return self.line.record

    @property
    def is_routine(self) -> bool:
        """Whether it is an ordinary exit, which shows no fault and does not identify the app."""
        return ROUTINE.search(self.text) is not None


def find_events(lines: Lines, processes: Processes, rules: list[Rule]) -> list[Event]:
    events = [*_kills(lines), *_known_messages(lines, rules)]
    for rank, event in enumerate(events):
        event.rank = rank
        _attribute(event, processes)
    return events


def _kills(lines: Lines) -> Iterator[Event]:
    for line, kill, source in find_kills(lines):
        rule = Rule("memory-kill", [], "", LOWER_THE_PEAK, source, is_fatal=True)
        yield Event(rule, line, line.text, _subject_of(line), kill)


def _known_messages(lines: Lines, rules: list[Rule]) -> Iterator[Event]:
    for rule in rules:
        traced = set()  # the records of Java crashes, each of which is read once
        for line in chain.from_iterable(map(lines.search, rule.patterns)):
            if line.number in traced:
                continue
            if FRAME.match(line.text):  # a function's name does not report an error
                continue
            if rule.code == "java-exception" and "reason=" not in line.text:  # not an exit record
                traced.add(line.number)
                yield from _java_crash(rule, line, lines)
            elif not (rule.is_fatal and _is_handled(line)):
                yield Event(rule, line, line.text, _subject_of(line))


def _is_handled(line: Line) -> bool:
    return not line.record.is_reported and HANDLED.search(line.before) is not None


def _java_crash(rule: Rule, line: Line, lines: Lines) -> Iterator[Event]:
    """Yield the Java crash at this line. A report with no exception is native, so skip it."""
    trace = android.java_trace(lines, line)
    thrown = list(filter(android.THROWN.match, trace))
    if android.JAVA_CRASH in line.text or (thrown and line.record.is_reported):
        causes = [text.removeprefix("Caused by: ") for text in thrown if text.startswith("Caused")]
        subject = named_in("\n".join(trace[:2]))
        text = thrown[0] if thrown else line.text
        yield Event(
            rule, line, text, subject, root_cause=causes[-1] if causes else "", explained=trace
        )


def _subject_of(line: Line) -> Subject:
    named = named_in(line.text)
    return Subject(line.groups.get("process", named.name), line.groups.get("pid", named.pid))


def _attribute(event: Event, processes: Processes) -> None:
    """A line that names no process is about its writer, unless the system is reporting a kill."""
    record = event.record
    writer = processes.writer(record)
    name, event.pid = event.subject
    event.process = processes.add(name, event.pid) if name else processes.name_of(None, event.pid)
    is_systems_kill = event.kill and is_system(writer or "") and not record.is_reported
    if event.process == writer or not (event.process or is_systems_kill):
        event.process = writer
        event.pid = event.pid or record.pid
        is_by_system = record.is_reported or record.category in android.RUNTIME_TAGS
        event.is_self_reported = writer is not None and not is_by_system
