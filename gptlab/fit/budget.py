"""The app around the model: its budget, its own share of that, its processors and its lexicon."""

import re
from contextlib import suppress
from dataclasses import dataclass

from gptlab.errors import GptlabError, positive_number
from gptlab.files import read_rows
from gptlab.formats import FORMATS, Format, LoadOptions
from gptlab.keyboard.lexicon import Lexicon, require_lexicon


@dataclass(frozen=True)
class Limit:
    """A row of `budgets.csv`, or a number that the user gave."""

    mb: float
    name: str | None = None
    title: str | None = None  # in the explorer's list
    format: str | None = None  # that such an app would use
    owner: str | None = None  # as in "the limit for a keyboard is 77 MB"
    from_ios: int = 0
    app_mb: float = 0.0  # what the app's own code is assumed to take

    @property
    def platform(self) -> str | None:
        return self.format and FORMATS[self.format].platform


LIMITS = read_rows("budgets.csv", Limit)  # of one name, the one for the latest iOS is first
NAMES = list(dict.fromkeys(str(limit.name) for limit in LIMITS))


@dataclass(frozen=True)
class Budget:
    asked: float | str | None  # MB, or one of `NAMES`
    own_app_mb: float | None = None  # the app's share, if the user gave one
    compute_units: str | None = None  # if this is unset, the package's class chooses
    lexicon_bytes: int = 0

    @classmethod
    def of(
        cls,
        budget_mb: float | str | None,
        app_mb: float | None = None,
        compute_units: str | None = None,
        lexicon: Lexicon | None = None,
    ) -> "Budget":
        asked = None if budget_mb is None else _number_or_name(budget_mb)
        if app_mb not in (None, 0):
            app_mb = positive_number("app_mb", app_mb)
        compute_units = LoadOptions(compute_units=compute_units).compute_units
        require_lexicon(lexicon)
        return cls(asked, app_mb, compute_units, lexicon.nbytes if lexicon else 0)

    @property
    def app_mb(self) -> float:
        """The app's share: the user's own, or else what this budget assumes."""
        if self.own_app_mb is not None:
            return self.own_app_mb
        return next((limit.app_mb for limit in LIMITS if limit.name == self.asked), 0.0)

    def limit(self, ios: int | None = None) -> Limit | None:
        """The limit on the oldest iOS that a package runs on, or else on today's."""
        if not isinstance(self.asked, str):
            return None if self.asked is None else Limit(self.asked)
        named = (limit for limit in LIMITS if limit.name == self.asked)
        return next(limit for limit in named if ios is None or limit.from_ios <= ios)

    def rules_out(self, format: Format) -> bool:
        """An Android budget rules out Apple's formats. An iPhone's rules out none."""
        limit = self.limit()
        return bool(limit and limit.platform == "Android" and format.platform != "Android")

    def require_usable(self, format: Format) -> None:
        if self.rules_out(format) and (limit := self.limit()):
            raise GptlabError(
                f"{format.title} does not run in {limit.owner}: "
                "choose an iPhone's budget, or convert it for ExecuTorch."
            )
        if self.compute_units and not format.has_compute_units:
            raise GptlabError(f"compute_units is for Core ML, not {format.title}: leave it unset.")
        if self.lexicon_bytes and not format.has_swift:
            raise GptlabError(f"A lexicon needs Core ML, not {format.title}: leave lexicon= unset.")


def usual_name(format: Format) -> str:
    """The name of the default budget for this format."""
    return "android 4 GB" if format.platform == "Android" else "keyboard"


def _number_or_name(budget: float | str) -> float | str:
    if not isinstance(budget, str):
        return positive_number("The budget", budget)
    with suppress(ValueError):
        return positive_number("The budget", float(budget.lower().removesuffix("mb")))
    for name in NAMES:
        if _bare(name) == _bare(budget):
            return name
    raise GptlabError(f"The budget {budget!r} is unknown: give MB, or {', '.join(NAMES)}.")


def _bare(name: str) -> str:
    return re.sub(r"extension|[\W_]", "", name.lower())
