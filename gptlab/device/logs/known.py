"""The table of messages that gptlab can explain, and a user's own additions to it."""

import csv
import io
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from gptlab import files
from gptlab.errors import GptlabError

COLUMNS = ("code", "pattern", "cause", "remedy")  # `source` and `fatal` are optional


class Rule(NamedTuple):
    code: str
    patterns: list[str]  # any of which may match
    cause: str
    remedy: str  # "{name}" stands for the pattern's group of that name
    source: str = ""
    is_fatal: bool = False  # whether a process dies of it


def load_rules(own_table: Path | None) -> list[Rule]:
    """The rules in order of priority. A user's row replaces ours of the same code."""
    own = list(_read_table(own_table)) if own_table else []
    replaced = {rule.code for rule in own}
    ours = _read_table(files.DATA / "known_messages.csv")
    return own + [rule for rule in ours if rule.code not in replaced]


def _read_table(path: Path) -> Iterator[Rule]:
    text = files.read_text(path, limit_mb=1).lstrip()
    separator = max(",;\t", key=text.partition("\n")[0].count)
    reader = csv.DictReader(
        io.StringIO(text), delimiter=separator, restval="", skipinitialspace=True
    )
    try:
        reader.fieldnames = [name.strip().lower() for name in reader.fieldnames or []]
        if not set(COLUMNS) <= set(reader.fieldnames):
            raise GptlabError(
                f"{path} needs these headings on its first line: {', '.join(COLUMNS)}."
            )
        for row in reader:
            if patterns := list(filter(str.strip, row["pattern"].splitlines())):
                for pattern in patterns:
                    re.compile(pattern)
                is_fatal = row.get("fatal", "").strip().lower() in ("yes", "true", "1")
                source = row.get("source", "")
                yield Rule(row["code"], patterns, row["cause"], row["remedy"], source, is_fatal)
    except (re.error, csv.Error) as error:
        raise GptlabError(
            f"{path} has a bad pattern or row near line {reader.line_num}: {error}."
        ) from None
