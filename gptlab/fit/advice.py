"""`advise`: which package to ship inside a budget, and on which processor."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from gptlab import workers
from gptlab.errors import GptlabError, require_choice
from gptlab.files import MB, AnyPath
from gptlab.fit import words
from gptlab.fit.budget import Budget
from gptlab.fit.candidates import Candidate, Search
from gptlab.fit.check import Verdict, explain
from gptlab.fit.classes import PROCESSORS
from gptlab.fit.evidence import on_core_ml
from gptlab.fit.goal import Goal
from gptlab.fit.judge import DOES_NOT_FIT, FITS, MAY_FIT
from gptlab.fit.subject import Subject
from gptlab.formats import FORMATS, LoadOptions, Package, estimate
from gptlab.keyboard.lexicon import Lexicon
from gptlab.keyboard.suggest import Suggesting
from gptlab.measurement import sharing
from gptlab.measurement.run import Run
from gptlab.measurement.study import Study
from gptlab.models import Model, require_model
from gptlab.predict import convert
from gptlab.spec import DEFAULTS, Static

ARGUMENTS = {
    "max_length": "a max_length of {:,}",
    "vocab_size": "a vocab_size of {:,} (see gl.trim)",
    "target": "the target {}",
}


@workers.progress("Advising")
def advise(
    model: Model,
    budget_mb: float | str,
    max_length: int,
    target: str | None = None,
    *,
    app_mb: float | None = None,
    accept: str = FITS,
    format: str | None = None,
    compute_units: str | None = None,
    lexicon: Lexicon | None = None,
) -> "Advice":
    """Find the best way to convert `model` for prompts of up to `max_length` tokens.

    With no `target`, any version of iOS is allowed. With no `format`, the budget decides it.
    """
    if budget_mb is None:
        raise GptlabError("advise needs a budget: a number of MB, or a name such as keyboard.")
    require_choice("accept", accept, (FITS, MAY_FIT))
    budget = Budget.of(budget_mb, app_mb, compute_units, lexicon)
    limit = budget.limit()
    format = format or (limit and limit.format) or DEFAULTS.format
    require_choice("format", format, [name for name, each in FORMATS.items() if each.is_advised])
    require_model(model)
    model = model.current()
    subject = Subject.of(estimate(model, Static(max_length), format=format, target=target))
    budget.require_usable(subject.format)
    goal = Goal(model, max_length, subject.format, target, may_raise_target=not target)
    search = Search(goal, replace(subject, is_converted=True), budget, accept)
    advice = Advice(search, search.candidates(), lexicon)
    if not advice.choice:
        least = {verdict: search.least_budget_mb(verdict) for verdict in (accept, FITS)}
        return replace(advice, least=least, changes=search.changes())
    units = advice.compute_units
    if not units or "NE" in PROCESSORS[units]:  # Core ML's remark is about the Neural Engine
        return replace(advice, remark=advice.best.remark())
    return advice


@dataclass(repr=False)
class Advice:
    search: Search
    candidates: list[Candidate]  # the best first
    lexicon: Lexicon | None = None
    remark: str = ""  # on the best package
    least: dict[str, float | None] = field(default_factory=dict)  # the budget for each verdict
    changes: dict[str, Any] = field(default_factory=dict)  # arguments that would make it fit

    @property
    def choice(self) -> Candidate | None:
        return next(filter(self.search.accepts, self.candidates), None)

    @property
    def compute_units(self) -> str | None:
        return self.choice.fit.compute_units if self.choice else None

    @cached_property
    def verdict(self) -> Verdict | None:
        if not self.choice:
            return None
        return explain(self.choice.fit.subject, on_core_ml(self.study.runs), self.search.budget)

    @cached_property
    def best(self) -> Package:
        if not self.choice:
            raise GptlabError(repr(self))
        return convert.build(self.choice.request)

    @cached_property
    def study(self) -> Study:
        return Study(candidate.run for candidate in self.candidates if candidate.run)

    @cached_property
    def least_budget_mb(self) -> float | None:
        """The smallest budget for which `advise` finds a package, if any can be verified."""
        accept = self.search.accept
        return self.least.get(accept) or self.search.least_budget_mb(accept)

    @property
    def basis(self) -> str:
        runtime = self.search.goal.format.runtime_for(LoadOptions()).description
        return (
            "The memory figures are planned, so confirm them on a device. "
            f"The packages were run on {runtime}."
        )

    @property
    def headline(self) -> str:
        if not (choice := self.choice):
            return " ".join(self._what_would_fit())
        package = words.whole(choice.request)
        if choice.fit.subject.has_random_weights:
            return f"The best package for a model of this size is {package}."
        return f"Ship {package}." if choice.fit.verdict == FITS else f"On a device, try {package}."

    def __repr__(self) -> str:
        return f"{self.headline} {self.verdict or ''}".strip()

    def _what_would_fit(self) -> list[str]:
        goal, accept = self.search.goal, self.search.accept
        limit = self.search.budget.limit()
        assert limit
        budget = limit.owner or f"{limit.mb:g} MB"
        found = [f"Nothing fits {budget} for {goal.model.title} at length {goal.max_length:,}."]
        if named := [ARGUMENTS[name].format(value) for name, value in self.changes.items()]:
            found.append(f"It {accept} with {', or with '.join(named)}.")
        found += [
            f"As it is, it {key} a budget of {mb:g} MB." for key, mb in self.least.items() if mb
        ]
        if len(found) == 1:  # nothing could be confirmed by converting it
            leanest = min(self.candidates, key=lambda each: each.fit.low_mb)
            found.append(f"The conversion that needs least is {leanest}. {words.need(leanest.fit)}")
        if any(each.is_verified and each.fit.verdict == MAY_FIT for each in self.candidates):
            found.append('To try a package that may fit, pass accept="may fit".')
        # A report shows this, so it quotes `failure`: an `error` can hold private paths.
        if failure := next((run.failure for run in self.study.runs if run.error), None):
            found.append(f"A candidate failed, and the advice's table() has its error. {failure}")
        return found

    def reason(self, candidate: Candidate) -> str:
        choice = self.choice
        if candidate.fit.verdict == DOES_NOT_FIT:
            return "It is over the budget."
        if not candidate.run:
            return "It was not converted, because its plan shows that it could not be the best."
        if candidate.run.error:
            return candidate.run.error
        if candidate is not choice:
            is_equal = choice and candidate.planned_rank == choice.planned_rank
            return "It is slower to answer." if is_equal else "It is not sure to fit."
        if candidate.is_seen_on_iphone:
            return "Other developers have measured this kind of package on iPhones."
        return "It is the closest to PyTorch, and the fastest of the equally close ones."

    def table(self) -> pd.DataFrame:
        """`planned_mb` is weights, states and activations. `measured_mb` counts mapped weights."""

        def row(candidate: Candidate) -> dict[str, Any]:
            run = candidate.run or Run("measured")
            options, fit = candidate.request.options, candidate.fit
            return {
                "shape": str(candidate.request.shape),
                "kv_cache": options.kv_cache,
                "prefill": options.prefill,
                "weights": options.weights or options.precision,
                "logits": options.logits,
                "target": options.target,
                "compute_units": fit.compute_units,
                "fits": candidate.is_verified and fit.verdict == FITS,
                "verdict": fit.verdict,
                "low_mb": fit.low_mb,
                "high_mb": fit.high_mb,
                "planned_mb": fit.subject.need.high / MB,
                "measured_mb": (run.resident or math.nan) / MB,
                "runtime": run.runtime,
                "download_mb": (run.package_bytes or math.nan) / MB,
                "max_logit_error": run.max_logit_error,
                "kl_divergence": (candidate.quality or run).kl_divergence,
                "top3_agreement": candidate.quality and candidate.quality.top3_agreement,
                "first_word_ms": run.first_word_ms,
                "predict_ms": run.predict_ms,
                "reason": self.reason(candidate),
            }

        return pd.DataFrame(map(row, self.candidates))

    def to_html(self, path: AnyPath, *, overwrite: bool = False) -> Path:
        """Write the answer and its evidence as one report, whether or not anything fits."""
        from gptlab.ui.pages.advice import write_report

        return write_report(self, path, overwrite)

    def export(self, folder: AnyPath, *, overwrite: bool = False, **options: Any) -> Path:
        """Write the best package as a folder for an app, with this advice as its report.

        The `options` are `blocked`, `allow_offensive` and `start`, as in `next_words`.
        """
        from gptlab.ship.folder import Export

        suggesting = Suggesting.of(self.lexicon, **options)
        runs = on_core_ml(self.study.runs)
        return Export(self.best, self.search.budget, suggesting, runs, self).write(
            folder, overwrite
        )

    def for_a_report(self) -> "Advice":
        """A copy whose runs hold nothing private."""
        runs = (each.run and sharing.for_a_report(each.run) for each in self.candidates)
        pairs = zip(self.candidates, runs, strict=True)
        return replace(self, candidates=[replace(each, run=run) for each, run in pairs])

    def _ipython_display_(self) -> None:
        from gptlab.ui.pages.advice import show_advice

        show_advice(self)
