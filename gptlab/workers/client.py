"""The caller's side: call a function in a worker, and watch over it."""

import os
import re
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing import Pipe
from typing import Any, TypeVar

import cloudpickle
import psutil

from gptlab.errors import GptlabError, from_environment
from gptlab.files import MB
from gptlab.workers import jobs, machine, server

T = TypeVar("T")

HUB_VARIABLE = re.compile(r"HF_|HUGGING|\w*_PROXY$|SSL_CERT_|REQUESTS_CA_", re.IGNORECASE)
OUTPUT_LIMIT = 64 * 1024  # bytes kept from the end of each stretch of output
# A worker is kept for the next call, with the model that it has built, unless it grows past this.
KEEP_BELOW = max(1024 * MB, machine.memory() // 8)


@dataclass(frozen=True)
class Profile:
    """How a kind of worker is set up."""

    preload: tuple[str, ...] = ()
    hide: tuple[str, ...] = ()  # optional libraries that the preloaded ones would import in vain
    environment: tuple[tuple[str, str], ...] = ()
    fork: bool = sys.platform == "linux"


class WorkerError(GptlabError):
    """A call did not return. `output` is what the worker wrote since its last event."""

    def __init__(self, message: str, output: str = "") -> None:
        super().__init__(message)
        self.output = output


class Watcher:
    """Follows a call from outside. An error raised here ends the worker."""

    interval = 0.05

    def tick(self) -> None:
        """Called every `interval` seconds."""

    def event(self, event: Any, pid: int, output: str) -> None:
        """Called for each `notify`, while the worker waits. `output` is new since the last one."""
        jobs.stage(event, is_new=False)


def call(
    profile: Profile,
    function: Callable[..., T],
    *arguments: Any,
    fresh: bool = False,
    watcher: Watcher | None = None,
) -> T:
    """Call `function(*arguments)` in a worker. A `fresh` worker serves only this one call."""
    jobs.pause(0)  # raises if the job was cancelled
    request = cloudpickle.dumps((function, arguments))
    host = _server(profile)
    worker = None if fresh else host.take_idle()
    worker = worker or _Worker(host)
    keep = False
    try:
        result: T = worker.run(request, watcher or Watcher())
        with suppress(psutil.Error):
            keep = not fresh and psutil.Process(worker.pid).memory_info().rss < KEEP_BELOW
        return result
    finally:
        if keep:
            host.idle.append(worker)
        else:
            worker.end()


def warm_up(*profiles: Profile) -> None:
    """Begin the slow imports now, in the background."""
    for profile in profiles:
        _server(profile)


class Resident:
    """Stands for the object that `make` builds in a worker, which ends when this is dropped."""

    def __init__(self, profile: Profile, make: Callable[[], object]) -> None:
        self.host = _server(profile)
        self.worker = _Worker(self.host)
        self.end = weakref.finalize(self, self.worker.end)
        self._run(server.keep, make)

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._run, server.call_kept, method)

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        if not self.end.alive:
            raise GptlabError("An earlier call failed or was interrupted: load the package again.")
        try:
            return self.worker.run(cloudpickle.dumps((function, arguments)), Watcher())
        except BaseException:  # a late answer would be taken for the next call's
            self.end()
            raise


