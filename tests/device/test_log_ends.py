"""A log opens with the app's latest end. Every input here is made up, in its maker's format."""

import json
from types import SimpleNamespace

import pandas as pd
import pytest
from support import MARKUP

import gptlab as gl
from gptlab.device.logs.records import seconds

APP = "com.example.notes"
START = f"500 I ActivityManager: Start proc 4210:{APP}/u0a1 for activity"
DIED = f"500 I ActivityManager: Process {APP} (pid 4210) has died: fg  TOP"
OTHER_KILL = "611 I lowmemorykiller: Kill 'org.example.game' (3000), uid 1, oom_score_adj 200 to free 9000kB rss"
EXITED = f"[app<{APP}>:812] Process exited: <RBSProcessExitContext| "
STATUS = EXITED + "specific, status:<RBSProcessExitStatus| domain:"
REASON = "-[Words count]: unrecognized selector sent to instance 0x1"
LIBRARY = "@rpath/Words.framework/Words"


def logcat(*lines, time="03-14 09:41:02.104"):
    return "".join(f"{time}  {line.split()[0]}  {line}\n" for line in lines)


def exit_info(*exits, between=" "):
    text = f"ACTIVITY MANAGER PROCESS EXIT INFO (dumpsys activity exit-info)\n  package: {APP}\n"
    for number, (reason, status, description) in enumerate(exits):
        fields = [
            f"timestamp=2026-03-{28 - number} 09:41:02.104", f"pid={900 + number}", "realUid=10001",
            f"process={APP}", f"reason={reason}", "subreason=0 (UNKNOWN)", f"status={status}",
            "importance=100", "pss=1.1GB", "rss=1.2GB", f"description={description}", "state=empty",
        ]  # fmt: skip
        text += f"    ApplicationExitInfo #{number}:\n      {between.join(fields)}\n"
    return text


def crash(body, pid=812, hour=9):
    head = f"Process:  Notes [{pid}]\nDate/Time:  2026-03-14 {hour:02}:41:02.1042 +0100\n"
    thread = "Thread 0 Crashed:\n0  libsystem_kernel.dylib  0x190000010 __pthread_kill + 8\n"
    return f"Incident Identifier: 1\n{head}\nException Type:  EXC_CRASH (SIGABRT)\n{body}\n{thread}"


def ips(pid=812, hour=9, **members):
    body = {
        "procName": "Notes",
        "pid": pid,
        "captureTime": f"2026-03-14 {hour:02}:41:02.1042 +0100",
        "exception": {"type": "EXC_CRASH", "signal": "SIGABRT"},
        "threads": [{"triggered": True, "frames": [{"imageIndex": 0, "symbol": "__pthread_kill"}]}],
        "usedImages": [{"name": "libsystem_kernel.dylib"}, {"name": "Notes"}],
    }
    return '{"bug_type":"309"}\n' + json.dumps(body | members, indent=1) + "\n"


def jetsam(pid=812, hour=9):
    header = json.dumps({"bug_type": "298", "timestamp": f"2026-03-14 {hour:02}:41:02.00 +0100"})
    victim = {"name": "Notes", "pid": pid, "rpages": 3100, "reason": "per-process-limit"}
    return f"{header}\n{json.dumps({'processes': [victim]}, indent=1)}\n"


def java(pid, hour):
    lines = ["FATAL EXCEPTION: main", f"Process: {APP}, PID: {pid}", "a.b.Oops: no model"]
    trace = [f"{pid} E AndroidRuntime: {line}" for line in lines]
    return logcat(*trace, DIED.replace("4210", str(pid)), time=f"03-14 {hour:02}:41:02.104")


def console(pid, hour):
    prefix = f"default\t{hour:02}:41:02.104211+0000\t"
    status = STATUS.replace("812", str(pid)) + "signal(2) code:SIGTRAP(5)>>."
    return f"{prefix}Notes\tA.swift:1: Fatal error: no model\n{prefix}SpringBoard\t{status}\n"


def codes(log):
    return [finding.code for finding in log.findings]


def upload(viewer, name, text):
    viewer._read(SimpleNamespace(new=[SimpleNamespace(name=name, content=text.encode())]))


