"""What gptlab's formulas give for a published reading. `tools/plot_readings.py` uses this too."""

from gptlab.files import MB
from gptlab.spec import Need


def high_mb(reading):
    """The high end for its package, with its logits as its activations."""
    need = Need(0, round(reading.expanded_mb * MB), round(reading.logits_mb * MB))
    return sum(reading.package_class.terms(need, reading.compute_units, False).values()) / MB
