"""Makes records of what is not plain lines: reports of a process's end, and exports as JSON."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

from gptlab.device.logs.frames import StackFrame, read_frame
from gptlab.device.logs.records import PATTERNS, LogRecord, make_record, printable
from gptlab.files import MB

REPORT = {name: re.compile(pattern, re.M) for name, pattern in PATTERNS["reports"].items()}
PAGE_SIZE = 16384  # bytes, on every iPhone since the 6s
TOKEN = re.compile(r'[{}]|"(?P<key>(?:[^"\\\n]|\\.)*+)"?(?P<colon>\s*+:\s*+)?')
DECODER = json.JSONDecoder(strict=False)


@dataclass
class CrashReport:
    process: str | None
    pid: str | None
    bundle_id: str | None
    time: str | None
    causes: list[str] = field(default_factory=list)  # as a `.crash` spells them
    frames: list[StackFrame] = field(default_factory=list)  # of the faulting thread
    exception_frames: list[StackFrame] = field(default_factory=list)

    def record(self, message: str) -> LogRecord:
        level = "fault" if message.startswith(("Exception ", "Termination ")) else "info"
        return LogRecord(self.time, level, self.process, "crash report", message, self.pid, self)

    def lines(self) -> list[str]:
        thrown = ["Last Exception Backtrace:"] if self.exception_frames else []
        frames = [*self.exception_frames, *self.frames]
        stack = [f"{f.number} {f.binary or '???'} {f.address} {f.symbol}" for f in frames]
        return [*self.causes, *thrown, *stack]


def read_crash_text(text: str) -> CrashReport | None:
    if "Exception Type:" not in text:
        return None
    fields = {name: value.strip() for name, value in reversed(REPORT["field"].findall(text))}
    if not fields.get("Exception Type", "").startswith(("EXC_", "SIG", "0")):
        return None
    process, _, pid = fields.get("Process", "").removesuffix("]").partition(" [")
    time = fields.get("Date/Time")
    report = CrashReport(process or None, pid or None, fields.get("Identifier"), time)
    report.causes = [f"{name}: {fields[name]}" for name in PATTERNS["causes"] if name in fields]
    if details := REPORT["details"].search(text):
        report.causes += details[1].splitlines()
    report.frames = list(_frames_under("crashed-thread", text, report.process))
    report.exception_frames = list(_frames_under("exception-backtrace", text, report.process))
    for found in REPORT["image"].finditer(text):
        path = found["path"].strip()
        for frame in report.frames + report.exception_frames:
            # A Mac's list has bundle ids where its frames have file names.
            if frame.binary in (found["name"], path.rpartition("/")[2]):
                frame.load_address, frame.path = found[1], path
                frame.arch = found["arch"] or "arm64"
    return report


def _frames_under(heading: str, text: str, process: str | None) -> Iterator[StackFrame]:
    if found := REPORT[heading].search(text):
        for line in text[found.end() :].split("\n"):
            if frame := read_frame(line.lstrip(">"), process):
                yield frame
            elif line.strip():
                break


def read_ips(text: str) -> CrashReport | None:
    """An `.ips` file is a header and a body. A body that is cut short gives what it still has."""
    if '"exception"' not in text:
        return None
    documents = [item for item in objects(text) if "bug_type" in item or "exception" in item]
    ips = {key: value for document in reversed(documents) for key, value in document.items()}
    if not member(ips, "exception", "type").startswith("EXC_"):
        return None
    process = member(ips, "procName") or member(ips, "app_name") or None
    bundle_id = member(ips, "bundleID") or member(ips, "bundleInfo", "CFBundleIdentifier")
    time = member(ips, "captureTime") or member(ips, "timestamp") or None
    report = CrashReport(process, member(ips, "pid") or None, bundle_id, time)
    # A member of an unexpected type ends the reading, and the report keeps what came before it.
    with suppress(AttributeError, LookupError, TypeError):
        report.causes.extend(map(printable, _ips_causes(ips)))
        thrown = ips.get("lastExceptionBacktrace", [])
        report.exception_frames.extend(_ips_frames(ips, thrown, process))
        triggered = [thread for thread in ips["threads"] if thread.get("triggered")]
        thread = triggered[0] if triggered else ips["threads"][ips["faultingThread"]]
        report.frames.extend(_ips_frames(ips, thread["frames"], process))
    return report


def _ips_causes(ips: dict[str, Any]) -> Iterator[str]:
    exception = ips["exception"]
    yield f"Exception Type: {exception['type']} ({exception.get('signal', 'no signal')})"
    for key in ("subtype", "message"):
        if key in exception:
            yield f"Exception {key.title()}: {exception[key]}"
    if reason := member(ips, "exceptionReason", "composed_message"):
        yield f"Exception Reason: {reason}"
    if ending := ips.get("termination"):
        words = [ending.get("namespace"), hex(ending.get("code", 0)), ending.get("indicator")]
        yield "Termination Reason: " + " ".join(filter(None, words))
        yield from [*ending.get("reasons", []), *ending.get("details", [])][:3]
    for lines in ips.get("asi", {}).values():  # Application Specific Information
        yield from lines


def _ips_frames(ips: dict[str, Any], frames: Any, process: str | None) -> Iterator[StackFrame]:
    images = dict(enumerate(ips.get("usedImages", [])))
    for number, frame in enumerate(frames):
        image = images.get(frame.get("imageIndex"), {})
        base = image.get("base", 0)
        offset = frame.get("imageOffset", 0)
        symbol = f"{hex(base)} + {offset}"
        if "symbol" in frame:
            symbol = f"{member(frame, 'symbol')} + {frame.get('symbolLocation', 0)}"
        binary = member(image, "name") or None
        location = (hex(base), member(image, "path"), member(image, "arch") or "arm64")
        yield StackFrame(number, hex(base + offset), symbol, binary, process, *location)


def objects(text: str) -> Iterator[dict[str, Any]]:
    """Yield the outermost JSON objects, and the objects in their lists.

    People paste only a part of a report, so an incomplete object gives the members that it has.
    """
    stack: list[dict[str, Any]] = [{}]
    position = 0
    while token := TOKEN.search(text, position):
        position = token.end()
        if token[0] == "{":
            stack.append({})
        elif token[0] == "}":
            yield stack.pop()
            stack = stack or [{}]
        elif token["colon"]:
            with suppress(ValueError, RecursionError):  # the scan then goes on inside the value
                value, position = DECODER.raw_decode(text, position)
                stack[-1][token["key"]] = value
                if isinstance(value, list):
                    yield from (item for item in value if isinstance(item, dict))
    yield from stack


def member(item: Any, *keys: str) -> str:
    """Return `item[key][key]...` as text, which is empty if the member is missing."""
    for key in keys:
        item = item.get(key) if isinstance(item, dict) else None
    return "" if item is None else printable(str(item))


def read_log_show(text: str) -> Iterator[LogRecord]:
    for item in objects(text):
        if "eventMessage" in item:
            yield make_record(
                time=member(item, "timestamp"),
                level=member(item, "messageType"),
                process=member(item, "processImagePath").rpartition("/")[2],
                category=f"{member(item, 'subsystem')}:{member(item, 'category')}".strip(":"),
                message=member(item, "eventMessage"),
                pid=member(item, "processID"),
            )


def read_android_studio(text: str) -> Iterator[LogRecord]:
    for item in objects(text):
        if header := item.get("header"):
            time = None
            with suppress(KeyError, TypeError, ValueError, OverflowError, OSError):
                moment = datetime.fromtimestamp(header["timestamp"]["seconds"], UTC)
                milliseconds = header["timestamp"].get("nanos", 0) // 10**6
                time = f"{moment:%Y-%m-%d %H:%M:%S}.{milliseconds:03}+0000"
            yield make_record(
                time=time,
                level=member(header, "logLevel"),
                process=member(header, "applicationId"),
                category=member(header, "tag"),
                message=member(item, "message"),
                pid=member(header, "pid"),
            )


def read_jetsam(text: str) -> Iterator[LogRecord]:
    """Yield a record for each process. Only one that was killed has a reason."""
    if not re.search('["“]rpages["”]', text):
        return
    items = list(objects(re.sub("[“”]", '"', text)))  # forums curl the quotation marks
    stated = re.search(r"pageSize\W{1,9}(\d{1,9})", text)
    page_size = int(stated[1]) if stated else PAGE_SIZE
    time = next((member(item, "timestamp") for item in items if "timestamp" in item), None)
    for item in items:
        words = []
        if isinstance(item.get("rpages"), int):
            assumption = "" if stated else ", assuming 16 KB pages"
            words.append(f"{item['rpages'] * page_size / MB:.1f} MB{assumption}")
        if reason := member(item, "reason"):
            words.append(f"killed: {reason}")
        if words:
            name, pid = member(item, "name") or None, member(item, "pid") or None
            level = "fault" if reason else "info"
            yield LogRecord(time, level, name, "JetsamEvent", ", ".join(words), pid)


def read_exit_info(text: str) -> Iterator[LogRecord]:
    """Android prints an exit record's fields one a line, or several a line in later versions."""
    if "ApplicationExitInfo #" in text and (found := REPORT["exit"].search(" ".join(text.split()))):
        yield make_record(category="ApplicationExitInfo", **found.groupdict())
