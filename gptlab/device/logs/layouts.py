"""Parses logs with a record on each line, and sets aside any remarks pasted around them."""

import re
from collections import defaultdict
from collections.abc import Iterator
from statistics import mode
from typing import NamedTuple

from gptlab.device.logs.records import PID, Parsed, Record

BARE = "messages"  # the format of text in which no line has a prefix

# The pieces of a prefix. Runs of blanks are possessive, so that a long line fails quickly.
CLOCK = r"\d\d?:\d\d:\d\d(?:[.,]\d{1,9})?(?: ?[+-]\d\d:?\d\d)?"
DATE = r"(?:\d{4}-)?\d\d-\d\d[ T]++"
TIME = rf"(?P<time>{DATE}{CLOCK})"
CONSOLE_TIME = rf"(?P<time>(?:{DATE})?{CLOCK})"
LOGCAT_TIME = rf"(?P<time>{DATE}{CLOCK}|\d{{1,10}}\.\d{{3,9}})"
PROCESS = r"(?P<process>[^\[\s][^\[]{0,99}?)"
SUBSYSTEM = r"(?: +\([\w.+ -]{1,99}\))?(?: +\[(?P<category>[\w.:/ -]{1,200})\])?(?:\s+|$)"
TYPES = ("default", "info", "debug", "error", "fault")
TYPE = rf"(?P<level>(?i:{'|'.join(TYPES)}))"
PRIORITY = r"(?P<level>[VDIWEFA])"
TAG = r"(?P<category>.{1,99}?)??\s*+"
COLON = r":(?: |$)"


class Layout(NamedTuple):
    format: str
    pattern: re.Pattern[str]  # its groups are fields of a `Record`


def _layout(format: str, prefix: str) -> Layout:
    return Layout(format, re.compile(f"{prefix}(?P<message>.*)"))


STUDIO = "logcat, Android Studio"
LAYOUTS = [
    _layout("Console.app", rf"(?:(?P<level>\w+)\t++)?{CONSOLE_TIME}\t++(?P<process>[^\t]+)\t"),
    _layout("Console.app", rf"{TYPE}\s++{CONSOLE_TIME}\s++(?P<process>\S++)\s*+"),
    _layout(
        "log show",
        rf"{TIME}\s++0x\w+\s++(?P<level>\w+)\s++0x\w+\s++{PID}\s++(?:\d+\s++)?"
        rf"(?P<process>[^:]{{1,99}}):{SUBSYSTEM}",
    ),
    _layout(
        "log show, compact",
        rf"{TIME}\s++(?:(?P<level>Df|Db|[IEF])|A)\s++{PROCESS}\[{PID}:\w+\]{SUBSYSTEM}",
    ),
    _layout("log show, syslog", rf"{TIME}\s++\S++ {PROCESS}\[{PID}\]:{SUBSYSTEM}"),
    _layout(
        "iOS syslog",
        rf"(?=[^<]{{1,300}}+<)(?:(?P<time>[A-Z][a-z]{{2}} +\d+ {CLOCK}) (?:\S++ )?)?"
        rf"{PROCESS}(?:\([^()]{{1,99}}\))?\[{PID}\] <(?P<level>\w+)>: ?",
    ),
    _layout("logcat", rf"{LOGCAT_TIME}\s++(?:\w+\s++)?{PID}\s++\d+\s++{PRIORITY}\s++{TAG}{COLON}"),
    _layout("logcat", rf"(?:{LOGCAT_TIME}:?\s++)?{PRIORITY}/{TAG}\(\s*+{PID}\){COLON}"),
    _layout("logcat", rf"\[\s++{LOGCAT_TIME}\s++(?:\w+:\s*+)?{PID}:\s*+\w+ {PRIORITY}/{TAG}\]$"),
    _layout(
        STUDIO,
        rf"(?:{TIME}\s++{PID}-\d+/(?P<process>\S++)\s++)?"
        rf"{PRIORITY}/(?P<category>[^:\s]{{1,99}}) *+{COLON}",
    ),
    _layout(
        STUDIO,
        rf"{TIME}\s++{PID}-\d+\s++(?P<category>\S.{{0,99}}?)\s++(?P<process>\S++)\s++"
        rf"{PRIORITY}(?:  ?|$)",
    ),
    _layout(STUDIO, r"(?=-*+ ?PROCESS (?:STARTED|ENDED) \()"),
    _layout("Xcode", rf"{TIME}\s++{PROCESS}\[{PID}:\w+\]{SUBSYSTEM}"),
]

