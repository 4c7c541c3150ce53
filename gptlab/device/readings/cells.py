"""One cell of a table, and the quantity that it holds or the field that it is the heading of."""

import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from gptlab.errors import GptlabError
from gptlab.files import FORMULA_SIGNS, read_table
from gptlab.spec import OPTIONS

VOCABULARY = read_table("device/readings/vocabulary.toml")


@dataclass(frozen=True, eq=False)
class Dimension:
    name: str
    default_unit: str

    @cached_property
    def sizes(self) -> dict[str, float]:
        """The bytes, milliseconds or tokens in each unit."""
        return {unit: size for size, units in VOCABULARY["units"][self.name] for unit in units}


MEMORY = Dimension("memory", "MB")
TIME = Dimension("time", "ms")
LENGTH = Dimension("length", "tokens")
BLANK = set(VOCABULARY["blanks"])
QUANTITY = re.compile(
    r"[~≈+]?\s*(?P<digits>-?[0-9.,](?:[0-9.,]|[ '’](?=\d{3}))*)"
    r"(?P<exponent>e[+-]?\d{1,2})?\s*(?P<unit>[a-zμ]*)"
)
FRACTION_OR_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # such as 1,234
OTHER_MARK = {".": ",", ",": "."}
HEADINGS = VOCABULARY["headings"]
# Each field's dimension, which is `None` for text, and its headings.
FIELDS: dict[str, tuple[Dimension | None, list[str]]] = {
    field: (dimension, headings)
    for dimension in (None, LENGTH, MEMORY, TIME)
    for field, headings in HEADINGS[dimension.name if dimension else "text"].items()
} | {name: (None, [name]) for name in OPTIONS}
MEASURES = {*HEADINGS["memory"], *HEADINGS["time"]}
WHOLE_NUMBERS = {*HEADINGS["memory"], *HEADINGS["length"]}
FIGURES = MEASURES - {"time", "sampled_ms"}  # a row needs one of these to be a reading
SYNONYMS = {other: word for word, others in VOCABULARY["synonyms"].items() for other in others}
FILLERS = set(VOCABULARY["fillers"])
STATISTICS = VOCABULARY["statistics"]
UNITS = {*MEMORY.sizes, *TIME.sizes, *LENGTH.sizes}
PARAPHRASE_RANK = 100


@dataclass(frozen=True, slots=True)
class Cell:
    text: str
    row: int  # from 1
    column: int  # from 1
    number_format: str | None = None  # only a workbook's numbers have one

    @property
    def letter(self) -> str:
        from openpyxl.utils import get_column_letter  # openpyxl is slow to import

        return get_column_letter(self.column)

    def refuse(self, reason: str) -> GptlabError:
        return GptlabError(f"Cell {self.letter}{self.row} ({self.text[:40]!r}) {reason}")


@lru_cache(maxsize=1024)  # a curve's samples repeat most of their cells
def clean(text: str) -> str:
    """Remove stray spaces. A placeholder such as "n/a" becomes empty."""
    text = unicodedata.normalize("NFC", text)  # macOS may store an accent apart from its letter
    text = " ".join(text.replace("\ufeff", "").split())
    if text.startswith("'") and text[1:].lstrip().startswith(FORMULA_SIGNS):
        text = text[1:]  # undoes `files.escape_formula`
    return "" if text.lower() in BLANK else text


def fold(text: str) -> str:
    """Lower the case, and replace full-width letters with plain ones."""
    return unicodedata.normalize("NFKC", text).lower()


def decimal_mark(cell: Cell) -> str | None:
    """Return the decimal mark that the cell's number uses, if the number leaves no doubt."""
    found = QUANTITY.fullmatch(fold(cell.text))
    if cell.number_format or not found or FRACTION_OR_THOUSANDS.fullmatch(found["digits"]):
        return None
    marks: list[str] = re.findall("[.,]", found["digits"])
    if len(marks) > 1 and len(set(marks)) == 1:  # a repeated mark groups thousands
        return OTHER_MARK[marks[0]]
    return marks[-1] if marks else None


