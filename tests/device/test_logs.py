import json
import plistlib
import shlex
from types import SimpleNamespace

import pandas as pd
import pytest
from support import MARKUP, refused

import gptlab as gl
from gptlab.files import DATA, MB

TS = "2026-03-14 09:41:02.104211+0000"
PREFIXES = [
    ("Console.app", "error\t09:41:02.104211+0000\tMy App\t", "My App"),
    ("Console.app", "error 09:41:02.104211+0000 App ", "App"),
    (
        "log show",
        f"{TS} 0x1a2b     Error       0x0     812    0    App: (CoreML) [com.apple.coreml:coreml] ",
        "App",
    ),
    (
        "log show, compact",
        "2026-03-14 09:41:02.104 E  My App[812:1a2b] [com.apple.coreml:coreml] ",
        "My App",
    ),
    ("log show, syslog", f"{TS}  localhost App[812]: (CoreML) ", "App"),
    ("Xcode", f"{TS} My App[812:40211] [coreml] ", "My App"),
    ("iOS syslog", "Mar 14 09:41:02 iPhone App(CoreML)[812] <Error>: ", "App"),
    ("iOS syslog", "App[812] <Error>: ", "App"),
    ("logcat", "03-14 09:41:02.104  4210  4233 E App     : ", "App"),
    ("logcat", "E/App     ( 4210): ", "App"),
    ("logcat", "03-14 09:41:02.104 E/App( 4210): ", "App"),
    (
        "logcat, Android Studio",
        "2026-03-14 09:41:02.104  4210-4233  Tag      com.example      E  ",
        "com.example",
    ),
    (
        "logcat, Android Studio",
        "2026-03-14 09:41:02.104 4210-4233/com.example E/Tag: ",
        "com.example",
    ),
]
VICTIM = {
    "rpages": 3100,
    "physicalPages": {"internal": [1, 2]},
    "reason": "per-process-limit",
    "name": "Keys",
}
BODY = {
    "memoryStatus": {"pageSize": 16384},
    "processes": [{"name": "other", "rpages": 64}, VICTIM, {"name": "last", "rpages": 1}],
}
JETSAM = '{"bug_type":"298"}\n' + json.dumps(BODY, indent=2)


def codes(log):
    return [finding.code for finding in log.findings]


@pytest.mark.parametrize(("format", "prefix", "process"), PREFIXES)
def test_each_layout_with_prose_around_and_a_long_message(format, prefix, process):
    log = gl.read_log(
        f"It says it does not match the shape:\n{prefix}one: 1\nmore\n{prefix}two\n  most\nAny ideas?"
    )
    assert (log.format, log.prose_lines) == (format, 2)
    assert log.records.message.tolist() == ["one: 1\nmore", "two\n  most"]
    assert set(log.records.process) == {process} and set(log.records.level.dropna()) <= {"error"}
    assert codes(log) == ["wrong-shape"]


@pytest.mark.parametrize("style", ["json", "ndjson", "cut short"])
def test_log_shows_json(style):
    event = {
        "timestamp": TS,
        "messageType": "Error",
        "eventMessage": 'a "b"\n{c}',
        "processImagePath": "/x/App",
    }
    array = json.dumps([event, event], indent=1)
    text = {
        "json": array,
        "cut short": array[:-4],
        "ndjson": f"{json.dumps(event)}\n" * 2 + '{"count":2,"finished":1}',
    }
    rows = gl.read_log(text[style]).records[["time", "level", "process", "message"]].values.tolist()
    assert rows == [[TS, "error", "App", 'a "b"\n{c}']] * 2


@pytest.mark.parametrize("key", ["eventMessage", "logcatMessages"])
def test_a_log_that_only_quotes_json_keeps_its_lines(key):
    log = gl.read_log(f'Sent {{"{key}": "tap"}}\nANECCompile() FAILED\n')
    assert len(log.records) == 2 and codes(log) == ["neural-engine-rejected"]


def test_bare_messages_and_each_finding_once():
    log = gl.read_log("ANECCompile(/a/b.mil) FAILED\n  err=11\nANECCompile() FAILED\n")
    assert len(log.records) == 2 and codes(log) == ["neural-engine-rejected"]
    assert "Neural Engine" in log.findings[0].message


@pytest.mark.parametrize(
    "text", [JETSAM, JETSAM[: JETSAM.index('"last"')], f"Seen: {json.dumps(VICTIM)[1:]}"]
)
def test_a_jetsam_report_whole_cut_short_or_one_entry(text):
    (finding,) = gl.read_log(text).findings
    assert "killed Keys at 48.4 MB" in finding.message and "per-process-limit" in finding.message
    assert ("assuming 16 KB pages" in finding.message) == ("pageSize" not in text)