@pytest.mark.parametrize("write", [java, console, ips, jetsam, lambda *when: crash("", *when)])
@pytest.mark.parametrize("step", [1, -1])
def test_two_ends_an_hour_apart_come_latest_first(write, step):
    latest, older = gl.read_log("".join([write(700, 9), write(600, 10)][::step])).findings
    assert "(pid 600)" in latest.message and "10:41:02" in latest.message
    assert "(pid 700)" in older.message and "09:41:02" in older.message


@pytest.mark.parametrize(
    "times",
    [
        ["23:59:59.5", "00:00:00.5"],
        ["12-31 23:59:59.5", "01-01 00:00:00.5"],
        ["Mar  9 23:59:59", "Mar 10 00:00:00"],
        ["2026-03-14 09:00:00,5", "03-14 09:00:01.5"],
    ],
)
def test_times_pass_midnight_and_new_year(times):
    assert seconds(pd.Series(times)).diff()[1] == 1


@pytest.mark.parametrize("between", [" ", "\n      "])
def test_exit_records(between):
    exits = [
        ("memory-kill", "3 (LOW_MEMORY)", 0, "null"),
        ("java-exception", "4 (APP CRASH(EXCEPTION))", 0, "crash"),
        ("crash-segv", "5 (APP CRASH(NATIVE))", 11, "crash"),
        ("crash-signal", "5 (APP CRASH(NATIVE))", 8, "crash"),
        ("not-responding", "6 (ANR)", 0, "bg anr"),
        ("ended", "2 (SIGNALED)", 9, "null"),
        ("ended", "0 (UNKNOWN)", 0, "null"),
        ("exited", "1 (EXIT_SELF)", 11, "null"),
        ("killed", "10 (USER REQUESTED)", 0, "remove task"),
        ("memory-kill", "13 (OTHER KILLS BY SYSTEM)", 0, "MemoryLimiter:AnonSwap"),
        ("earlier-ends", "6 (ANR)", 0, "null"),
    ]
    log = gl.read_log(exit_info(*[row[1:] for row in exits], between=between))
    assert (log.app, log.platform, codes(log)) == (APP, "Android", [row[0] for row in exits])
    assert "(pid 900) ended at 2026-03-28 09:41:02.104" in log.findings[0].message
    assert "rss=1.2GB" in log.findings[0].message and "remove task" in log.findings[8].message


def test_an_exit_record_gives_the_cause_that_the_logcat_lacks():
    text = logcat(DIED.replace("4210", "900"), time="03-28 09:41:02.100")
    assert codes(gl.read_log(text + exit_info(("3 (LOW_MEMORY)", 0, "null")))) == ["memory-kill"]


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (logcat(DIED), "ended", "exit-info"),
        (logcat(START, "300 I Zygote: Process 4210 exited due to signal 9 (Killed)", DIED), "ended", "(pid 4210)"),
        (logcat("300 I Zygote: Process 4210 exited due to signal 11 (Segmentation fault)", DIED), "crash-segv", APP),
        (logcat(f"500 I ActivityManager: Killing 4210:{APP}/u0a1 (adj 0): excessive cpu", DIED), "killed", "excessive cpu"),
        ("Message from debugger: Terminated due to signal 9", "ended", "JetsamEvent"),
        ("Message from debugger: Terminated due to memory issue\nProgram ended with exit code: 9", "memory-kill", "iOS"),
        ("Program ended with exit code: 0", "exited", "exit code: 0"),
        (EXITED + "voluntary>.", "exited", "(pid 812)"),
        (STATUS + "signal(2) code:SIGKILL(9)>>.", "ended", "JetsamEvent"),
        (STATUS + "signal(2) code:SIGPIPE(13)>>.", "crash-signal", "SIGPIPE"),
        (crash(f"Termination Reason: DYLD 1 Library missing\nLibrary not loaded: {LIBRARY}\n"), "missing-library", f"sign {LIBRARY} in"),
        (ips(termination={"namespace": "DYLD", "reasons": [f"Library not loaded: {LIBRARY}"]}), "missing-library", f"sign {LIBRARY} in"),
        ("Insufficient Permission (to submit GPU work from background)", "gpu-in-background", "Insufficient"),
        ("num_prompt_tokens 9 >= 8, Max seq length exceeded", "prompt-too-long", "Shorten"),
        ("ANECF error: failed to load ANE model. Error=Program load failure", "neural-engine-load", "split"),
        ('java.lang.UnsatisfiedLinkError: dlopen failed: "a.so" program alignment (4096) cannot be smaller than system page size (16384)', "page-size", "16 KB pages"),
    ],
)  # fmt: skip
def test_the_stated_cause_or_where_to_look_next(text, code, words):
    (finding,) = gl.read_log(text).findings
    assert finding.code == code and words in str(finding)


