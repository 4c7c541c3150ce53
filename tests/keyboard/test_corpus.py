"""The files that people keep their messages in. Every name and message here is made up."""

import json
import unicodedata
import zipfile

import pandas as pd
import pytest
from support import refused

from gptlab.keyboard.corpus import hold_out, messages_in

MESSAGES = ["See you at the café, then?", 'I said "maybe": it’s late', "Bring tea and cake"]
FIRST, SECOND, THIRD = MESSAGES


def read(tmp_path, text, name="chat.txt", encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return messages_in(tmp_path / name)


def test_a_string_a_list_and_a_file_are_one_text(tmp_path):
    saved = unicodedata.normalize("NFD", "\r\n\r\n".join(MESSAGES)).replace(" ", "\u00a0")
    assert read(tmp_path, saved, encoding="utf-16") == MESSAGES
    for text in ("\n".join(MESSAGES), iter(MESSAGES), pd.Series(MESSAGES)):
        assert messages_in(text) == MESSAGES


@pytest.mark.parametrize(
    "stamp",
    [
        "[31/12/2026, 09:41:05] ",
        "[12/31/26, 9:41:05\u202fAM] ",
        "[31.12.26, 09:41:05] ",
        "[2026/12/31 下午9:41:05] ",
        "[09:41, 31/12/2026] ",
        "31/12/2026, 09:41 - ",
        "12/31/26, 9:41\u202fPM - ",
        "2026-12-31 09.41 - ",
        "31/12/26, 9:41 p. m. - ",
        "31.12.26 um 09:41 - ",
    ],
)
def test_a_whatsapp_export_gives_the_messages_alone(stamp, tmp_path):
    lines = [
        f"{stamp}Messages and calls are end-to-end encrypted. Tap to learn more.",
        f"{stamp}Tea club: \u200eYou created this group",
        f'{stamp}Sender One changed the subject to "Tea: the club"',
        f"{stamp}Sender One: \u200f{FIRST}",
        f"{stamp}Sender Two: <Media omitted>",
        f"\u200e{stamp}Sender Two: \u200eimage omitted",
        f"{stamp}Sender Two: IMG-20261231-WA0001.jpg (file attached)",
        f"{stamp}Sender Two: Private plan.pdf (file attached)\nPrivate plan.pdf",
        f"{stamp}Sender Two: Private plan.pdf • \u200e3 pages \u200edocument omitted",
        f"{stamp}+1 555 0100: {SECOND} <This message was edited>",
        f"{stamp}Sender One: This message was deleted",
        f"{stamp}Sender One: Bring tea\n\nand cake",
    ]
    assert read(tmp_path, "\r\n".join(lines), encoding="utf-8-sig") == MESSAGES
    assert messages_in("\n".join(lines)) == messages_in(lines) == MESSAGES


def test_a_mention_loses_its_name():
    assert messages_in("[31/12/2026, 09:41:05] One: ask @\u2068Sender Two\u2069 now") == [
        "ask @ now"
    ]


def test_several_files_are_one_text(tmp_path):
    paths = [tmp_path / "a.txt", tmp_path / "b.json"]
    paths[0].write_text(FIRST)
    paths[1].write_text(json.dumps([SECOND, THIRD]))
    assert messages_in(paths) == MESSAGES
    with refused("For the file, pass Path"):
        messages_in(list(map(str, paths)))


TELEGRAM = {
    "name": "Sender One",
    "messages": [
        {"type": "service", "actor": "Sender Two", "text": ""},
        {"from": "Sender One", "text": FIRST, "text_entities": [{"text": FIRST}]},
        {"from": "Sender Two", "text": SECOND},
        {"from": "Sender One", "text": ["Bring ", {"type": "bold", "text": "tea"}, " and\ncake"]},
    ],
}
TABLE = pd.DataFrame({"Sender": "Sender One", "Message": MESSAGES, "Likes": 3})


@pytest.mark.parametrize("is_named", [False, True])
@pytest.mark.parametrize(
    ("suffix", "text"),
    [
        (".jsonl", "\n".join(json.dumps({"id": "a b", "text": each}) for each in MESSAGES)),
        (".jsonl", json.dumps({"messages": [{"role": "user", "content": m} for m in MESSAGES]})),
        (".json", json.dumps(MESSAGES, indent=1)),
        (".json", json.dumps(TELEGRAM, indent=1)),
        (".json", json.dumps({"about": "An export", "chats": {"list": [TELEGRAM]}})),
        (".json", json.dumps({"text": MESSAGES})),
        (
            ".json",
            json.dumps(
                [{"sender_name": "One", "content": m.encode().decode("latin-1")} for m in MESSAGES]
            ),
        ),
        (".json", json.dumps([{"sender_name": "One", "content": m} for m in MESSAGES])),
        (".csv", TABLE.to_csv()),
        (".csv", TABLE.to_csv(sep=";", index=False)),
        (".tsv", TABLE.to_csv(sep="\t", index=False)),
    ],
)
def test_a_structured_file_gives_its_text_field(suffix, text, is_named, tmp_path):
    assert read(tmp_path, text, f"chat{suffix if is_named else '.txt'}") == MESSAGES


def test_a_table_of_one_column(tmp_path):
    assert read(tmp_path, TABLE[["Message"]].to_csv(index=False), "chat.csv") == MESSAGES


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        ('{"prompt": "Hi", "completion": "Hello"}\n' * 3, "JSON with no field"),
        ('{"text": "Hi"}\n{"text": "cut', "not valid JSON"),
        ("ask,answer\nHi,Hello\nBye,Later\n", "is a table"),
        ("the\t500\nof\t300\nand\t200\n", "dictionary="),
        ("One: Hi\nTwo: Hello\nOne: Bye\n", "a transcript"),
        ("2026-12-31 09:41:05 - INFO - Hi\n" * 3, "a time on each message"),
        ("the 500\nof 300\nand 200\n", "words with counts"),
        ('<?xml version="1.0"?>\n<smses><sms body="Hi" /></smses>', "XML or HTML"),
        ("From one@example.org Thu Dec 31\nSubject: Tea\n\nHi", "an email or a mailbox"),
        ("1\n00:00:01,000 --> 00:00:02,000\nHi\n", "subtitles"),
        ("[09:41] <one> Hi\n[09:42] <two> Hello\n[09:43] <one> Bye\n", "a time on each message"),
    ],
)
def test_any_other_structured_file_is_named(text, kind, tmp_path):
    with refused(kind):
        read(tmp_path, text)


