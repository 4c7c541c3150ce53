"""The search behind `advise`: which packages to convert, and how they rank."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any

from msgspec import structs

from gptlab.errors import GptlabError
from gptlab.fit.budget import Budget
from gptlab.fit.classes import CPU, RECIPE
from gptlab.fit.evidence import on_core_ml
from gptlab.fit.goal import Goal
from gptlab.fit.judge import DOES_NOT_FIT, FITS, MAY_FIT, Fit, judge
from gptlab.fit.subject import Subject
from gptlab.fit.words import how
from gptlab.formats import Choice, LoadOptions
from gptlab.measurement.quality import Quality, score
from gptlab.measurement.run import Run
from gptlab.measurement.trials import MeasureOptions, Trial, run_trials
from gptlab.predict import convert
from gptlab.spec import CALIBRATED, CHOICES, Request, Static

NEW_TOKENS = 8  # in a typical answer
SCORED_LENGTH = 128
SLACK = 1.02  # two measurements of one package differ by less than this


@dataclass(frozen=True)
class Candidate:
    request: Request
    fit: Fit
    run: Run | None = None  # `None` if it was never converted
    quality: Quality | None = None  # of its compression, if it has one

    @property
    def is_verified(self) -> bool:
        return self.run is not None and not self.run.error

    @property
    def is_seen_on_iphone(self) -> bool:
        """Whether an iPhone has been seen to run such a package, of about this size."""
        return self.fit.is_cpu_recipe and not self.fit.is_far_larger

    @property
    def planned_rank(self) -> tuple[float, ...]:
        """The part of its rank that is known before it is converted. Lower is better."""
        weights = self.request.options.weights
        loss = CHOICES["weights"].index(weights)
        is_exact_recipe = self.is_seen_on_iphone and self.fit.package_class == RECIPE
        has_4_bits = weights in CALIBRATED  # 8 bits lose little, but 4 are a last resort
        return self.fit.grade, has_4_bits, not self.is_seen_on_iphone, not is_exact_recipe, loss

    @property
    def rank(self) -> tuple[float, ...]:
        if not self.run or self.run.error:
            return math.inf, self.fit.grade, self.fit.low_mb
        answer_ms = (self.run.first_word_ms or math.inf) + NEW_TOKENS * (self.run.predict_ms or 0)
        return *self.planned_rank, answer_ms

    def __str__(self) -> str:
        return how(self.request)


@dataclass(frozen=True)
class Search:
    goal: Goal
    subject: Subject  # of the model as it is: a smaller one must still count its tokenizer
    budget: Budget
    accept: str  # the worst verdict that will do

    def accepts(self, candidate: Candidate) -> bool:
        return candidate.is_verified and candidate.fit.verdict in (FITS, self.accept)

    def planned(self) -> list[list[Candidate]]:
        """Every candidate, in groups. Only the one with the best verdict in a group is tried.

        There is a group for each of the format's choices, and one for each other compression.
        """
        choices = self.goal.format.choices(self.goal.max_length)
        plain = [choice for choice in choices if not choice.is_for_cpu]
        if self.budget.compute_units not in (None, CPU):
            choices = plain
        groups = [self._planned([choice]) for choice in choices]
        chosen = {choice.options.get("weights") for choice in plain}
        others = [kind for kind in self.goal.compressions if kind not in chosen]
        groups += [self._planned(plain, weights=kind) for kind in others]
        return list(filter(None, groups))

    def candidates(self) -> list[Candidate]:
        """The best first. A package is converted only if it could beat those before it."""
        found: list[Candidate] = []
        leaders = [min(group, key=lambda each: each.fit.grade) for group in self.planned()]
        in_order = sorted(leaders, key=lambda each: each.planned_rank)
        for planned_rank, equals in groupby(in_order, key=lambda each: each.planned_rank):
            group = list(equals)
            is_beaten = any(
                each.is_verified and each.planned_rank <= planned_rank for each in found
            )
            if is_beaten or group[0].fit.verdict == DOES_NOT_FIT:
                found += group
            else:
                found += map(self._scored, self._converted(group))
        return sorted(found, key=lambda candidate: candidate.rank)

    def least_budget_mb(self, verdict: str) -> float | None:
        """The least budget, rounded up to 0.1 MB, that gets a verified package this verdict."""

        def needed(candidate: Candidate) -> float | None:
            return candidate.fit.low_mb if verdict == MAY_FIT else candidate.fit.high_mb

        leanest = min(chain(*self.planned()), key=lambda each: needed(each) or each.fit.low_mb)
        tried = self._confirmed(leanest)
        mb = needed(tried) if tried.is_verified else None
        return math.ceil(10 * SLACK * mb) / 10 if mb else None

    def changes(self) -> dict[str, Any]:
        """For each argument that can make something fit alone, the mildest value that does."""
        goal = self.goal
        smaller = {
            "max_length": goal.shorter(),
            "vocab_size": goal.with_fewer_tokens(),
            "target": [replace(goal, target=latest) for latest in goal.format.targets[-1:]],
        }
        found = {name: next(filter(self._is_met, goals), None) for name, goals in smaller.items()}
        return {name: getattr(met, name) for name, met in found.items() if met}

    def _is_met(self, goal: Goal) -> bool:
        """Whether the best package for `goal` fits. It is converted if its plan fits."""
        best = min(chain(*replace(self, goal=goal).planned()), key=lambda each: each.planned_rank)
        return best.fit.verdict in (FITS, self.accept) and self.accepts(self._confirmed(best))

    def _planned(self, choices: list[Choice], **options: str) -> list[Candidate]:
        found = []
        for choice in choices:
            for request in self.goal.requests(choice.shape, choice.options | options):
                fit = judge(self.subject.changed_to(request), [], self.budget)
                found.append(Candidate(request, fit))
        return found

    def _converted(self, planned: list[Candidate]) -> Iterator[Candidate]:
        """The runs are remembered, so that advice with another budget sees the same figures."""
        is_native = self.goal.format.runtime_for(LoadOptions()).is_native
        trials = []
        for each in planned:
            load = LoadOptions(compute_units=each.fit.compute_units if is_native else None)
            trials.append(Trial(each.request, MeasureOptions(load, times_prompt=True)))
            trials[-1].require_feasible()
        for each, run in zip(planned, run_trials(trials, remember=True, recall=True), strict=True):
            subject = replace(each.fit.subject, need=run.need or each.fit.subject.need)
            yield Candidate(each.request, judge(subject, on_core_ml([run]), self.budget), run)

    def _confirmed(self, planned: Candidate) -> Candidate:
        """The candidate once it is converted and verified, if this machine can do that."""
        try:
            return next(self._converted([planned]))
        except GptlabError:  # this machine cannot convert it
            return planned

    def _scored(self, candidate: Candidate) -> Candidate:
        """Add the quality of its compression, scored on a package that gives all the logits."""
        request, model = candidate.request, self.goal.model
        if not (candidate.is_verified and request.options.weights):
            return candidate
        if request.options.logits != "all":
            shape = Static(min(SCORED_LENGTH, model.n_positions))
            request = structs.replace(request, shape=shape)
            request = request.with_options(logits="all", kv_cache=False, prefill=None)
        return replace(candidate, quality=score(model, convert.build(request), None, 0))
