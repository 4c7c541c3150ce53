"""Reading a long log, against the release that people have."""

import random
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.common import Figures
from gptlab.text.prompts import passage

RELEASE = "96d7957"
ROOT = Path(__file__).parents[2]
MEGABYTES = 15
TIMING = """
import sys, time, gptlab as gl
gl.read_log("made_up_android.log")  # whatever it imports
start = time.perf_counter()
log = gl.read_log(sys.argv[1])
print(time.perf_counter() - start, len(log.records), log.findings[0].code)
"""
LAYOUTS = {
    "logcat": "03-14 {clock}  {pid:>4}  {pid:>4} {priority} {tag}: {message}",
    "log show": "2026-03-14 {clock}211+0000 0x{pid:x}  {level}  0x0  {pid}  0  {tag}: {message}",
}
ENDS = {
    "logcat": "Kill 'com.example.notes' (4210), uid 10001, oom_score_adj 0 to free 904800kB rss",
    "log show": "EXC_RESOURCE -> Notes[4210] exceeded mem limit: ActiveHard 77 MB (fatal)",
}
LEVELS = {"D": "Debug", "I": "Info", "W": "Default", "E": "Error"}


def made_up(layout: str) -> str:
    """A busy phone's log, in which no two messages are alike. It ends with a kill for memory."""
    chance = random.Random(0)
    words = [*passage().split(), "failed", "error"]
    lines = []
    size = 0
    while size < MEGABYTES * 2**20:
        seconds = len(lines) / 100
        pid = chance.randrange(300, 380)
        (priority,) = chance.choices(list(LEVELS), [40, 45, 10, 5])
        text = " ".join(chance.choices(words, k=chance.randrange(4, 20)))
        fields = {
            "clock": f"09:{seconds // 60:02.0f}:{seconds % 60:06.3f}",
            "pid": pid,
            "priority": priority,
            "level": LEVELS[priority],
            "tag": f"Service{pid}",
        }
        lines.append(LAYOUTS[layout].format(message=f"{text} id={len(lines)}", **fields))
        size += len(lines[-1]) + 1
    return "\n".join([*lines, LAYOUTS[layout].format(message=ENDS[layout], **fields)])


def reading(layout: str) -> list[Figures]:
    """Each side must find the same records, and the kill."""
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "long.log")
        log.write_text(made_up(layout))
        git = ["git", "archive", RELEASE, "gptlab", "data"]
        archive = subprocess.run(git, cwd=ROOT, capture_output=True, check=True).stdout
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        command = [sys.executable, "-c", TIMING, log]
        old, new = (subprocess.check_output(command, cwd=each).split() for each in (folder, ROOT))
    assert old[1:] == new[1:] and new[2] == b"memory-kill"
    return [{"seconds": float(old[0])}, {"seconds": float(new[0])}]
