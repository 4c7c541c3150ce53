"""A memory budget: a number of MB, or the name of a limit that others have reported."""

import csv
import re
from contextlib import suppress

from gptlab.errors import GptlabError, positive_number
from gptlab.files import DATA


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
