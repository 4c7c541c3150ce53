"""The macOS gauge, against a stand-in for libproc, and on a Mac against Apple's own header."""

import ctypes
import struct
import subprocess
from unittest import mock

import pytest
from support import refused

from gptlab.files import MB
from gptlab.measurement import host
from gptlab.measurement.probe import Sampler

# Bytes, as XNU's bsd/sys/resource.h lays out `rusage_info_v4` and `rusage_info_v6`.
SIZES = {4: 296, 6: 464}
OFFSETS = {
    "phys_footprint": 72,
    "interval_max_phys_footprint": 280,
    "interval_max_neural_footprint": 384,
}
VALUES = dict(zip(OFFSETS.values(), (10 * MB, 30 * MB, 40 * MB), strict=True))


def rusage(pid, flavour, pointer):
    """Every other byte is 0xFF, so that a field read from the wrong place is absurd."""
    filled = bytearray(b"\xff" * SIZES[flavour])
    for offset, value in VALUES.items():
        if offset < len(filled):
            struct.pack_into("<Q", filled, offset, value)
    assert ctypes.sizeof(pointer._obj) >= len(filled)  # the kernel takes no length
    ctypes.memmove(pointer, bytes(filled), len(filled))
    return 0


@pytest.fixture
def libproc(monkeypatch):
    library = mock.Mock(spec=["proc_pid_rusage", "proc_reset_footprint_interval"])
    library.proc_pid_rusage.side_effect = rusage
    library.proc_reset_footprint_interval.return_value = 0
    monkeypatch.setattr("ctypes.CDLL", lambda path: library)
    monkeypatch.setattr("platform.mac_ver", lambda: ("15.0", "", "arm64"))
    return library


@pytest.mark.parametrize(
    ("release", "flavour", "neural"), [("15.0", 6, 40 * MB), ("14.5", 4, None)]
)
def test_the_fields_are_read_from_their_offsets(libproc, monkeypatch, release, flavour, neural):
    monkeypatch.setattr("platform.mac_ver", lambda: (release, "", "arm64"))
    gauge = host.MacGauge(42)
    assert gauge.footprint() == 10 * MB
    assert gauge.take_peaks() == (30 * MB, neural)
    reset, read = ("proc_reset_footprint_interval", (42,)), ("proc_pid_rusage", (42, flavour))
    assert [(call[0], call.args[:2]) for call in libproc.mock_calls] == [reset, read, read, reset]


def test_without_a_reset_the_neural_engine_still_counts(libproc):
    libproc.proc_reset_footprint_interval.return_value = -1
    assert host.MacGauge(42).take_peaks() == (None, 40 * MB)


def test_the_neural_engines_memory_counts_against_the_limit(libproc, monkeypatch):
    def load_within(limit_mb):
        sampler = Sampler([], limit_mb)
        sampler.event("load", 42, "")
        sampler.event(None, 42, "")
        return sampler.curve[0]

    monkeypatch.setattr(host, "Gauge", host.MacGauge)
    phase = load_within(60)
    assert (phase.peak, phase.neural) == (20 * MB, 40 * MB)
    with refused("with the Neural Engine's memory, passed the limit of 59 MB"):
        load_within(59)


@pytest.mark.macos
def test_the_offsets_are_those_of_apples_header(tmp_path):
    claims = [f"sizeof(struct rusage_info_v{n}) == {size}" for n, size in SIZES.items()]
    claims += [f"offsetof(struct rusage_info_v6, ri_{k}) == {at}" for k, at in OFFSETS.items()]
    lines = ["#include <stddef.h>", "#include <sys/resource.h>"]
    lines += [f'_Static_assert({claim}, "");' for claim in claims]
    (tmp_path / "layout.c").write_text("\n".join(lines))
    subprocess.run(["cc", "-fsyntax-only", tmp_path / "layout.c"], check=True)
