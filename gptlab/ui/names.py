"""A name for each run, which says what differs from the others."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from gptlab.fit import phrase
from gptlab.measurement.run import Run


def named(runs: Sequence[Run], with_origin: bool = True) -> dict[str, Run]:
    """Return the runs in their order, each under a name of its own."""
    has_several_models = len({run.model for run in runs} - {None}) > 1
    details = [run.settings | {"length": run.length, "prompt": run.prompt} for run in runs]
    values = defaultdict(set)
    for run, own in zip(runs, details, strict=True):
        for key, value in own.items():
            values[_peers(run, key)].add(value)
    found = {}
    seen = Counter[str]()
    for run, own in zip(runs, details, strict=True):
        words = [run.title if has_several_models else None, run.shape]
        words += [phrase(key, own[key]) for key in own if len(values[_peers(run, key)]) > 1]
        name = ", ".join(filter(None, words))
        if with_origin:
            is_from_device = run.source == "reported" and run.host
            name += f" ({run.origin}, {run.host})" if is_from_device else f" ({run.origin})"
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name} #{seen[name]}"] = run
    return found


def _peers(run: Run, key: str) -> object:
    """A setting goes in a run's name only if it varies among the runs with this same result."""
    return key, run.title, run.source, run.shape if key in ("length", "prompt") else None
