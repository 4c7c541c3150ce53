"""Only a process's death is an end, and a pid tells ends apart. Every input here is made up."""

import pytest

import gptlab as gl
from gptlab import workers

APP = "com.acme.app"
BUILD = "google/lynx/lynx:16/BP2A.250705.008/2025071900:user/release-keys"
DIED = f"500 I ActivityManager: Process {APP} (pid 4210) has died: fg  TOP"
ANR = [f"500 E ActivityManager: ANR in {APP} ({APP}/.Main)", "500 E ActivityManager: PID: 4210"]
STACK = """java.lang.RuntimeException: Unable to start activity
\tat android.app.ActivityThread.main(ActivityThread.java:1)
Caused by: java.lang.IllegalStateException: no model
\tat com.acme.app.Words.load(Words.kt:9)
"""


def logcat(*lines, second=2):
    return "".join(f"03-14 09:41:{second:02}.104  {line.split()[0]}  {line}\n" for line in lines)


def java(pid):
    lines = ["FATAL EXCEPTION: main", f"Process: {APP}, PID: {pid}", f"a.b.Oops: in {pid}"]
    return [f"{pid} E AndroidRuntime: {line}" for line in lines]


def banner(what, pid):
    return f"{'-' * 28} PROCESS {what} ({pid}) for package {APP} {'-' * 28}\n"


def codes(log):
    return [finding.code for finding in log.findings]


def read(text, *expected):
    log = gl.read_log(text)
    assert codes(log) == list(expected)
    return log, *log.findings


def test_android_studios_banner_is_an_end():
    line = f"2026-03-14 09:41:02.104  4210-4210  Words  {APP}  I  Loading\n"
    for text in (banner("STARTED", 4210) + line + banner("ENDED", 4210), banner("ENDED", 4210)):
        log, end = read(text, "ended")
        assert (log.app, log.platform) == (APP, "Android") and "(pid 4210)" in end.message
    read(banner("STARTED", 4210) + line)
    read(logcat(*java(4210)) + banner("ENDED", 4210), "java-exception")


def console_crash(pid, second):
    prefix = f"default\t09:41:{second:02}.104211+0000\t"
    status = "specific, status:<RBSProcessExitStatus| domain:signal(2) code:SIGTRAP(5)>>."
    exited = f"[app<com.acme.Notes>:{pid}] Process exited: <RBSProcessExitContext| {status}"
    return f"{prefix}Notes\tA.swift:1: Fatal error: in {pid}\n{prefix}SpringBoard\t{exited}\n"


def signal(pid):
    return f"{pid} F libc: Fatal signal 11 (SIGSEGV), code 1 in tid {pid}, pid {pid} ({APP})"


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (logcat(*java(4210)) + logcat(*java(4300), second=5), "java-exception"),
        (logcat(*java(4210)) + logcat(*java(4300), DIED, second=5), "java-exception"),
        ("\n".join(line.partition(": ")[2] for line in java(4210) + java(4300)), "java-exception"),
        (logcat(signal(4210)) + logcat(signal(4300), second=5), "crash-segv"),
        (console_crash(4210, 2) + console_crash(4300, 5), "swift-trap"),
    ],
    ids=["java", "interleaved", "bare", "native", "console"],
)
def test_two_pids_three_seconds_apart_are_two_ends(text, code):
    _, later, earlier = read(text, code, code)
    assert "(pid 4300)" in later.message and "4210" not in later.message
    assert "(pid 4210)" in earlier.message and "4300" not in earlier.message


@pytest.mark.parametrize("importance", [100, 400])
def test_an_exit_record_under_memory_pressure_is_a_memory_kill(importance):
    text = f"""ApplicationExitInfo #0:
      timestamp=2026-03-14 09:41:02.104 pid=4210 realUid=10001 packageUid=10001 user=0
      process={APP} reason=13 (OTHER KILLS BY SYSTEM) subreason=6 (MEMORY PRESSURE) status=0
      importance={importance} pss=1.1GB rss=1.2GB description=null state=empty trace=null"""
    log, kill = read(text, "memory-kill")
    assert log.app == APP and "MEMORY PRESSURE" in kill.message and "rss=1.2GB" in kill.message


