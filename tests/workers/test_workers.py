import ctypes
import errno
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from multiprocessing import Pipe

import psutil
import pytest
from support import is_gone, refused, wait_for

from gptlab import workers
from gptlab.workers import client, server


@pytest.fixture(params=[True, False], ids=["forked", "spawned"])
def profile(request):
    if request.param and sys.platform == "darwin":
        pytest.skip("macOS never forks")
    return workers.Profile(fork=request.param)


def test_a_warm_worker_is_reused_and_a_fresh_one_is_not(profile):
    warm = workers.call(profile, os.getpid)
    assert workers.call(profile, os.getpid) == warm != os.getpid()
    assert workers.call(profile, os.getpid, fresh=True) != warm


def test_an_exception_comes_back_with_its_traceback(profile):
    with refused("ZeroDivisionError") as caught:
        workers.call(profile, lambda: 1 / 0)
    assert "Traceback" in caught.value.output


def test_a_crash_is_named_and_keeps_native_output(profile):
    def crash():
        ctypes.CDLL(None).puts(b"last words")
        os.kill(os.getpid(), signal.SIGSEGV)

    with refused("SIGSEGV") as caught:
        workers.call(profile, crash)
    assert "last words" in caught.value.output
    assert workers.call(profile, abs, -1) == 1


def test_a_hang_is_ended(profile, monkeypatch):
    pid = workers.call(profile, os.getpid)
    monkeypatch.setenv("GPTLAB_TIMEOUT", "0.3")
    with refused("no answer.*GPTLAB_TIMEOUT"):
        workers.call(profile, time.sleep, 600)
    wait_for(lambda: is_gone(pid))


@pytest.mark.parametrize("seconds", ["soon", "nan", "-1"])
def test_a_bad_timeout_is_refused(seconds, monkeypatch):
    monkeypatch.setenv("GPTLAB_TIMEOUT", seconds)
    with refused("GPTLAB_TIMEOUT must be a number above 0"):
        workers.call(workers.Profile(), abs, -1)


def test_cancelling_ends_the_worker(profile):
    pid, job = workers.call(profile, os.getpid), workers.Job()
    threading.Timer(0.2, job.stop.set).start()
    with pytest.raises(workers.Cancelled):
        job.run(workers.call, profile, time.sleep, 600)
    wait_for(lambda: is_gone(pid))


def test_an_idle_worker_that_died_is_replaced(profile):
    pid = workers.call(profile, os.getpid)
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: not psutil.pid_exists(pid))
    time.sleep(0.2)
    assert workers.call(profile, os.getpid) != pid


@pytest.mark.thorough
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_no_process_outlives_an_unguarded_script(profile, how, tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        "import pathlib, signal, time\nfrom gptlab import workers\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"  # a background job ignores it
        "def work(flag): pathlib.Path(flag).touch(); time.sleep(600)\n"
        f"workers.call(workers.Profile(fork={profile.fork}), work, {str(tmp_path / 'busy')!r})"
    )
    caller = subprocess.Popen([sys.executable, script], stderr=subprocess.DEVNULL)
    wait_for((tmp_path / "busy").exists)
    family = psutil.Process(caller.pid).children(recursive=True)
    assert len(family) == 3
    caller.send_signal(how)
    caller.wait(60)
    wait_for(lambda: all(is_gone(process.pid) for process in family))


def test_a_descriptor_stays_open_until_its_worker_has_started(profile, monkeypatch):
    def send_fds(control, buffers, descriptors):
        sent.append((descriptors[0], os.fstat(descriptors[0])))
        return send(control, buffers, descriptors)

    def receive_and_look(*arguments):
        message = receive(*arguments)
        descriptor, before = sent[0]
        try:
            is_open[message[0]] = os.path.samestat(os.fstat(descriptor), before)
        except OSError:
            is_open[message[0]] = False
        return message

    sent, is_open, send, receive = [], {}, socket.send_fds, client._Worker.receive
    monkeypatch.setattr(socket, "send_fds", send_fds)
    monkeypatch.setattr(client._Worker, "receive", receive_and_look)
    workers.call(profile, os.getpid, fresh=True)
    assert is_open == {"started": True, "returned": False}


def test_a_server_that_dies_before_its_worker_starts_is_not_waited_for(monkeypatch):
    command = [sys.executable, "-c", "import time; time.sleep(0.5)"]
    monkeypatch.setattr(server, "command", lambda *_: command)
    monkeypatch.setenv("GPTLAB_TIMEOUT", "20")
    with refused("stopped unexpectedly"):
        workers.call(workers.Profile(hide=("short_lived",)), os.getpid)


def test_a_worker_that_cannot_be_forked_is_reported(monkeypatch):
    def fork():
        raise OSError(errno.ENOMEM, "Out of memory")

    monkeypatch.setattr(os, "fork", fork)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    ours, theirs = Pipe()
    server._supervise(os.dup(theirs.fileno()), 1, [], [], True)
    assert ours.poll() and ours.recv() == ("refused", "A worker could not start: Out of memory.")
