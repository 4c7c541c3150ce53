"""This machine: its name, its libraries, and the gauge that reads a process's memory."""

import ctypes
import platform
import re
import sys
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from gptlab import workers

IS_MAC = sys.platform == "darwin"
# These make allocators return freed pages at once. That slows predict, so time it without them.
ENVIRONMENT = (
    ("MKL_DISABLE_FAST_MM", "1"),
    ("MALLOC_MMAP_THRESHOLD_", "65536"),
    ("MALLOC_TRIM_THRESHOLD_", "65536"),
)
STILL = 2**20  # file pages that vary by less than this in a phase count as constant
# macOS's `rusage_info_v6` is read as 64-bit words. Version 4 is a prefix of it, so it fits too.
USAGE_WORDS = 58
PHYS_FOOTPRINT = 9
INTERVAL_MAX_PHYS_FOOTPRINT = 35
INTERVAL_MAX_NEURAL_FOOTPRINT = 48
_STATUS = re.compile(rb"VmHWM:\s+(\d+) kB\nVmRSS:\s+(\d+) kB\nRssAnon:\s+(\d+) kB")
_MAPPING = re.compile(
    rb"^[0-9a-f]+-[0-9a-f]+ \S+ \S+ \S+ (\d+) +(/.*)\n(?:.*\n){1,4}?Rss: +(\d+)", re.M
)


def name() -> str:
    """The system and the processor. Reports show this, so it leaves out the host's own name."""
    system = f"macOS {platform.mac_ver()[0]}" if IS_MAC else platform.system()
    return f"{system} {platform.machine()}, threads: {workers.THREADS}"


@cache
def versions() -> str:
    libraries = [f"{n} {version(n)}" for n in ("gptlab", "torch", "transformers", "coremltools")]
    return ", ".join([*libraries, f"Python {platform.python_version()}"])


def release() -> None:
    """Hand the allocator's free pages back. The measured process calls this."""
    with suppress(AttributeError):  # only glibc has malloc_trim, so this does nothing on a Mac
        ctypes.CDLL(None).malloc_trim(0)


class LinuxGauge:
    def __init__(self, pid: int) -> None:
        self._process = Path(f"/proc/{pid}")
        self._reset()

    def footprint(self) -> int | None:
        """Anonymous resident bytes, or `None` once the process has gone."""
        with suppress(OSError):
            if found := _STATUS.search((self._process / "status").read_bytes()):
                self._highest, resident, anonymous = (int(size) * 1024 for size in found.groups())
                self._file_bytes.add(resident - anonymous)
                return anonymous
        return None

    def take_peaks(self) -> tuple[int | None, int | None]:
        """Return the peak footprint since the last call, and `None` for the Neural Engine's.

        The kernel's peak counts file pages too, so the footprint's is unknown if those varied.
        """
        is_alive = self.footprint() is not None
        seen = self._file_bytes
        if not is_alive or not self._reset() or max(seen) - min(seen) > STILL:
            return None, None
        return self._highest - max(seen), None

    def mapped(self, files: list[Path]) -> int | None:
        """The resident bytes of `files`. This is too slow to read every millisecond."""
        try:
            inodes = {file.stat().st_ino for file in files}
            mappings = _MAPPING.findall((self._process / "smaps").read_bytes())
        except OSError:
            return None
        # Core AI maps a compiled copy instead, from a temporary folder.
        inodes |= {int(inode) for inode, path, _ in mappings if b".aimodelx/" in path}
        return sum(int(size) * 1024 for inode, _, size in mappings if int(inode) in inodes)

    def _reset(self) -> bool:
        """Start a new peak. Some sandboxes do not allow it."""
        self._file_bytes: set[int] = set()
        try:
            (self._process / "clear_refs").write_text("5")
        except OSError:
            return False
        return True


class MacGauge:
    """This has not yet run on a Mac."""

    def __init__(self, pid: int) -> None:
        self._pid = pid
        self._libproc = ctypes.CDLL("/usr/lib/libproc.dylib")
        self._has_neural = int(platform.mac_ver()[0].split(".")[0]) >= 15
        self._reset()

    def footprint(self) -> int | None:
        return self._usage()[PHYS_FOOTPRINT] or None  # a dead process reads as 0

    def take_peaks(self) -> tuple[int | None, int | None]:
        """Return the peak footprint since the last call, and the Neural Engine's own peak."""
        usage = self._usage()
        if not any(usage):
            return None, None
        neural = usage[INTERVAL_MAX_NEURAL_FOOTPRINT] if self._has_neural else None
        if not self._reset():  # both peaks date from launch, so sample the footprint instead
            return None, neural
        return usage[INTERVAL_MAX_PHYS_FOOTPRINT], neural

    def mapped(self, files: list[Path]) -> int | None:
        """This is unknown, as `rusage` does not say which file a page belongs to."""
        return None

    def _usage(self) -> list[int]:
        usage = (ctypes.c_uint64 * USAGE_WORDS)()
        flavour = 6 if self._has_neural else 4
        self._libproc.proc_pid_rusage(self._pid, flavour, ctypes.byref(usage))
        return list(usage)  # which is all zeros if the call failed

    def _reset(self) -> bool:
        reset = getattr(self._libproc, "proc_reset_footprint_interval", None)  # exported, private
        return reset is not None and reset(self._pid) == 0


Gauge = MacGauge if IS_MAC else LinuxGauge