@pytest.mark.parametrize("state", ["state 2", "state 2(8)"])
def test_samsungs_reclaim_is_a_memory_kill(state):
    freed = "to free 921600kB rss, 1024kB swap; reason: min watermark is breached; level: 1"
    line = f"614 I lmkd    : Reclaim '{APP}' (4210), uid 10402, oom_score_adj 0, {state} {freed}"
    for text in (logcat(line), logcat(line, DIED)):
        _, kill = read(text, "memory-kill")
        assert f"killed {APP} at 900.0 MB (reported): “min watermark is breached”" in kill.message
        assert kill.remedy.startswith("Lower the app's peak")


def test_an_anr_is_an_end_only_if_the_app_dies_of_it():
    _, survived = read(logcat(*ANR), "not-responding")
    assert "ended" not in survived.message
    killing = f"500 I ActivityManager: Killing 4210:{APP}/u0a1 (adj 0): bg anr"
    _, end = read(logcat(*ANR, killing, DIED), "not-responding")
    assert "(pid 4210) ended" in end.message
    closed = killing.replace("bg anr", "user request after error")
    _, end, _ = read(logcat(*ANR) + logcat(closed, second=20), "killed", "not-responding")
    assert "the dialog that follows an ANR" in end.message


@pytest.mark.parametrize(
    "text",
    [
        logcat("4210 W System.err: java.lang.IllegalStateException: Fatal error: no model"),
        logcat("4210 E Words: java.io.IOException: Precondition failed"),
        logcat("4210 E Words: Caught an exception. Abort message: 'no model'"),
        "error\t09:41:02.104211+0000\tNotes\tCaught exception. Exception Reason: no model",
    ],
)
def test_a_caught_exception_is_a_finding_but_no_end(text):
    _, finding = read(text, "unknown-error")
    assert "ended" not in finding.message


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("event type: crash reporting enabled", []),
        ("Sending report, type: crash", []),
        ("installed handler for signal: SIGSEGV", []),
        ("child ffmpeg stopped due to signal 2", []),
        ("sha 77a8badf00d91c id=a2343432205", []),
        ("Caught signal SIGSEGV", ["crash-segv"]),
        ("App/Handled.swift:10: Fatal error: boom", ["swift-trap"]),
        ("App.ModelError: Fatal error: boom", ["swift-trap"]),
        ("libc++abi: terminating with uncaught exception of type X", ["uncaught-exception"]),
        ("*** Terminating app due to uncaught exception 'X'", ["uncaught-exception"]),
        ("QnnBackend is not registered", ["executorch-backend"]),
    ],
)
def test_a_crashs_words_count_only_where_they_report_one(line, expected):
    read(f"{line}\n", *expected)


def test_a_process_that_goes_on_logging_has_not_ended():
    words, later = (
        logcat("4210 E Words: Fatal error: no model"),
        logcat("4210 I Words: on", second=30),
    )
    _, finding = read(words + later, "swift-trap")
    assert " ended " not in finding.message and "pid 4210 kept running" in finding.message
    _, end = read(words + later + logcat(DIED, second=40), "swift-trap")
    assert "(pid 4210) ended" in end.message
    for crash, code in [(java(4210), "java-exception"), ([signal(4210)], "crash-segv")]:
        _, end = read(logcat(*crash) + later, code)  # other threads log behind the crash dialog
        assert "(pid 4210) ended" in end.message


@pytest.mark.parametrize("death", [banner("ENDED", 4210), logcat(DIED)], ids=["banner", "died"])
def test_a_name_that_is_cut_to_15_characters_is_still_the_apps(death):
    name = "com.example.averylongdemoapplication"
    text = logcat(signal(4210).replace(APP, name[-15:])) + death.replace(APP, name)
    assert read(text, "crash-segv")[0].app == name


def test_grapheneos_java_crash():
    head = f"type: crash\nosVersion: {BUILD}\npackage: {APP}:12\nprocess: {APP}:words\n"
    text = f"It closes:\n```\n{head}processUptime: 829 + 237 ms\n\n{STACK}```"
    log, end = read(text, "java-exception")
    assert (log.app, log.platform, log.format) == (f"{APP}:words", "Android", "crash report")
    assert "Unable to start activity" in end.message
    assert "root cause is “java.lang.IllegalStateException: no model”" in end.message


