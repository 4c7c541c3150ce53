"""The changes that would give a package a better verdict."""

import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from gptlab.fit.budget import Budget
from gptlab.fit.calls import call, converting, literal
from gptlab.fit.classes import CPU, TITLES, processor_for
from gptlab.fit.goal import Goal
from gptlab.fit.judge import FITS, MAY_FIT, Fit, judge
from gptlab.formats import LAST, Choice
from gptlab.measurement.run import Run
from gptlab.spec import Request, Static

# "mixed" is left out, since its size is known only once it is calibrated.
COMPRESSIONS = {"int8": "8 bits", "int4": "4 bits", "palette4": "a 4-bit palette"}
TYPING_LENGTH = 64  # tokens that are enough for a keyboard


@dataclass(frozen=True, repr=False)
class Change:
    """One way to get a better verdict. It prints as the Python that makes that change."""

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
    """The changes that help, with those that fit first, and then those that come nearest."""
    if fit.verdict in (None, FITS):
        return []
    planned = judge(replace(fit.subject, runs=()), [], fit.budget)
    if planned.verdict == FITS and fit.verdict == MAY_FIT:
        return []  # only a device can remove the doubt

    was_planned_too_low = planned.high_mb is not None and fit.low_mb > planned.high_mb

    def helps(change: Change) -> bool:
        """Whether the verdict improves, unless a device showed such estimates to be too low."""
        is_distrusted = was_planned_too_low and change.fit.package_class == fit.package_class
        return change.fit.grade < fit.grade and not is_distrusted

    found = []
    if fit.compute_units not in (None, CPU):
        budget = replace(fit.budget, compute_units=CPU)
        on_cpu = judge(fit.subject, runs, budget)
        found.append(Change("Run it on the CPU alone", on_cpu, _check("package", budget, runs)))
    if request := fit.subject.language_request:
        search = Search(fit, runs, request)
        found = _mildest(list(filter(helps, [*found, *search.conversions()])))
        reached = found[0].fit if found else fit
        if reached.verdict != FITS:
            found += search.smaller_models(reached.grade)
    return sorted(filter(helps, found), key=lambda change: (change.fit.grade, change.fit.excess_mb))


def _mildest(changes: list[Change]) -> list[Change]:
    """Of the changes with the best verdict, keep the first, which changes least.

    One is kept for each processor, with and without the CPU recipe.
    """
    best = min((change.fit.grade for change in changes), default=0)
    kept: dict[object, Change] = {}
    for change in changes:
        fit = change.fit
        if fit.grade == best:
            kept.setdefault((fit.compute_units, fit.is_cpu_recipe), change)
    return list(kept.values())


