"""Android's reports and stack traces, and Android Studio's JSON, as records."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from gptlab.device.logs.pasted_json import member, objects
from gptlab.device.logs.records import CRASH_REPORT, TIME, Line, Lines, Record

EXIT_INFO = "ApplicationExitInfo"
JAVA_CRASH = "FATAL EXCEPTION"
RUNTIME_TAGS = ("AndroidRuntime", "libc")  # the system's words, from the crashing process
LONGEST_TRACE = 300  # records, counting those of other processes in between

# The first line of GrapheneOS's report, of an entry of `dumpsys dropbox`, or of a tombstone.
CRASH_START = (
    r"type: (?:crash|ANR)\b|[\d :.-]{0,30}+(?:data_app|system_app|system_server)_\w{1,20} \("
    r"|\*\*\* \*\*\* \*\*\* "
)
REPORT_START = rf"{EXIT_INFO} #\d|{CRASH_START}"
HEADING = re.compile(rf"[> \t]*+(?:{CRASH_START})")
FIELD = re.compile(r"^[> \t]*+(?i:(process|cmdline|package|pid|timestamp)): ++(\S.*)", re.MULTILINE)
TOMBSTONE = re.compile(r"pid: (?P<pid>\d{1,10}), .{0,99}>>> (?P<name>\S{1,200}) <<<")
EXIT_RECORD = re.compile(  # as `ApplicationExitInfo.dump` prints it
    r"timestamp=(?P<time>.{1,40}?) pid=(?P<pid>\d{1,10}) .{0,200}?process=(?P<process>\S{1,300}) "
    r"(?P<message>reason=.{1,999}?)(?: state=|$)"
)
THROWN = re.compile(r"(?:Caused by: )?(?:[\w$]++\.)++[\w$]++(?::|$)")


def read_crash_report(text: str, records: list[Record]) -> list[Record]:
    """Give the lines of a report the process that its heading names."""
    if not HEADING.match(text):
        return []
    fields = {name.lower(): value for name, value in reversed(FIELD.findall(text))}
    package = fields.get("package", "").partition(":")[0]  # its version follows
    named = fields.get("process") or fields.get("cmdline") or package
    if tombstone := TOMBSTONE.search(text):
        named = tombstone["name"]
    pid = re.match(r"\d{1,10}", fields.get("pid", ""))
    heading_time = TIME.match(text)
    for record in records:
        record.process = named.split()[0].rstrip(",") if named else None
        record.pid = pid[0] if pid else None
        record.time = fields.get("timestamp", heading_time[0] if heading_time else None)
        record.category = CRASH_REPORT
        record.is_reported = True
    return records


def read_exit_record(text: str) -> Iterator[Record]:
    """Android prints an exit record's fields one a line, or several a line in later versions."""
    if f"{EXIT_INFO} #" in text and (found := EXIT_RECORD.search(" ".join(text.split()))):
        process, pid = found["process"], found["pid"]
        yield Record(
            found["message"], found["time"], None, process, EXIT_INFO, pid, is_reported=True
        )


def read_android_studio(text: str) -> Iterator[Record]:
    for item in objects(text):
        if header := item.get("header"):
            time = None
            with suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
                moment = datetime.fromtimestamp(header["timestamp"]["seconds"], UTC)
                milliseconds = header["timestamp"].get("nanos", 0) // 10**6
                time = f"{moment:%Y-%m-%d %H:%M:%S}.{milliseconds:03}+0000"
            yield Record(
                message=member(item, "message"),
                time=time,
                level=member(header, "logLevel") or None,
                process=member(header, "applicationId") or None,
                category=member(header, "tag") or None,
                pid=member(header, "pid") or None,
            )


def credit_tombstones(records: list[Record]) -> None:
    """Android's crash dumper writes a tombstone on behalf of the process that crashed."""
    crashed: dict[str | None, re.Match[str]] = {}  # by the dumper's pid
    for record in records:
        if record.category not in ("DEBUG", None):
            continue
        if found := TOMBSTONE.search(record.message) or crashed.get(record.pid):
            crashed[record.pid] = found
            record.process, record.pid = found["name"], found["pid"]
            record.is_reported = True


def java_trace(lines: Lines, start: Line) -> list[str]:
    """The lines of a crash: its heading, its process, its exception, and then each cause."""
    first = start.record
    following = lines.records[start.number : start.number + LONGEST_TRACE]
    trace: list[str] = []
    for record in following:
        if (record.pid, record.category) == (first.pid, first.category):
            if trace and (JAVA_CRASH in record.message or HEADING.match(record.message)):
                break
            trace += map(str.strip, record.message.split("\n"))
    return trace
