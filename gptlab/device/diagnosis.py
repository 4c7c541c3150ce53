"""What a log means: memory kills, and the messages of a table that users can extend."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from gptlab import files
from gptlab.errors import Finding, GptlabError

Kill = dict[str, Any]  # any of: process, reason, size and limit in MB, adj, assumed

APPLE = (
    "developer.apple.com/documentation/xcode/identifying-high-memory-use-with-jetsam-event-reports"
)
ANDROID = "source.android.com/docs/core/perf/lmkd"
# A literal that is quick to find, and the pattern for the line that it is in.
KILLS = {
    "exceeded mem limit": r"(?:(?P<process>[\w.-]+) ?\[\d+\] )?exceeded mem limit: (?P<reason>\w+Hard)(?: (?P<limit>\d+) MB)?",
    "memorystatus: killing": r"pid \d+ \[(?P<process>[^\]]+)\] \((?P<reason>[a-z-]+)[^)]*\)(?: (?P<kb>\d+)KB)?",
    "RESOURCE_TYPE_MEMORY": r"(?P<reason>RESOURCE_TYPE_MEMORY) \(limit=(?P<limit>\d+) MB",
    "high watermark memory": r"(?P<reason>high watermark memory limit exceeded)(?:.{0,20}limit=(?P<limit>\d+) MB)?",
    "using too much memory": r"(?:[“\"](?P<process>[^”\"]+)[”\"].{0,200})?(?P<reason>using too much memory)",
    "due to memory issue": r"(?P<reason>Terminated due to memory issue)",
    "Kill": r"Kill(?:ing)? '(?P<process>[^']+)' \(\d+\).{0,40}?adj (?P<adj>-?\d+)(?:,? to free (?P<kb>\d+)kB)?(?:.{0,99}reason: (?P<reason>[^;]+))?",
}  # fmt: skip
NOT_ABOUT_SIZE = ("idle-exit", "vnode-limit", "fc-thrashing")
FIELDS = ("code", "pattern", "cause", "remedy", "source")
MOST_KILLS = 20


def kills(text: str, reported: list[Kill]) -> list[Kill]:
    """One for each process, however many lines tell of it. Background apps come last."""
    found = list(reported)
    for literal, pattern in KILLS.items():
        for at in re.finditer(re.escape(literal), text):
            before = text[max(0, at.start() - 300) : at.start()].rpartition("\n")[2]
            line = before + text[at.start() : at.end() + 300].partition("\n")[0]
            if match := re.search(pattern, line):
                kill: Kill = match.groupdict()
                kill["size"] = kill.get("kb") and float(kill["kb"]) / 1024
                found.append(kill | {"limit": kill.get("limit") and float(kill["limit"])})
    merged: dict[str | None, Kill] = {}
    for kill in found:
        known = {key: value for key, value in kill.items() if value}
        merged[kill.get("process")] = known | merged.get(kill.get("process"), {})
    if len(merged) == 2 and (nameless := merged.pop(None, None)):
        merged = {name: nameless | kill for name, kill in merged.items()}
    return sorted(merged.values(), key=_is_routine)


def _is_routine(kill: Kill) -> bool:
    return float(kill.get("adj", 0)) >= 700 or kill.get("reason") in NOT_ABOUT_SIZE


def kill_findings(found: list[Kill]) -> Iterator[Finding]:
    for kill in found[:MOST_KILLS]:
        is_android = "adj" in kill
        system, source = ("Android's low-memory killer", ANDROID) if is_android else ("iOS", APPLE)
        parts = [f"{system} killed {kill.get('process', 'the app')}"]
        if "size" in kill:
            assumption = ", assuming 16 KB pages" if "assumed" in kill else ""
            parts.append(f"at {kill['size']:,.1f} MB (reported{assumption})")
        if "limit" in kill:
            parts.append(f"for passing its limit of {kill['limit']:,.0f} MB")
        message = " ".join(parts) + (f": “{kill['reason']}”." if "reason" in kill else ".")
        if _is_routine(kill):
            remedy = "Probably none: it was in the background, or was not killed for its size."
        else:
            remedy = "Lower the peak: advise() finds a package with static shapes inside a budget."
        yield Finding("memory-kill", message, remedy, source)
    if rest := len(found[MOST_KILLS:]):
        yield Finding("more-kills", f"{rest} more processes were killed.", "Filter the records.")


def known_findings(text: str, own_table: Path | None) -> Iterator[Finding]:
    """A user's row replaces the bundled one with the same code."""
    tables = filter(None, [files.DATA / "known_messages.csv", own_table])
    for row in {row["code"]: row for table in tables for row in _rows(table)}.values():
        if found := re.search(row["pattern"], text):
            message = f"{row['cause']} The log says “{found[0][:200].strip()}”."
            yield Finding(row["code"], message, row["remedy"], row["source"])


def _rows(path: Path) -> Iterator[dict[str, str]]:
    text = files.read_text(path, limit_mb=1).lstrip()
    separator = max(",;\t", key=text.partition("\n")[0].count)
    try:
        header, *rows = list(csv.reader(io.StringIO(text), delimiter=separator)) or [[]]
        names = [name.strip().lower() for name in header]
        if not set(FIELDS[:4]) <= set(names):
            raise GptlabError(f"{path} needs the columns {', '.join(FIELDS)}.")
        for cells in rows:
            row = dict.fromkeys(FIELDS, "") | dict(zip(names, cells, strict=False))
            if row["pattern"].strip():
                re.compile(row["pattern"])
                yield row
    except (re.error, csv.Error) as error:
        what = f"pattern {error.pattern!r}" if isinstance(error, re.error) else "row"
        raise GptlabError(f"{path} has a bad {what}: {error}.") from None
