"""`next_words`: against a scripted model whose right answers are known, and on real ones."""

from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pytest
from support import TINY, refused, with_tokenizer

import gptlab as gl
from gptlab.predict import word_search
from gptlab.text.blocking import Blocking
from gptlab.text.cursor import cursor_in, folded
from gptlab.text.words import Pieces, as_word

PIECES = ["<s>", ".", " to", " tom", " the", " The", " today", "orrow", "ato", "m", " see"]
# The chances of what follows each token. Any other has almost none.
FOLLOWS = {
    " see": {" the": 0.4, " The": 0.2, " tom": 0.2, " today": 0.1, " to": 0.05, ".": 0.05},
    " tom": {"orrow": 0.7, "ato": 0.29, ".": 0.01},
}


class Scripted:
    """Stands for a session, its layout and a vocabulary."""

    def __init__(self):
        self.layout, self.lock = self, nullcontext()
        self.pieces = Pieces([piece.encode() for piece in PIECES])

    def lead(self, start):
        return [0]

    def length(self):
        return 32

    def encode(self, text):
        return [PIECES.index(text)]

    def logits(self, ids, first):
        chances = FOLLOWS.get(PIECES[ids[-1]], {".": 1})
        return np.log([[chances.get(piece, 1e-9) for piece in PIECES]])


@pytest.mark.parametrize(
    ("text", "count", "words"),
    [
        (" see ", 4, ["the", "tomorrow", "today", "tomato"]),  # "The" is no other word
        (" see to", 4, ["tomorrow", "today", "tomato", "to"]),
        (" see tom", 2, ["tomorrow", "tomato"]),
        (" see toma", 1, ["tomato"]),
        (" see T", 1, ["The"]),
        (" see x", 3, []),
    ],
)
def test_words_are_whole_distinct_and_in_order_of_chance(text, count, words):
    search = word_search.WordSearch(Scripted(), Scripted())
    assert search.next_words(text, count, Blocking.of([])) == words


def test_the_next_word_takes_a_blocked_words_place():
    search = word_search.WordSearch(Scripted(), Scripted())
    assert search.next_words(" see ", 2, Blocking.of(["THE", "tomo*"])) == ["today", "tomato"]


def test_the_model_is_not_asked_again_while_a_word_is_typed():
    scripted = Scripted()
    scripted.logits = Mock(wraps=scripted.logits)
    search = word_search.WordSearch(scripted, scripted)
    search.next_words(" see ", 3, Blocking.of([]))
    scripted.logits.reset_mock()
    assert search.next_words(" see tom", 3, Blocking.of([]))[0] == "tomorrow"
    asked = [[PIECES[token] for token in call.args[0][2:]] for call in scripted.logits.mock_calls]
    assert [] not in asked and [" tom"] not in asked and [" tom", "orrow"] not in asked


@pytest.mark.parametrize(
    ("text", "cursor"),
    [
        ("See you tom", ("See you", True, "tom")),
        ("See you ", ("See you", True, "")),
        ("I don’t", ("I", True, "don't")),
        ("say 'tis", ("say '", False, "tis")),
        ("I \u2764\ufe0f", ("I \u2764\ufe0f", True, "")),
        ("a well-kn", ("a", True, "well-kn")),
        ("wait--wh", ("wait--", False, "wh")),
        ("", ("", False, "")),
    ],
)
def test_the_last_word_is_split_off(text, cursor):
    assert cursor_in(text)[:3] == cursor


@pytest.mark.parametrize("text", ["Hello,", 'say "hi"', "say “hi”", "„Hallo“", "(so)", "ok 😀"])
def test_a_word_needs_a_space_after_what_closes(text):
    assert cursor_in(text).gap == " "


@pytest.mark.parametrize("text", ["", "a ", "a\n", 'say "', "say “", '("', "¿", "and/", "a —", "a"])
def test_a_word_needs_no_space_after_what_opens(text):
    assert cursor_in(text).gap == ""


def test_a_mark_is_no_word_and_both_apostrophes_are_one():
    assert as_word("\ufe0f".encode()) is None and as_word("e\u0301".encode()) == "e\u0301"
    assert folded("Isn’t") == folded("isn't")


def test_the_window_keeps_its_lead_and_seldom_moves():
    windows = [word_search.window([-1], list(range(n)), room=21) for n in range(1, 101)]
    assert all(each[0] == -1 and each[-1] == n for n, each in enumerate(windows))
    assert {len(each) for each in windows[20:]} == set(range(12, 22))
    assert len({each[1] for each in windows}) == 9


def test_a_cache_changes_no_word(tmp_path):
    model = with_tokenizer(tmp_path)
    cached = gl.load(gl.convert(model, gl.Static(16), kv_cache=True, prefill=4))
    plain = gl.load(gl.convert(model, gl.Static(16)))
    for text in ("The ra", "The rai", "The ", "a long text " * 9 + "th"):
        words = gl.next_words(model, cached, text, 2)
        assert words and words == gl.next_words(model, plain, text, 2)
        assert all(word.startswith(cursor_in(text).typed) for word in words)


def test_what_has_no_words_is_refused():
    package = gl.convert(TINY, gl.Static(8))
    with refused("no tokenizer"):
        gl.next_words(TINY, package, "See")
    with refused("as text"):
        gl.next_words(TINY, package, [1, 2])
    with refused("count"):
        gl.next_words(TINY, package, "See", -1)


def test_distilgpt2_completes_a_word(distilgpt2):
    package = gl.convert(distilgpt2, gl.Static(32), kv_cache=True, prefill=8, logits="last")
    assert gl.next_words(distilgpt2, package, "See you tom")[0] == "tomorrow"
