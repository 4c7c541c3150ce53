"""Reading a long log."""

import random
import tempfile
from pathlib import Path

import gptlab as gl
from benchmarks.common import Figures, seconds
from gptlab.text.prompts import passage

MEGABYTES = 15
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
        elapsed = len(lines) / 100
        pid = chance.randrange(300, 380)
        (priority,) = chance.choices(list(LEVELS), [40, 45, 10, 5])
        text = " ".join(chance.choices(words, k=chance.randrange(4, 20)))
        fields = {
            "clock": f"09:{elapsed // 60:02.0f}:{elapsed % 60:06.3f}",
            "pid": pid,
            "priority": priority,
            "level": LEVELS[priority],
            "tag": f"Service{pid}",
        }
        lines.append(LAYOUTS[layout].format(message=f"{text} id={len(lines)}", **fields))
        size += len(lines[-1]) + 1
    return "\n".join([*lines, LAYOUTS[layout].format(message=ENDS[layout], **fields)])


def reading(layout: str) -> Figures:
    gl.read_log("made_up_android.log")  # imports are not timed
    with tempfile.TemporaryDirectory() as folder:
        path, logs = Path(folder, "long.log"), []
        path.write_text(made_up(layout))
        taken = seconds(lambda: logs.append(gl.read_log(path)))
    assert logs[0].findings[0].code == "memory-kill"
    return {"s": taken}