@pytest.mark.parametrize("process", [APP, "system_server"])
@pytest.mark.parametrize(
    ("cause", "code", "words"),
    [
        (
            "abortMessage: no model\n\nsignal: 6 (SIGABRT), code -1",
            "uncaught-exception",
            "no model",
        ),
        ("signal: 11 (SIGSEGV), code 1 (SEGV_MAPERR), faultAddr 0", "crash-segv", "SEGV_MAPERR"),
        ("signal: 8 (SIGFPE), code 1 (FPE_INTDIV)", "crash-signal", "SIGFPE"),
    ],
)
def test_grapheneos_native_crash(process, cause, code, words):
    head = f"type: crash\nosVersion: {BUILD}\nuid: 1000 (u:r:app:s0)\ncmdline: {process}\n"
    stack = "threadName: words\n\nbacktrace:\n    /system/lib64/libc.so (abort+164, pc 64e84)"
    log, end = read(f"{head}processUptime: 69s\n\n{cause}\n{stack}", code)
    assert end.message.startswith(f"{process} ended") and words in end.message
    assert log.platform == "Android"


@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("/a/Words.mlmodelc/coremldata.bin is not a valid .mlmodelc file because the first word (1329865020) is not recognizable.", "model-damaged"),
        ("Could not open /a/Words.mlmodelc/weights/weight.bin", "model-part-missing"),
        ("Unable to load model: file:///a/Words.mlpackage/. Compile the model with Xcode or `MLModel.compileModel(at:)`.", "model-not-compiled"),
    ],
)  # fmt: skip
def test_core_mls_messages_for_a_bad_file(line, code):
    read(line, code)


