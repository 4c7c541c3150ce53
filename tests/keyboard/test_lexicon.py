"""What a lexicon lets through, and what it keeps back."""

import nbformat
import pytest
from IPython.core.formatters import DisplayFormatter
from support import bytes_in, refused, thrice

import gptlab as gl
from gptlab.fit.exported import FOR_SWIFT
from gptlab.ui.pages import report

CHAT = thrice("We can meet at the station later.", "Did you see the game last night?")


def shipped(text, kind, **options):
    return set(gl.Lexicon([*CHAT, *text], **options).table().query("kind == @kind").text)


def test_a_word_ships_only_if_a_dictionary_or_the_user_vouches_for_it():
    text = [*thrice("I definately lol"), "a zeppelin", "Blorp blorp"]
    words = shipped(text, "word", allowed=["lol", "Wi-Fi"])
    assert words >= {"zeppelin", "lol", "Wi-Fi", "definitely"}
    assert not words & {"definately", "blorp", "Blorp"}


def test_a_phrase_must_be_in_three_different_messages():
    assert "purple river lamp" in shipped(thrice("purple river lamp"), "phrase")
    for text in (
        thrice("purple river lamp")[:2],
        ["purple river lamp " * 9],
        ["purple river lamp", "Purple river lamp!", "purple river lamp 😀"] * 9,
        thrice("purple blorp river 7 lamp"),
    ):
        assert not any("river" in phrase for phrase in shipped(text, "phrase"))


@pytest.mark.parametrize(
    "messages",
    [
        ["my password is purple river lamp {}"],
        ["PIN: purple river lamp {}"],
        ["the door code {} purple river lamp"],
        ["purple river lamp is the passphrase {}"],
        ["what is the wifi password again, and where are you?", "purple river lamp {}"],
        ["the password is", "purple river lamp {}"],
        ["what is the password for the wifi? 🙏", "one sec", "purple river lamp {}"],
        ["do you know what the password is again?", "purple river lamp {}"],
        ["send me the password when you can", "purple river lamp {}"],
        ["the password for our house is this one\npurple river lamp {}"],
        ["the wifi pass is purple river lamp {}"],
        ["我的密码是 purple river lamp {}"],
        ["{} it is 12 Oak Way, Purple River"],
        ["{} 12 rue du purple river"],
        ["{} calle Purple River 12"],
        ["la contrasena es purple river lamp {}"],
        ["das WLAN-Passwort: purple river lamp {}"],
        ["{} I live at 12 Purple River Road"],
    ],
)
def test_what_is_beside_a_password_is_not_counted(messages, offer):
    text = [message.format(word) for word in ("yes", "no", "okay") for message in messages]
    lexicon = gl.Lexicon([*CHAT, *text])
    assert "river" not in map(str.lower, offer(lexicon, "is purple "))
    assert not lexicon.table().query("kind == 'phrase'").text.str.contains("(?i)river").any()


@pytest.mark.parametrize("dictionary", ["auto", None])
@pytest.mark.parametrize(
    "secret",
    [
        "hunter2",
        "4111 1111 1111 1111",
        "zeppelin#42",
        "٤١١١",
        "https://example.org/zeppelin",
        "zeppelin@example.org",
        "/home/zeppelin/notes",
        "zeppelin.example.org",
    ],
)
def test_no_digit_ships_and_nothing_from_an_address(secret, dictionary):
    lexicon = gl.Lexicon([*CHAT, *thrice(f"use {secret} now")], dictionary, allowed=["hunter2"])
    assert not [each for each in lexicon.counts.spellings if "zepp" in each]
    assert not any(map(str.isdigit, "".join(lexicon.counts.spellings)))
    assert secret.split()[0] in set(lexicon.left_out().word)


def test_a_compound_or_odd_capitals_may_be_a_password():
    words = shipped(["try purple-river-lamp", "or zeppeLin", *thrice("a well-known one")], "word")
    assert {"well-known", "zeppelin"} <= words and "purple-river-lamp" not in words


def test_one_capital_makes_a_name_but_not_of_an_everyday_word():
    table = gl.Lexicon("we are at Juniper Close, in London").table()
    assert {"Juniper", "close", "London"} < set(table[table.yours].text) and table.yours.sum() == 7


