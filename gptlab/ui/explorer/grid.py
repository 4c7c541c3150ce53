"""What fits: a grid of verdicts, from estimates alone."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from msgspec import structs

from gptlab.errors import GptlabError
from gptlab.fit import Budget, Subject
from gptlab.fit.goal import Goal
from gptlab.fit.judge import DOES_NOT_FIT, FITS, MAY_FIT, Fit, judge
from gptlab.measurement.run import Run
from gptlab.models import Model
from gptlab.spec import Request
from gptlab.ui.explorer.fields import WEIGHTS

WIDTHS = (64, 128, 192, 256, 384, 768)
LAYERS = (1, 2, 4, 6, 12, 24)
LENGTHS = (16, 32, 64, 128, 256, 1024)
MARKS = {FITS: "✓", MAY_FIT: "?", DOES_NOT_FIT: "✕", None: ""}  # so that colour is not needed

Candidates = dict[tuple[str, str], list[Request]]  # by the titles of a row and a column


@dataclass(frozen=True)
class Cell:
    name: str
    request: Request
    fit: Fit
    is_chosen: bool

    @property
    def text(self) -> str:
        fit = self.fit
        high = "+" if fit.high_mb is None else f"–{fit.high_mb:,.0f}"
        return f"{MARKS[fit.verdict]} {fit.low_mb:,.0f}{high}"


@dataclass(frozen=True)
class Grid:
    is_of_sizes: bool  # or else of compressions and lengths
    cells: dict[tuple[str, str], Cell]  # by row and column. What cannot be converted has none

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for _, column in self.cells))

    @property
    def rows(self) -> dict[str, list[Cell | None]]:
        return {
            row: [self.cells.get((row, each)) for each in self.columns] for row, _ in self.cells
        }


def what_fits(
    subject: Subject, runs: Sequence[Run], budget: Budget, model_at: Callable[[int, int], Model]
) -> Grid:
    """A trained model's sizes are fixed, so its grid is of compressions and lengths.

    Each cell tries the current settings and the usual ways to save memory, and shows the best.
    """
    chosen = subject.request
    assert chosen
    is_of_sizes = chosen.has_random_weights
    cells = {}
    candidates = _sizes(chosen, model_at) if is_of_sizes else _compressions(chosen)
    for (row, column), requests in candidates.items():
        if fits := [judge(subject.changed_to(each), runs, budget) for each in requests]:
            fit = min(fits, key=lambda each: (each.grade, each.high_mb or math.inf))
            best = requests[fits.index(fit)]
            name = f"{row}, {column} {'wide' if is_of_sizes else 'tokens'}"
            cells[row, column] = Cell(name, best, fit, best == chosen)
    return Grid(is_of_sizes, cells)


def _sizes(chosen: Request, model_at: Callable[[int, int], Model]) -> Candidates:
    goal = replace(Goal.of(chosen), target=None)
    _, *savers = goal.choices(chosen)  # each is tried with the latest target, which comes last
    ways = [chosen, *(list(goal.requests(way.shape, way.options))[-1] for way in savers)]
    found = {}
    for layers in LAYERS:
        row = "1 layer" if layers == 1 else f"{layers} layers"
        for width in WIDTHS:
            with suppress(GptlabError):
                model = model_at(width, layers)
                found[row, str(width)] = [structs.replace(way, model=model) for way in ways]
    return found


def _compressions(chosen: Request) -> Candidates:
    found = {}
    for length in LENGTHS:
        goal = replace(Goal.of(chosen), max_length=length)
        ways = goal.choices(chosen)
        for kind in ("", *goal.format.compressions):
            # Only the conversions for the CPU use 8 bits in blocks.
            suited = [way for way in ways if way.is_for_cpu == (kind == "int8-block")]
            found[WEIGHTS[kind], str(length)] = [
                request
                for way in suited
                for request in goal.requests(way.shape, way.options | {"weights": kind or None})
            ]
    return found