def load_with_its_runtime(path):
    if path.suffix == ".pte":
        from executorch.runtime import Runtime

        Runtime.get().load_program(path)
    from torch.jit.mobile import _load_for_lite_interpreter

    _load_for_lite_interpreter(path)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("format", "damage", "code"),
    [
        ("executorch", lambda data: data[: len(data) // 2], "model-cut-short"),
        ("executorch", lambda data: data[:10], "model-cut-short"),
        ("executorch", lambda data: b"<!DOCTYPE html>" * 99, "model-wrong-format"),
        ("executorch", None, "model-file-missing"),
        ("torchscript", lambda data: data[: len(data) // 2], "model-not-a-zip"),
        ("torchscript", lambda data: data.replace(b"/data/0", b"/lost/0"), "model-part-missing"),
    ],
)
def test_what_a_runtime_really_says_of_a_bad_file(format, damage, code, tmp_path):
    import cloudpickle
    from support import TINY

    cloudpickle.register_pickle_by_value(__import__(__name__))
    package = gl.convert(TINY, gl.Static(8), format=format)
    path = tmp_path / package.path.name
    if damage:
        path.write_bytes(damage(package.path.read_bytes()))
    with pytest.raises(workers.WorkerError) as failure:
        workers.call(package.format.worker, load_with_its_runtime, path, fresh=True)
    assert code in codes(gl.read_log(f"{failure.value.output}\n{failure.value}"))


def test_reveal_gives_steps_in_order_and_none_for_android():
    android = gl.read_log(logcat("4210 I Words: <private>"))
    assert not android.findings and not android.reveal().info_plist and not android.reveal().steps
    assert "nothing to reveal" in repr(android.reveal())
    assert "Info.plist" not in android.reveal()._repr_html_()

    text = "default\t09:41:02.104211+0000\tNotes\t1 0x100000030 <private>\n"
    on_iphone = gl.read_log(text + text.replace("<private>", "UIApplicationMain")).reveal()
    steps = repr(on_iphone)
    assert steps.index("1. Add") < steps.index("3. Launch") < steps.index("4. To name the stack")
    assert ".mobileconfig" not in steps and ".mobileconfig" in repr(gl.read_log(text).reveal())


def upload(viewer, name, text):
    file = {"name": name, "type": "", "size": 0, "last_modified": 0}
    viewer._upload.set_state({"value": [file | {"content": memoryview(text.encode())}]})


def test_the_viewer_reads_a_file_again_replaces_a_corrected_sheet_and_shows_its_work():
    viewer = gl.read_log("made_up_iphone.log").viewer()
    said = []
    viewer._status.observe(lambda change: said.append(change.new), "value")
    upload(viewer, "a.log", logcat(DIED))
    assert "Reading a.log" in said[0] and "Read a.log" in said[1]
    viewer._paste.value = "Program ended with exit code: 0"
    upload(viewer, "a.log", logcat(DIED))
    assert codes(viewer.log) == ["ended"]

    for name, peak in [("a.csv", 300), ("b.csv", 50), ("a.csv", 30), ("a.csv", "what")]:
        upload(viewer, name, f"shape,peak (MB)\nstatic 8,{peak}")
    assert viewer.study.table().load_peak_mb.tolist() == [50, 30]


# More formats, each as its maker's source prints it.


def test_logcats_long_format():
    """AOSP's liblog/logprint.cpp, FORMAT_LONG."""
    head = "[ 03-14 09:41:02.104  4210: 4233 E/AndroidRuntime ]"
    crash = f"{head}\nFATAL EXCEPTION: main\nProcess: {APP}, PID: 4210\n{STACK}\n"
    text = f"[ 03-14 09:41:01.000  4210: 4210 I/Words    ]\nLoading\n\n{crash}"
    log, end = read(text, "java-exception")
    assert log.records.category.tolist() == ["Words", "AndroidRuntime"]
    assert log.records.message[0] == "Loading" and "ended at 03-14 09:41:02.104" in end.message


@pytest.mark.parametrize(
    "times",
    [
        ("  1773481262.104", "  1773484862.104"),
        ("   612.104211", "  4212.104211"),
        ("2026-03-14 09:41:02.104211 +0100", "2026-03-14 10:41:02.104211 +0100"),
    ],
    ids=["epoch", "monotonic and usec", "year and zone"],
)
def test_logcats_other_clocks(times):
    """developer.android.com/tools/logcat#formatmodify. The later crash is pasted first."""
    lines = [
        f"{time} {pid:5} {line}\n"
        for time, pid in zip(times[::-1], (4300, 4210), strict=True)
        for line in java(pid)
    ]
    log, later, _ = read("".join(lines), "java-exception", "java-exception")
    assert log.format == "logcat" and f"(pid 4300) ended at {times[1].strip()}" in later.message


def test_two_tombstone_files():
    """source.android.com/docs/core/tests/debug/native-crash."""

    def tombstone(pid, hour):
        return f"""{"*** " * 15}***
Build fingerprint: '{BUILD}'
ABI: 'arm64'
Timestamp: 2026-03-14 {hour}:41:02.104211000+0100
Cmdline: {APP}
pid: {pid}, tid: 4233, name: predict  >>> {APP} <<<
signal 7 (SIGBUS), code 2 (BUS_ADRERR), fault addr 0x7a00000000
backtrace:
      #00 pc 000000000004bd26  /data/app/lib/arm64/libexecutorch.so
"""

    log, later, _ = read(tombstone(4300, 11) + tombstone(4210, 10), "crash-bus", "crash-bus")
    assert (log.app, log.platform) == (APP, "Android")
    assert "(pid 4300) ended at 2026-03-14 11:41" in later.message


def test_entries_of_dumpsys_dropbox():
    """AOSP's DropBoxManagerService.dump, and ActivityManagerService.addErrorToDropBox."""

    def entry(tag, pid, body):
        fields = f"Process: {APP}\nPID: {pid}\nFlags: 0x1\nPackage: {APP} v12 (1.0)\nBuild: {BUILD}"
        return f"{'=' * 40}\n2026-03-14 09:41:02 {tag} (text, 900 bytes)\n{fields}\n\n{body}\n"

    text = "Drop box contents: 2 entries\n\n" + entry("data_app_anr", 4100, "Subject: Input")
    log, end, anr = read(
        text + entry("data_app_crash", 4210, STACK), "java-exception", "not-responding"
    )
    assert log.app == APP and "(pid 4210) ended at 2026-03-14 09:41:02" in end.message
    assert "ended" not in anr.message


def test_the_kernels_own_kill_in_dmesg():
    """Linux's mm/oom_kill.c, which has only the last 15 characters of a package's name."""
    sizes = "total-vm:9000000kB, anon-rss:921600kB, file-rss:0kB, shmem-rss:0kB, UID:10001"
    line = f"[ 612.104211] Out of memory: Killed process 4210 (m.example.notes) {sizes}"
    _, kill = read(line, "memory-kill")
    assert "killed m.example.notes at 900.0 MB" in kill.message