@pytest.mark.parametrize(
    "lines",
    [
        ["Well, yes", "No, never", "Maybe, later"],
        ["12/03/2026 at 10:30 - dentist", "then home", "and tea", "at last"],
        ["Hi, text", "me later", "ok"],
        ["[sighs] fine", "<3 you", "9:30 works for me", "room 12"],
        ['"Tea?" she said', "{shrug}", "From now on, yes"],
    ],
)
def test_prose_is_not_taken_for_a_format(lines, tmp_path):
    assert read(tmp_path, "\n".join(lines)) == lines


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1250", "Dzień dobry, jak się masz?\nJutro idę do szkoły, a później będę w domu."),
        ("cp1253", "Καλημέρα, τι κάνεις;\nΆντε, θα σε δω αύριο στο σταθμό."),
        ("cp1254", "Günaydın, nasılsın?\nYarın İstanbul'a gidiyorum, sağ ol."),
        ("cp1257", "Labdien, kā jums klājas?\nRīt es iešu uz skolu, un vēlāk būšu mājās."),
        ("utf-8", "see you → at five ✓\nit is £3 ™"),
    ],
)
def test_the_usual_encodings(encoding, text, tmp_path):
    assert read(tmp_path, text, encoding=encoding) == text.splitlines()


def test_what_is_no_text_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "chat.zip", "w") as archive:
        archive.writestr("_chat.txt", FIRST)
    for text, message in (
        (TABLE, "pass the column"),
        ({"text": MESSAGES}, "pass the column"),
        (pd.Series([FIRST, None]), "dropna"),
        (tmp_path / "chat.zip", "unzip it"),
        (tmp_path / "absent.txt", "Cannot read"),
        ("", "is empty"),
    ):
        with refused(message):
            messages_in(text)


def test_the_last_tenth_is_held_out():
    messages = [f"message {number} of twenty" for number in range(20)]
    assert hold_out(messages) == (messages[:18], messages[18:])
