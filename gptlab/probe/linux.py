"""Memory on Linux, read from outside the process."""

import ctypes
import re
from contextlib import suppress
from pathlib import Path

# Allocators that give freed pages back at once. They slow predict, so no time is taken under them.
ENVIRONMENT = (
    ("MKL_DISABLE_FAST_MM", "1"),
    ("MALLOC_MMAP_THRESHOLD_", "65536"),
    ("MALLOC_TRIM_THRESHOLD_", "65536"),
)
_ANONYMOUS = re.compile(rb"RssAnon:\s+(\d+) kB")
_MAPPING = re.compile(
    rb"^[0-9a-f]+-[0-9a-f]+ \S+ \S+ \S+ (\d+) +/.*\n(?:.*\n){1,4}?Rss: +(\d+)", re.M
)


def release() -> None:
    """In the measured process: hand the allocator's free pages back."""
    with suppress(AttributeError):  # only glibc has it
        ctypes.CDLL(None).malloc_trim(0)


class Gauge:
    def __init__(self, pid: int) -> None:
        self._status, self._maps = Path(f"/proc/{pid}/status"), Path(f"/proc/{pid}/smaps")

    def footprint(self) -> int | None:
        """Anonymous resident bytes, or `None` once the process has gone."""
        try:
            found = _ANONYMOUS.search(self._status.read_bytes())
        except OSError:
            return None
        return int(found[1]) * 1024 if found else None

    def take_peaks(self) -> tuple[int | None, int | None]:
        """Linux keeps no peak of anonymous memory alone: the samples are all there is."""
        return None, None

    def mapped(self, files: list[Path]) -> int | None:
        """Resident bytes of `files`. Too slow to read every millisecond."""
        try:
            inodes = {file.stat().st_ino for file in files}
            mappings = _MAPPING.findall(self._maps.read_bytes())
        except OSError:
            return None
        return sum(int(size) * 1024 for inode, size in mappings if int(inode) in inodes)
