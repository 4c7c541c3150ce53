"""A log's findings in words. `diagnosis.py` has already decided what they are."""

import re

from gptlab.device import listed
from gptlab.device.logs.ends import End
from gptlab.device.logs.events import Event
from gptlab.device.logs.frames import StackFrame
from gptlab.device.logs.processes import is_unnamed
from gptlab.device.logs.records import QUOTED, CrashReport, Kill
from gptlab.errors import Finding

FRAMES = 8  # that are shown
NAME_THE_APP = "If one of them is your app, pass its name as app=."
IN_BACKGROUND = (
    "Probably nothing needs to change: the app was in the background, or was not killed for its "
    "size. Unloading the model when the app leaves the screen makes such kills rarer."
)


def quoted(text: str) -> str:
    text = " ".join(text.split())
    return f"“{text}”" if len(text) <= 2 * QUOTED else f"“{text[: 2 * QUOTED]}…”"


def end(end: End, platform: str | None) -> Finding:
    cause, kill, report = end.cause, end.kill, end.report
    name = end.process if end.process and not is_unnamed(end.process) else "The app"
    pid = f" (pid {end.pid})" if end.pid else ""
    sentences = [f"{name}{pid} ended{_at(end.time)}.", cause.rule.cause]
    if kill:
        sentences += [_kill(kill, end.process, platform), kill.note]
    elif not (report and quoted(cause.text) in map(quoted, report.causes)):
        sentences.append(f"The log says {quoted(cause.text)}.")
    if cause.root_cause:
        sentences.append(f"Its root cause is {quoted(cause.root_cause)}.")
    if report:
        sentences += _report(report)
    return _finding(cause, *sentences, remedy=IN_BACKGROUND if kill and cause.is_routine else "")


def outlived(seeming: End) -> Finding:
    return _finding(
        seeming.cause,
        f"The log says {quoted(seeming.cause.text)}{_at(seeming.time)}.",
        f"That usually ends a process, but pid {seeming.pid} kept running.",
    )


def error(event: Event, is_own: bool) -> Finding:
    where = "" if is_own else f"In {event.process}:"
    what = f"The log says {quoted(event.text)}{_at(event.record.time)}."
    return _finding(event, where, event.rule.cause, what)


def earlier_ends(ends: list[End]) -> Finding:
    return Finding(
        "earlier-ends",
        f"The app also ended earlier in this log: {listed(map(_summary, ends), 5)}.",
        "To see them in full, read an earlier part of the log.",
    )


def other_kills(ends: list[End]) -> Finding:
    count = f"{len(ends):,} other {'process' if len(ends) == 1 else 'processes'}"
    message = f"{count} ended with no sign of a crash: {listed(map(_summary, ends), 5)}."
    return Finding(
        "other-kills", message, f"Nothing needs to change, since that is routine. {NAME_THE_APP}"
    )


def other_crashes(ends: list[End]) -> Finding:
    return Finding(
        "other-crashes", f"Other processes crashed: {listed(map(_summary, ends), 5)}.", NAME_THE_APP
    )


def app_not_found(wanted: str, names: list[str]) -> Finding:
    message = f"No process in this log is called {wanted}. It names {listed(names)}."
    return Finding("app-not-found", message, NAME_THE_APP)


def unknown_errors(quotes: list[str]) -> Finding:
    remedy = (
        "Read the lines around each. "
        "To teach gptlab one of them, pass read_log your own table as known=."
    )
    return Finding(
        "unknown-error", f"gptlab does not recognise these errors: {listed(quotes, 5)}.", remedy
    )


def private_values(count: int, frames: list[StackFrame], platform: str | None) -> Finding:
    message = f"{count:,} {'value is' if count == 1 else 'values are'} hidden as <private>"
    if frames:
        hidden = sum(frame.is_private for frame in frames)
        message += f", among them {hidden} of {len(frames)} stack frames"
    origin = f"is from {platform}" if platform else "may be from iOS or macOS"
    message += (
        f". The log {origin}, where such values are never stored, so they cannot be recovered."
    )
    if platform != "macOS":
        message += " A plist in the Mac's /Library/Preferences/Logging does nothing for an iPhone."
    remedy = "Call .reveal() on this log and follow its steps, to see most of them next time."
    return Finding("private-values", message, remedy, "developer.apple.com/forums/thread/705810")


def _finding(event: Event, *sentences: str, remedy: str = "") -> Finding:
    rule, groups = event.rule, event.line.groups
    remedy = remedy or re.sub(r"\{(\w+)\}", lambda name: groups.get(name[1], name[0]), rule.remedy)
    return Finding(rule.code, " ".join(filter(None, sentences)), remedy, rule.source)


def _at(time: str | None) -> str:
    return f" at {time}" if time else ""


def _kill(kill: Kill, process: str | None, platform: str | None) -> str:
    sentence = f"{kill.killer or platform or 'The system'} killed {process or 'the app'}"
    if kill.size_mb:
        sentence += f" at {kill.size_mb:,.1f} MB (reported)"
    if kill.limit_mb:
        sentence += f" for passing its limit of {kill.limit_mb:,.0f} MB"
    return f"{sentence}: {quoted(kill.reason)}." if kill.reason else f"{sentence}."


def _report(report: CrashReport) -> list[str]:
    """After an uncaught exception the faulting thread only aborts, so the exception's is shown."""
    sentences = [f"The report has {listed(map(quoted, report.causes))}."]
    frames = report.exception_frames or report.frames
    if not frames:
        return [*sentences, "The faulting thread's frames are missing, or the report is cut short."]
    own = [
        frame for frame in frames if (frame.binary or "") == report.process or ".app/" in frame.path
    ]
    if own:
        sentences.append(f"The app's first frame is {_frame(own[0])}.")
    stack = "exception's backtrace" if report.exception_frames else "faulting thread"
    return [*sentences, f"The {stack} is {' ← '.join(map(_frame, frames[:FRAMES]))}."]


def _frame(frame: StackFrame) -> str:
    return f"{frame.binary or '???'} {frame.symbol[:120]}"


def _summary(end: End) -> str:
    reason = end.kill and end.kill.reason
    return f"{end.process} ({reason or end.cause.rule.code}){_at(end.time)}"
