"""What a lexicon offers, and `keystrokes`, on texts small enough to count."""

import numpy as np
import pytest
from support import TINY, refused, thrice, with_tokenizer

import gptlab as gl
from gptlab.files import MB
from gptlab.fit.exported import FOR_SWIFT
from gptlab.keyboard.widget import TypingBox
from gptlab.text.blocking import Blocking
from gptlab.text.words import vocabulary_of

TEXT = [
    *thrice("See you tomorrow in London.") * 3,
    *thrice("See you tonight, and I’ll bring the iPhone.") * 2,
    *thrice("The cat sat on the café’s top step.", "They said shit to them."),
    *thrice("We met Bill there.", "Please pay the bill now.", "I paid my bill."),
    *thrice("It is well-known."),
]


@pytest.fixture(scope="module")
def lexicon():
    return gl.Lexicon(TEXT, allowed=["café’s", "Kyoto", "lol"])


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("See you ", ["tomorrow", "tonight"]),
        ("on the café’s to", ["top"]),  # the context outweighs the commoner words
        ("", ["See"]),
        ("in lo", ["London"]),
        ("the Ip", ["iPhone"]),
        ("and I’", ["I'll"]),
        ("and i", ["I'll"]),
        ("See you Tom", ["Tomorrow"]),
        ("SEE YOU TOM", ["TOMORROW"]),
        ("😀 CAF", ["CAFÉ'S"]),
        ("We met bi", ["Bill"]),
        ("pay the bi", ["bill"]),
        ("to kyo", ["Kyoto"]),
        ("a giraff", ["giraffe"]),  # from the dictionary alone
    ],
)
def test_words_follow_their_context_in_its_case(text, wanted, offer, lexicon):
    assert offer(lexicon, text, len(wanted)) == wanted


@pytest.mark.parametrize(
    ("typed", "wanted"),
    [
        ("I dont", "don't"),
        ("so im", "I'm"),
        ("a cafe", "café"),
        ("the cafes", "café's"),
        ("a well-kn", "well-known"),
        ("a half-a-giraff", "half-a-giraffe"),
    ],
)
def test_english_as_people_type_it(typed, wanted, offer, lexicon):
    assert wanted in offer(lexicon, typed)


@pytest.mark.parametrize(
    ("text", "dictionary", "typed", "wanted"),
    [
        ("We met at the café", "auto", "the cafe", "café"),
        ("a b", ["Maße", "Masse"], "MASSE", "MASSE"),
        ("Je vais à l'école", "auto", "à l'éc", "l'école"),
        ("Je vais à l'école", "auto", "à lecol", "l'école"),
        ("Je vais à l'école", "fr", "de l’hôpi", "l'hôpital"),
        ("Je pars aujourd'hui", "fr", "aujourd'h", "aujourd'hui"),
        ("el meu col·lega", ["col·lega", "legal"], "un col·le", "col·lega"),
        ("من می\u200cخواهم", ["می\u200cخواهم", "خواب"], "می\u200cخو", "می\u200cخواهم"),
        ("من می\u200cخواهم", ["می\u200cخواهم"], "میخو", "می\u200cخواهم"),
        ("Jadę do Łodzi", ["Łodzi", "do"], "do lodz", "Łodzi"),
        ("Die Straße ist lang", "de", "die strass", "Straße"),
        ("Bu ışık çok iyi", ["ışık", "iyi", "için"], "I", "Işık"),
        ("Bu ışık çok iyi", ["ışık", "iyi", "için"], "İy", "İyi"),
        ("Bu ışık çok iyi", ["ışık", "iyi", "için"], "İÇ", "İÇİN"),
    ],
)
def test_other_languages_as_people_type_them(text, dictionary, typed, wanted, offer):
    assert offer(gl.Lexicon(text, dictionary), typed, 1) == [wanted]


def test_an_accent_or_an_apostrophe_that_is_typed_must_be_in_the_word(offer):
    lexicon = gl.Lexicon("a b", ["cafeteria", "café", "donkey's", "don't", "the", "eau"])
    assert (offer(lexicon, "café"), offer(lexicon, "don'")) == (["café"], ["don't"])
    assert offer(lexicon, "l'") == ["l'eau"]


@pytest.mark.parametrize(
    "text",
    [
        "https://example.org/tom",
        "ann@tom",
        "see www.tom",
        "at example.co",
        "/home/tom",
        "hi @tom",
        "localhost:8080/tom",
    ],
)
def test_nothing_is_offered_inside_an_address(text, offer, lexicon):
    assert offer(lexicon, text) == offer(None, text) == []
    assert offer(lexicon, f"{text} tom", 1) == ["tomorrow"]


def test_the_word_that_is_typed_already_takes_only_a_spare_place(offer):
    lexicon = gl.Lexicon("the the the them them they", ["the", "them", "they", "London"])
    assert offer(lexicon, "on the") == ["them", "they", "the"]
    assert offer(lexicon, "in london", 1) == ["London"]


def test_the_model_decides_where_the_counts_cannot(flat, package, monkeypatch):
    lexicon = gl.Lexicon(["go and", "go the"] * 2)
    for word in ("and", "the"):
        (token,) = flat.tokenizer().encode(f" {word}")
        loaded = gl.load(package)
        logits = 9.0 * (np.arange(flat.vocab_size) == token)
        monkeypatch.setattr(loaded._session, "logits", lambda *_, row=logits: row[None])
        assert gl.next_words(flat, loaded, "go ", 1, lexicon=lexicon) == [word]


