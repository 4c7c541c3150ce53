"""Numbers as people type them into the form."""

import re

from gptlab.errors import GptlabError, numbers_in, positive_number


def app_share(text: str) -> float | None:
    try:
        mb = float(text.strip().lower().removesuffix("mb")) if text.strip() else None
    except ValueError:
        raise GptlabError(f"Type the app's share as a number of MB, not {text!r}.") from None
    return mb and positive_number("The app's share", mb)  # None and 0 pass as they are


def whole_numbers(text: str, what: str) -> list[int]:
    if not re.fullmatch(r"[0-9\s,;]*", text):
        raise GptlabError(f"Type the {what} in whole numbers, like 16 or 64, not {text!r}.")
    # A comma with no space is unclear where it could be a thousands mark, as in 1,024.
    if re.search(r"\b\d,\d{3}\b|,0", text) or (", " in text and re.search(r"\d,\d{3}\b", text)):
        raise GptlabError(f"The commas in {text!r} are unclear: write a list as 128, 512, 1024.")
    return numbers_in(text)


def one_number(text: str, what: str) -> int | None:
    numbers = whole_numbers(re.sub(r",(?=\d{3}\b)", "", text), what)
    if len(numbers) > 1:
        raise GptlabError(f"Type one number for the {what}, not {text!r}.")
    return numbers[0] if numbers else None
