"""Stop `make` with one sentence where the pinned libraries have no wheels. Runs on any Python."""

import platform
import sys

PYTHONS = ("3.11", "3.12", "3.13")
PLATFORMS = ("Linux x86_64", "Darwin arm64")

python = ".".join(platform.python_version_tuple()[:2])
machine = platform.system() + " " + platform.machine()
if python not in PYTHONS:
    sys.exit("gptlab needs Python 3.11 to 3.13, not " + python + ": try `make PYTHON=python3.13`.")
if machine not in PLATFORMS:
    sys.exit("gptlab needs Linux on x86-64 or macOS on Apple silicon, not " + machine + ".")
