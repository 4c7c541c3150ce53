"""A log tells the app's story. Every input here is made up, in its maker's format."""

import json
import plistlib
import shlex

import pytest
from support import refused

import gptlab as gl
from gptlab.device.logs.known import load_rules

EXIT = (
    "Process exited: <RBSProcessExitContext| specific, status:<RBSProcessExitStatus| domain:{}>>."
)
OVER_LIMIT = EXIT.format("jetsam(1) code:per-process-limit(7)")
APP_PATH = "/private/var/containers/Bundle/Application/1/My Notes.app"
IPS = {
    "procName": "My Notes",
    "exception": {"type": "EXC_BAD_ACCESS", "signal": "SIGSEGV", "subtype": "KERN_INVALID_ADDRESS"},
    "faultingThread": 1,
    "threads": [
        {"frames": [{"imageIndex": 2, "imageOffset": 8, "symbol": "mach_msg_trap"}]},
        {
            "frames": [
                {"imageIndex": 2, "imageOffset": 16, "symbol": "memmove", "symbolLocation": 4},
                {"imageIndex": 1, "imageOffset": 32},
                {"imageIndex": 0, "imageOffset": 48},
            ]
        },
    ],
    "usedImages": [
        {"name": "My Notes", "base": 0x100000000, "path": f"{APP_PATH}/My Notes"},
        {"name": "Words", "base": 0x104000000, "path": f"{APP_PATH}/Words.framework/Words"},
        {"name": "libsystem.dylib", "base": 0x190000000, "path": "/usr/lib/libsystem.dylib"},
    ],
}
CRASH = f"""Process:             My Notes [812]
Identifier:          com.example.notes
OS Version:          iPhone OS 18.1 (22B83)

Exception Type:  EXC_BAD_ACCESS (SIGSEGV)
Exception Subtype: KERN_INVALID_ADDRESS

Thread 0:
0   libc++.dylib     \t0x0000000190000008 std::bad_alloc::what() + 8

Thread 1 Crashed:
0   libsystem.dylib  \t0x190000010 memmove + 4
1   Words            \t0x104000020 0x104000000 + 32
2   My Notes         \t0x100000030 0x100000000 + 48

Binary Images:
0x100000000 - 0x100ffffff My Notes arm64  <0a1b> {APP_PATH}/My Notes
0x104000000 - 0x104ffffff Words arm64  <2c3d> {APP_PATH}/Words.framework/Words
"""


def ips(**changes):
    header = {"bug_type": "309", "os_version": "iPhone OS 18.1", "bundleID": "com.example.notes"}
    return json.dumps(header) + "\n" + json.dumps(IPS | changes, indent=2)


def console(*rows):
    return "\n".join(f"{level}\t09:41:02.104211+0000\t{who}\t{text}" for level, who, text in rows)


def logcat(*rows):
    return "\n".join(f"03-14 09:41:02.104  {pid}  {pid} {rest}" for pid, rest in rows)


def killing(pid, name, reason, kb=2048):
    text = f"memorystatus: killing_specific_process pid {pid} [{name}] ({reason} 10) {kb}KB"
    return "default", "kernel", text


def over(pid, name, mb, kind="ActiveHard", ending="fatal"):
    text = f"EXC_RESOURCE -> {name}[{pid}] exceeded mem limit: {kind} {mb} MB ({ending})"
    return "default", "kernel", text


