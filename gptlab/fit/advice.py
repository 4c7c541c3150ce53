"""`advise`: which package to ship, with no flexible shape and inside a budget."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
from msgspec import structs

from gptlab import views, workers
from gptlab.errors import GptlabError, require_choice
from gptlab.files import MB, AnyPath
from gptlab.fit import wording
from gptlab.fit.budget import Budget
from gptlab.fit.changes import HIGH, LOW, Goal, steps_that_fit
from gptlab.fit.check import DOES_NOT_FIT, FITS, MAY_FIT, VERDICTS, Verdict, judge
from gptlab.fit.subject import Subject
from gptlab.fit.wording import say
from gptlab.formats import FORMATS, LoadOptions, Package, estimate_request, format_of, make_request
from gptlab.keyboard.lexicon import Lexicon
from gptlab.measurement import sharing
from gptlab.measurement.quality import Quality, score
from gptlab.measurement.run import Run
from gptlab.measurement.study import Study
from gptlab.measurement.trials import MeasureOptions, Trial, run_trials
from gptlab.models import Model, readable, require_model
from gptlab.predict import convert
from gptlab.spec import DEFAULTS, TARGETS, Request, Static

MEASURING = MeasureOptions(LoadOptions(), times_prompt=True)
NEW_TOKENS = 8  # in a typical answer
SCORED_LENGTH = 128
SLACK = 1.02  # two measurements of one package differ by less than this
TRIES = 3  # of each kind of change, since confirming one costs a conversion
FAILING = VERDICTS.index(DOES_NOT_FIT)
ADVISED = [name for name, format in FORMATS.items() if format.choices(1, None)]


@dataclass(frozen=True)
class Candidate:
    request: Request
    run: Run | None  # `None` if it was never converted
    verdict: Verdict
    quality: Quality | None = None  # of its compression, if it has one

    @property
    def is_verified(self) -> bool:
        return self.run is not None and not self.run.error

    @property
    def loss(self) -> float:
        return self.quality.kl_divergence if self.quality else 0  # all uncompressed ones tie

    @property
    def grade(self) -> int:
        return VERDICTS.index(str(self.verdict.verdict))

    @property
    def rank(self) -> tuple[float, ...]:
        """Packages that fit come first: the most faithful, and of those the soonest to answer."""
        if not self.run or self.run.error or self.verdict.verdict == DOES_NOT_FIT:
            return len(VERDICTS), self.verdict.low_mb
        answer_ms = (self.run.first_word_ms or math.inf) + NEW_TOKENS * (self.run.predict_ms or 0)
        return self.grade, self.loss, answer_ms

    @property
    def cost(self) -> str:
        """What its compression takes from the model, and which processor that suits."""
        if not (found := self.quality):
            return ""
        figures = {"top1": found.top1_agreement, "top3": found.top3_agreement}
        remark = format_of(self.request).compressions[str(self.request.options.weights)]
        return f"{say('advice', 'cost', kl=found.kl_divergence, **figures)} {remark}".strip()

    def __str__(self) -> str:
        options = self.request.options
        cache = "KV cache" if options.kv_cache else None
        prefill = f"prefill {options.prefill}" if options.prefill else None
        words = [str(self.request.shape), cache, prefill, options.weights or options.precision]
        return ", ".join(filter(None, words))


@dataclass(frozen=True)
class Search:
    goal: Goal
    budget: Budget
    accept: str

    def accepts(self, candidate: Candidate) -> bool:
        return candidate.is_verified and candidate.verdict.verdict in (FITS, self.accept)

    def candidates(self) -> list[Candidate]:
        """Try every layout as it is, then each compression in the fastest layout that may fit.

        Compressions go from the most faithful, so one can win only with a better verdict.
        """
        groups = [self.goal.requests()]
        for weights in self.goal.format.compressions:
            goal = replace(self.goal, weights=weights)
            if compressed := goal.requests():
                groups.append([next(filter(self._is_possible, compressed), goal.leanest())])
        found: list[Candidate] = []
        for requests in groups:
            best = min((each.grade for each in found if each.is_verified), default=FAILING)
            planned = [self._judged(request, None) for request in requests]
            found += [each for each in planned if each.grade >= best]
            found += map(self._scored, self._try([e.request for e in planned if e.grade < best]))
        return sorted(found, key=lambda candidate: candidate.rank)

    def least_budget_mb(self, candidates: list[Candidate], verdict: str) -> float | None:
        """The least budget that gets this verdict for a package that can be verified."""
        leanest = self.goal.leanest()
        if verdict == MAY_FIT:
            leanest = min(candidates, key=lambda each: each.verdict.low_mb).request
        if not (tried := self._confirm(leanest)).is_verified:
            return None
        needed = tried.verdict.low_mb if verdict == MAY_FIT else tried.verdict.high_mb
        return needed and math.ceil(10 * SLACK * needed) / 10

    def changes(self) -> dict[str, Any]:
        """For each argument that can make something fit alone, the mildest value that does."""

        def is_planned_to_fit(request: Request) -> bool:
            ends = self._subject.changed_to(request).ends(self.budget)
            return ends[end] <= self.budget.room_bytes

        end = LOW if self.accept == MAY_FIT else HIGH
        found = {}
        for name, ladder in self.goal.ladders().items():
            for goal in steps_that_fit(self.goal, {name: ladder}, is_planned_to_fit)[:TRIES]:
                if self.accepts(self._confirm(goal.leanest())):
                    found[name] = getattr(goal, name)
                    break
        return found

    def may_fit_on_cpu(self) -> bool:
        """Whether the CPU alone is a change that might do."""
        on_cpu = replace(self, budget=replace(self.budget, compute_units="CPU_ONLY"))
        is_a_change = self.goal.format.has_compute_units and not self.budget.is_cpu_only
        return is_a_change and on_cpu._is_possible(self.goal.leanest())

    @cached_property
    def _subject(self) -> Subject:
        """A smaller vocabulary is tried on random weights, and must still count the tokenizer."""
        return Subject.of(estimate_request(self.goal.leanest()))

    def _is_possible(self, request: Request) -> bool:
        return self._judged(request, None).verdict.verdict != DOES_NOT_FIT

    def _judged(self, request: Request, run: Run | None) -> Candidate:
        subject = self._subject.changed_to(request)
        subject = replace(subject, need=run.need) if run and run.need else subject
        return Candidate(request, run, judge(subject, [run] if run else [], self.budget))

    def _try(self, requests: list[Request]) -> list[Candidate]:
        """The runs are remembered, so that advice with another budget sees the same figures."""
        trials = [Trial(request, MEASURING) for request in requests]
        for trial in trials:
            trial.require_feasible()
        return list(map(self._judged, requests, run_trials(trials, remember=True, recall=True)))

    def _confirm(self, request: Request) -> Candidate:
        try:
            return self._try([request])[0]
        except GptlabError:  # this machine cannot convert it
            return self._judged(request, None)

    def _scored(self, candidate: Candidate) -> Candidate:
        """Where it is quick to write one, score a package that gives every row in one call."""
        request, model = candidate.request, self.goal.model
        if not (candidate.is_verified and request.options.weights):
            return candidate
        if self.goal.format.is_quick_to_write:
            shape = Static(min(SCORED_LENGTH, model.n_positions))
            request = structs.replace(request, shape=shape)
            request = request.with_options(logits="all", kv_cache=False, prefill=None)
        return replace(candidate, quality=score(model, convert.build(request), None, 0))


@workers.progress("Advising")
def advise(
    model: Model,
    budget_mb: float | str,
    max_length: int,
    target: str = TARGETS[0],
    *,
    app_mb: float = 0,
    accept: str = FITS,
    format: str = DEFAULTS.format,
    compute_units: str | None = None,
    lexicon: Lexicon | None = None,
) -> "Advice":
    """Rank the packages that take any prompt up to `max_length`, in memory that is fixed."""
    if budget_mb is None:
        raise GptlabError("advise needs a budget: a number of MB, or a name such as keyboard.")
    require_choice("target", target, TARGETS)
    require_choice("accept", accept, (FITS, MAY_FIT))
    require_choice("format", format, ADVISED)
    require_model(model)
    asked = target if FORMATS[format].targets or target != TARGETS[0] else None
    request = make_request(model.current(), Static(max_length), format=format, target=asked)
    budget = Budget.of(budget_mb, app_mb, compute_units, lexicon)
    budget.require_usable(FORMATS[format])
    search = Search(Goal.of(request), budget, accept)
    advice = Advice(search, search.candidates(), lexicon)
    if advice.choice:
        return replace(advice, remark=advice.best.remark() if "NE" in budget.processors else "")
    least = {
        verdict: search.least_budget_mb(advice.candidates, verdict) for verdict in (accept, FITS)
    }
    return replace(advice, least=least, changes=search.changes())


@dataclass(repr=False)
class Advice:
    search: Search
    candidates: list[Candidate]  # the best first
    lexicon: Lexicon | None = None
    remark: str = ""  # on the best package
    least: dict[str, float | None] = field(default_factory=dict)  # the budget for each verdict
    changes: dict[str, Any] = field(default_factory=dict)  # each would make something fit

    @property
    def choice(self) -> Candidate | None:
        return next(filter(self.search.accepts, self.candidates), None)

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
        """With this budget `advise` finds a package. It is `None` if none can be verified."""
        accept = self.search.accept
        return self.least.get(accept) or self.search.least_budget_mb(self.candidates, accept)

    @property
    def basis(self) -> str:
        format = self.search.goal.format
        basis = say("advice", "basis", runtime=format.runtime_for(LoadOptions()).description)
        return f"{basis} {say('advice', 'static')}" if format.spikes_if_flexible else basis

    @property
    def sentences(self) -> list[str]:
        """The answer, and then what goes with it."""
        if not (choice := self.choice):
            return self._what_would_fit()
        goal = self.search.goal
        name = str(choice.verdict.verdict) if goal.model.checkpoint else "random"
        answer = say("advice", name, package=wording.whole(choice.request))
        return list(filter(None, [answer, choice.verdict.reason, choice.cost, self.remark]))

    def __repr__(self) -> str:
        return " ".join(self.sentences)

    def _what_would_fit(self) -> list[str]:
        goal, budget = self.search.goal, wording.of_budget(self.search.budget)
        model = readable(goal.model)
        found = [say("advice", "nothing", model=model, length=goal.max_length, **budget)]
        for verdict, least in self.least.items():
            if least:
                found.append(say("advice", "least-budget", verdict=verdict, budget=least))
        if named := [say("advice", name, value=value) for name, value in self.changes.items()]:
            changes = ", or with ".join(named)
            found.append(say("advice", "changes", verdict=self.search.accept, changes=changes))
        verified = [each for each in self.candidates if each.is_verified]
        if maybe := [str(each) for each in verified if each.verdict.verdict == MAY_FIT]:
            found.append(say("advice", "maybe", candidates="; ".join(maybe)))
        if self.search.may_fit_on_cpu():
            found.append(say("advice", "cpu"))
        if error := next((run.error for run in self.study.runs if run.error), None):
            found.append(say("advice", "failed", error=error))
        return found

    def _reason(self, candidate: Candidate) -> str:
        choice = self.choice
        if not candidate.run:
            return say("advice", "not-converted" if candidate.grade == FAILING else "needless")
        if candidate.run.error:
            return candidate.run.error
        if not choice or candidate.verdict.verdict != choice.verdict.verdict:
            return candidate.verdict.doubts or candidate.verdict.answer
        if candidate is choice:
            return say("advice", "chosen")
        return say("advice", "slower" if candidate.loss == choice.loss else "less-faithful")

    def table(self) -> pd.DataFrame:
        """`planned_mb` is weights, states and activations. `measured_mb` counts mapped weights."""

        def row(candidate: Candidate) -> dict[str, Any]:
            run = candidate.run or Run("measured")
            options = candidate.request.options
            return {
                "shape": str(candidate.request.shape),
                "kv_cache": options.kv_cache,
                "prefill": options.prefill,
                "weights": options.weights or options.precision,
                "fits": candidate.is_verified and candidate.verdict.verdict == FITS,
                "verdict": candidate.verdict.verdict,
                "low_mb": candidate.verdict.low_mb,
                "high_mb": candidate.verdict.high_mb,
                "planned_mb": estimate_request(candidate.request).total_bytes / MB,
                "measured_mb": (run.resident or math.nan) / MB,
                "runtime": run.runtime,
                "download_mb": (run.package_bytes or math.nan) / MB,
                "max_logit_error": run.max_logit_error,
                "kl_divergence": (candidate.quality or run).kl_divergence,
                "top3_agreement": candidate.quality and candidate.quality.top3_agreement,
                "first_word_ms": run.first_word_ms,
                "predict_ms": run.predict_ms,
                "reason": f"{self._reason(candidate)} {candidate.cost}".strip(),
            }

        return pd.DataFrame(map(row, self.candidates))

    def to_html(self, path: AnyPath, *, overwrite: bool = False) -> Path:
        """Write the answer and its evidence as one report, whether or not anything fits."""
        evidence = views.studies.evidence(self.study) if self.study else ()
        page = [views.advice.summary(self), *evidence]
        return views.report.write("What to ship", page, path, overwrite)

    def export(self, folder: AnyPath, *, overwrite: bool = False, **options: Any) -> Path:
        """Write the best package as a folder for an app, with this advice as its report.

        The `options` are `blocked`, `allow_offensive` and `start`, as in `next_words`.
        """
        evidence = self.search.budget, self.study, self, self.lexicon
        return views.folder.export(self.best, folder, overwrite, *evidence, **options)

    def for_a_report(self) -> "Advice":
        runs = (each.run and sharing.for_a_report(each.run) for each in self.candidates)
        pairs = zip(self.candidates, runs, strict=True)
        return replace(self, candidates=[replace(each, run=run) for each, run in pairs])

    def _ipython_display_(self) -> None:
        views.display.show([views.advice.summary(self)])
