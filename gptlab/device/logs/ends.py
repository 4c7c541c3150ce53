"""Each death of a process, from the several lines that report it."""

from dataclasses import dataclass

from gptlab.device.logs.events import Event
from gptlab.device.logs.records import CrashReport, Kill, Lines

SAME_END = 5  # seconds: lines this close are one death. A process that logs later survived
NOT_CRASHES = ("memory-kill", "killed", "exited", "ended")


@dataclass
class End:
    events: list[Event]  # in the order of time
    seconds: float  # of the last of them
    pid: str | None = None

    @property
    def by_rank(self) -> list[Event]:
        """The most informative first. That one is the cause, and the rest supply what it lacks."""
        return sorted(self.events, key=lambda event: event.rank)

    @property
    def cause(self) -> Event:
        return self.by_rank[0]

    @property
    def process(self) -> str | None:
        return self.events[0].process

    @property
    def time(self) -> str | None:
        return next((event.record.time for event in self.by_rank if event.record.time), None)

    @property
    def report(self) -> CrashReport | None:
        return next((event.record.report for event in self.by_rank if event.record.report), None)

    @property
    def kill(self) -> Kill | None:
        kills = [event.kill for event in self.by_rank if event.kill]
        if not kills:
            return None
        size_mb = next((kill.size_mb for kill in kills if kill.size_mb), 0)
        limit_mb = next((kill.limit_mb for kill in kills if kill.limit_mb), 0)
        return kills[0]._replace(size_mb=size_mb, limit_mb=limit_mb)

    @property
    def is_crash(self) -> bool:
        return self.cause.rule.code not in NOT_CRASHES


def find_ends(events: list[Event], lines: Lines) -> tuple[list[End], list[End]]:
    """The deaths, and the seeming deaths that a process outlived. The latest come first."""
    fatal = [event for event in events if event.rule.is_fatal]
    if not fatal:
        return [], []
    last_records = {
        record.pid: n for n, record in enumerate(lines.records) if not record.is_reported
    }
    numbers = [event.line.number for event in fatal]
    seconds = lines.seconds(numbers + [last_records.get(event.pid, 0) for event in fatal])
    fatal.sort(key=lambda event: (seconds[event.line.number], event.line.number))
    deaths, outlived = [], []
    for end in reversed(_grouped(fatal, seconds)):
        is_unconfirmed = end.pid and all(event.is_self_reported for event in end.events)
        if is_unconfirmed and seconds[last_records.get(end.pid, 0)] > end.seconds + SAME_END:
            outlived.append(end)
        else:
            deaths.append(end)
    return deaths, outlived


def _grouped(events: list[Event], seconds: dict[int, float]) -> list[End]:
    """Group the events of one death: by pid if they have one, and otherwise by time."""
    ends: list[End] = []
    by_pid: dict[tuple[str | None, str], End] = {}
    latest: dict[str | None, End] = {}  # of each process
    for event in events:
        now = seconds[event.line.number]
        end = by_pid.get((event.process, event.pid or "")) or latest.get(event.process)
        if not (end and _continues(end, event, now)):
            end = End([], now)
            ends.append(end)
            latest[event.process] = end
        end.events.append(event)
        end.seconds = now
        if event.pid:
            end.pid = event.pid
            by_pid[event.process, event.pid] = end
    return ends


def _continues(end: End, event: Event, now: float) -> bool:
    if end.pid and event.pid:
        return end.pid == event.pid
    if end.pid and event.is_self_reported and now > end.seconds:  # so it has started again
        return False
    return now - end.seconds <= SAME_END
