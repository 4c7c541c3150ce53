"""Orders a log's events as findings: the app's ends, then errors, then the other processes."""

import re
from collections.abc import Iterator
from math import inf
from typing import Any

import jinja2

from gptlab.device import listed
from gptlab.device.logs import records
from gptlab.device.logs.events import LogEvent, LogRule, ends, find_events
from gptlab.device.logs.frames import FRAME
from gptlab.device.logs.records import PATTERNS, LogLines, is_system, is_unnamed
from gptlab.errors import Finding

MOST_ENDS = 10
ERROR_WORD = re.compile(PATTERNS["error-word"])
PRINTED_ERROR = re.compile(PATTERNS["printed-error"])
WORDING = jinja2.Environment(loader=jinja2.PackageLoader("gptlab.device.logs", "."))
WORDING.filters.update(listed=listed, quoted=records.quoted)
WORDING.globals.update(is_unnamed=is_unnamed)


def finding(code: str, *facts: Any) -> Finding:
    """Word a finding that comes from no rule. Its remedy is in `patterns.toml`."""
    return Finding(code, _message(code.replace("-", "_"), *facts), **PATTERNS["findings"][code])


def _message(macro: str, *facts: Any) -> str:
    macros = WORDING.get_template("findings.txt.j2").module
    return " ".join(getattr(macros, macro)(*facts).split())


class Diagnosis:
    """Decides which process is the app, and which events are its own."""

    def __init__(self, lines: LogLines, rules: list[LogRule], wanted_app: str | None) -> None:
        self._lines = lines
        self._wanted = wanted_app
        self._processes = processes = records.Processes(lines)
        self._events = events = list(find_events(lines, processes, rules))
        named = wanted_app and (processes.find(wanted_app) or wanted_app)
        reported = next((end.process for end in ends(events) if end.report), None)
        self.app = named or reported or processes.guess_app(_dead(events))
        names = dict.fromkeys([*_dead(events), *processes.by_spelling.values()])
        self.names = sorted(names, key=is_system)
        self._knows_pid = is_unnamed(self.app) or self.app in processes.by_pid.values()
        for event in events:
            event.process = event.process or self.app
        self._ends = ends(events)
        self.own_ends = [end for end in self._ends if self._is_own(end.process)]

    def process_of(self, record: records.LogRecord) -> str | None:
        """A plain logcat gives only a pid and a tag. The tag stays if nothing names the pid."""
        writer = self._processes.writer(record)
        return writer if writer == self.app or not is_unnamed(writer) else record.process

    def findings(self) -> Iterator[Finding]:
        for end in self.own_ends[:MOST_ENDS]:
            yield self._explain("end", end)
        if earlier := self.own_ends[MOST_ENDS:]:
            yield finding("earlier-ends", earlier)
        is_found = is_unnamed(self._wanted) or self._processes.find(self._wanted or "")
        if self._wanted and self.names and not is_found:
            yield finding("app-not-found", self._wanted, self.names)
        others = [end for end in self._ends if not self._is_own(end.process)]
        crashed = {end.process for end in others if end.is_crash}
        # Daemons such as the Neural Engine's compiler work for the app, so their errors count.
        survived = [event for event in self._events if not event.rule.is_fatal]
        errors = [event for event in survived if event.process not in crashed]
        first_errors: dict[str, LogEvent] = {}
        for error in sorted(errors, key=lambda error: not self._is_own(error.process)):
            first_errors.setdefault(error.rule.code, error)
        yield from (self._explain("error", error) for error in first_errors.values())
        has_own_errors = any(self._is_own(error.process) for error in errors)
        yield from self._unknown_errors(bool(self.own_ends) or has_own_errors)
        # The processes that could be somebody's app are named first.
        others.sort(key=lambda end: (end.is_routine, is_system(end.process or "")))
        if kills := [end for end in others if not end.is_crash]:
            yield finding("other-kills", kills)
        if crashes := [end for end in others if end.is_crash]:
            yield finding("other-crashes", crashes)

    def _is_own(self, process: str | None) -> bool:
        """A pid with no name may be the app's, unless the log gives the app's pid."""
        if process is None or (is_unnamed(process) and not self._knows_pid):
            return True
        return self.app in (process, process.partition(":")[0])  # Android's "package:service"

    def _explain(self, macro: str, event: LogEvent) -> Finding:
        rule = event.rule
        message = _message(macro, event, self._lines.platform, self._is_own(event.process))
        remedy = PATTERNS["routine-remedy"] if event.is_kill and event.is_routine else rule.remedy
        remedy = re.sub(r"\{(\w+)\}", lambda name: event.details.get(name[1], name[0]), remedy)
        return Finding(rule.code, message, remedy, rule.source)

    def _unknown_errors(self, has_findings: bool) -> Iterator[Finding]:
        """Quote the errors that no rule explains, so that a bad log never looks clean.

        Frameworks log many harmless errors. Once the app has findings, a line counts only if it
        may be the app's, and if its words say that something failed.
        """
        explained = {number for event in self._events for number in event.lines}
        errors = [
            (records.quoted(text), self._processes.writer(self._lines.records[number]))
            for number, text in enumerate(self._lines.texts)
            if number not in explained and _is_error(self._lines, number, not has_findings)
        ]
        own = [quote for quote, writer in errors if writer == self.app]
        quotes = own or [quote for quote, writer in errors if self._is_own(writer)]
        if not quotes and not has_findings:
            quotes = [f"{quote} from {writer}" for quote, writer in errors]
        if quotes:
            yield finding("unknown-error", quotes)


def _dead(events: list[LogEvent]) -> list[str]:
    """Name the processes that died. The largest comes first, since a daemon's limit is small."""
    deaths = [event for event in events if event.rule.is_fatal and not event.is_routine]
    deaths.sort(key=lambda event: (not event.is_kill, -(event.size_mb or event.limit_mb or inf)))
    return [event.process for event in deaths if event.process]


def _is_error(lines: LogLines, number: int, trust_level: bool) -> bool:
    text = lines.texts[number]
    record = lines.records[number]
    if not text.strip() or FRAME.match(text) or record.category in records.REPORTS:
        return False
    if record is records.PROSE or record.level in ("debug", "info"):
        return bool(PRINTED_ERROR.search(text))
    is_first_line = number == 0 or lines.records[number - 1] is not record
    has_error_level = is_first_line and record.level in ("error", "fault")
    return (trust_level and has_error_level) or bool(ERROR_WORD.search(text))
