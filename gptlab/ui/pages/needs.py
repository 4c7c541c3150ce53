"""What packages need against a budget, as the records that `needs.html.j2` draws."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from gptlab.fit.budget import Budget
from gptlab.fit.check import explain
from gptlab.fit.judge import Fit, judge
from gptlab.fit.subject import Subject
from gptlab.fit.words import span
from gptlab.graph import Estimate
from gptlab.measurement.run import Run
from gptlab.spec import Request, Static

POINTS = 8


def verdicts(named: Sequence[tuple[str, Fit]]) -> dict[str, Any]:
    """Return a row for each package, with its verdict and both ends of its need."""
    ends = [max(fit.high_mb or fit.low_mb, fit.limit.mb if fit.limit else 0) for _, fit in named]
    return {"rows": [(name, fit, span(fit)) for name, fit in named], "scale": 1.06 * max(ends) or 1}


def preview(estimate: Estimate, evidence: Sequence[Run], budget: Budget) -> dict[str, Any]:
    """Return the verdict, where the bytes go, and memory against length."""
    found = explain(Subject.of(estimate), evidence, budget)
    return {"found": found, "chart": _chart(found, estimate.request)}


def _chart(found: Fit, request: Request) -> dict[str, Any]:
    """Return both ends of the need in MB, at lengths around the request's."""
    length = request.length
    # Doubling steps keep the axis still while a slider moves, and the estimates cached.
    doubled = 2 ** math.ceil(math.log2(1.25 * length))
    longest = min(request.language_model.n_positions, max(256, doubled))
    lengths = sorted({max(1, longest * step // POINTS) for step in range(POINTS + 1)} | {length})
    lows, highs = {}, {}
    for tokens in lengths:
        static = found.subject.changed_to(structs.replace(request, shape=Static(tokens)))
        fit = judge(static, [], found.budget)
        lows[tokens], highs[tokens] = fit.low_mb, fit.high_mb or fit.low_mb
    top_mb = math.ceil(1.1 * max(*highs.values(), found.limit.mb if found.limit else 0))
    return {"lows": lows, "highs": highs, "length": length, "longest": longest, "top_mb": top_mb}
