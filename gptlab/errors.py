"""Refusals and findings, and the checks that most refusals come from."""

import math
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from html import escape
from numbers import Real


class GptlabError(Exception):
    """Base of every refusal. The message names the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """In a notebook, the message alone: gptlab's own frames would bury it."""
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
        items = "".join(
            f"<li><b>{escape(item.code)}.</b> {escape(item.message)}<br><i>Remedy:</i> "
            f"{escape(item.remedy)} <small>{escape(item.source)}</small></li>"
            for item in self
        )
        return f'<ul class="tex2jax_ignore">{items or "<li>Nothing found.</li>"}</ul>'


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
    """Digits past the twelfth are dropped: the number is refused anyway, and `int` would balk."""
    return [int(digits[:12]) for digits in re.findall("[0-9]+", text)]