def test_a_message_starts_as_the_model_was_trained_or_as_it_is_told(flat, package, tmp_path):
    def context(**options):
        gl.next_words(flat, loaded, "", **options)
        return flat.tokenizer().decode(loaded._search.context)

    loaded = gl.load(package)
    assert (context(), context(start="<s>\n"), context()) == ("</s>", "<s>\n", "</s>")
    with refused("start= takes"):
        context(start="")
    assert vocabulary_of(with_tokenizer(tmp_path / "a", starts=True)).lead() == [0]
    swift = next(package.export(tmp_path / "b", start="<s>").rglob("ExportedText.swift"))
    assert "lead: [Int32] = [0]" in swift.read_text()


def test_blocked_adds_to_the_default_list(offer, lexicon):
    def offered(**options):
        return offer(lexicon, "They said s", 1, **options)

    assert offered(allow_offensive=True) == ["shit"]
    assert offered() == offered(blocked=[]) == ["see"]
    assert offered(blocked=["SEE", "sa*"]) == ["step"]
    assert offer(lexicon, "half-giraff", blocked=["half-giraffe"]) == ["half-giraffes"]
    assert offer(lexicon, "shit-") == []
    with refused("a list of words"):
        offered(blocked="shit")


def test_a_compound_is_blocked_by_its_parts_and_innocent_words_are_spared():
    blocks = Blocking.of(["enfoiré", "Project Falcon", "don"]).blocks
    assert all(map(blocks, "Fucking bastard’s half-ass l'enfoiré falcon".split()))
    assert blocks("mp3") and Blocking.of(["4821"]) == Blocking.of()  # so no PIN's checksum ships
    assert not any(map(blocks, "class assume scunthorpe cocktail shiitake don't".split()))


def test_the_verdict_counts_the_table_that_is_exported(package, lexicon, tmp_path):
    with_it, without = gl.check(package, lexicon=lexicon), gl.check(package)
    assert with_it.high_mb - without.high_mb == pytest.approx(with_it.parts["lexicon"])
    folder = package.export(tmp_path, lexicon=lexicon)
    size = (folder / FOR_SWIFT / "lexicon.safetensors").stat().st_size
    assert gl.check(folder).parts["lexicon"] == pytest.approx(size / MB, rel=0.01)
    assert "MIT License" in (folder / FOR_SWIFT / "DICTIONARY_LICENSE.txt").read_text()


def test_next_words_are_for_ios_alone(lexicon):
    with refused("A lexicon needs Core ML"):
        gl.check(gl.estimate(TINY, gl.Static(8), format="executorch"), lexicon=lexicon)


def test_keys_are_counted(flat, package, lexicon):
    # "see" and "you" take a key each, with their spaces. "tonight" takes t, o, n and a key, since
    # "tomorrow" is likelier. ", " and "Qzx" are typed in full. "I'll" takes I, ' and a key.
    typed = ["see you tonight, Qzx", "I’ll"]
    score = gl.keystrokes(flat, package, typed, 1, lexicon=lexicon)
    keys, asked = 1 + 1 + 4 + 2 + 3 + 3, 1 + 1 + 4 + 3 + 3
    table = score.table().set_index("suggester")
    assert list(table.index) == ["model", "lexicon", "both"]
    assert score.savings == table.savings["lexicon"] == pytest.approx(1 - keys / 24)
    assert score.top3 == 2 / 5 and table.calls_per_key["lexicon"] == 0
    assert list(score.plot().data[0].x) == list(table.savings)

    fresh = gl.load(package)
    gl.next_words(flat, fresh, typed[0], lexicon=lexicon)
    before = fresh._session.calls
    for text in ("", "see ", "see you ", "see you tonight, ", ""):  # one for each word
        gl.next_words(flat, fresh, text, lexicon=lexicon)
    assert score.calls_per_key == pytest.approx((fresh._session.calls - before) / asked)


def test_messages_that_the_lexicon_has_seen_are_left_out_and_counted(flat, package, lexicon):
    new = ["see you at tea"]
    honest = gl.keystrokes(flat, package, new, lexicon=lexicon)
    mixed = gl.keystrokes(flat, package, [*new, TEXT[0], TEXT[-1].upper() + "!"], lexicon=lexicon)
    assert (mixed.savings, mixed.left_out, honest.left_out) == (honest.savings, 2, 0)
    assert "skipping 2 of the messages" in mixed.plot().layout.title.text


def test_every_row_of_the_score_honours_blocked(flat, package, lexicon):
    def savings(**options):
        return gl.keystrokes(flat, package, "so the", 9, lexicon=lexicon, **options).table().savings

    assert savings().all() and not savings(blocked=iter(["so", "the"])).any()


def test_what_cannot_be_scored_is_refused(flat, package, lexicon):
    with refused("made from this very text"):
        gl.keystrokes(flat, package, TEXT, lexicon=lexicon)
    with refused("is empty"):
        gl.keystrokes(flat, package, [])
    for text in ("?! 😀", "½"):
        with refused("no words"):
            gl.keystrokes(flat, package, text)
    with refused("takes a gl.Lexicon"):
        gl.next_words(flat, package, "a", lexicon=TEXT)


@pytest.mark.parametrize(
    ("before", "kept"),
    [
        ("See you tom", "See you "),
        ('"See you"', '"See you" '),
        ("I said “", "I said “"),
        ("I’", ""),
    ],
)
def test_the_typing_box_says_what_a_word_follows(before, kept, flat, package, lexicon, offer):
    box = TypingBox(flat, package, lexicon=lexicon)
    box.before = before
    assert box.answer == {"before": before, "kept": kept, "words": offer(lexicon, before)}
