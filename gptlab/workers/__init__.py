"""Run a function in another process, and bring back its result, its output or its death."""

from gptlab.workers.client import Profile, Resident, Watcher, WorkerError, call, warm_up
from gptlab.workers.jobs import Cancelled, Job, pause, progress, stage
from gptlab.workers.machine import THREADS, memory, require_room, side_by_side
from gptlab.workers.server import notify
