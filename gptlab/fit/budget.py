"""The app around the model: its budget, its own share of that, its processors and its lexicon."""

import csv
import math
import re
from contextlib import suppress
from dataclasses import dataclass

from gptlab.errors import GptlabError, positive_number
from gptlab.files import DATA, MB
from gptlab.formats import Format, LoadOptions
from gptlab.keyboard.lexicon import Lexicon, require_lexicon

PROCESSORS = {
    "ALL": {"CPU", "GPU", "NE"},
    "CPU_ONLY": {"CPU"},
    "CPU_AND_GPU": {"CPU", "GPU"},
    "CPU_AND_NE": {"CPU", "NE"},
}


@dataclass(frozen=True)
class Budget:
    mb: float | None
    app_mb: float = 0.0  # what the rest of the app takes of it
    compute_units: str | None = None
    lexicon_bytes: int = 0

    @classmethod
    def of(
        cls,
        budget_mb: float | str | None,
        app_mb: float = 0,
        compute_units: str | None = None,
        lexicon: Lexicon | None = None,
    ) -> "Budget":
        mb = None if budget_mb is None else in_mb(budget_mb)
        app_mb = 0.0 if app_mb == 0 else positive_number("app_mb", app_mb)
        compute_units = LoadOptions(compute_units=compute_units).compute_units
        require_lexicon(lexicon)
        return cls(mb, app_mb, compute_units, lexicon.nbytes if lexicon else 0)

    @property
    def room_bytes(self) -> float:
        """What the app leaves for the model and its tokenizer."""
        return math.inf if self.mb is None else (self.mb - self.app_mb) * MB

    @property
    def processors(self) -> set[str]:
        return PROCESSORS[self.compute_units or "ALL"]

    @property
    def is_cpu_only(self) -> bool:
        return self.compute_units == "CPU_ONLY"

    def require_usable(self, format: Format) -> None:
        if self.compute_units and not format.has_compute_units:
            raise GptlabError(f"compute_units is for Core ML, not {format.title}: leave it unset.")
        if self.lexicon_bytes and not format.has_swift:
            what = f"Next words are for iOS alone, on Core ML, and this is for {format.title}"
            raise GptlabError(f"{what}: leave lexicon= unset.")


def known() -> dict[str, float]:
    with (DATA / "budgets.csv").open(encoding="utf-8") as file:
        return {row["name"]: float(row["mb"]) for row in csv.DictReader(file)}


def in_mb(budget: float | str) -> float:
    if isinstance(budget, str):
        with suppress(ValueError):
            return positive_number("The budget", float(budget.lower().removesuffix("mb")))
        limits = known()
        if match := [mb for name, mb in limits.items() if _bare(name) == _bare(budget)]:
            return match[0]
        raise GptlabError(f"The budget {budget!r} is unknown: give MB, or {', '.join(limits)}.")
    return positive_number("The budget", budget)


def _bare(name: str) -> str:
    return re.sub(r"extension|[\W_]", "", name.lower())
