"""A name for each run, which says what differs from the others."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from gptlab.measurement.run import Run
from gptlab.models import readable


def named(runs: Sequence[Run], with_origin: bool = True) -> dict[str, Run]:
    """Return the runs in their order, each under a name of its own."""
    has_several_models = len({short(run.model) for run in runs} - {None}) > 1
    runtimes = {run.runtime for run in runs}
    values = defaultdict(set)  # Settings are compared among runs of one model and origin.
    lengths = defaultdict(set)
    for run in runs:
        lengths[run.model, run.origin, run.shape].add(run.length)
        for key, value in run.settings.items():
            values[short(run.model), run.origin, key].add(value)
    found = {}
    seen = Counter[str]()
    for run in runs:
        words = [short(run.model) if has_several_models else None, run.shape]
        for key, value in run.settings.items():
            if len(values[short(run.model), run.origin, key]) > 1:
                words.append(_setting(key, value))
        if len(lengths[run.model, run.origin, run.shape]) > 1:
            words.append(f"length {run.length}")
        name = ", ".join(filter(None, words))
        if with_origin:
            is_from_device = run.source == "reported" and run.host
            name += f" ({run.origin}, {run.host})" if is_from_device else f" ({run.origin})"
        elif len(runtimes) > 1:
            name += f", {run.runtime}"
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name} #{seen[name]}"] = run
    return found


def short(model: str | None) -> str | None:
    """Return a model's name for people, without its owner on the hub."""
    return model and readable(model).rpartition("/")[2]


def _setting(key: str, value: object) -> str | None:
    """Word a setting, unless it is off."""
    if value is None or value is False:
        return None
    if key in ("target", "precision", "weights", "format"):
        return str(value)
    return key if value is True else f"{key}={value}"
