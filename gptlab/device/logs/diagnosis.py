"""Orders a log's events as findings: the app's deaths, its errors, and then other processes."""

import re
from collections.abc import Iterator
from math import inf

from gptlab.device.logs import words
from gptlab.device.logs.ends import find_ends
from gptlab.device.logs.events import Event, find_events
from gptlab.device.logs.frames import FRAME
from gptlab.device.logs.known import Rule
from gptlab.device.logs.processes import Processes, is_system, is_unnamed
from gptlab.device.logs.records import CRASH_REPORT, PROSE, Lines, Record
from gptlab.errors import Finding

MOST_ENDS = 10
# `FAILURES` is a quick filter for `ERROR_WORD`. "error: nil" is good news.
FAILURES = ("error", "exception", "fail", "fatal", "cannot", "could", "unable", "invalid", "insuff")
ERROR_WORD = re.compile(
    r"(?i:(?<!no )(?<!without )\b(?:error|exception|fail(?:ed|ure|s)?|fatal|cannot|could not"
    r"|couldn't|unable|invalid|insufficient)\b(?![:= ]{1,3}(?:nil|none|null|\(null\)|0)(?!\w)))"
    r"|[a-z](?:Error|Exception)\b"
)
PRINTED_ERROR = re.compile(r"Error Domain=|(?:[Ee]rror|Exception): \S")  # from code, not prose


class Diagnosis:
    """Decides which process is the app, and which events are its own."""

    def __init__(
        self, lines: Lines, processes: Processes, rules: list[Rule], wanted_app: str | None
    ) -> None:
        self._lines = lines
        self._processes = processes
        self._wanted = wanted_app
        self._events = find_events(lines, processes, rules)
        dead = _dead(self._events)
        named = wanted_app and (processes.find(wanted_app) or wanted_app)
        self.app = named or self._last_reported() or processes.guess_app(dead)
        self.names = sorted(dict.fromkeys([*dead, *processes.by_spelling.values()]), key=is_system)
        self._knows_pid = is_unnamed(self.app) or self.app in processes.by_pid.values()
        for event in self._events:
            event.process = event.process or self.app
        self._ends, self._outlived = find_ends(self._events, lines)
        self.own_ends = [end for end in self._ends if self._is_own(end.process)]

    def _last_reported(self) -> str | None:
        """Whoever pastes a crash report means its process."""
        reported = [event for event in self._events if event.record.category == CRASH_REPORT]
        ends, _ = find_ends(reported, self._lines)
        processes = [end.process for end in ends] + [event.process for event in reported]
        return processes[0] if processes else None

    def findings(self, platform: str | None) -> Iterator[Finding]:
        for end in self.own_ends[:MOST_ENDS]:
            yield words.end(end, platform)
        if earlier := self.own_ends[MOST_ENDS:]:
            yield words.earlier_ends(earlier)
        is_found = is_unnamed(self._wanted) or self._processes.find(self._wanted or "")
        if self._wanted and self.names and not is_found:
            yield words.app_not_found(self._wanted, self.names)
        outlived = [end for end in self._outlived if self._is_own(end.process)]
        yield from map(words.outlived, outlived[:MOST_ENDS])

        others = [end for end in self._ends if not self._is_own(end.process)]
        errors = self._known_errors(crashed={end.process for end in others if end.is_crash})
        yield from (words.error(error, self._is_own(error.process)) for error in errors)
        has_own_errors = any(self._is_own(error.process) for error in errors)
        if unknown := self._unknown_errors(bool(self.own_ends or outlived) or has_own_errors):
            yield words.unknown_errors(unknown)

        # The processes that could be somebody's app are named first.
        others.sort(key=lambda end: (end.cause.is_routine, is_system(end.process or "")))
        if kills := [end for end in others if not end.is_crash]:
            yield words.other_kills(kills)
        if crashes := [end for end in others if end.is_crash]:
            yield words.other_crashes(crashes)

    def _is_own(self, process: str | None) -> bool:
        """A pid with no name may be the app's, unless the log gives the app's pid."""
        if process is None or (is_unnamed(process) and not self._knows_pid):
            return True
        return self.app in (process, process.partition(":")[0])  # Android's "package:service"

    def _known_errors(self, crashed: set[str | None]) -> list[Event]:
        """The first error of each code that killed nothing, preferring the app's own.

        Other processes count, since daemons such as the Neural Engine's compiler work for the app.
        """
        reported = {end.cause.rule.code for end in self.own_ends}
        first: dict[str, Event] = {}
        for event in sorted(self._events, key=lambda event: not self._is_own(event.process)):
            if not (event.rule.is_fatal or event.process in crashed or event.rule.code in reported):
                first.setdefault(event.rule.code, event)
        return list(first.values())

    def _unknown_errors(self, has_findings: bool) -> list[str]:
        """Quote the errors that no rule explains, so that a bad log never looks clean.

        Frameworks log many harmless errors. Once the app has findings, a line counts only if it
        may be the app's, and if its words say that something failed.
        """
        name_of = self._processes.name_of
        writers = {key: name_of(*key) for key in self._processes.writers}
        explained = {line for event in self._events for line in (event.line.text, *event.explained)}

        def errors_of(chosen: set[str | None]) -> dict[str, str | None]:
            found: dict[str, str | None] = {}
            seen = set()
            for record in self._lines.records:
                writer = writers[record.process, record.pid]
                if writer in chosen and (record.message, record.level) not in seen:
                    seen.add((record.message, record.level))
                    for line in _error_lines(record, trust_level=not has_findings):
                        if explained.isdisjoint([line, line.strip()]):
                            found.setdefault(line, writer)
            return found

        everyone = set(writers.values())
        perhaps_own = set(filter(self._is_own, everyone)) - {self.app}
        if own := errors_of({self.app}) or errors_of(perhaps_own):
            return list(map(words.quoted, own))
        others = {} if has_findings else errors_of(everyone - perhaps_own - {self.app})
        return [f"{words.quoted(line)} from {writer}" for line, writer in others.items()]


def _dead(events: list[Event]) -> list[str]:
    """Name the processes that died. The largest comes first, since a daemon's limit is small.

    Kills of unknown size count as the largest, and crashes come last.
    """

    def size(event: Event) -> float:
        return (event.kill.size_mb or event.kill.limit_mb or inf) if event.kill else -inf

    deaths = [event for event in events if event.rule.is_fatal and not event.is_routine]
    return [event.process for event in sorted(deaths, key=size, reverse=True) if event.process]


def _error_lines(record: Record, trust_level: bool) -> Iterator[str]:
    is_quiet = record.level in (PROSE, "debug", "info")
    has_error_level = trust_level and record.level in ("error", "fault")
    lower = record.message.lower()
    if record.is_reported or not (has_error_level or any(part in lower for part in FAILURES)):
        return
    for index, line in enumerate(record.message.split("\n")):
        if is_quiet:
            is_error = bool(PRINTED_ERROR.search(line))
        else:
            is_error = (has_error_level and index == 0) or bool(ERROR_WORD.search(line))
        if is_error and line.strip() and not FRAME.match(line):
            yield line
