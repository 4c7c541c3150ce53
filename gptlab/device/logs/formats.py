"""Any pasted text as records. Reports may follow one another, or lie among a log's lines."""

import re
from collections import Counter

from gptlab.device.logs import android, apple, layouts
from gptlab.device.logs.records import Parsed, Record

REPORT_START = re.compile(
    rf"\n(?=[> \t]*+(?:{apple.REPORT_START}|{android.REPORT_START}))", re.MULTILINE
)
JSON_LINE = r"(?m)^[\[> \t]*+(?:\{.*)?"  # a key after other words is only being quoted
OS_VERSION = re.compile(r'(?:OS Version:|"os_version"|"train")\W++(?:(macOS|Mac OS)|i\w* ?OS)')
LOOKED_AT = 10**6  # characters at each end of a log, for its platform
SIGNS = {
    "iOS": (
        "UIApplicationMain",
        "GSEventRunModal",
        "UIKit",
        "SpringBoard",
        "iPhone OS",
        "/var/containers/",
        "using too much memory",
        "Terminated due to memory issue",
    ),
    "macOS": (
        "NSApplicationMain",
        "AppKit",
        "WindowServer",
        "/Contents/MacOS/",
        "loginwindow",
        "launchservicesd",
        "app<application.",
        "Mac OS X",
        '"macOS ',
    ),
    "Android": ("AndroidRuntime", "FATAL EXCEPTION", " <<<"),
}


def parse(text: str) -> Parsed:
    """If the text holds JSON from `log show` or Android Studio, only its JSON is read."""
    if re.search(JSON_LINE + '"eventMessage"', text):
        return Parsed("log show, JSON", list(apple.read_log_show(text)))
    if re.search(JSON_LINE + '"logcatMessages"', text):
        whole = Parsed(layouts.STUDIO, list(android.read_android_studio(text)))
    else:
        whole = _joined(list(map(_parse_part, REPORT_START.split(text))))
    android.credit_tombstones(whole.records)
    return whole


def _parse_part(text: str) -> Parsed:
    """A part has at most one report, at its start. Lines of a log may follow it."""
    parsed = layouts.parse(text)
    is_alone = parsed.format == layouts.BARE  # no log lines follow, so it may all be a report
    report = apple.read_crash_text(text)
    if report and is_alone:
        reported = [apple.record_of(report, record.message) for record in parsed.records]
    elif report := report or apple.read_ips(text):
        reported = apple.summary(report)
    else:
        unprefixed = parsed.records if is_alone else list(map(Record, parsed.prose))
        reported = android.read_crash_report(text, unprefixed)
        reported += [*apple.read_jetsam(text), *android.read_exit_record(text)]
    if not reported:
        return parsed
    if is_alone:
        return Parsed(str(reported[0].category), reported)
    return Parsed(parsed.format, reported + parsed.records)


def _joined(parts: list[Parsed]) -> Parsed:
    """Join the parts. Beside a log or a report, a part with no log prefixes counts as prose."""
    main = max(parts, key=lambda part: (part.format != layouts.BARE, len(part.records)))
    whole = Parsed(main.format)
    for part in parts:
        if part.format == layouts.BARE and main.format != layouts.BARE:
            whole.prose += [record.message for record in part.records]
        else:
            whole.records += part.records
            whole.prose += part.prose
    return whole


def platform_of(parsed: Parsed, text: str) -> str | None:
    """The OS that wrote a log. Signs in its messages count first, then those in the whole text."""
    if parsed.format.startswith(("logcat", android.EXIT_INFO)):
        return "Android"
    if parsed.records and android.HEADING.match(parsed.records[0].message):
        return "Android"
    if stated := OS_VERSION.search(_both_ends(text)):
        return "macOS" if stated[1] else "iOS"
    logged = "\n".join([record.message for record in parsed.records])
    for evidence in map(_both_ends, (logged, text)):
        counts = Counter({name: sum(map(evidence.count, signs)) for name, signs in SIGNS.items()})
        (platform, most), (_, runner_up) = counts.most_common(2)
        if most > runner_up:
            return platform
    return "iOS" if parsed.format in ("iOS syslog", apple.JETSAM) else None


def _both_ends(text: str) -> str:
    return text[:LOOKED_AT] + text[LOOKED_AT:][-LOOKED_AT:]
