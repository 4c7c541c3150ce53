"""What packages need against a budget, as the records that `needs.html.j2` draws."""

import math
from collections.abc import Sequence
from typing import Any

from msgspec import structs

from gptlab.files import MB
from gptlab.fit import Budget, Subject, Verdict, judge
from gptlab.fit.wording import span
from gptlab.graph import Estimate
from gptlab.measurement.run import Run
from gptlab.spec import Request, Static

POINTS = 8


def verdicts(named: Sequence[tuple[str, Verdict]], budget: Budget) -> dict[str, Any]:
    """Return a row for each package, with its verdict and both ends of its need."""
    rows = [(name, found, span(found.low_mb, found.high_mb)) for name, found in named]
    ends = [found.high_mb or found.low_mb for _, found in named]
    scale = 1.06 * max([*ends, budget.mb or 0]) or 1
    return {"rows": rows, "budget_mb": budget.mb, "scale": scale}


def preview(estimate: Estimate, evidence: Sequence[Run], budget: Budget) -> dict[str, Any]:
    """Return the verdict, where the bytes go, and memory against length."""
    subject = Subject.of(estimate)
    found = judge(subject, evidence, budget, with_remedy=True)
    return {"found": found, "chart": _chart(subject, estimate.request, budget)}


def _chart(subject: Subject, request: Request, budget: Budget) -> dict[str, Any]:
    """Return both ends of the need in MB, at lengths around the request's."""
    length = request.length
    # Doubling steps keep the axis still while a slider moves, and the estimates cached.
    doubled = 2 ** math.ceil(math.log2(1.25 * length))
    longest = min(request.language_model.n_positions, max(256, doubled))
    lengths = sorted({max(1, longest * step // POINTS) for step in range(POINTS + 1)} | {length})
    lows, highs = {}, {}
    for tokens in lengths:
        ends = subject.changed_to(structs.replace(request, shape=Static(tokens))).ends(budget)
        lows[tokens], highs[tokens] = (size / MB + budget.app_mb for size in ends)
    top_mb = math.ceil(1.1 * max(*highs.values(), budget.mb or 0))
    return {"lows": lows, "highs": highs, "length": length, "longest": longest, "top_mb": top_mb}
