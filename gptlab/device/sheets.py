"""A table as people save it, as cells that know their own address."""

import csv
import io
import re
import unicodedata
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gptlab import files
from gptlab.errors import GptlabError

LIMIT_MB, MAX_COLUMNS = 128, 200
MEMORY = {"b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: 1024**power
    for power, prefix in enumerate("kmg", 1)
    for suffix in ("", "b", "ib", "o")
}
TIME = {"ms": 1, "msec": 1, "milliseconds": 1, "s": 1000, "sec": 1000, "seconds": 1000}
BLANK = {"", "-", "–", "—", "?", "n/a", "#n/a", "na", "<na>", "nan", "none", "null", "unknown"}
QUANTITY = re.compile(r"[~≈+]?\s*(-?[0-9.,](?:[0-9.,]|[ '’](?=\d{3}))*)(e[+-]?\d{1,2})?\s*([a-z]*)")
FORMULAS = ("=", "+", "-", "@")
EITHER = re.compile(r"-?[1-9]\d{0,2}[.,]\d{3}")  # 1,234: a fraction or a thousand


@dataclass(frozen=True, slots=True)
class Cell:
    value: object
    row: int
    column: int

    @property
    def text(self) -> str:
        text = " ".join(str(self.value).replace("\ufeff", "").split())
        text = text[1:] if inert(text[1:]) == text else text
        return "" if text.lower() in BLANK else text

    def refuse(self, reason: str) -> GptlabError:
        high, low = divmod(self.column, 26)
        address = f"{chr(64 + high) if high else ''}{chr(65 + low)}{self.row + 1}"
        return GptlabError(f"Cell {address} ({self.text[:40]!r}) {reason}")

    def quantity(self) -> re.Match[str] | None:
        """Its digits, exponent and unit. Full-width ones read as plain."""
        return QUANTITY.fullmatch(unicodedata.normalize("NFKC", self.text).lower())

    def decimal_mark(self) -> str | None:
        """The mark that this cell shows the table to use, if it shows one."""
        found = isinstance(self.value, str) and self.quantity()
        marks = re.findall("[.,]", found[1]) if found and not EITHER.fullmatch(found[1]) else []
        if len(marks) > 1 and len(set(marks)) == 1:  # 1.234.567 groups with one, so uses the other
            return ",."[marks[0] == ","]
        return marks[-1] if marks else None

    def number(self, units: dict[str, int], scale: int, mark: str | None) -> float:
        """The value times its own unit, or else `scale`. `mark` is the table's decimal mark."""
        found = self.quantity()
        if not found or (found[3] and found[3] not in units):
            raise self.refuse("is not a number in a known unit: write it like 22.8 MB or 35 ms.")
        digits = re.sub("[ '’]", "", found[1])
        mark = self.decimal_mark() or (mark if isinstance(self.value, str) else ".")
        if EITHER.fullmatch(digits) and not mark:
            raise self.refuse("could be a fraction or thousands: drop the mark or add a digit.")
        mark = mark or "."
        group, mark = re.escape(",."[mark == ","]), re.escape(mark)
        whole = rf"\d+|\d{{1,3}}({group}\d{{3}})+|(?={mark}\d)"
        if not re.fullmatch(rf"-?({whole})({mark}\d*)?", digits):
            raise self.refuse("is not a number: write it like 22.8.")
        value = float(re.sub(mark, ".", re.sub(group, "", digits)) + (found[2] or ""))
        value *= units.get(found[3], scale)
        if value < 0:
            raise self.refuse("is below zero: check the reading.")
        if value > 2**42:
            raise self.refuse("is too large to be a reading: check its unit.")
        return value


def inert(text: str) -> str:
    """A cell that a spreadsheet shows as text and never runs as a formula."""
    return f"'{text}" if text.lstrip().startswith(FORMULAS) else text


Grid = Iterator[list[Cell]]


def grids(path: Path) -> Iterator[tuple[Grid, str | None]]:
    """Each way to read the file (a sheet, a separator), with the decimal mark that it implies."""
    data = files.read_bytes(path, LIMIT_MB)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise GptlabError("It is an old or encrypted Excel file: save it as .xlsx or CSV.")
    if data.startswith(b"PK\x03\x04"):
        yield from ((_cells(iter(rows)), None) for rows in _sheets(data))
        return
    text = files.decode(data, "It")
    for separator in ",;\t|":
        rows = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        yield _cells(rows), "." if separator == "," else None


def _cells(rows: Iterator[list[str]] | Iterator[tuple[object, ...]]) -> Grid:
    try:
        for index, row in enumerate(rows):
            yield [Cell(value, index, column) for column, value in enumerate(row[:MAX_COLUMNS])]
    except csv.Error as error:
        raise GptlabError(f"It is not a table ({error}): check its quotation marks.") from None


def _sheets(data: bytes) -> list[list[tuple[object, ...]]]:
    import openpyxl

    try:
        unpacked = sum(item.file_size for item in zipfile.ZipFile(io.BytesIO(data)).infolist())
        if unpacked > LIMIT_MB * files.MB:
            raise ValueError(f"it unpacks to over {LIMIT_MB} MB")
        book = openpyxl.load_workbook(io.BytesIO(data), read_only=True, data_only=True)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers declare a wrong size
        return [list(sheet.iter_rows(values_only=True)) for sheet in book.worksheets]
    except Exception as error:  # zipfile, the XML parser and openpyxl each raise their own
        raise GptlabError(f"It is no readable .xlsx file ({error}): save it as CSV.") from None
