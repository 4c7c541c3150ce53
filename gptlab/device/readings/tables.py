"""Reads a CSV, TSV or xlsx file as tables of values, and notes what was left out or assumed."""

import csv
import io
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from gptlab import files
from gptlab.device import listed
from gptlab.device.readings import cells
from gptlab.device.readings.cells import FIGURES, MEMORY, TIME, Cell, Heading, read_heading
from gptlab.errors import GptlabError, refusing

# Limits. The device kit writes about 2,500 rows of 18 cells for each launch.
LIMIT_MB = 32
MOST_ROWS = 200_000
MOST_CELLS = 4_000_000
MOST_READINGS = 20_000  # a launch's samples count as one
WORKBOOK_MB = 16  # once it is unzipped
MOST_MERGED = 100_000  # cells, since openpyxl makes an object for each
CELL_RANGE = re.compile(rb"""(?:mergeCell|hyperlink)\s[^<>]{0,999}?ref=["']([\w$:]+)""")
UNREADABLE = ("It is not a readable .xlsx file", "Save it as CSV.")
SEPARATORS = ",;\t|"
HEADER_ROWS = 50  # a text file's header must be among this many first rows
END = "\0"  # marks the end of a text, since `files.decode` removes every other one
LARGEST = 2**42
SUMMARY = re.compile(cells.VOCABULARY["summary"])
FAILED = r"(crash|kill|jetsam|oom\b|out of memory|abort|fail|terminat|died|exc_)\w*"
FAILURE = re.compile(rf"(?i)\b{FAILED}(?![\w-])|(not|n['’]t|never) (load|launch|start|run)")
DENIAL = re.compile(rf"(?i)(\b(no|not|never|without|(?<!\.)0)|n['’]t)( \w+)?(( or)? {FAILED})+")
YES = re.compile(r"(?i)y|yes|true|x|✓|[1-9]\d*")
LOWER_BOUND = re.compile(r"(?i)(?:>=?|≥|over|above|at least|more than) ?(.+)|(.+)\+")
OTHER_MEMORY_UNIT = re.compile(r"\b([kg]i?b|(kilo|giga)?bytes)\b", re.IGNORECASE)

Values = dict[str, Any]  # by field: text, or a number of bytes, milliseconds or tokens


@dataclass(frozen=True, slots=True)
class SheetRow:
    cells: dict[int, Cell]  # by column, without the blank ones
    width: int | None = None  # how many cells a text file's row has, blank or not

    @property
    def first(self) -> Cell:
        return self.cells[min(self.cells)]

    @property
    def texts(self) -> dict[int, str]:
        return {column: cell.text for column, cell in self.cells.items()}

    @property
    def has_number(self) -> bool:
        return any(cells.QUANTITY.fullmatch(cells.fold(cell.text)) for cell in self.cells.values())

    @property
    def is_header(self) -> bool:
        texts = [cell.text for cell in self.cells.values() if not cell.text[0].isdigit()]
        fields = {heading.field for heading in map(read_heading, texts) if heading}
        return "shape" in fields and not FIGURES.isdisjoint(fields)


@dataclass(frozen=True)
class Sheet:
    rows: list[SheetRow]  # without the blank ones
    name: str = ""  # only a workbook's sheets have one
    decimal_mark: str | None = None  # set if the separator implies one


def read_sheets(path: Path) -> list[Sheet]:
    """A text file is one sheet, split by the first separator that gives it a header."""
    data = files.read_bytes(path, LIMIT_MB)
    if data.startswith(b"\xd0\xcf\x11\xe0"):
        raise GptlabError("It is an old or encrypted Excel file: save it as .xlsx or CSV.")
    if data.startswith(b"PK\x03\x04"):
        return _read_workbook(data)
    text = files.decode(data, "It")
    require_within(text.count("\n"), MOST_ROWS, "rows")
    require_within(max(map(text.count, SEPARATORS)), MOST_CELLS, "cells")
    for separator in SEPARATORS:
        if any(row.is_header for row in islice(_text_rows(text, separator), HEADER_ROWS)):
            mark = "." if separator == "," else None
            return [Sheet(list(_text_rows(text, separator)), decimal_mark=mark)]
    return []