def test_with_no_dictionary_a_word_must_be_in_three_messages_too():
    words = shipped([*thrice("so blorp"), "a zeppelin", "my zeppelin"], "word", dictionary=None)
    assert "blorp" in words and not words & {"zeppelin", "giraffe"}
    with refused("no word is in 3 different messages"):
        gl.Lexicon("every word is new . . 1 1", None)


def test_what_was_kept_back_says_why():
    text = [*CHAT, *thrice("lol shit lol"), "ann@example.org", "the password is blorp"]
    assert gl.Lexicon(text).left_out().to_numpy().tolist() == [
        ["lol", 6, "it is not in the dictionary or in allowed="],
        ["shit", 3, "it is on the list of offensive words"],
        ["ann@example.org", 1, "it is in an address"],
        ["blorp", 1, "its message may hold a password"],
    ]


def test_a_notebooks_report_leaves_out_what_was_kept_back():
    shown = gl.Lexicon([*CHAT, "my password is hunter2"]).left_out().head()
    data, _ = DisplayFormatter().format(shown)
    (exported,) = report._unpacked(nbformat.v4.new_output("execute_result", data))
    assert "hunter2" in data["text/html"] and "hunter2" not in str(exported)


def test_the_table_is_all_that_is_exported(package, tmp_path):
    from safetensors.numpy import load_file

    from gptlab.text.tables import read_strings

    lexicon = gl.Lexicon([*CHAT, *thrice("oh shit no")])
    saved = load_file(package.export(tmp_path, lexicon=lexicon) / FOR_SWIFT / "lexicon.safetensors")
    table = lexicon.table().groupby("kind").text.agg(list)
    assert {word for word, _ in read_strings(saved, "spellings")} == {*table.word, "\n", ".", "?"}
    assert len(saved["keys"]) == len(table.phrase) and "^ we can" in table.phrase


@pytest.mark.parametrize("has_lexicon", [False, True])
def test_a_blocked_word_is_in_no_file(has_lexicon, package, tmp_path):
    text = [*CHAT, *thrice("the zeppelin and hunter2 and shit")]
    lexicon = gl.Lexicon(text) if has_lexicon else None
    folder = package.export(tmp_path, lexicon=lexicon, blocked=["Zeppelin", "hunter2", "blor*"])
    found = bytes_in(folder / "Sources").lower()
    assert not [word for word in (b"zeppelin", b"hunter2", b"blor", b"fuck") if word in found]
    assert b"hunter2" not in bytes_in(folder)


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("haha ok see you at the station tomorrow, idk when", "en"),
        ("Nos vemos mañana en la estación, no sé a qué hora", "es"),
        ("Wir sehen uns morgen am Bahnhof, ich weiß nicht wann", "de"),
        ("Увидимся завтра, я не знаю когда", "ru"),
    ],
)
def test_auto_picks_the_language(text, language):
    assert gl.Lexicon(text).language == language


@pytest.mark.parametrize(
    "text",
    [
        "Jutro idę do szkoły, a później będę w domu. Dziękuję, proszę przyjść wcześniej.",
        "Vi ses på stationen i morgon, men jag vet inte när tåget kommer fram till staden.",
        "明日は駅で会いましょう。 時間は わかりません",
    ],
)
def test_auto_refuses_a_language_that_it_lacks(text):
    with refused("No dictionary covers the text.*a list of your language's words"):
        gl.Lexicon(text)


@pytest.mark.parametrize(
    "listed",
    [
        "dom\ndobry\ndo\n",
        "# words\ndo 5\ndobry 70\ndom 900\n",
        "do,5\ndobry,70\ndom,900",
        "3\ndom/A\ndobry/B\ndo",
    ],
)
def test_a_word_list_of_ones_own(listed, offer, tmp_path):
    (tmp_path / "words.txt").write_text(listed + "\na", encoding="utf-16")
    assert offer(gl.Lexicon("x y", tmp_path / "words.txt"), "d") == ["dom", "dobry", "do"]


def test_a_bad_dictionary_is_refused():
    for dictionary, message in (("pl", "no dictionary for 'pl'"), ([], "empty"), (7, "a list")):
        with refused(message):
            gl.Lexicon(CHAT, dictionary)
    with refused("allowed= takes a list"):
        gl.Lexicon(CHAT, allowed="lol")
