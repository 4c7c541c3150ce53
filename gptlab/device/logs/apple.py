"""Apple's reports, and the JSON of `log show`, as records."""

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from gptlab.device.logs.frames import StackFrame, read_frame
from gptlab.device.logs.pasted_json import member, objects
from gptlab.device.logs.records import CRASH_REPORT, CrashReport, Kill, Record, printable
from gptlab.files import MB

JETSAM = "JetsamEvent"
PAGE_SIZE = 16384  # bytes, on every iPhone since the 6s
# The first line of a `.crash` that matters, or the header of an `.ips`.
REPORT_START = r'Process:[ \t]++.{1,99} \[\d++\]|\{(?=.{0,999}$).*"bug_type"'

# The parts of a `.crash`.
FIELD = re.compile(r"^[> \t]*+([A-Z][A-Za-z/ ]{1,30}):[ \t]*+(\S.*)", re.MULTILINE)
CAUSES = (
    "Exception Type",
    "Exception Subtype",
    "Exception Message",
    "Exception Reason",
    "Termination Reason",
    "Termination Description",
    "Dyld Message",
    "Library not loaded",
    "Symbol not found",
    "Reason",
)
DETAILS = re.compile(r"Application Specific Information:[ \t]*+\n((?:.+(?:\n|\Z)){1,5})")
CRASHED_THREAD = re.compile(r"Thread \d{1,5} Crashed:.*")
EXCEPTION_BACKTRACE = re.compile(r"Last Exception Backtrace:|Application Specific Backtrace \d:")
IMAGE = re.compile(
    r"^[ \t]*+(?P<address>0x\w++) ++- ++0x\w++ ++\+?(?P<name>\S.{0,99}?) ++"
    r"(?:(?P<arch>arm\w++|x86_64)|\(.{0,60}?\)) ++<[\w-]++> ++(?P<path>.+)",
    re.MULTILINE,
)


def record_of(report: CrashReport, message: str) -> Record:
    level = "fault" if message.startswith(("Exception ", "Termination ")) else "info"
    return Record(
        message,
        report.time,
        level,
        report.process,
        CRASH_REPORT,
        report.pid,
        is_reported=True,
        report=report,
    )


def summary(report: CrashReport) -> list[Record]:
    """The causes and the frames, as the lines of a `.crash`."""
    thrown = ["Last Exception Backtrace:"] if report.exception_frames else []
    frames = [*report.exception_frames, *report.frames]
    stack = [f"{f.number} {f.binary or '???'} {f.address} {f.symbol}" for f in frames]
    return [record_of(report, line) for line in [*report.causes, *thrown, *stack]]


def read_crash_text(text: str) -> CrashReport | None:
    if "Exception Type:" not in text:
        return None
    # Reversed, so that the first of a repeated field wins.
    fields = {name: value.strip() for name, value in reversed(FIELD.findall(text))}
    if not fields.get("Exception Type", "").startswith(("EXC_", "SIG", "0")):
        return None
    process, _, pid = fields.get("Process", "").removesuffix("]").partition(" [")
    time = fields.get("Date/Time")
    report = CrashReport(process or None, pid or None, fields.get("Identifier"), time)
    report.causes = [f"{name}: {fields[name]}" for name in CAUSES if name in fields]
    if details := DETAILS.search(text):
        report.causes += details[1].splitlines()
    report.frames = list(_frames_under(CRASHED_THREAD, text, report.process))
    report.exception_frames = list(_frames_under(EXCEPTION_BACKTRACE, text, report.process))
    for found in IMAGE.finditer(text):
        path = found["path"].strip()
        for frame in report.frames + report.exception_frames:
            # A Mac's list has bundle ids where its frames have file names.
            if frame.binary in (found["name"], path.rpartition("/")[2]):
                frame.load_address, frame.path = found["address"], path
                frame.arch = found["arch"] or "arm64"
    return report


def _frames_under(heading: re.Pattern[str], text: str, process: str | None) -> Iterator[StackFrame]:
    if found := heading.search(text):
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
        path, arch = member(image, "path"), member(image, "arch") or "arm64"
        yield StackFrame(number, hex(base + offset), symbol, binary, process, hex(base), path, arch)


def read_jetsam(text: str) -> Iterator[Record]:
    """A record for each process. Only one that was killed has a reason."""
    if "rpages" not in text or not re.search('["“]rpages["”]', text):
        return
    items = list(objects(re.sub("[“”]", '"', text)))  # forums curl the quotation marks
    stated = re.search(r"pageSize\W{1,9}(\d{1,9})", text)
    page_size = int(stated[1]) if stated else PAGE_SIZE
    note = "" if stated else "The report gives no page size, so gptlab is assuming 16 KB pages."
    time = next((member(item, "timestamp") for item in items if "timestamp" in item), None)
    for item in items:
        pages = item.get("rpages")
        has_size = isinstance(pages, int) and 0 <= pages < 2**40
        size_mb = item["rpages"] * page_size / MB if has_size else 0
        reason = member(item, "reason")
        if has_size or reason:
            words = [f"{size_mb:.1f} MB" if has_size else "", reason and f"killed: {reason}"]
            yield Record(
                message=", ".join(filter(None, words)),
                time=time,
                level="fault" if reason else "info",
                process=member(item, "name") or None,
                category=JETSAM,
                pid=member(item, "pid") or None,
                is_reported=True,
                kill=Kill(reason, size_mb, note=note) if reason else None,
            )


def read_log_show(text: str) -> Iterator[Record]:
    for item in objects(text):
        if "eventMessage" in item:
            category = f"{member(item, 'subsystem')}:{member(item, 'category')}".strip(":")
            yield Record(
                message=member(item, "eventMessage"),
                time=member(item, "timestamp") or None,
                level=member(item, "messageType") or None,
                process=member(item, "processImagePath").rpartition("/")[2] or None,
                category=category or None,
                pid=member(item, "processID") or None,
            )
