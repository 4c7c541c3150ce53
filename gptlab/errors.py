"""The exception that users catch, the findings of an audit or a log, and checks of arguments."""

import math
import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from numbers import Real
from typing import Any


class GptlabError(Exception):
    """Raised for any input that gptlab refuses. The message names the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """A notebook shows the message alone, since a traceback would bury it."""
        return [f"GptlabError: {self}"]


@dataclass(frozen=True)
class Finding:
    code: str
    message: str
    remedy: str
    source: str = ""

    def __str__(self) -> str:
        source = f"\n  Source: {self.source}" if self.source else ""
        return f"[{self.code}] {self.message}\n  Remedy: {self.remedy}{source}"


class Findings(list[Finding]):
    def _repr_html_(self) -> str:
        from gptlab.ui.display import render

        return render("common.findings", self)


@contextmanager
def refusing(kinds: Any, what: str, remedy: str = "") -> Iterator[None]:
    """Turn an exception of the given `kinds` into a refusal that says `what` failed, and why."""
    try:
        yield
    except kinds as error:
        reason = str(getattr(error, "strerror", None) or error).strip().rstrip(".")
        raise GptlabError(f"{what}: {reason}. {remedy}".strip()) from None


def require_choice(name: str, value: object, choices: Collection[object]) -> None:
    if value not in tuple(choices):
        allowed = ", ".join(map(repr, choices))
        raise GptlabError(f"{name} cannot be {value!r}: choose one of {allowed}.")


def whole_number(name: str, value: object, least: int = 1, most: int = 2**31 - 1) -> int:
    """`value` as a plain int. NumPy's integers pass; booleans, floats and text do not."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise GptlabError(f"{name} must be a whole number, not {value!r}.")
    number: int = value.__index__()
    if not least <= number <= most:
        bound = f"at least {least}" if number < least else f"at most {most:,}"
        raise GptlabError(f"{name} must be {bound}, not {number:,}.")
    return number


def positive_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise GptlabError(f"{name} must be a number above 0, not {value!r}.")
    return float(value)


def from_environment(name: str, default: float) -> float:
    text = os.environ.get(name) or default
    try:
        return positive_number(name, float(text))
    except ValueError:
        raise GptlabError(f"{name} must be a number above 0, not {text!r}.") from None


def numbers_in(text: str) -> list[int]:
    """The whole numbers in a text, cut to 12 digits, since `int` raises for very long ones."""
    return [int(digits[:12]) for digits in re.findall("[0-9]+", text)]