def test_an_uncaught_exception_gives_its_reason_and_the_apps_frame():
    stack = "0  CoreFoundation  0x190000020 raise + 4\n1  Notes  0x100000030 predict + 0\n"
    as_text = crash(f"Exception Reason: {REASON}\n\nLast Exception Backtrace:\n{stack}")
    frames = [{"imageIndex": 0, "symbol": "raise"}, {"imageIndex": 1, "symbol": "predict"}]
    as_json = ips(exceptionReason={"composed_message": REASON}, lastExceptionBacktrace=frames)
    for log in map(gl.read_log, (as_text, as_json)):
        (finding,) = log.findings
        assert finding.code == "uncaught-exception" and finding.message.count(REASON) == 1
        assert "The app's first frame is Notes predict + 0." in finding.message
        assert log.frames.binary.tolist() == ["libsystem_kernel.dylib"]


@pytest.mark.parametrize(
    ("end", "app"), [(DIED, APP), ("300 I Zygote: Process 4210 exited due to signal 9", "pid 4210")]
)
def test_the_app_is_the_pid_that_loaded_the_model(end, app):
    log = gl.read_log(logcat("4210 I Notes: Loading words.pte", OTHER_KILL, end))
    assert (log.app, codes(log)) == (app, ["ended", "other-kills"])


def test_a_tombstone_is_of_the_process_that_crashed():
    text = logcat(
        "4210 F libc: Fatal signal 6 (SIGABRT), code -1 in tid 4233 (predict), pid 4210 (m.example.notes)",
        f"4300 F DEBUG: pid: 4210, tid: 4233, name: predict  >>> {APP} <<<",
        "4300 F DEBUG: signal 6 (SIGABRT), code -1 (SI_QUEUE), fault addr --------",
        "4300 F DEBUG: Abort message: 'Max seq length exceeded'",
        DIED,
    )  # fmt: skip
    log = gl.read_log(text)
    assert (log.app, codes(log)) == (APP, ["uncaught-exception", "prompt-too-long"])


def test_a_pid_that_is_used_again_does_not_join_two_packages():
    log = gl.read_log(logcat(START, OTHER_KILL.replace("3000", "4210")), app=APP)
    assert codes(log) == ["other-kills"]


def test_the_viewer_filters_a_plain_logcat_by_the_apps_name_and_chooses_the_app():
    steps = ["4210 I Words: Loading words.pte", "77 I Radio: on"] * 20
    viewer = gl.read_log("made_up_iphone.log").viewer()
    upload(viewer, "a.txt", logcat(START, *steps, OTHER_KILL, DIED))
    viewer._filter.value = APP
    assert viewer._app.value == APP and "Showing 22 of 43" in str(viewer._page()[2])
    viewer._app.value = "org.example.game"
    assert codes(viewer.log) == ["memory-kill", "other-kills"]
    assert "killed org.example.game" in str(viewer._page()[0])


def test_uploaded_readings_add_up_and_show_their_notes():
    viewer = gl.read_log("made_up_iphone.log").viewer()
    upload(viewer, "a.csv", "shape,Memory (MB)\nstatic 8,30")
    upload(viewer, "b.csv", f"shape,peak (MB),note\nstatic 16,40,{MARKUP}")
    assert [run.shape for run in viewer.study.runs] == ["static 8", "static 16"]
    notes = viewer._page()[-1]["text/html"]
    assert "is taken as the settled memory" in notes and "&lt;img" in notes and "<img" not in notes


def test_a_users_own_end_outranks_one_with_no_cause(tmp_path):
    table = tmp_path / "own.csv"
    table.write_text(
        "code,pattern,cause,remedy,fatal\nmine,over (?P<limit>\\w+),No.,Raise {limit}.,yes"
    )
    log = gl.read_log(logcat("4210 E Notes: over quota", DIED), known=table)
    assert codes(log) == ["mine"] and log.findings[0].remedy == "Raise quota."
