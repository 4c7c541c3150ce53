"""From a log's text to its records. A new line format is one more row of `LAYOUTS`."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from sys import intern
from typing import Any

_PIECES = {
    "<clock>": r"\d\d?:\d\d:\d\d(?:[.,]\d+)?(?: ?[+-]\d\d:?\d\d)?",
    "<date>": r"(?:\d{4}-)?\d\d-\d\d[ T]+",
    "<process>": r"(?P<process>[^\[\s][^\[]{0,99}?)",
    "<apple>": r"(?: +\([\w.+ -]{1,99}\))?(?: +\[(?P<category>[\w.:/ -]{1,200})\])?(?:\s+|$)",
    "<priority>": r"(?P<level>[VDIWEFA])",
    "<type>": r"(?P<level>(?i:default|info|debug|error|fault))",
}
# Each matches a record's prefix. The rest of the line is its message.
LAYOUTS = [
    ("Console.app", r"(?:(?P<level>\w+)\t+)?(?P<time>(?:<date>)?<clock>)\t+(?P<process>[^\t]+)\t"),
    ("Console.app", r"<type>\s+(?P<time>(?:<date>)?<clock>)\s+(?P<process>\S+)\s*"),
    ("log show", r"(?P<time><date><clock>)\s+0x\w+\s+(?P<level>\w+)\s+0x\w+\s+\d+\s+(?:\d+\s+)?(?P<process>[^:]{1,99}):<apple>"),
    ("log show, compact", r"(?P<time><date><clock>)\s+(?P<level>Df|Db|[IEFA])\s+<process>\[\d+:\w+\]<apple>"),
    ("log show, syslog", r"(?P<time><date><clock>)\s+\S+ <process>\[\d+\]:<apple>"),
    ("iOS syslog", r"(?:(?P<time>[A-Z][a-z]{2} +\d+ <clock>) (?:\S+ )?)?<process>(?:\([^()]{1,99}\))?\[\d+\] <(?P<level>\w+)>: ?"),
    ("logcat", r"(?P<time><date><clock>)\s+(?:\w+\s+)?\d+\s+\d+\s+<priority>\s+(?P<category>.{0,99}?)\s*:(?: |$)"),
    ("logcat", r"(?:(?P<time><date><clock>):?\s+)?<priority>/(?P<category>.{0,99}?)\s*\(\s*\d+\):(?: |$)"),
    ("logcat, Android Studio", r"(?:(?P<time><date><clock>)\s+\d+-\d+/(?P<process>\S+)\s+)?<priority>/(?P<category>[^:\s]{1,99}):(?: |$)"),
    ("logcat, Android Studio", r"(?P<time><date><clock>)\s+\d+-\d+\s+(?P<category>\S.{0,99}?)\s+(?P<process>\S+)\s+<priority>(?:  ?|$)"),
    ("Xcode", r"(?P<time><date><clock>)\s+<process>\[\d+:\w+\]<apple>"),
]  # fmt: skip
LEVELS = {
    spelling: level
    for level, spellings in {
        "debug": "v d db",
        "info": "i",
        "default": "df notice",
        "warning": "w",
        "error": "e",
        "fault": "f critical alert emergency",
    }.items()
    for spelling in spellings.split()
}
COLUMNS = ("time", "level", "process", "category", "message")
FRAME = re.compile(r"^[ \t]*(\d{1,4})[ \t]+(?:\S+[ \t]+)?(0x[0-9a-fA-F]{6,16})[ \t]+(\S.*)", re.M)
PAGE = 16384  # bytes, on every 64-bit iPhone since the 6s


def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(re.sub(r"(?<!\?P)<\w+>", lambda found: _PIECES[found[0]], pattern))


_LAYOUTS = [(name, _compiled(pattern)) for name, pattern in LAYOUTS]
_RUN_TOGETHER = re.compile(r" (?=(?:default|info|debug|error|fault)[ \t]+\d\d:\d\d:\d\d\.\d{6})")
_FRAME_THEN_PROSE = re.compile(r"(\d+\s+0x[0-9a-f]+\s+(?:<private>|\w+))\s+([A-Z]\w* [a-z].*)")
_BANNER = re.compile(r"Timestamp\s|Filtering the log data|Skipping |-{5}|={5}|```|Log +- Default")
_SENTENCE = re.compile(r"(?:I|We|Any\w*|Does|How|What|Why|Thanks?|Has|Is|Can|Please)\b|.*\?\s*$")
_TOKEN = re.compile(
    r'[{}]|"((?:[^"\\\n]|\\.)*+)"?(?:\s*:\s*("(?:[^"\\\n]|\\.)*+"|\d{1,18}(?=\D)))?'
)


@dataclass
class Parsed:
    format: str
    rows: list[tuple[str | None, ...]] = field(default_factory=list)  # in the order of COLUMNS
    prose: list[str] = field(default_factory=list)
    killed: list[dict[str, Any]] = field(default_factory=list)  # a Jetsam report's entries


def parse(text: str) -> Parsed:
    text = re.sub(r"\x1b\[[0-9;]*m", "", text).replace("\xa0", " ").replace("\ufeff", "")
    if '"eventMessage"' in text:
        return _json(text)
    parsed = _lines(text)
    if re.search('["“]rpages["”]', text):
        report = _jetsam(text.replace("“", '"').replace("”", '"'))
        if parsed.format == "messages":
            return report
        parsed.killed = report.killed
    return parsed


def _lines(text: str) -> Parsed:
    """A line with no prefix continues the record before it, unless it reads as someone's remark."""
    parsed, layouts, votes = Parsed("messages"), list(_LAYOUTS), Counter[str]()
    head: tuple[str | None, ...] | None = None
    message: list[str] = []
    loose: list[str] = []  # lines since the last prefix

    def close(is_last: bool) -> None:
        for index, line in enumerate(loose):
            after_gap = index > 0 and not loose[index - 1].strip()
            is_remark = (is_last or after_gap) and _SENTENCE.match(line)
            if not head or is_remark or (is_last and after_gap and line[:1].strip()):
                parsed.prose += filter(str.strip, loose[index:])
                break
            message.append(line)
        if head:
            parsed.rows.append((*head, "\n".join(message).rstrip()))
        message.clear()
        loose.clear()

    for line in _split(text):
        bare = line.lstrip("> \t")
        for layout in layouts:
            if found := layout[1].match(bare):
                break
        else:
            if not _BANNER.match(bare):
                loose.append(line)
            elif bare.startswith("```"):
                loose.append("")
            continue
        if layout is not layouts[0]:  # the next line is likely to be of the same kind
            layouts = [layout, *(other for other in _LAYOUTS if other is not layout)]
        votes[layout[0]] += 1
        rest, new = bare[found.end() :], _head(layout[0], found.groupdict())
        if not (new == head and rest[:1].isspace()):  # logcat repeats the prefix on each line
            close(is_last=False)
        head = new
        message.append(rest)
    if votes:
        close(is_last=True)
        parsed.format = votes.most_common(1)[0][0]
    else:
        messages = re.split(r"\n(?![ \t]+\S)", "\n".join(loose))
        parsed.rows = [(None, None, None, None, item.rstrip()) for item in messages if item.strip()]
    return parsed


