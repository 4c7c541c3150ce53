"""The macOS gauge, against a stand-in for libproc that fills the buffer as XNU lays it out."""

import ctypes
import struct
from unittest import mock

import pytest

from gptlab.probe import macos


@pytest.mark.parametrize(("release", "flavour", "neural"), [("15.0", 6, 1046), ("14.5", 4, None)])
def test_the_fields_are_read_from_their_offsets(monkeypatch, release, flavour, neural):
    def rusage(pid, asked, buffer):
        count = {4: 35, 6: 56}[asked]
        filled = bytes(16) + struct.pack(f"{count}Q", *range(1000, 1000 + count))
        ctypes.memmove(buffer, filled, len(filled))
        return 0

    libproc = mock.Mock()
    libproc.proc_pid_rusage.side_effect = rusage
    libproc.proc_reset_footprint_interval.return_value = 0
    monkeypatch.setattr("ctypes.CDLL", lambda path: libproc)
    monkeypatch.setattr("platform.mac_ver", lambda: (release, "", "arm64"))
    assert ctypes.sizeof(macos.Usage) == 464  # the kernel takes no length, and would overrun less

    gauge = macos.Gauge(42)
    assert gauge.footprint() == 1007
    assert gauge.take_peaks() == (1033, neural)
    reset, read = ("proc_reset_footprint_interval", (42,)), ("proc_pid_rusage", (42, flavour))
    assert [(call[0], call.args[:2]) for call in libproc.mock_calls] == [reset, read, read, reset]

    libproc.proc_reset_footprint_interval.return_value = -1
    assert gauge.take_peaks() == (None, None)
