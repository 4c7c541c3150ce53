"""What other people may see of a run. Each field is chosen, so a new one stays private."""

import re
from dataclasses import replace

from gptlab.measurement.probe import PHASES
from gptlab.measurement.run import Run

FIGURES = """
    source length versions load_peak settled predict_peak mapped neural_peak planned_weights
    planned_expanded planned_activations need package_bytes load_ms warm_load_ms predict_ms
    first_word_ms sampled_ms max_logit_error kl_divergence top1_agreement is_lower_bound
""".split()
# Saved studies may have a host's own name before this, as in "ada (Linux x86_64, threads: 1)".
MACHINE = re.compile(r"[^(]+, threads: \d+")
DEVICE = re.compile(
    r"""(?ix)
    \b(?: iPhone | iPad | iPod | Pixel | Galaxy | Mac(?:Book)?(?:Pro|Air|mini)? | iMac | simulator
        | emulator | OnePlus | Xiaomi | Redmi | SM-\w\d{3}\w* | x86_64 | arm64(?=[ ]Version) )
    (?: \d+,\d+ | [ ]?[ASM]?\d\d?[aes]?\b | [ ](?:Pro|Max|Plus|mini|Air|Ultra|SE|XR|XS|XL)\b )*\b
  | \b(?: iOS | iPadOS | macOS | Android | Version ) [ ]?\d\d?(?:\.\d+)* | \bmacOS\b
    """
)


def device_model(host: str | None) -> str | None:
    """The model and the system that a device's name gives, as in "iPhone 15 Pro iOS 18.1"."""
    return " ".join(DEVICE.findall(host or "")) or None


def is_computer(host: str | None) -> bool:
    """Whether it is a Mac or a simulator. The device kit names a Mac "arm64 Version 15.1"."""
    model = (device_model(host) or "").lower()
    if re.search("simulator|emulator", model):
        return True
    return bool(re.search("mac|arm64|x86", model)) and not re.search("iphone|ipad", model)


def for_a_report(run: Run) -> Run:
    """A report shows more than `figures_of`: a run's prompt and logits, and all of a reading."""
    if run.source == "reported":
        return run
    return replace(figures_of(run), logits=run.logits)


def figures_of(run: Run) -> Run:
    """The figures, and which package and machine they are of."""
    is_measured = run.source == "measured"
    machine = MACHINE.search(run.host or "")
    error = run.error and (run.failure or "It failed.")
    return Run(
        **{name: getattr(run, name) for name in FIGURES},
        request=run.request and run.request.without_private_parts(),
        label=run.label,
        runtime=run.runtime,
        host=machine[0] if is_measured and machine else device_model(run.host),
        error=error,
        failure=error,
        note=run.remark if is_measured else None,
        curve=[replace(phase, output="") for phase in run.curve if phase.name in PHASES],
    )
