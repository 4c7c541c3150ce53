"""The one search for what would fit, which `check`, the explorer and `advise` all use."""

import bisect
import itertools
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from msgspec import structs

from gptlab.errors import GptlabError
from gptlab.fit.bounds import Bounds, find_bounds
from gptlab.fit.budget import Budget
from gptlab.fit.subject import Subject
from gptlab.formats import Format, estimate_request, format_of, make_request
from gptlab.models import Model
from gptlab.spec import Request, Static

Fits = Callable[[Request], bool]
Ladders = dict[str, list[Any]]  # for each field of a goal, its values from the mildest change on

LENGTHS = [2**power for power in range(20, 2, -1)]
VOCABULARIES = [128_000, 64_000, 32_000, 16_000, 8000, 4000, 2000, 1000, 500]
LOW, HIGH = 0, 1  # the ends of a need


class Remedy(NamedTuple):
    name: str  # of its sentence in `wording.toml`
    alternatives: tuple[Request, ...] = ()


@dataclass(frozen=True)
class Goal:
    """A model that must take any prompt up to a length, in memory that is fixed."""

    model: Model
    max_length: int
    format: Format
    target: str | None
    weights: str | None = None
    vocab_size: int | None = None  # in place of the model's own

    @classmethod
    def of(cls, request: Request) -> "Goal":
        options = request.options
        return cls(request.language_model, request.length, format_of(request), options.target)

    def requests(self) -> list[Request]:
        """The ways to meet the goal, the fastest first. There are none if the target is too old."""
        model = self.model
        if self.vocab_size:  # a checkpoint's own weights would not suit it
            model = model.replace(checkpoint=None, vocab_size=self.vocab_size)
        shared = {"format": self.format.name, "target": self.target, "weights": self.weights}
        found = []
        for shape, options in self.format.choices(self.max_length, self.target):
            with suppress(GptlabError):
                found.append(make_request(model, shape, logits="last", **shared, **options))
        return found

    def leanest(self) -> Request:
        """The request whose high end is least. Compression lowers that unless it is expanded."""
        if not (self.weights or self.format.expands_weights):
            return replace(self, weights=next(iter(self.format.compressions))).leanest()
        requests = self.requests() or replace(self, target=self.format.targets[-1]).requests()
        # A second function never needs less.
        single = [each for each in requests if len(self.format.layout(each).functions) == 1]
        return min(single, key=lambda request: estimate_request(request).total_bytes)

    def ladders(self) -> Ladders:
        found: Ladders = {
            "max_length": [length for length in LENGTHS if length < self.max_length],
            "vocab_size": [size for size in VOCABULARIES if size < self.model.vocab_size],
            "target": [target for target in self.format.targets[-1:] if target != self.target],
        }
        return {name: values for name, values in found.items() if values}


def steps_that_fit(goal: Goal, ladders: Ladders, fits: Fits) -> list[Goal]:
    """Go down the ladders together, and return the goals from the first that fits onwards."""
    steps = []
    for step in range(max(map(len, ladders.values()), default=1)):
        values = {name: ladder[min(step, len(ladder) - 1)] for name, ladder in ladders.items()}
        steps.append(replace(goal, **values))
    if not fits(steps[-1].leanest()):
        return []
    return steps[bisect.bisect_left(steps, True, key=lambda each: fits(each.leanest())) :]


def remedies(subject: Subject, bounds: Bounds, budget: Budget) -> Iterator[Remedy]:
    """What would surely fit. For a package that does not fit, also what may."""
    request, need, room = subject.request, subject.need, budget.room_bytes
    is_over = bounds.low > room
    if not need.is_flexible:  # what a device took beyond the plan may stay
        room -= max(0, bounds.low - subject.ends(budget)[LOW])
    if budget.room_bytes <= 0:
        yield Remedy("app")
        return
    on_cpu = replace(budget, compute_units="CPU_ONLY")
    tries_cpu = is_over and subject.ios and not budget.is_cpu_only
    runs = [each.run for each in bounds.evidence]
    if tries_cpu and find_bounds(subject, runs, on_cpu).low <= budget.room_bytes:
        yield Remedy("cpu")
        tries_cpu = False
    if room < need.weights / 2 and need.weights < budget.room_bytes:
        yield Remedy("unexplained")
        return

    def fits(end: int, budget: Budget = budget) -> Fits:
        return lambda request: subject.changed_to(request).ends(budget)[end] <= room

    if not (request and request.is_language_model and format_of(request).choices(1, None)):
        name = "weights" if need.weights > room else "flexible" if need.is_flexible else "inputs"
        yield from [Remedy(name)] * is_over
        return
    if not is_over and subject.ends(budget)[HIGH] <= room and not need.is_flexible:
        return  # the plan fits, so only a device can remove the doubt
    ladders = Goal.of(request).ladders()
    found = [Remedy("fits", fewest(request, fits(HIGH), ladders))]
    if is_over and not found[0].alternatives:
        compressions = list(format_of(request).compressions)[:3]  # a palette saves no more
        others = ladders | {"weights": compressions}
        found.append(Remedy("may fit", fewest(request, fits(LOW), others)))
    if tries_cpu:
        milder = fewest(request, fits(LOW, on_cpu), ladders)
        found += [Remedy("cpu-and", milder)] * (milder != found[0].alternatives)
    yield from [each for each in found if each.alternatives] or [Remedy("model")] * is_over


def fewest(request: Request, fits: Fits, ladders: Ladders) -> tuple[Request, ...]:
    """Alternatives to `request` that fit. They use as few of the `ladders` as any can."""
    goal = Goal.of(request)
    for count in range(len(ladders) + 1):
        found = []
        for names in itertools.combinations(ladders, count):
            steps = steps_that_fit(goal, {name: ladders[name] for name in names}, fits)
            found += [_pruned(request, step.leanest(), fits) for step in steps[:1]]
        # A file can be over a budget that its own estimate is under.
        if sizes := {each: len(between(request, each)) for each in found if each != request}:
            return tuple(each for each in sizes if sizes[each] == min(sizes.values()))
    return ()


def between(before: Request, after: Request) -> dict[str, Any]:
    """The vocabulary, the shape and the arguments of `convert` that must change."""
    old, new = (
        {"vocab_size": each.language_model.vocab_size, "shape": each.shape}
        | {name: getattr(each.options, name) for name in before.arguments | after.arguments}
        for each in (before, after)
    )
    if before.context and not after.context:  # left unset, the target would fall back too
        old["target"] = None
    return {name: value for name, value in new.items() if value != old[name]}


def _pruned(before: Request, after: Request, fits: Fits) -> Request:
    """Take back each change of an option that `after` fits without."""
    for name in ("target", "kv_cache", "prefill", "logits", "precision", "weights", "graph"):
        if (value := getattr(before.options, name)) != getattr(after.options, name):
            options = structs.asdict(after.options) | {name: value}
            with suppress(GptlabError):
                restored = make_request(after.model, Static(after.length), **options)
                after = restored if fits(restored) else after
    return after