def _split(text: str) -> Iterator[str]:
    """Lines, including those of a Console.app log that a web page ran together."""
    for line in text.split("\n"):
        *pieces, last = _RUN_TOGETHER.split(line)
        yield from pieces
        if pieces and (found := _FRAME_THEN_PROSE.search(last[:2000])):
            yield from (last[: found.end(1)], "", last[found.start(2) :])
        else:
            yield last


def _head(format: str, fields: dict[str, str | None]) -> tuple[str | None, ...]:
    level, category = (fields.get("level") or "").lower(), fields.get("category")
    if level == "a":
        level = "fault" if format.startswith("logcat") else "activity"
    process = fields.get("process") or category
    names = (LEVELS.get(level, level), process, category)
    return fields.get("time"), *(intern(name) if name else None for name in names)


def _objects(text: str) -> Iterator[dict[str, Any]]:
    """The strings and whole numbers of each JSON object, even in a document that is cut short."""
    stack: list[dict[str, Any]] = [{}]
    for token in _TOKEN.finditer(text):
        if token[0] == "{":
            stack.append({})
        elif token[0] == "}":
            yield stack.pop()
            stack = stack or [{}]
        elif token[2]:
            with suppress(ValueError):
                stack[-1][token[1]] = json.loads(token[2], strict=False)
    yield from stack


def _json(text: str) -> Parsed:
    parsed = Parsed("log show, JSON")
    for item in _objects(text):
        if "eventMessage" in item:
            keys = ("timestamp", "messageType", "processImagePath", "subsystem", "category")
            time, level, path, *category = (str(item.get(key, "")) for key in keys)
            head = (time, level.lower(), path.rpartition("/")[2], ":".join(filter(None, category)))
            message = str(item["eventMessage"]).encode(errors="replace").decode()
            parsed.rows.append((*(value or None for value in head), message))
    return parsed


def _jetsam(text: str) -> Parsed:
    objects, parsed = list(_objects(text)), Parsed("JetsamEvent")
    facts = {key: item[key] for item in objects for key in ("pageSize", "timestamp") if key in item}
    page = facts["pageSize"] if isinstance(facts.get("pageSize"), int) else None
    for item in objects:
        pages, name, reason = item.get("rpages"), item.get("name"), item.get("reason")
        size = pages * (page or PAGE) / 2**20 if isinstance(pages, int) else None
        if reason:
            parsed.killed.append(
                {"process": name, "reason": reason, "size": size, "assumed": not page}
            )
        if size is not None:
            message = f"{size:.1f} MB" + (f", killed: {reason}" if reason else "")
            level = "fault" if reason else "info"
            parsed.rows.append((facts.get("timestamp"), level, name, None, message))
    return parsed
