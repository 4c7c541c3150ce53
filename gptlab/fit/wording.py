"""The one place where a verdict is worded, after its numbers are decided."""

from collections.abc import Iterable
from typing import Any

from gptlab.files import MB, megabytes, read_table
from gptlab.fit.bounds import Bounds
from gptlab.fit.budget import Budget
from gptlab.fit.changes import Remedy, between
from gptlab.fit.evidence import Evidence
from gptlab.fit.subject import TOKENIZERS, Subject
from gptlab.formats import RUNTIMES
from gptlab.models import readable
from gptlab.spec import Request, as_cell

SENTENCES = read_table("fit/wording.toml")


def say(group: str, name: str, /, **values: object) -> str:
    return str(SENTENCES[group][name]).format(**values)


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def span(low_mb: float, high_mb: float | None) -> str:
    low = megabytes(low_mb * MB)
    if high_mb is None:
        return f"at least {low}"
    high = megabytes(high_mb * MB)
    return low if low == high else f"{low.removesuffix(' MB')} to {high}"


def of_budget(budget: Budget) -> dict[str, str]:
    with_app = say("answer", "with-app", app=f"{budget.app_mb:g} MB") if budget.app_mb else ""
    on = f" on {say('processors', budget.compute_units)}" if budget.compute_units else ""
    return {"budget": f"{budget.mb or 0:g} MB", "with_app": with_app, "on": on}


def whole(request: Request) -> str:
    """The model, and all that `convert` must be given."""
    arguments = [_argument(name, value) for name, value in request.arguments.items()]
    how = ", ".join(filter(None, [str(request.shape or ""), *arguments]))
    return f"{readable(request.model)} ({how})"


def _argument(name: str, value: Any) -> str:
    if name == "vocab_size":
        return say("remedy", "vocabulary", size=value)
    return f"Static({value.longest})" if name == "shape" else f"{name}={value!r}".replace("'", '"')


def answer(verdict: str | None, need: str, subject: Subject, budget: Budget) -> str:
    request = subject.request
    package = whole(request) if request else f"{subject.label.model} ({subject.shape})"
    return say("answer", verdict or "no budget", package=package, need=need, **of_budget(budget))


def remedies(found: Iterable[Remedy], subject: Subject, budget: Budget) -> str:
    weights = subject.need.weights
    left = budget.room_bytes - subject.beside(budget)[0] - weights
    values = {"weights": megabytes(weights), "left": megabytes(left)}
    sentences = []
    for name, alternatives in found:
        changed = [between(subject.request, each) for each in alternatives if subject.request]
        ways = [listed(_argument(*item) for item in each.items()) for each in changed]
        sentences.append(say("remedy", name, changes=", or with ".join(ways), **values))
    return " ".join(sentences)


def doubts(verdict: str | None, subject: Subject, bounds: Bounds, budget: Budget) -> str:
    """What a device must still show, and every reading that might be thought to have shown it."""
    room, beside = budget.room_bytes, subject.beside(budget)[1]
    sentences = {}
    if bounds.low <= room:
        if bounds.may_spike:
            sentences["flexible"] = say("doubt", "flexible")
        claims = [claim for claim in bounds.claims if claim.name in SENTENCES["doubt"]]
        over = [claim for claim in claims if claim.size and claim.size > room]
        for name, size in [claim for claim in claims if claim.size is None] + over[:1]:
            needed = megabytes((size or 0) + budget.app_mb * MB)
            sentences[name] = say("doubt", name, unknown=subject.need.unknown, size=needed)
    for each in bounds.evidence:
        is_moot = bounds.is_settled or bounds.low > room
        is_alarming = each.run.error or (each.run.resident or 0) + beside > room >= bounds.low
        is_named = is_alarming or each.differences or not is_moot
        if is_named and each.rule.name in SENTENCES["reading"]:
            sentences.setdefault(each.rule.name, _of_reading(each))
    if verdict == "fits":
        sentences["next"] = say("next", "confirmed" if bounds.is_settled else "unconfirmed")
    return " ".join(sentences.values())


def _of_reading(each: Evidence) -> str:
    size = each.run.resident
    cells = dict(each.differences)
    if "shape" in cells:
        cells["shape"] = each.run.shape, each.subject.shape
    return say(
        "reading",
        each.rule.name,
        reading=f"A reading of {megabytes(size)}" if size else "A reading of a failed launch",
        host=each.run.host,
        processors=SENTENCES["processors"].get(each.compute_units, each.compute_units),
        asked=each.budget.compute_units or "ALL",
        stated=", ".join(f"{name}={as_cell(pair[0])}" for name, pair in cells.items()),
        wanted=", ".join(f"{name}={as_cell(pair[1])}" for name, pair in cells.items()),
    )


def evidence(subject: Subject, bounds: Bounds, budget: Budget) -> str:
    parts = []
    if reading := bounds.reading:
        size = megabytes(reading.run.resident or 0)
        part = say("evidence", "reported", size=size, host=reading.run.host or "a device")
        assumed = [] if reading.run.model else ["this model"]
        if subject.ios and "compute_units" not in reading.run.settings:
            assumed.append(say("processors", reading.compute_units))
        parts.append(part + say("evidence", "assumed", what=" on ".join(assumed)) * bool(assumed))
    if not bounds.is_settled:
        parts.append(say("evidence", "planned"))
    if measured := bounds.measured:
        run = measured.run
        runtime = RUNTIMES[run.runtime].description if run.runtime in RUNTIMES else run.runtime
        part = say("evidence", "measured", size=megabytes(run.resident or 0), runtime=runtime)
        if run.mapped:
            sizes = {"footprint": megabytes(run.peak or 0), "mapped": megabytes(run.mapped)}
            part += say("evidence", "mapped", **sizes)
        if run.neural_peak:
            part += say("evidence", "neural", neural=megabytes(run.neural_peak))
        parts.append(part)
    sentences = [say("evidence", "sentence", evidence=", and on ".join(parts))]
    if budget.is_cpu_only and not reading:
        sentences.append(say("evidence", "cpu"))
    return " ".join([*sentences, TOKENIZERS[subject.tokenizer].sentence]).strip()
