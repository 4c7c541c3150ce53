"""The worker's side: a server that starts workers, and the loop that each worker runs.

On Linux the server imports the heavy libraries once and forks. Apple's frameworks do not survive
a fork, so on macOS each worker is a new interpreter.
"""

import gc
import importlib
import json
import os
import pickle
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from gptlab.errors import GptlabError

_caller: Connection | None = None
_kept: Any = None  # the object of a `Resident`


def command(function: str, *arguments: object) -> list[str]:
    """A command that runs a function of this module. -u keeps a crash from losing output."""
    code = f"import json, sys, {__name__} as s; s.{function}(*json.loads(sys.argv[1]))"
    return [sys.executable, "-P", "-u", "-c", code, json.dumps(arguments)]


def notify(event: Any) -> None:
    """Pass `event` from a worker to the caller's watcher, and wait until it has been handled."""
    if _caller:
        _caller.send(("event", event))
        _caller.recv()


def keep(make: Callable[[], object]) -> None:
    global _kept
    _kept = make()


def call_kept(method: str, *arguments: Any) -> Any:
    return getattr(_kept, method)(*arguments)


def serve(descriptor: int, preload: list[str], hide: list[str], fork: bool) -> None:
    """Start a worker for each (channel, output) pair received, until the caller goes away."""
    control = socket.socket(fileno=descriptor)
    if fork:
        with suppress(Exception):  # the worker tries again, where the caller hears the reason
            _import(preload, hide)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        while True:
            _, descriptors, _, _ = socket.recv_fds(control, 1, 2)
            if not descriptors:
                break
            channel, output = descriptors
            if os.fork() == 0:
                try:
                    control.close()
                    _supervise(channel, output, preload, hide, fork)
                finally:
                    os._exit(0)
            os.close(channel)
            os.close(output)
    finally:
        os.killpg(0, signal.SIGKILL)  # our own group: even a worker stuck in native code ends


def _supervise(channel: int, output: int, preload: list[str], hide: list[str], fork: bool) -> None:
    """Start one worker and report how it ends, which only its parent can learn."""
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    try:
        pid = os.fork()
    except OSError as error:  # the caller still holds this end, so silence would leave it waiting
        Connection(channel).send(("refused", f"A worker could not start: {error.strerror}."))
        return
    if pid:
        _, status = os.waitpid(pid, 0)
        Connection(channel).send(("died", os.waitstatus_to_exitcode(status)))
        return
    os.dup2(output, 1)
    os.dup2(output, 2)
    if fork:
        work(channel, preload, hide)
    else:
        os.set_inheritable(channel, True)
        os.execv(sys.executable, command("work", channel, preload, hide))


def work(channel: int, preload: list[str], hide: list[str]) -> None:
    """Run each call that the caller sends, and reply with its result or its error."""
    global _caller
    _caller = Connection(channel)
    _caller.send(("started", os.getpid()))
    while True:
        sys.path[:], request = _caller.recv()
        try:
            _import(preload, hide)
            function, arguments = pickle.loads(request)
            _caller.send(("returned", function(*arguments)))
        except GptlabError as error:
            _caller.send(("refused", str(error)))
        except Exception as error:
            traceback.print_exc()
            _caller.send(("raised", f"{type(error).__name__}: {error}"))


def _import(modules: list[str], hide: list[str]) -> None:
    """Import `modules` as if those in `hide` were not installed."""
    gc.set_threshold(100_000)  # imports and conversions make millions of objects, and few cycles
    if all(name in sys.modules for name in modules):
        return
    sys.modules.update(dict.fromkeys(hide))  # type: ignore[arg-type]
    try:
        for name in modules:
            importlib.import_module(name)
    finally:
        for name in hide:
            del sys.modules[name]
    gc.freeze()  # collections skip what was imported: they run faster and touch no shared page