BANNER = re.compile(r"Timestamp\s|Filtering the log data|Skipping |-{5}|={5}|Log +- Default")
REMARK = re.compile(r"(?:I|We|Any\w*|Does|How|What|Why|Thanks?|Has|Is|Can|Please)\b|.*\?\s*+$")
# A web page can run a Console.app log's lines together, and the last of them into its prose.
MICROSECONDS = r"[ \t]++\d\d:\d\d:\d\d\.\d{6}"
RUN_TOGETHER = re.compile(rf" (?=(?:{'|'.join(TYPES)}){MICROSECONDS})")
FRAME_THEN_PROSE = re.compile(
    r"(\b\d++\s++0x[0-9a-f]++\s++(?:<private>|\w++))\s++([A-Z]\w*+ [a-z].*)"
)


def parse(text: str) -> Parsed:
    """A line with no prefix continues the record before it, unless it reads as someone's remark."""
    records: list[Record] = []
    formats: list[str] = []
    loose: dict[int, list[str]] = defaultdict(list)  # by how many records come before them
    layout = LAYOUTS[0]  # that of the last record, which the next is likely to share
    last_prefix = None
    for line in _lines(text):
        bare = line.lstrip("> \t")
        found = layout.pattern.match(bare)
        if not found:
            layout, found = _first_match(bare) or (layout, None)
        if found:
            prefix = bare[: found.start("message")]
            if prefix == last_prefix and found["message"][:1].isspace():
                loose[len(records)].append(found["message"])  # logcat repeats a message's prefix
            else:
                records.append(Record(**found.groupdict()))  # type: ignore[arg-type]
                formats.append(layout.format)
            last_prefix = prefix
        elif not BANNER.match(bare):
            loose[len(records)].append("" if bare.startswith("```") else line)

    above = loose.pop(0, [])
    if not records:
        messages = filter(str.strip, re.split(r"\n(?![ \t]++\S)", "\n".join(above)))
        return Parsed(BARE, [Record(message.rstrip()) for message in messages])
    prose = above
    for count, lines in loose.items():
        record = records[count - 1]
        end = _start_of_prose(lines, is_last=count == len(records))
        record.message = "\n".join([record.message, *lines[:end]]).lstrip("\n").rstrip()
        prose += lines[end:]
    return Parsed(mode(formats), records, list(filter(str.strip, prose)))


def _first_match(line: str) -> tuple[Layout, re.Match[str]] | None:
    for layout in LAYOUTS:
        if found := layout.pattern.match(line):
            return layout, found
    return None


def _start_of_prose(loose: list[str], is_last: bool) -> int:
    for index, line in enumerate(loose):
        after_gap = index > 0 and not loose[index - 1].strip()
        is_remark = (is_last or after_gap) and REMARK.match(line)
        if is_remark or (is_last and after_gap and line[:1].strip()):
            return index
    return len(loose)


def _lines(text: str) -> Iterator[str]:
    # This is only for speed, since few logs have lines that run together.
    if not any(re.search(f" {name}{MICROSECONDS}", text) for name in TYPES):
        yield from text.split("\n")
        return
    for line in text.split("\n"):
        *pieces, last = RUN_TOGETHER.split(line)
        yield from pieces
        if pieces and (found := FRAME_THEN_PROSE.search(last[:2000])):
            yield from (last[: found.end(1)], "", last[found.start(2) :])
        else:
            yield last