def codes(log):
    return [finding.code for finding in log.findings]


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("Termination Reason: FRONTBOARD, code 0x8BADF00D", "watchdog"),
        ("Notes/Model.swift:9: Fatal error: 'try!' expression unexpectedly raised an error: Words.missing", "swift-trap"),
        ("Thread 4: EXC_BAD_ACCESS (code=1, address=0x0)", "crash-segv"),
        ("caught std::bad_alloc", "out-of-memory"),
        ("E5RT: Failed to allocate memory IOSurface object. (3)", "out-of-memory"),
        ("[espresso] Failed to allocate a buffer of 9 bytes", "out-of-memory"),
        ("Size (80) of dimension (1) is not in allowed range (1..64)", "outside-range"),
        ("E5RT encountered an STL exception. msg = Failed to PropagateInputTensorShapes: no", "shape-inference"),
        ("`.functionName` property must be `nil` unless the model type is ML Program.", "function-name"),
        ("Error: the tokenizer has no merges", "unknown-error"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("is_bare", [True, False])
def test_an_error_is_named_and_quoted(line, code, is_bare):
    (finding,) = gl.read_log(line if is_bare else console(("error", "Notes", line))).findings
    assert finding.code == code and line in finding.message


def test_every_row_has_a_source():
    assert all(row.source and row.remedy for row in load_rules(None))


@pytest.mark.parametrize("line", ["CoreMLBackend is not registered", "Backend CoreMLBackend is not registered."])  # fmt: skip
def test_the_backend_to_link_is_the_one_named(line):
    (finding,) = gl.read_log(line).findings
    assert "Link CoreMLBackend" in finding.remedy


@pytest.mark.parametrize(
    "who",
    [
        "app<com.example.notes(0A1B-2C3D)>:812",
        "application<com.example.notes>:812",
        "xpcservice<com.example.notes([app<com.apple.MobileSMS>:70])>:812",
    ],
)
def test_a_runningboard_exit_is_of_the_process_that_it_names(who):
    log = gl.read_log(console(("default", "SpringBoard", f"[{who}] {OVER_LIMIT}")))
    assert codes(log) == ["memory-kill"] and log.app == "com.example.notes"
    assert "iOS killed com.example.notes" in log.findings[0].message


@pytest.mark.parametrize("text", [ips(), CRASH, f"{CRASH}\nFull Report\n{ips()}"], ids=["ips", "crash", "both"])  # fmt: skip
def test_a_crash_report(text):
    log = gl.read_log(text)
    assert (log.app, log.platform, codes(log)) == ("My Notes", "iOS", ["crash-segv"])
    for words in ("My Notes", "EXC_BAD_ACCESS", "KERN_INVALID_ADDRESS", "memmove"):
        assert words in log.findings[0].message
    assert log.frames.binary.tolist() == ["libsystem.dylib", "Words", "My Notes"]
    assert [shlex.split(command)[4:] for command in log.reveal().atos.splitlines()] == [
        ["./Words.framework.dSYM/Contents/Resources/DWARF/Words", "-l", "0x104000000", "0x104000020"],
        ["./My Notes.app.dSYM/Contents/Resources/DWARF/My Notes", "-l", "0x100000000", "0x100000030"],
    ]  # fmt: skip
    assert codes(gl.read_log(text, app="com.example.notes")) == ["crash-segv"]


@pytest.mark.parametrize(("code", "expected"), [(0x8BADF00D, "watchdog"), (0xBAD, "crash")])
def test_a_reports_termination_code_is_in_decimal(code, expected):
    text = ips(exception={"type": "EXC_CRASH", "signal": "SIGKILL"}, termination={"code": code})
    log = gl.read_log(text)
    assert codes(log) == [expected] and hex(code) in log.findings[0].message


def test_a_crash_report_that_is_cut_short_says_so():
    (finding,) = gl.read_log(ips().partition("memmove")[0]).findings
    assert finding.code == "crash-segv" and "cut short" in finding.message


def test_logged_frames_go_to_their_own_binaries():
    lines = ["1 Words 0x104000020 <private>", "2 0x100000030 <private>", "3 0x190000010 <private>"]
    atos = gl.read_log(console(*[("default", "Notes", line) for line in lines])).reveal().atos
    words, notes = atos.splitlines()
    assert words.endswith("DWARF/Words -l LOAD_ADDRESS 0x104000020")
    assert notes.endswith("DWARF/Notes -l LOAD_ADDRESS 0x100000030")


def test_a_java_exception_and_its_process():
    lines = [
        "FATAL EXCEPTION: main",
        "Process: com.example.notes, PID: 4210",
        'java.lang.UnsatisfiedLinkError: dlopen failed: library "libwords.so" not found',
        "\tat java.lang.Runtime.loadLibrary0(Runtime.java:1)",
    ]
    log = gl.read_log(logcat(*[(4210, f"E AndroidRuntime: {line}") for line in lines]))
    assert (log.app, codes(log)) == ("com.example.notes", ["java-exception", "native-library"])
    assert log.app in log.findings[0].message and lines[2] in log.findings[0].message


def test_the_apps_kill_comes_first_and_the_rest_take_a_line():
    idle = [killing(100 + n, f"helper{n}", "long-idle-exit") for n in range(25)]
    text = console(*idle, over(30, "logd", 6), over(812, "My Notes", 77))
    log = gl.read_log(text)
    assert (log.app, log.limit_mb, codes(log)) == ("My Notes", 77, ["memory-kill", "other-kills"])
    assert "killed My Notes for passing its limit of 77 MB" in log.findings[0].message
    assert "26 other processes" in log.findings[1].message
    assert gl.read_log(text, app="logd").limit_mb == 6
    assert gl.read_log(console(*idle, over(30, "logd", 6))).limit_mb is None
    mistyped = gl.read_log(text, app="Nots")
    assert codes(mistyped)[0] == "app-not-found" and "My Notes" in mistyped.findings[0].message
    with refused("app must be"):
        gl.read_log(text, app=812)


def test_a_kill_is_by_the_system_that_the_log_is_from():
    kill = over(812, "Notes", 77)
    on_mac = gl.read_log(console(("default", "WindowServer", "awake"), kill))
    assert "macOS killed Notes" in on_mac.findings[0].message
    assert "The system killed Notes" in gl.read_log(console(kill)).findings[0].message


@pytest.mark.parametrize("path", ["logs/consol.crash", "logs/console", "phone.out", "my logs/a.crash"])  # fmt: skip
def test_a_missing_file_is_not_read_as_a_log(path):
    with refused("No such file"):
        gl.read_log(path)


@pytest.mark.parametrize("odd", ["\x01", "\x00", "\ud83d", "\uffff"])
def test_control_characters_and_half_surrogate_pairs(odd, tmp_path):
    event = {"eventMessage": f"error {odd} <private>", "subsystem": f"a.{odd}", "processImagePath": odd}  # fmt: skip
    for text in (json.dumps(event), f"E/a.{odd}( 1): <private> {'x' * 200}", ips(procName=odd)):
        log = gl.read_log(text)
        assert log.platform == "Android" or plistlib.loads(log.reveal().info_plist.encode())
        assert log.to_csv(tmp_path / "log.csv").stat().st_size
        assert (log.findings._repr_html_() + log.reveal()._repr_html_()).encode()
        assert json.dumps(log.viewer()._page(), ensure_ascii=False, default=str).encode()


def test_a_keyboard_that_is_warned_then_killed_twice_under_two_names():
    text = console(
        ("default", "Keys", "Loading words.mlmodelc"),
        over(700, "Keys", 40, "ActiveSoft", "non-fatal"),
        over(700, "Keys", 48),
        killing(700, "Keys", "per-process-limit", 49200),
        ("default", "SpringBoard", f"[xpcservice<com.example.board([app<a.b>:7])>:700] {OVER_LIMIT}"),
        ("default", "Other", "scrolling"),
        over(701, "Keys", 77),
        killing(701, "Keys", "per-process-limit", 78900),
        killing(702, "Keys", "idle-exit"),
    )  # fmt: skip
    for app in (None, "keys", "com.example.board"):
        log = gl.read_log(text, app=app)
        assert (log.app, log.limit_mb, codes(log)) == ("Keys", 77, ["memory-kill"] * 3)
        idle, second, first = log.findings
        assert "pid 702" in idle.message and idle.remedy.startswith("Probably nothing")
        assert "77.1 MB" in second.message and "limit of 48 MB" in first.message


def test_a_busy_logcat_in_which_other_apps_crash_and_ours_only_complains():
    text = logcat(
        (500, "I ActivityManager: Start proc 4210:com.example.notes/u0a1 for activity"),
        (4210, "I ExecuTorch: loading words.pte"),
        (3000, "E AndroidRuntime: FATAL EXCEPTION: main"),
        (4210, "E Notes: the vocabulary has 3 entries too few"),
        (3000, "E AndroidRuntime: Process: org.example.game, PID: 3000"),
        (3000, "E AndroidRuntime: java.lang.RuntimeException: Unable to start activity"),
        (3000, "E AndroidRuntime: Caused by: java.lang.OutOfMemoryError: Failed to allocate a 9 byte allocation"),
        (3100, "F libc: Fatal signal 11 (SIGSEGV), code 1, fault addr 0x0 in tid 3100"),
    )  # fmt: skip
    log = gl.read_log(text)
    assert (log.app, codes(log)) == ("com.example.notes", ["unknown-error", "other-crashes"])
    assert "3 entries too few" in log.findings[0].message
    game = gl.read_log(text, app="game")
    assert codes(game) == ["java-exception", "java-heap", "other-crashes"]
    assert "root cause is “java.lang.OutOfMemoryError" in game.findings[0].message


def test_a_logcat_that_android_studio_exported():
    def entry(level, tag, message):
        stamp = {"seconds": 1773481262, "nanos": 104000000}
        header = {"logLevel": level, "pid": 4210, "applicationId": "com.example.notes", "tag": tag}
        return {"header": header | {"timestamp": stamp}, "message": message}

    trace = "FATAL EXCEPTION: main\nProcess: com.example.notes, PID: 4210\na.b.Oops: no model"
    entries = [entry("INFO", "Notes", "loading"), entry("ERROR", "AndroidRuntime", trace)]
    log = gl.read_log(json.dumps({"metadata": {}, "logcatMessages": entries}, indent=2))
    assert (log.app, log.platform) == ("com.example.notes", "Android")
    assert log.records.level.tolist() == ["info", "error"]
    assert log.records.time[0] == "2026-03-14 09:41:02.104+0000"
    assert codes(log) == ["java-exception"] and "“a.b.Oops: no model”" in log.findings[0].message
