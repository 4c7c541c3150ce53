"""Does it fit? `explain` gives the one answer of `check`, `advise`, `export` and the explorer."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gptlab import workers
from gptlab.errors import Findings, GptlabError
from gptlab.files import AnyPath, absolute
from gptlab.fit import exported, published, words
from gptlab.fit.budget import Budget, usual_name
from gptlab.fit.changes import Change, find_changes
from gptlab.fit.judge import Fit, judge
from gptlab.fit.steps import Steps, find_steps
from gptlab.fit.subject import Subject
from gptlab.formats import Package, open_package
from gptlab.graph import Estimate
from gptlab.keyboard.lexicon import Lexicon
from gptlab.measurement.run import Run
from gptlab.measurement.study import Study


@dataclass(frozen=True, repr=False)
class Verdict(Fit):
    changes: list[Change]
    steps: Steps
    findings: Findings = field(default_factory=Findings)

    @property
    def title(self) -> str:
        return words.title(self.subject)

    @property
    def answer(self) -> str:
        return words.answer(self)

    @property
    def next_step(self) -> str:
        return words.next_step(self, self.changes, self.steps)

    @property
    def why(self) -> list[str]:
        return words.why(self)

    @property
    def nearest(self) -> published.Published | None:
        return published.nearest(self.subject, self.package_class)

    @property
    def reason(self) -> str:
        """All that the verdict says."""
        changes = [f"{each.label}, and it {each.verdict}:\n{each}" for each in self.changes]
        paragraphs = [repr(self), *changes, repr(self.steps), " ".join(self.why)]
        return "\n".join(filter(None, paragraphs))

    def __repr__(self) -> str:
        return f"{self.answer} {self.next_step}"

    def _repr_html_(self) -> str:
        from gptlab.ui.pages.needs import verdict_html

        return verdict_html(self)


def explain(subject: Subject, runs: Sequence[Run], budget: Budget) -> Verdict:
    fit = judge(subject, runs, budget)
    return Verdict(**vars(fit), changes=find_changes(fit, runs), steps=find_steps(fit))


@dataclass(frozen=True)
class Unset:
    """No budget was given. An exported folder then uses the one that it was exported for."""

    has_usual: bool  # with no recorded budget: whether to use the platform's usual one, or none


USUAL = Unset(has_usual=True)


@workers.progress("Planning")
def check(
    package: "AnyPath | Estimate",
    budget_mb: float | str | Unset | None = USUAL,
    app_mb: float | None = None,
    study: Study | None = None,
    *,
    compute_units: str | None = None,
    lexicon: Lexicon | None = None,
) -> Verdict:
    """Whether it fits beside an app of `app_mb`. A `study` adds its measurements and readings."""
    runs = runs_in(study)
    known: Package | Estimate
    if isinstance(package, Estimate):
        record, known = None, package
    else:
        record = exported.read(absolute(package))
        known = open_package(absolute(package) / record.package if record else package)
    subject = Subject.of(known)
    if isinstance(budget_mb, Unset):
        usual = usual_name(subject.format) if budget_mb.has_usual else None
        budget_mb = (record and record.budget) or usual
    if record and app_mb is None:
        app_mb = record.app_mb
    budget = Budget.of(budget_mb, app_mb, compute_units, lexicon)
    budget.require_usable(subject.format)
    if record:
        subject, budget = record.applied_to(subject, budget)
    findings = known.audit() if isinstance(known, Package) else Findings()
    return replace(explain(subject, runs, budget), findings=findings)


def runs_in(study: Study | None) -> list[Run]:
    if not isinstance(study, Study | None):
        raise GptlabError(f"study= takes a Study, not a {type(study).__name__}: see Study.load.")
    return list(study.runs if study else ())
