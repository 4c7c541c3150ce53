import ctypes
import mmap
import os
import signal

import pytest

from gptlab import workers
from gptlab.files import MB
from gptlab.measurement.probe import Sampler, probing


def follow(predict, limit_mb=None, model_files=()):
    class Known:
        def predict(self, function, inputs):
            self.kept = predict()

    sampler = Sampler(list(model_files), limit_mb)
    curve, error = sampler.follow(probing(workers.Profile()), Known, "main", {})
    return {phase.name: phase for phase in curve}, error


def spike():
    """200 MB for a moment, without ever letting go of the GIL."""
    with mmap.mmap(-1, 200 * MB, flags=mmap.MAP_PRIVATE) as block:
        for page in range(0, len(block), mmap.PAGESIZE):
            block[page] = 1
        ctypes.PyDLL(None).usleep(50_000)


def test_a_known_spike_reads_within_5_percent():
    curve, error = follow(spike)
    assert error is None
    assert list(curve) == [
        "baseline",
        "load",
        "settle",
        "first predict",
        "later predicts",
        "unload",
    ]
    assert curve["first predict"].peak == pytest.approx(200 * MB, rel=0.05)
    assert max(curve["load"].peak, curve["unload"].footprint[-1]) < 5 * MB


@pytest.mark.thorough
def test_a_spike_that_falls_between_samples_still_counts(monkeypatch):
    monkeypatch.setattr(Sampler, "interval", 60)
    assert follow(spike)[0]["later predicts"].peak == pytest.approx(200 * MB, rel=0.05)
    assert "passed the limit of 50 MB" in follow(spike, limit_mb=50)[1]


def test_the_limit_ends_the_run_and_keeps_the_curve():
    curve, error = follow(spike, limit_mb=50)
    assert error == "During first predict: The footprint passed the limit of 50 MB."
    assert list(curve)[-1] == "first predict"
    assert curve["first predict"].peak > 50 * MB


def test_a_dying_worker_leaves_its_native_output_with_its_phase():
    def die():
        ctypes.CDLL(None).puts(b"tensor of shape [3, 4]")
        os.kill(os.getpid(), signal.SIGABRT)

    curve, error = follow(die)
    assert "SIGABRT" in error
    assert "tensor of shape [3, 4]" in curve["first predict"].output


@pytest.mark.skipif(not os.path.exists("/proc"), reason="mapped memory is measured on Linux")
def test_mapped_files_are_counted_apart(tmp_path):
    (file := tmp_path / "weights").write_bytes(b"1" * 40 * MB)

    def read():
        with file.open("rb") as opened:
            mapped = mmap.mmap(opened.fileno(), 0, access=mmap.ACCESS_READ)
        mapped.find(b"0")
        return mapped

    phase = follow(read, model_files=[file])[0]["later predicts"]
    assert phase.mapped == 40 * MB
    assert phase.peak < 2 * MB