@pytest.mark.parametrize(
    ("text", "words", "limit"),
    [
        (
            "EXC_RESOURCE (RESOURCE_TYPE_MEMORY: high watermark memory limit exceeded) (limit=30 MB)",
            "limit of 30 MB",
            30,
        ),
        (
            "The app “Demo” has been killed because it is using too much memory.",
            "iOS killed Demo",
            None,
        ),
        (
            "I/lowmemorykiller( 1): Kill 'a.b' (2), uid 3, oom_score_adj 0 to free 204800kB rss",
            "a.b at 200.0 MB",
            None,
        ),
        ("F/libc( 1): Fatal signal 6 (SIGABRT), code -1", "SIGABRT", None),
        ("F/libc( 1): Fatal signal 5 (SIGTRAP), code 1", "SIGTRAP", None),
    ],
)
def test_kills_and_crashes(text, words, limit):
    log = gl.read_log(text)
    (finding,) = log.findings
    assert words in finding.message and finding.remedy and finding.source and log.limit_mb == limit


def test_two_lines_about_one_kill_are_one_finding_and_its_limit_is_drawn(study):
    log = gl.read_log("made_up_iphone.log")
    assert codes(log) == ["memory-kill", "range-on-neural-engine", "private-values"]
    assert (
        "DemoKeyboard at 48.3 MB (reported) for passing its limit of 48 MB"
        in log.findings[0].message
    )
    assert study.plot(limit_mb=log.limit_mb).layout.shapes[-1].y0 == 48


def test_a_backtrace_run_together_inside_prose():
    symbols = ["<private>", "UIApplicationMain", "<private>"]
    lines = [
        f"default 09:41:02.10421{i}+0200 it's;app {i} 0x1{i}47ec800 {s}"
        for i, s in enumerate(symbols)
    ]
    log = gl.read_log(f"JavaScriptCore crashes. {' '.join(lines)} I made a plist. Why?")
    assert (len(log.records), log.prose_lines, log.platform) == (3, 2, "iOS")
    assert log.frames.symbol.tolist() == symbols
    (finding,) = log.findings
    for words in ("2 of 3 stack frames", "cannot be recovered", "nothing for an iPhone"):
        assert words in finding.message
    reveal = log.reveal()
    entry = plistlib.loads(reveal.info_plist.encode())["OSLogPreferences"]["com.apple.WebKit"]
    assert entry == {"DEFAULT-OPTIONS": {"Enable-Private-Data": True}}
    (payload,) = plistlib.loads(reveal.profile.encode())["PayloadContent"]
    assert (payload["PayloadType"], payload["System"]) == (
        "com.apple.system.logging",
        entry["DEFAULT-OPTIONS"],
    )
    assert shlex.split(reveal.atos)[4:] == [
        "./it's;app.app.dSYM/Contents/Resources/DWARF/it's;app",
        "-l",
        "LOAD_ADDRESS",
        "0x1047ec800",
        "0x1247ec800",
    ]


def test_printed_shapes_become_a_table():
    shapes = gl.read_log("made_up_android.log").shapes
    assert shapes.values[:2].tolist() == [["input_ids", (64,)], ["transformer.wte", (1, 64, 192)]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_log_saved_on_windows_reads_the_same(encoding, tmp_path):
    text = (DATA / "made_up_iphone.log").read_text().replace("Demo", "Démo")
    (tmp_path / "a.txt").write_text(text, encoding, newline="\r\n")
    assert gl.read_log(tmp_path / "a.txt").records.equals(gl.read_log(text).records)


def test_users_extend_the_table(tmp_path):
    (table := tmp_path / "own.csv").write_text(
        "Code;Pattern;Cause;Remedy\nmine;oops \\d+;It slipped.;Hold on."
    )
    assert codes(gl.read_log("oops 12", known=table)) == ["mine"]
    table.write_text("code,pattern,cause,remedy\nmine,got {id},a,b")  # which is no count
    assert codes(gl.read_log("got {id}", known=table)) == ["mine"]
    table.write_text('code, pattern, cause, remedy\nmine, "^oops\n^ouch", a, b')
    assert codes(gl.read_log("fine\nouch", known=table)) == ["mine"]
    table.write_text("code,pattern,cause,remedy\nmine,(,a,b")
    with refused("bad pattern"):
        gl.read_log("oops", known=table)


def test_text_stays_text_in_csv_and_in_the_viewer(tmp_path):
    viewer = gl.read_log("made_up_iphone.log").viewer()
    viewer._paste.value = f"E/a( 1): =1+1\nE/a( 1): {MARKUP} <private>\nI/b( 1): fine"
    assert pd.read_csv(viewer.log.to_csv(tmp_path / "a.csv")).message[0] == "'=1+1"
    viewer._level.value, viewer._filter.value = "error", "IMG"
    page = str(viewer._page())
    assert "Showing 1 of 3" in page and "&lt;img" in page and "<img" not in page
    viewer._read(SimpleNamespace(new=[SimpleNamespace(name="a.png", content=b"\x89PNG\0")]))
    assert "binary file" in viewer._status.value


def test_what_is_no_log_is_refused(tmp_path):
    (big := tmp_path / "big.log").write_text("text " * 1000)
    with big.open("ab") as file:
        file.truncate(257 * MB)
    for source, message in [
        (big, "limit of 256 MB"),
        (b"\x89PNG\0", "binary"),
        (" ", "empty"),
        ("typo.txt", "No such file"),
    ]:
        with refused(message):
            gl.read_log(source)
