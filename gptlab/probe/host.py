"""This machine: its memory gauge, its name and its libraries."""

import platform
import sys
from functools import cache
from importlib.metadata import version

from gptlab import workers

if sys.platform == "darwin":
    from gptlab.probe.macos import ENVIRONMENT, Gauge, release
else:
    from gptlab.probe.linux import ENVIRONMENT, Gauge, release

__all__ = ["ENVIRONMENT", "Gauge", "name", "release", "versions"]


def name() -> str:
    system = f"macOS {platform.mac_ver()[0]}" if sys.platform == "darwin" else platform.system()
    return f"{platform.node()} ({system} {platform.machine()}, threads: {workers.THREADS})"


@cache
def versions() -> str:
    libraries = [f"{n} {version(n)}" for n in ("gptlab", "torch", "transformers", "coremltools")]
    return ", ".join([*libraries, f"Python {platform.python_version()}"])
