"""Run a function in another process, and bring back its result, its output or its death."""

from gptlab.workers.client import Profile, Resident, Watcher, WorkerError, call, warm_up
from gptlab.workers.jobs import (
    THREADS,
    Cancelled,
    Job,
    memory,
    pause,
    progress,
    require_room,
    stage,
)
from gptlab.workers.server import notify
