"""The files that apps export messages in. Each is read rightly, or named for what it is."""

import csv
import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import is_zipfile

from gptlab import files
from gptlab.errors import GptlabError, refusing

SAMPLE_LINES = 200
TEXT_FIELDS = ("text", "content", "body", "message", "contents", "msg", "full_text", "sentence")
NOT_A_SPACE = re.compile(r"\S")
AS_A_LIST = "pass its messages as a list of strings"

DATE = r"\d{1,4}[./-] ?\d{1,2}[./-] ?\d{1,4}"
CLOCK = r"\d{1,2}[:.]\d\d"
# iOS writes "[31/12/2026, 09:41:05] Ann: Hello", and Android "12/31/26, 9:41 AM - Ann: Hello".
MOMENT = rf"(?:{DATE}\D{{1,12}}{CLOCK}|{CLOCK}\S*\D{{1,8}}{DATE})"
STAMP = rf"\W?(?:\[{MOMENT}[^\]]{{0,16}}\]|{MOMENT}.{{0,16}}?\s[-–])\s"
WHATSAPP = re.compile(rf'{STAMP}(?:[^:"“]{{1,80}}:\s(?P<text>.*))?')
# Marks of direction, "<This message was edited>" and its like, and the name in a mention.
NOT_TYPED = re.compile(r"\u200f|\u200e?<[^<>]+>$|(?<=@)\u2068[^\u2069]*\u2069")
# A notice or an attachment. iOS puts a left-to-right mark before its own words.
NOTICE = re.compile(
    r"""(?x) \u200e | \.\w{3,4}[ ]\([^()]+\)$
      | ^(null | POLL: | location:.* | live[ ]location[ ]shared | Missed[ ](voice|video)[ ]call
          | This[ ]message[ ]was[ ]deleted | You[ ]deleted[ ]this[ ]message)\.?$"""
)
# What a file is, if it starts like this.
BY_START = {
    r"\s*<[?!a-zA-Z][^>]*>[\s\S]*(</\w+>|/>)": "XML or HTML",
    r"From \S+ \w{3} |([\w-]+: .*\n)*(Received|Message-ID|MIME-Version):": "an email or a mailbox",
    r"WEBVTT|\d+\n\d\d:\d\d:\d\d,\d+ -->": "subtitles",
    r"\{\\rtf": "rich text",
    r"BEGIN:V": "contacts or a calendar",
}
# What a file is, if so large a share of its lines are like this.
BY_LINES = [
    (0.4, rf"(\S+ )?[\[(]?({DATE}|\d\d?:\d\d)\S*[\s\])]", "a log, with a time on each message"),
    (0.8, r"[^\s,;]+[\s,;]+\d+$", "a list of words with counts, which dictionary= takes"),
    (0.8, r"[A-Z][\w .]{0,24}: ", "a transcript, with a name on each message"),
]


def read_file(path: Path, limit_mb: int) -> list[str]:
    if is_zipfile(path):
        raise GptlabError(
            f"{path} is a zip archive, or an office document: "
            f"unzip it and pass the chat's .txt, or {AS_A_LIST}."
        )
    return read(files.read_text(path, limit_mb), str(path), path.suffix.lower())


def read(text: str, name: str, suffix: str = "") -> list[str]:
    """The messages in a text. `name` stands for it in a refusal."""
    text = text.lstrip("\ufeff \n")
    lines = [line for line in text.splitlines() if line.strip()]
    sample = lines[:SAMPLE_LINES]
    if messages := whatsapp(lines):
        return messages
    if suffix in (".json", ".jsonl") or re.match(r'(\[\s*)*\{\s*"|\[\s*".*"\s*[,\]]', text):
        return _from_json(text, name)
    kinds = [kind for start, kind in BY_START.items() if re.match(start, text[:4000])]
    if not kinds and (separator := _separator(sample, suffix)):
        return _from_table(text, name, separator)
    for share, pattern, kind in BY_LINES:
        if sum(bool(re.match(pattern, line)) for line in sample) > max(2, share * len(sample)):
            kinds.append(kind)
    if kinds:
        raise GptlabError(f"{name} looks like {kinds[0]}. To use it as text, {AS_A_LIST}.")
    return lines


def whatsapp(lines: list[str]) -> list[str]:
    """The messages of a WhatsApp export, or none if the lines are not one."""
    openings = list(map(WHATSAPP.match, lines[:SAMPLE_LINES]))
    if not (openings and openings[0] and any(each and each["text"] for each in openings)):
        return []
    messages: list[list[str]] = []
    for line in lines:
        if opening := WHATSAPP.match(line):
            line = opening["text"] or ""  # a notice has no sender, and so no text
            messages.append([])
        messages[-1].append(NOT_TYPED.sub("", line.strip()))
    return ["" if NOTICE.search(message[0]) else " ".join(message) for message in messages]


def _from_json(text: str, name: str) -> list[str]:
    """One JSON value, or one on each line."""
    decoder, start, messages = json.JSONDecoder(), 0, []
    with refusing((ValueError, RecursionError), f"{name} is not valid JSON", "Export it again."):
        while found := NOT_A_SPACE.search(text, start):
            value, start = decoder.raw_decode(text, found.start())
            messages += [" ".join(each.split()) for each in _texts_in(value)]
    if not messages:
        raise GptlabError(
            f'{name} is JSON with no field for the messages, such as "text": {AS_A_LIST}.'
        )
    return messages


def _texts_in(value: Any, is_text: bool = True) -> Iterator[str]:
    """Yield the text of each message, however deep. Its sender and its other fields are left."""
    if isinstance(value, str) and is_text:
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from _texts_in(item, is_text)
    elif isinstance(value, dict):
        field = _text_field([key for key in value if isinstance(value[key], str | list)])
        texts = _texts_in(value[field]) if field else _texts_in([*value.values()], is_text=False)
        if field and "sender_name" in value:
            texts = map(_repaired, texts)
        if field and "from" in value:  # Telegram cuts a formatted message into pieces
            texts = iter(["".join(texts)])
        yield from texts


def _repaired(text: str) -> str:
    """Messenger writes each byte of UTF-8 as a character."""
    with suppress(UnicodeError):  # then someone has repaired it already
        return text.encode("latin-1").decode()
    return text


def _text_field(names: list[str]) -> str | None:
    fields = {name.strip().lower(): name for name in names}
    return next((fields[name] for name in TEXT_FIELDS if name in fields), None)


def _separator(sample: list[str], suffix: str) -> str | None:
    """A table's separator: it gives rows of one length or a known heading, and no space follows."""
    for separator in "\t;,|":
        rows = [next(csv.reader([line[:10_000]], delimiter=separator)) for line in sample]
        if not rows or len(rows[0]) < 2:
            continue
        is_regular = len(rows) > 2 and all(len(row) == len(rows[0]) for row in rows)
        signs = [is_regular, bool(_text_field(rows[0])), f"{separator} " not in sample[0]]
        if sum(signs) >= 2 or suffix in (".csv", ".tsv"):
            return separator
    return "," if suffix == ".csv" and sample and _text_field([sample[0].strip('"')]) else None


def _from_table(text: str, name: str, separator: str) -> list[str]:
    rows = csv.DictReader(io.StringIO(text), delimiter=separator, restval="")
    with refusing(csv.Error, f"{name} is not a table", "Check its quotation marks."):
        if field := _text_field(list(rows.fieldnames or ())):
            return [" ".join(row[field].split()) for row in rows]
    raise GptlabError(
        f"{name} is a table, and no heading says where its messages are: "
        f'name that column "text", or {AS_A_LIST}. For words with counts, use dictionary=.'
    )