def require_within(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise GptlabError(
            f"It has {count:,} {what}, over the limit of {limit:,}: "
            "use a part of it, or split it and add the studies."
        )


def _text_rows(text: str, separator: str) -> Iterator[SheetRow]:
    reader = csv.reader(chain(io.StringIO(text), [END]), delimiter=separator, skipinitialspace=True)
    with refusing(csv.Error, "It is not a table", "Check its quotation marks."):
        for number, values in enumerate(reader, 1):
            if values == [END]:
                return
            if values and values[-1].endswith(END):
                raise GptlabError(f"Row {number} opens a quotation mark that never ends: close it.")
            texts = enumerate(map(cells.clean, values), 1)
            if found := {column: Cell(text, number, column) for column, text in texts if text}:
                yield SheetRow(found, len(values))


def _read_workbook(data: bytes) -> list[Sheet]:
    import openpyxl  # slow to import

    _require_small(data)
    with refusing(Exception, *UNREADABLE):
        results = openpyxl.load_workbook(io.BytesIO(data), data_only=True)
        formulas = openpyxl.load_workbook(io.BytesIO(data))
    return [_read_worksheet(sheet, formulas[sheet.title]) for sheet in results.worksheets]


def _require_small(data: bytes) -> None:
    from openpyxl.utils import range_boundaries

    with refusing(Exception, *UNREADABLE):
        workbook = ZipFile(io.BytesIO(data))
    parts = workbook.infolist()
    unzipped_mb = math.ceil(sum(part.file_size for part in parts) / files.MB)
    require_within(unzipped_mb, WORKBOOK_MB, "MB once unzipped")
    merged = 0
    with refusing(Exception, *UNREADABLE):
        for cell_range in CELL_RANGE.findall(b"".join(map(workbook.read, parts))):
            left, top, right, bottom = range_boundaries(cell_range.decode())
            merged += (right - left + 1) * (bottom - top + 1)
    require_within(merged, MOST_MERGED, "merged cells")


def _read_worksheet(sheet: Any, formulas: Any) -> Sheet:
    rows: dict[int, dict[int, Cell]] = defaultdict(dict)
    # `iter_rows` would make up every empty cell, and a styled row has 16,384 of them.
    for (row, column), stored in sheet._cells.items():
        value = stored.value
        if value is None and stored.data_type == "n":  # it may be a formula that never ran
            value = formulas.cell(row, column).value
        if text := cells.clean(str(value)):
            number_format = stored.number_format if isinstance(value, int | float) else None
            rows[row][column] = Cell(text, row, column, number_format)
    # A merged cell is stored in its first row, but belongs to all of them.
    for merge in sheet.merged_cells.ranges:
        if cell := rows.get(merge.min_row, {}).get(merge.min_col):
            for row in rows.keys() & range(merge.min_row, merge.max_row + 1):
                rows[row][cell.column] = replace(cell, row=row)
    return Sheet([SheetRow(rows[row]) for row in sorted(rows)], sheet.title)


class ReadingsTable:
    """One header and the rows under it. `above` holds the sheet's rows before any header."""

    def __init__(self, rows: list[SheetRow], above: list[SheetRow], mark: str | None) -> None:
        # This drops rows that only draw a line, as Markdown's "---" does.
        self.header, *body = [row for row in rows if "".join(row.texts.values()).strip("-:=+ ")]
        units = body[0].texts if body and _is_units_row(body[0]) else {}
        body = [row for row in body if row.texts != units]
        self._columns = _read_header(self.header, units)
        self._column_of = {heading.field: column for column, heading in self._columns.items()}
        if not self._column_of.keys() >= {"footprint", "time"}:  # then no row is a sample
            require_within(len(body), MOST_READINGS, "readings")
        self._mark = self._decimal_mark(body, mark)
        self._title = " ".join(text for row in above for text in row.texts.values())
        self._unread_columns: dict[int, str] = {}
        self._assumed_units: dict[str, str] = {}  # by field
        self.unread_rows = [_describe(row, "above the header") for row in above if row.has_number]
        self.rows: list[Values] = []
        for row in body:
            if reason := self._why_not_data(row) or self._add_or_say_why_not(row):
                self.unread_rows.append(_describe(row, reason))

    def heading(self, field: str) -> str:
        """Return the user's own heading for a field, in quotation marks."""
        return f'"{self.header.cells[self._column_of[field]].text}"'

    def notes(self) -> Iterator[str]:
        if self._unread_columns:
            names = [name for _, name in sorted(self._unread_columns.items())]
            yield f"Columns left out: {listed(names, most=40)}."
        if self.unread_rows:
            yield f"Rows left out: {listed(self.unread_rows)}."
        for field, unit in self._assumed_units.items():
            yield f"Numbers with no unit under {self.heading(field)} are taken as {unit}."

    def _decimal_mark(self, body: list[SheetRow], implied: str | None) -> str | None:
        """The table's numbers decide, unless they show no mark or disagree."""
        numeric = {column for column, heading in self._columns.items() if heading.dimension}
        numbers = [row.cells[column] for row in body for column in numeric & row.cells.keys()]
        marks = set(map(cells.decimal_mark, numbers)) - {None} or {implied}
        return marks.pop() if len(marks) == 1 else None

    def _why_not_data(self, row: SheetRow) -> str | None:
        first = row.first
        shape = row.cells.get(self._column_of["shape"])
        is_numbered = shape and re.fullmatch(r"#\s?\d+", first.text)
        if first.column == 1 and first.text.startswith("#") and not is_numbered:
            return "a comment"
        is_value = shape and first.column in self._columns  # a device may well be called "Max"
        if (shape and _is_summary(shape)) or (_is_summary(first) and not is_value):
            return "a summary"
        return None

    def _add_or_say_why_not(self, row: SheetRow) -> str | None:
        """Add the row's values, or return the reason for leaving the row out."""
        values: Values = {}
        for column, cell in row.cells.items():
            heading = self._columns.get(column)
            if self._tells_of_failure(cell, heading):
                values["error"] = "The row says that the launch failed."
                if heading and heading.dimension:
                    continue
            if heading:
                if heading.dimension is MEMORY and (bound := LOWER_BOUND.fullmatch(cell.text)):
                    cell = replace(cell, text=bound[1] or bound[2])
                    values["is_lower_bound"] = True
                values[heading.field] = self._value(cell, heading)
            elif column in self.header.cells:
                self._unread_columns[column] = f'"{self.header.cells[column].text[:60]}"'
            elif self.header.width and column > self.header.width:
                raise cell.refuse("is under no heading: quote any value that holds the separator.")
            else:
                self._unread_columns[column] = f"{cell.letter} (no heading)"
        if FIGURES.isdisjoint(values) and not values.keys() >= {"shape", "error"}:
            return "no figure"
        if "shape" not in values:
            raise row.first.refuse("is in a row with no shape: add one, such as static 64.")
        self.rows.append(values)
        return None

    def _tells_of_failure(self, cell: Cell, heading: Heading | None) -> bool:
        """Whether a cell says "killed" or the like, or says "yes" under "Crashed?"."""
        title = self.header.texts.get(cell.column, "")
        is_figure = (heading and heading.dimension) or "limit" in title.lower()  # "Jetsam limit"
        if cell.text[0].isdigit() and is_figure:
            return False
        if heading and not heading.dimension and heading.field != "note":
            return False
        text = title if YES.fullmatch(cell.text) else cell.text
        return bool(FAILURE.search(DENIAL.sub("", text[:500])))

    def _value(self, cell: Cell, heading: Heading) -> str | float:
        dimension = heading.dimension
        if not dimension:
            return cell.text
        number, unit = cells.quantity(cell, heading.unit, self._mark)
        if not unit:
            unit = dimension.default_unit.lower()
            # Bare memory is usually in MB, so that needs a note only if the title says otherwise.
            if dimension is TIME or (dimension is MEMORY and OTHER_MEMORY_UNIT.search(self._title)):
                self._assumed_units[heading.field] = dimension.default_unit
        if unit not in dimension.sizes:
            raise cell.refuse(f"has the unknown unit {unit!r}: use {dimension.default_unit}.")
        value = number * dimension.sizes[unit]
        if not 0 <= value <= LARGEST:
            raise cell.refuse("is below zero or too large: check the reading and its unit.")
        return value


def read_tables(sheet: Sheet) -> list[ReadingsTable]:
    """Each header starts a new table, unless it only repeats the one before."""
    sections: list[list[SheetRow]] = [[]]
    for row in sheet.rows:
        if not row.is_header:
            sections[-1].append(row)
        elif len(sections) == 1 or row.texts != sections[-1][0].texts:
            sections.append([row])
    above, *tables = sections
    return [ReadingsTable(rows, above, sheet.decimal_mark) for rows in tables]


def _read_header(header: SheetRow, units: dict[int, str]) -> dict[int, Heading]:
    """Each column's heading. Of several columns for one field, only the clearest is read."""
    found = {}
    for column, cell in header.cells.items():
        heading = read_heading(cell.text)
        unit = units.get(column, "").strip("()[]")
        if unit and unit != cell.text:
            # Read the heading and its unit together: "Load" in MB is memory, but in ms is a time.
            alone = heading and replace(heading, unit=cells.fold(unit))
            heading = read_heading(f"{cell.text} ({unit})") or alone
        if heading:
            found[cell] = heading
    columns: dict[int, Heading] = {}
    for cell in sorted(found, key=lambda cell: (found[cell].has_unknown_unit, found[cell].rank)):
        heading = found[cell]
        if heading in columns.values():
            raise cell.refuse("repeats an earlier column: remove or rename one of them.")
        if any(heading.field == earlier.field for earlier in columns.values()):
            continue
        if heading.dimension and heading.has_unknown_unit:
            usual = heading.dimension.default_unit
            raise cell.refuse(f"has the unknown unit {heading.unit!r}: use {usual}.")
        columns[cell.column] = heading
    return columns


def _is_units_row(row: SheetRow) -> bool:
    has_unit = any(cells.fold(text).strip("()[]") in cells.UNITS for text in row.texts.values())
    return has_unit and not row.has_number


def _is_summary(cell: Cell) -> bool:
    return bool(SUMMARY.fullmatch(cell.text[:100].lower().strip("*")))


def _describe(row: SheetRow, reason: str) -> str:
    return f'{row.first.row} ("{row.first.text[:60]}": {reason})'
