"""The least and the most that a package needs, from its plan and the evidence."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gptlab.fit.budget import Budget
from gptlab.fit.evidence import Evidence, gather
from gptlab.fit.subject import COSTS, TOKENIZERS, Subject
from gptlab.measurement.run import Run


class Claim(NamedTuple):
    """A reason why the high end is at least `size` bytes, or why it is not known."""

    name: str  # of its sentence in `wording.toml`
    size: int | None


@dataclass(frozen=True)
class Bounds:
    """Bytes, with the tokenizer but without the app."""

    low: int
    claims: list[Claim]
    evidence: list[Evidence]  # the highest first
    is_settled: bool  # whether a phone's reading has taken the place of the plan
    may_spike: bool

    @property
    def high(self) -> int | None:
        sizes = [claim.size for claim in self.claims]
        return None if None in sizes else max(self.low, *filter(None, sizes), 0)

    @property
    def measured(self) -> Evidence | None:
        """The highest measurement that the bounds rest on."""
        found = (each for each in self.evidence if each.run.source == "measured")
        return None if self.is_settled else next((e for e in found if e.run.resident), None)

    @property
    def reading(self) -> Evidence | None:
        """The highest reading that speaks for the package."""
        found = (each for each in self.evidence if each.rule.low == "sets")
        return next((each for each in found if each.run.resident), None)

    @property
    def source(self) -> str:
        """The kinds of figure that the bounds rest on."""
        uses = {"planned": not self.is_settled, "measured": self.measured, "reported": self.reading}
        return ", ".join(filter(uses.get, uses))


def find_bounds(subject: Subject, runs: Sequence[Run], budget: Budget) -> Bounds:
    """`runs` may hold runs and readings of any package. Each is of the model alone."""
    evidence = sorted(gather(subject, runs, budget), key=lambda each: -(each.run.resident or 0))
    settling = [each for each in evidence if each.rule.high == "sets"]
    claims = [*_of_systems(subject, settling, budget), *_of_plan(subject, settling, budget)]
    for each in evidence:
        if each.rule.high != "keeps" and not (settling and each.run.source == "measured"):
            is_known = each.rule.high != "unknown" and not each.run.error
            claims.append(Claim(each.rule.name, each.run.resident if is_known else None))
    if TOKENIZERS[subject.tokenizer].is_unknown:
        claims.append(Claim("unknown-tokenizer", None))
    lows = [each.run.resident for each in evidence if each.rule.low == "sets"]
    least, most = subject.beside(budget)
    return Bounds(
        low=max(filter(None, lows), default=subject.own_low(budget)) + least,
        claims=[Claim(name, size if size is None else size + most) for name, size in claims],
        evidence=evidence,
        is_settled=bool(settling),
        may_spike=subject.need.is_flexible and not settling,
    )


def _of_plan(subject: Subject, settling: list[Evidence], budget: Budget) -> Iterator[Claim]:
    need = subject.need
    if settling:
        if all(each.run.predict_peak is None for each in settling):
            yield Claim("unseen-predict", need.working)
        return
    if need.unknown:
        yield Claim("unplanned", None)
    yield Claim("mapped" if budget.is_cpu_only else "planned", need.low)
    if need.high > need.low:
        yield Claim("expanded" if subject.ios else "copied", need.high)


def _of_systems(subject: Subject, settling: list[Evidence], budget: Budget) -> Iterator[Claim]:
    """What is charged by a version of iOS that the package runs on, and that no reading saw."""
    need = subject.need
    charges = {"expanded weights": need.high * (need.high > need.low), "stored weights": need.low}
    for name, system in COSTS["systems"].items():
        first, last = system["versions"]
        uses_processor = system.get("processor", "CPU") in budget.processors
        applies = subject.ios and subject.ios <= last and uses_processor
        is_seen = any(first <= (each.version or first) <= last for each in settling)
        is_news = settling or charges[system["charges"]] > need.low  # the plan has the rest
        if applies and is_news and not is_seen:
            yield Claim(name, charges[system["charges"]])