class _Worker:
    """One process, which answers calls through `channel`, and prints into `log`."""

    def __init__(self, host: "_Server") -> None:
        # The worker's end stays open here until it starts, as macOS can collect a socket in flight.
        self.channel, self.theirs = Pipe()
        self.log = tempfile.TemporaryFile()  # noqa: SIM115 (closed in `end`)
        self.pid = self.seen = 0
        self.server = host.process
        socket.send_fds(host.control, [b"+"], [self.theirs.fileno(), self.log.fileno()])

    def run(self, request: bytes, watcher: Watcher) -> Any:
        self.output()  # drop what an earlier call wrote
        try:
            if not self.pid:
                _, self.pid = self.receive(watcher, "started")
                self.theirs.close()
            self.channel.send(([os.path.abspath(entry) for entry in sys.path], request))
            while True:
                kind, value = self.receive(watcher, "event", "returned")
                if kind == "returned":
                    return value
                watcher.event(value, self.pid, self.output())
                self.channel.send(None)
        except (EOFError, OSError):
            raise WorkerError(
                "The worker process stopped unexpectedly: try again.", self.output()
            ) from None
        except GptlabError as error:
            raise WorkerError(str(error), self.output()) from None

    def receive(self, watcher: Watcher, *expected: str) -> tuple[str, Any]:
        timeout = from_environment("GPTLAB_TIMEOUT", 1800)
        deadline = time.monotonic() + timeout
        while not self.channel.poll():
            jobs.pause(0)
            watcher.tick()
            if not self.pid and self.server.poll() is not None:
                raise EOFError  # the channel cannot report this while both its ends are open here
            if time.monotonic() > deadline:
                raise GptlabError(
                    f"The worker gave no answer for {timeout:g} s and was ended. "
                    "If it needs longer, raise GPTLAB_TIMEOUT, in seconds."
                )
            self.channel.poll(watcher.interval)
        kind, value = self.channel.recv()
        if kind == "died":
            self.pid = 0
            raise GptlabError(_describe_exit(value))
        if kind not in expected:
            raise GptlabError(value)
        return kind, value

    def output(self) -> str:
        end = os.fstat(self.log.fileno()).st_size
        start = max(self.seen, end - OUTPUT_LIMIT)
        self.seen = end
        return os.pread(self.log.fileno(), end - start, start).decode(errors="replace")

    def end(self) -> None:
        if self.pid:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)
        self.channel.close()
        self.theirs.close()
        self.log.close()


def _describe_exit(code: int) -> str:
    if code >= 0:
        return f"The worker exited with status {code} before it had finished."
    if code == -signal.SIGKILL:
        return "The worker was killed (SIGKILL). If memory ran out, try a smaller model or length."
    return f"The worker crashed with {signal.Signals(-code).name}."


class _Server:
    """The process that starts the workers of one profile. `server.py` has its code."""

    def __init__(self, profile: Profile) -> None:
        self.idle: list[_Worker] = []
        self.hub_settings = _hub_settings()
        self.control, theirs = socket.socketpair()
        environment = {
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "OMP_NUM_THREADS": str(machine.THREADS),
            "OPENBLAS_NUM_THREADS": "1",
            **dict(profile.environment),
        }
        with theirs:
            arguments = (theirs.fileno(), profile.preload, profile.hide, profile.fork)
            self.process = subprocess.Popen(
                server.command("serve", *arguments),
                env=environment,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for the caller, who ends workers in order
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )

    def take_idle(self) -> _Worker | None:
        with _lock:
            while self.idle:
                worker = self.idle.pop()
                if not worker.channel.poll():
                    return worker
                worker.pid = 0  # an idle worker's only message is its death
                worker.end()
        return None


_servers: dict[Profile, _Server] = {}
_lock = threading.Lock()


def _server(profile: Profile) -> _Server:
    with _lock:
        old = _servers.get(profile)
        if not old or old.process.poll() is not None or old.hub_settings != _hub_settings():
            _servers[profile] = _Server(profile)  # the old one ends when its last call has
        return _servers[profile]


def _hub_settings() -> dict[str, str]:
    """Libraries read these once, on import, so a change takes a new server."""
    return {name: value for name, value in os.environ.items() if HUB_VARIABLE.match(name)}


def _forget_servers() -> None:
    """A forked caller starts its own servers, and must not keep its parent's alive."""
    global _lock
    _lock = threading.Lock()
    for each in _servers.values():
        each.control.close()
    _servers.clear()


os.register_at_fork(after_in_child=_forget_servers)
