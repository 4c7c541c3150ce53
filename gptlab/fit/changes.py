"""The changes that would give a package a better verdict."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from gptlab.fit.budget import Budget
from gptlab.fit.classes import CPU, RECIPE, RECIPE_VARIANT, processor_for
from gptlab.fit.goal import Goal
from gptlab.fit.judge import FITS, MAY_FIT, Fit, judge
from gptlab.formats.base import LAST, Choice
from gptlab.measurement.run import Run
from gptlab.spec import Range, Recipe, Request, Static

# "mixed" is left out, since its size is known only once it is calibrated.
COMPRESSIONS = {"int8": "8 bits", "int4": "4 bits", "palette4": "a 4-bit palette"}


@dataclass(frozen=True, repr=False)
class Change:
    """It prints as the call that makes it, and that gives its verdict."""

    label: str
    fit: Fit
    call: str

    @property
    def verdict(self) -> str | None:
        return self.fit.verdict

    @property
    def request(self) -> Request | None:
        return self.fit.subject.request

    @property
    def budget(self) -> Budget:
        return self.fit.budget

    def __repr__(self) -> str:
        return self.call


def find_changes(fit: Fit, runs: Sequence[Run]) -> list[Change]:
    """Those that fit come first. Of the rest, the one that is least over the budget does."""
    if not (fit.grade and fit.limit):
        return []
    planned = judge(replace(fit.subject, runs=()), [], fit.budget)
    if planned.verdict == FITS and fit.verdict == MAY_FIT:
        return []  # only a device can remove the doubt

    def helps(change: Change) -> bool:
        """If a device took far more than the package's class allows, that class is no help."""
        is_distrusted = planned.verdict == FITS and change.fit.package_class == fit.package_class
        return change.fit.grade < fit.grade and not is_distrusted

    found = []
    if fit.compute_units not in (None, CPU):
        budget = replace(fit.budget, compute_units=CPU)
        on_cpu = judge(fit.subject, runs, budget)
        found.append(Change("Run it on the CPU alone", on_cpu, _check("package", budget, runs)))
    if request := fit.subject.language_request:
        search = Search(fit, runs, request)
        found = _mildest(list(filter(helps, [*found, *search.conversions()])))
        found += search.smaller_models(min(each.grade for each in [fit, *(c.fit for c in found)]))
    return sorted(filter(helps, found), key=lambda change: (change.fit.grade, change.fit.excess_mb))


def _mildest(changes: list[Change]) -> list[Change]:
    """Of those with the best verdict, the first for each processor, and the first in the recipe."""
    best = min((change.fit.grade for change in changes), default=0)
    kept: dict[object, Change] = {}
    for change in changes:
        fit = change.fit
        if fit.grade == best:
            is_recipe = fit.package_class in (RECIPE, RECIPE_VARIANT)
            kept.setdefault((fit.compute_units, is_recipe), change)
    return list(kept.values())