@dataclass(frozen=True)
class Search:
    """Other ways to convert a language model. Each is judged from its estimate."""

    fit: Fit
    runs: Sequence[Run]
    request: Request

    @property
    def goal(self) -> Goal:
        return Goal.of(self.request)

    def conversions(self) -> Iterator[Change]:
        goal = self.goal
        same, *others = goal.choices(self.request)
        fixed = Static(goal.max_length)
        fix = f"Use a fixed length of {fixed.length:,} tokens"
        choices = [
            same,
            Choice(same.shape, same.options | LAST, "Return only the last token's logits"),
            Choice(fixed, same.options, fix),
            Choice(fixed, same.options | LAST, f"{fix} and only the last token's logits"),
            *others,
        ]
        for kind, name in COMPRESSIONS.items():
            options = same.options | {"weights": kind}
            choices.append(Choice(same.shape, options, f"Compress its weights to {name}"))
        for choice in choices:
            for request in goal.requests(choice.shape, choice.options):
                if (request.shape, request.options) != (self.request.shape, self.request.options):
                    yield self._change(goal, choice, request)

    def smaller_models(self, to_beat: int) -> list[Change]:
        """A shorter length or a smaller vocabulary, and both only if neither alone will do."""
        goal = self.goal
        found = self._first_to_beat(to_beat, goal.shorter())
        if self.fit.subject.can_shrink_vocabulary:
            found += self._first_to_beat(to_beat, goal.with_fewer_tokens())
            best_grade = min([to_beat, *(change.fit.grade for change in found)])
            if best_grade > 0 and goal.max_length > TYPING_LENGTH:
                short = replace(goal, max_length=TYPING_LENGTH)
                found += self._first_to_beat(best_grade, short.with_fewer_tokens())
        return found

    def _first_to_beat(self, grade: int, goals: list[Goal]) -> list[Change]:
        """If the smallest of `goals` beats `grade`, return the largest that does as well.

        `goals` go from the largest to the smallest.
        """
        best = self._best(goals[-1]).fit.grade if goals else grade
        if best >= grade:
            return []

        def does_as_well(goal: Goal) -> bool:
            return self._best(goal, best).fit.grade <= best

        first = bisect.bisect_left(goals, True, key=does_as_well)
        return [self._best(goals[first])]

    def _best(self, goal: Goal, enough: int = 0) -> Change:
        """The conversion with the best grade for `goal`, or the first that is good `enough`."""
        found = []
        for choice in goal.choices(self.request):
            if request := next(goal.requests(choice.shape, choice.options), None):
                found.append(self._change(goal, choice, request))
                if found[-1].fit.grade <= enough:
                    break
        return min(found, key=lambda change: change.fit.grade)

    def _change(self, goal: Goal, choice: Choice, request: Request) -> Change:
        """Judge `request`, and say in words and in code how it differs from the user's."""
        subject, budget = self.fit.subject.changed_to(request), self.fit.budget
        recipe = subject.recipe
        if recipe and processor_for(recipe, None) == CPU:
            budget = replace(budget, compute_units=None)  # so that it runs on the CPU

        model, steps = "model", []
        if goal.vocab_size and self.fit.subject.has_random_weights:
            model = f"model.replace(vocab_size={goal.vocab_size})"
            steps.append(f"Give it a vocabulary of {goal.vocab_size:,} tokens")
        elif goal.vocab_size:
            size = goal.vocab_size
            model = f'gl.trim(model, text, "trimmed_{size}", vocab_size={size}, overwrite=True)'
            steps.append(f"Trim its vocabulary to {goal.vocab_size:,} tokens")
        if goal.max_length < self.request.length:
            steps.append(f"Shorten its input to {goal.max_length:,} tokens")
        if choice.label:
            steps.append(choice.label)
        fit = judge(subject, self.runs, budget)
        if fit.compute_units != self.fit.compute_units and not choice.is_for_cpu:
            steps.append(f"Run it on {TITLES[str(fit.compute_units)]}")
        if fit.limit and fit.limit != self.fit.limit:
            steps.append(f"Require iOS {fit.limit.from_ios}, which allows {fit.limit.mb:g} MB")
        elif recipe and request.options.target != self.request.options.target:
            steps.append(f"Require iOS {recipe.ios}")

        # Where the need is unknown, this verdict holds for the estimate and not for the file.
        verb = "estimate" if subject.need.unknown else "convert"
        package = converting(request, model, verb)
        label = _joined(steps or ["Use gptlab's own graph"])
        return Change(label, fit, _check(package, budget, self.runs))


def lowered(label: str) -> str:
    """A label, as it reads in the middle of a sentence."""
    return label[0].lower() + label[1:]


def _joined(steps: list[str]) -> str:
    """One sentence, of steps that each start with a capital."""
    *start, last = [steps[0], *map(lowered, steps[1:])]
    return f"{', '.join(start)}, and {last}" if start else last


def _check(package: str, budget: Budget, runs: Sequence[Run]) -> str:
    options = {"app_mb": budget.own_app_mb, "compute_units": budget.compute_units}
    names = ["study=study"] if runs else []
    if budget.lexicon_bytes:
        names.append("lexicon=lexicon")
    return call("gl.check", [package, literal(budget.asked), *names], options)