def quantity(cell: Cell, heading_unit: str | None, mark: str | None) -> tuple[float, str | None]:
    """Return the cell's number and its unit. `mark` is the table's decimal mark."""
    if cell.text.startswith("="):
        raise cell.refuse(
            "is a formula that has never been calculated: "
            "open the file in a spreadsheet, and save it."
        )
    found = QUANTITY.fullmatch(fold(cell.text))
    if not found:
        raise cell.refuse("is not a number: write it like 22.8.")
    digits = re.sub("[ '’]", "", found["digits"])
    mark = "." if cell.number_format else decimal_mark(cell) or mark
    if not mark and FRACTION_OR_THOUSANDS.fullmatch(digits):
        raise cell.refuse("could be a fraction or thousands: write it like 1234, or like 1.2340.")
    mark = mark or "."
    group = OTHER_MARK[mark]
    whole_part = rf"\d+|\d{{1,3}}([{group}]\d{{3}})+|(?=[{mark}]\d)"
    if not re.fullmatch(rf"-?({whole_part})([{mark}]\d*)?", digits):
        raise cell.refuse("is not a number: write it like 22.8.")
    number = float(digits.replace(group, "").replace(mark, ".") + (found["exponent"] or ""))
    return number, found["unit"] or _format_unit(cell, heading_unit) or heading_unit


def _format_unit(cell: Cell, heading_unit: str | None) -> str | None:
    """Return the unit in a number format such as `0.0 "GB"`."""
    if not cell.number_format:
        return None
    code = fold(cell.number_format).partition(";")[0]  # later sections are for negatives and zero
    is_rescaled = re.search(r"\[[<>=]|[0#?.],(?![0#?])", code)  # a condition, or a last comma
    code = re.sub(r"\[\$([^\]-]*)[^\]]*\]", r"\1", code)  # LibreOffice stores a unit as a currency
    code = re.sub(r"\[[^\]]*\]|[_*].|general|e[+-]", "", code)  # colours, padding and notation
    unit = "".join(re.findall(r"[^\W\d_]|%", code))
    if unit and is_rescaled and not heading_unit:
        raise cell.refuse("has a format that rescales it: put the stored unit in its heading.")
    return None if is_rescaled else unit


@dataclass(frozen=True)
class Heading:
    field: str
    dimension: Dimension | None
    unit: str | None
    rank: int  # of two columns for one field, the one with the lower rank is read

    @property
    def has_unknown_unit(self) -> bool:
        return bool(self.unit and self.dimension and self.unit not in self.dimension.sizes)


@lru_cache(maxsize=1024)
def read_heading(text: str) -> Heading | None:
    text = re.sub(r"[¹²³⁴⁵]|\[\d\]", "", text)  # footnote marks
    text = fold(re.sub("(?<=[a-z]{2})(?=[A-Z])", " ", text))  # splits peakMemory, but not MiB
    words = re.findall(r"[^\W_]+|%", text)
    has_unit = len(words) > 1 and words[-1] in UNITS
    heading = _match(words[:-1], words[-1]) if has_unit else _match(words, None)
    if heading:
        return heading
    # One last word in brackets is a unit that we do not know, unless it names a statistic.
    if re.search(r"[(\[]([^\W\d_]+|%)[)\]]$", text) and words[-1] not in STATISTICS:
        heading = _match(words[:-1], None)
    return replace(heading, unit=words[-1]) if heading and heading.field in MEASURES else None


def _match(words: list[str], unit: str | None) -> Heading | None:
    """The field whose heading has these words. An exact spelling beats a paraphrase."""
    matches = []
    meaning = _meaning(words)
    for field, (dimension, phrases) in FIELDS.items():
        if unit and not (dimension and unit in dimension.sizes):
            continue
        # "Loading" can be memory or time, so a paraphrase needs a unit or a word to say which.
        kind = {dimension.name} if dimension and (unit or dimension.name in meaning) else set()
        for rank, phrase in enumerate(phrases):
            if "".join(words) == re.sub("[ _]", "", phrase):
                matches.append(Heading(field, dimension, unit, rank))
            elif meaning and kind and meaning | kind == _meaning(phrase.split()) | kind:
                matches.append(Heading(field, dimension, unit, PARAPHRASE_RANK + rank))
    return min(matches, key=lambda heading: heading.rank, default=None)


def _meaning(words: list[str]) -> set[str]:
    return {SYNONYMS.get(word, word) for word in words} - FILLERS