@dataclass(frozen=True)
class Search:
    """Other ways to convert a language model. Each is judged from its estimate."""

    fit: Fit
    runs: Sequence[Run]
    request: Request

    @property
    def goal(self) -> Goal:
        format = self.fit.subject.format
        targets = dict.fromkeys([self.request.options.target, *format.targets[-1:]])
        return Goal(self.request.language_model, self.request.length, format, tuple(targets))

    def conversions(self) -> Iterator[Change]:
        goal = self.goal
        _, shape, options = same = self._as_it_is(goal)
        fixed = Static(goal.max_length)
        choices = [
            same,
            Choice("Return only the last token's logits", shape, options | LAST),
            Choice(f"Use a fixed length of {fixed.length:,} tokens", fixed, options),
            *goal.format.choices(goal.max_length),
        ]
        for kind in filter(goal.compressions.__contains__, COMPRESSIONS):
            label = f"Compress its weights to {COMPRESSIONS[kind]}"
            choices.append(Choice(label, shape, options | {"weights": kind}))
        for choice in choices:
            for request in goal.requests(choice.shape, choice.options):
                if request.shape != shape or request.options != self.request.options:
                    yield self._change(goal, choice, request)

    def smaller_models(self, to_beat: int) -> list[Change]:
        """A shorter length or a smaller vocabulary, and both only if neither alone does as well."""
        ladders = self.goal.ladders
        if not to_beat:
            return []
        if not self.fit.subject.can_shrink_vocabulary:
            ladders.pop("vocab_size", None)
        found = [self._first_to_beat(to_beat, {name: ladders[name]}) for name in ladders]
        if len(ladders) > 1 and not any(found):
            found.append(self._first_to_beat(to_beat, ladders))
        return list(filter(None, found))

    def _first_to_beat(self, grade: int, ladders: dict[str, list[int]]) -> Change | None:
        """Go down the ladders together, as far as the best verdict that their ends give."""
        goals = []
        for step in range(max(map(len, ladders.values()))):
            sizes: Any = {name: each[min(step, len(each) - 1)] for name, each in ladders.items()}
            goals.append(replace(self.goal, **sizes))
        best = self._best(goals[-1]).fit.grade
        if best >= grade:
            return None
        first = bisect.bisect_left(goals, True, key=lambda goal: self._best(goal).fit.grade <= best)
        return self._best(goals[first])

    def _best(self, goal: Goal) -> Change:
        found = []
        for choice in [self._as_it_is(goal), *goal.format.choices(goal.max_length)]:
            if request := next(goal.requests(choice.shape, choice.options), None):
                found.append(self._change(goal, choice, request))
                if found[-1].verdict == FITS:
                    break
        return min(found, key=lambda change: change.fit.grade)

    def _as_it_is(self, goal: Goal) -> Choice:
        """The request's own options, in gptlab's own graph, at the goal's length."""
        shape, length = self.request.shape, goal.max_length
        if isinstance(shape, Range) and shape.lower < length:
            shape = Range(shape.lower, length, min(length, shape.default or length))
        elif not shape or shape.longest != length:
            shape = Static(length)
        options = self.request.arguments
        options.pop("graph", None)
        return Choice("", shape, options)

    def _change(self, goal: Goal, choice: Choice, request: Request) -> Change:
        subject, budget = self.fit.subject.changed_to(request), self.fit.budget
        recipe = Recipe.of(request)
        if recipe and processor_for(recipe, None) == CPU:
            budget = replace(budget, compute_units=None)

        model, steps = "model", []
        if goal.vocab_size and self.fit.subject.has_random_weights:
            model = f"model.replace(vocab_size={goal.vocab_size})"
            steps.append(f"Give it a vocabulary of {goal.vocab_size:,} tokens")
        elif goal.vocab_size:
            model = f'gl.trim(model, text, "trimmed", vocab_size={goal.vocab_size})'
            steps.append(f"Trim its vocabulary to {goal.vocab_size:,} tokens")
        if goal.max_length < self.request.length:
            steps.append(f"Shorten its input to {goal.max_length:,} tokens")
        if choice.label:
            steps.append(choice.label)
        if recipe and request.options.target != self.request.options.target:
            steps.append(f"Require iOS {recipe.ios}")

        verb = "estimate" if subject.need.unknown else "convert"  # a file would tell more
        package = _call(verb, [model, f"gl.{request.shape!r}"], request.arguments)
        fit = judge(subject, self.runs, budget)
        return Change(_joined(steps), fit, _check(package, budget, self.runs))


def _joined(steps: list[str]) -> str:
    """One sentence, of steps that each start with a capital."""
    first, *others = steps or ["Convert it with gptlab's own graph"]
    words = [first, *(step[0].lower() + step[1:] for step in others)]
    return ", and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _check(package: str, budget: Budget, runs: Sequence[Run]) -> str:
    options: dict[str, object] = {}
    if budget.app_mb != Budget.of(budget.asked).app_mb:
        options["app_mb"] = budget.app_mb
    if budget.compute_units:
        options["compute_units"] = budget.compute_units
    names = ["study=study"] if runs else []
    if budget.lexicon_bytes:
        names.append("lexicon=lexicon")
    return _call("check", [package, _literal(budget.asked), *names], options)


def _call(name: str, arguments: list[str], options: dict[str, object]) -> str:
    named = [f"{key}={_literal(value)}" for key, value in options.items()]
    return f"gl.{name}({', '.join(arguments + named)})"


def _literal(value: object) -> str:
    """Every string here is one of gptlab's own names."""
    return f'"{value}"' if isinstance(value, str) else str(value).removesuffix(".0")
