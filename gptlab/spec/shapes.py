"""Shapes: which lengths a package accepts, and how it declares them."""

import re
from collections.abc import Iterable, Sequence, Sized
from contextlib import suppress
from itertools import pairwise
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from gptlab.errors import GptlabError, numbers_in, whole_number

MAX_LENGTHS = 128  # Core ML's limit on enumerated shapes
_THOUSANDS = re.compile(r"(?<![\d,])[1-9]\d{0,2}(,\d{3})+(?!\d)")


class Shape(Struct, frozen=True, tag=True):
    """The lengths of input that a package takes."""

    if TYPE_CHECKING:

        @property
        def lengths(self) -> Sequence[int]:
            """The lengths that it accepts without padding, in rising order."""

    @property
    def longest(self) -> int:
        return self.lengths[-1]

    @property
    def suffix(self) -> str:
        """The shape's part of a saved package's name."""
        return "_" + str(self).replace(",", "").replace(" ", "_")

    def fit(self, length: int) -> int:
        """The length to which a prompt of `length` tokens is padded."""
        if length > self.longest:
            raise GptlabError(f"{length} tokens do not fit {self}: use fewer, or a longer shape.")
        return length if length in self.lengths else next(n for n in self.lengths if n > length)

    def _set(self, **fields: object) -> None:
        for name, value in fields.items():
            structs.force_setattr(self, name, value)


class Static(Shape, frozen=True):
    """One length. Shorter prompts are padded."""

    length: int

    def __post_init__(self) -> None:
        self._set(length=whole_number("A static length", self.length))

    @property
    def lengths(self) -> Sequence[int]:
        return (self.length,)

    def __str__(self) -> str:
        return f"static {self.length}"


class Range(Shape, frozen=True):
    """Any length from `lower` to `upper`. Core ML preallocates for `default`: `upper` if unset."""

    lower: int
    upper: int
    default: int | None = None

    def __post_init__(self) -> None:
        if self.upper is None or self.upper == -1:
            raise GptlabError("A range needs a finite upper bound, as in Range(1, 512).")
        lower = whole_number("A range's lower bound", self.lower)
        upper = whole_number("A range's upper bound", self.upper, lower + 1)
        default = upper if self.default is None else self.default
        default = whole_number("A range's default length", default, lower, upper)
        self._set(lower=lower, upper=upper, default=default)

    @property
    def lengths(self) -> Sequence[int]:
        return range(self.lower, self.upper + 1)

    def __str__(self) -> str:
        default = "" if self.default == self.upper else f" default {self.default}"
        return f"range {self.lower}-{self.upper}{default}"

    @property
    def suffix(self) -> str:
        is_plain = self == Range(1, self.upper)
        return f"_dynamic_{self.upper}" if is_plain else super().suffix


class Enumerated(Shape, frozen=True):
    """A list of lengths in one flexible function. `default` is the shortest if unset."""

    lengths: tuple[int, ...]
    default: int | None = None

    def __post_init__(self) -> None:
        listed = _checked("Enumerated", self.lengths)
        default = listed[0] if self.default is None else self.default
        default = whole_number("The default length", default)
        if default not in listed:
            raise GptlabError(f"The default length {default} must be one of {_listed(listed)}.")
        self._set(lengths=listed, default=default)

    def __str__(self) -> str:
        default = "" if self.default == self.lengths[0] else f" default {self.default}"
        return f"enumerated {_listed(self.lengths)}{default}"


class Buckets(Shape, frozen=True):
    """One static function for each length. A prompt is padded to the smallest that fits."""

    lengths: tuple[int, ...]

    def __post_init__(self) -> None:
        self._set(lengths=_checked("Buckets", self.lengths))

    def __str__(self) -> str:
        return f"buckets {_listed(self.lengths)}"


AnyShape = Static | Range | Enumerated | Buckets


def parse(text: str) -> AnyShape | None:
    """The shape that `text` names, as gptlab prints it or as people write it."""
    text, _, default = text[:2000].lower().partition("default")
    numbers = _lengths_in(text)
    preferred = next(iter(numbers_in(_THOUSANDS.sub(_ungrouped, default))), None)
    if len(numbers) == 3 and re.search("by|step", text) and numbers[2]:
        numbers = list(range(numbers[0], numbers[1] + 1, numbers[2])[: 2 * MAX_LENGTHS])
    with suppress(GptlabError):
        if "bucket" in text:
            return Buckets(tuple(numbers))
        if "enum" in text:
            return Enumerated(tuple(filter(None, numbers)), preferred)
        if re.search("range|dynamic", text) and len(numbers) in (1, 2):
            return Range(numbers[0] if numbers[1:] else 1, numbers[-1], preferred)
        if re.search(r"static|fixed|^\W*\d[\d\W]*(tokens)?$", text) and len(numbers) == 1:
            return Static(numbers[0])
    return None


def _lengths_in(text: str) -> list[int]:
    """A comma separates lengths, as in 128,256, unless it makes more sense as in 1,024."""
    text = re.sub(r"\b(\d{1,3})k\b", lambda found: str(int(found[1]) * 1024), text)
    text = re.sub(r"(?<!\d)([1-9]\d{0,2})[,.'’\s](0\d\d)(?!\d)", r"\1\2", text)  # as in 1.024
    apart = numbers_in(text)  # 2,500 as 2 and 500
    joined = numbers_in(_THOUSANDS.sub(_ungrouped, text))
    if re.search("by|step", text):
        return joined if len(joined) == 3 else apart
    if re.search("bucket|enum", text):
        rises_only_if_joined = apart != sorted(apart) and joined == sorted(joined)
        return joined if len(joined) > 1 and rises_only_if_joined else apart
    if re.search(r"[(\[]\d+,\d+[)\]]", text):  # a pair, as in RangeDim(1,512)
        return apart
    if len(apart) > 2 or re.search("static|fixed|max|up to", text):
        return joined
    is_power_of_two = len(joined) == 1 and joined[0].bit_count() == 1
    return joined if is_power_of_two else apart


def _ungrouped(found: re.Match[str]) -> str:
    return found[0].replace(",", "")


def _checked(kind: str, lengths: Iterable[int]) -> tuple[int, ...]:
    if isinstance(lengths, str) or not isinstance(lengths, Iterable):
        raise GptlabError(f"{kind} takes a list of lengths, as in {kind}([16, 64, 256]).")
    found = set()
    limit = f"{kind} takes 2 to {MAX_LENGTHS} different lengths"
    for length in lengths:
        found.add(whole_number("Each length", length))
        if len(found) > MAX_LENGTHS:
            count = f", not {len(lengths):,}" if isinstance(lengths, Sized) else ""
            raise GptlabError(f"{limit}{count}. List fewer: prompts are padded.")
    if len(found) < 2:
        raise GptlabError(f"{limit}. For one, use Static.")
    return tuple(sorted(found))


def _listed(lengths: Sequence[int]) -> str:
    steps = {later - earlier for earlier, later in pairwise(lengths)}
    if len(lengths) > 4 and len(steps) == 1:
        return f"{lengths[0]}-{lengths[-1]} by {steps.pop()}"
    return ", ".join(map(str, lengths))
