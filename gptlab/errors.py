"""Refusals and findings."""

from collections.abc import Collection


class GptlabError(Exception):
    """Base of every refusal. The message names the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """In a notebook, the message alone: gptlab's own frames would bury it."""
        return [f"GptlabError: {self}"]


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
