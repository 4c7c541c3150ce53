"""The lines in which a system says that it killed a process for memory."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gptlab.device.logs.records import PID, Kill, Line, Lines, groups_of

APPLE = (
    "developer.apple.com/documentation/xcode/identifying-high-memory-use-with-jetsam-event-reports"
)
LMKD = "source.android.com/docs/core/perf/lmkd"
EXIT_RECORDS = "developer.android.com/reference/android/app/ApplicationExitInfo"
LOW_MEMORY_KILLER = "Android's low-memory killer"

PROCESS = r"\[(?P<process>[^\]]{1,99})\]"
LIMIT = r"(?P<limit>\d{1,9}) MB"
KB = r"(?P<kb>\d{1,12})"


class Wording(NamedTuple):
    sign: str  # plain text that finds the line quickly
    pattern: str  # reads it
    killer: str = ""
    source: str = APPLE


# The most telling come first. Apple's kernel lines are from XNU's kern_memorystatus.c and task.c.
WORDINGS = [
    Wording(
        "exceeded mem limit",
        rf"(?:(?:^|-> |: )(?P<process>(?:(?!-> )[^:\[\]]){{1,99}}?) ?\[{PID}\] )?"
        rf"exceeded mem limit: (?P<reason>\w{{1,20}}Hard)(?: {LIMIT})?",
    ),
    Wording(
        "memorystatus: killing",
        rf"(?:pid {PID} )?{PROCESS} \((?P<reason>[a-z-]{{1,40}})[^)]{{0,99}}\)(?: {KB} ?KB)?",
    ),
    Wording(
        "killing_idle_process", rf"killing_(?P<reason>idle)_process pid {PID} {PROCESS}(?! \()"
    ),
    Wording(
        "killed by jetsam",
        rf"Process (?P<process>[^\[]{{1,99}}) \[{PID}\] killed by jetsam reason "
        r"(?P<reason>[a-z-]{1,40})",
    ),
    Wording("domain:jetsam", r"domain:jetsam\(1\) code:(?P<reason>[\w-]{1,40})"),
    Wording("RESOURCE_TYPE_MEMORY", rf"(?P<reason>RESOURCE_TYPE_MEMORY) \(limit={LIMIT}"),
    Wording(
        "high watermark memory",
        rf"(?P<reason>high watermark memory limit exceeded)(?:.{{0,20}}limit={LIMIT})?",
    ),
    Wording("Exception Subtype: ", r"Exception Subtype: +(?P<reason>MEMORY)"),
    Wording(
        "using too much memory",
        r'(?:[“"](?P<process>[^”"]{1,99})[”"].{0,200})?(?P<reason>using too much memory)',
    ),
    Wording("due to memory issue", r"(?P<reason>Terminated due to memory issue)"),
    Wording(
        "adj",  # Samsung's says "Reclaim"
        rf"(?:Kill|Killing|Reclaim) '(?P<process>[^']{{1,200}})' \({PID}\).{{0,40}}?adj -?\d{{1,4}}"
        rf"(?:.{{0,30}}? to free {KB}kB)?(?:.{{0,200}}reason: (?P<reason>[^;]{{1,200}}))?",
        LOW_MEMORY_KILLER,
        LMKD,
    ),
    Wording(
        "Killed process ",
        rf"Killed process {PID} .{{0,99}}total-vm:\d+kB, anon-rss:{KB}kB",
        "The kernel's out-of-memory killer",
        "github.com/torvalds/linux/blob/master/mm/oom_kill.c",
    ),
    Wording(
        "reason=",
        r"reason=\d \((?P<reason>LOW_MEMORY|MEMORY PRESSURE|LARGE CACHED)\)"
        r"(?:.{0,200}? (?P<sample>pss=\S+ rss=\S+))?",
        "Android",
        EXIT_RECORDS,
    ),
    Wording(
        "MemoryLimiter:",
        r"(?:description=|\(adj -?\d{1,4}\): ).{0,99}?(?P<reason>MemoryLimiter:\w{1,40})",
        "Android's memory limiter",
        EXIT_RECORDS,
    ),
]


class KillLine(NamedTuple):
    line: Line  # its groups may have the `process` and the `pid`
    kill: Kill
    source: str


def find_kills(lines: Lines) -> Iterator[KillLine]:
    for wording in WORDINGS:
        for line in lines.search(wording.sign):
            found = re.search(wording.pattern, line.text)
            if found and "non-fatal" not in line.text.lower():
                groups = groups_of(found)
                yield KillLine(line._replace(groups=groups), _kill(groups, wording), wording.source)
    for number, record in enumerate(lines.records):
        if record.kill:
            yield KillLine(Line(number, record, record.kill.reason, {}), record.kill, APPLE)


def _kill(groups: dict[str, str], wording: Wording) -> Kill:
    note = ""
    if sample := groups.get("sample"):
        note = f"Its memory was last sampled as “{sample}”, where 0 means that it never was."
    size_mb = int(groups.get("kb", 0)) / 1024
    return Kill(
        groups.get("reason", ""), size_mb, int(groups.get("limit", 0)), wording.killer, note
    )
