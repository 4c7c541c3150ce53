"""Does it fit? `check` gives the one answer that the explorer, `advise` and every report give."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gptlab import files, views, workers
from gptlab.errors import Findings, GptlabError
from gptlab.files import MB, AnyPath
from gptlab.fit import changes, exported, wording
from gptlab.fit.bounds import Bounds, find_bounds
from gptlab.fit.budget import Budget
from gptlab.fit.subject import Subject
from gptlab.formats import format_of, open_package
from gptlab.graph import Estimate
from gptlab.keyboard.lexicon import Lexicon
from gptlab.measurement.run import Run
from gptlab.measurement.study import Study

FITS, MAY_FIT, DOES_NOT_FIT = VERDICTS = ("fits", "may fit", "does not fit")


@dataclass(frozen=True, repr=False)
class Verdict:
    verdict: str | None  # `None` without a budget
    low_mb: float
    high_mb: float | None
    parts: dict[str, float]  # planned MB
    budget: Budget
    source: str  # the kinds of figure that it rests on
    answer: str
    remedy: str  # the fewest changes that would fit
    doubts: str  # what a device must still show
    evidence: str
    findings: Findings = field(default_factory=Findings)

    @property
    def reason(self) -> str:
        return " ".join(filter(None, [self.answer, self.remedy, self.doubts, self.evidence]))

    def __repr__(self) -> str:
        return self.reason

    def _repr_html_(self) -> str:
        return views.display.render("needs.verdict", self)


@workers.progress("Planning")
def check(
    package: "AnyPath | Estimate",
    budget_mb: float | str | None = 48,
    app_mb: float = 0,
    study: Study | None = None,
    *,
    compute_units: str | None = None,
    lexicon: Lexicon | None = None,
) -> Verdict:
    """Whether it fits beside an app of `app_mb`. A `study` adds its measurements and readings."""
    budget = Budget.of(budget_mb, app_mb, compute_units, lexicon)
    runs = runs_in(study)
    if isinstance(package, Estimate):
        budget.require_usable(format_of(package.request))
        return judge(Subject.of(package), runs, budget, with_remedy=True)
    folder = files.absolute(package)
    record = exported.read(folder)
    opened = open_package(folder / record.package if record else package)
    subject = Subject.of(opened)
    if record:
        subject = replace(subject, tokenizer=record.tokenizer or subject.tokenizer)
        budget = replace(budget, compute_units=budget.compute_units or record.compute_units)
        budget = replace(budget, lexicon_bytes=budget.lexicon_bytes or record.lexicon_bytes)
        runs += record.runs
    budget.require_usable(opened.format)
    return replace(judge(subject, runs, budget, with_remedy=True), findings=opened.audit())


def runs_in(study: Study | None) -> list[Run]:
    if not isinstance(study, Study | None):
        raise GptlabError(f"study= takes a Study, not a {type(study).__name__}: see Study.load.")
    return list(study.runs if study else ())


def judge(
    subject: Subject, runs: Sequence[Run], budget: Budget, with_remedy: bool = False
) -> Verdict:
    """Decide the numbers and the verdict, and then have them worded."""
    bounds = find_bounds(subject, runs, budget)
    verdict = _decide(bounds, budget)
    remedies = []
    if with_remedy and verdict in (MAY_FIT, DOES_NOT_FIT):
        remedies = list(changes.remedies(subject, bounds, budget))
    low_mb = bounds.low / MB + budget.app_mb
    high_mb = None if bounds.high is None else bounds.high / MB + budget.app_mb
    parts = {name: size / MB for name, size in subject.parts(budget).items()}
    return Verdict(
        verdict,
        low_mb,
        high_mb,
        parts | {"app": budget.app_mb},
        budget,
        bounds.source,
        answer=wording.answer(verdict, wording.span(low_mb, high_mb), subject, budget),
        remedy=wording.remedies(remedies, subject, budget),
        doubts=wording.doubts(verdict, subject, bounds, budget),
        evidence=wording.evidence(subject, bounds, budget),
    )


def _decide(bounds: Bounds, budget: Budget) -> str | None:
    if budget.mb is None:
        return None
    if bounds.low > budget.room_bytes:
        return DOES_NOT_FIT
    if bounds.high is None or bounds.high > budget.room_bytes or bounds.may_spike:
        return MAY_FIT
    return FITS
