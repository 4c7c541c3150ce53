"""The lexicon, the blocked words and `keystrokes`, on texts small enough to count."""

import unicodedata

import numpy as np
import pytest
from support import refused, with_tokenizer

import gptlab as gl
from gptlab.files import MB
from gptlab.fit.exported import FOR_SWIFT
from gptlab.text import words

TEXT = [
    *["See you tomorrow in London."] * 4,
    *["See you tonight, and I’ll bring the iPhone."] * 3,
    *["The cat sat on the café’s top step."] * 2,
    *["They said shit to them."] * 2,
    "My password is tortoise42.",
]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """Every token is as likely as any other, so the lexicon's counts decide."""

    def flatten(built):
        built.lm_head.weight.zero_()

    return with_tokenizer(tmp_path_factory.mktemp("model"), change=flatten)


@pytest.fixture(scope="module")
def package(model):
    return gl.convert(model, gl.Static(32), kv_cache=True, prefill=8, logits="last")


@pytest.fixture(scope="module")
def loaded(package):
    return gl.load(package)


@pytest.fixture(scope="module")
def lexicon():
    return gl.Lexicon(TEXT)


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
    ],
)
def test_words_follow_their_context_in_the_texts_own_case(text, wanted, model, loaded, lexicon):
    assert gl.next_words(model, loaded, text, len(wanted), lexicon=lexicon) == wanted


def test_only_words_that_were_seen_twice_are_offered(model, loaded, lexicon):
    offered = gl.next_words(model, loaded, "you ", 1000, lexicon=lexicon, blocked=[])
    seen_twice = {word.strip(".,") for line in TEXT[:-1] for word in line.split()}
    assert set(map(words.folded, offered)) == set(map(words.folded, seen_twice))


def test_the_word_that_is_typed_already_takes_only_a_spare_place(model, loaded, lexicon):
    assert gl.next_words(model, loaded, "on the", 2, lexicon=lexicon) == ["They", "them"]
    assert gl.next_words(model, loaded, "on the", 3, lexicon=lexicon)[2] == "the"
    assert gl.next_words(model, loaded, "in london", 1, lexicon=lexicon) == ["London"]


def test_the_model_decides_where_the_counts_cannot(model, package, monkeypatch):
    lexicon = gl.Lexicon(["go and", "go the"] * 2)
    for word in ("and", "the"):
        (token,) = model.tokenizer().encode(f" {word}")
        loaded = gl.load(package)
        logits = 9.0 * (np.arange(model.vocab_size) == token)
        monkeypatch.setattr(loaded._session, "logits", lambda *_, row=logits: row[None])
        assert gl.next_words(model, loaded, "go ", 1, lexicon=lexicon) == [word]


def test_a_string_a_list_and_a_file_are_one_text(model, loaded, lexicon, tmp_path):
    decomposed = unicodedata.normalize("NFD", "\r\n\r\n".join(TEXT))
    (tmp_path / "mine.txt").write_bytes(decomposed.replace(" ", "\u00a0").encode("utf-16"))
    wanted = gl.next_words(model, loaded, "on the ", 1000, lexicon=lexicon)
    for text in ("\n".join(TEXT), iter(TEXT), tmp_path / "mine.txt"):
        assert gl.next_words(model, loaded, "on the ", 1000, lexicon=gl.Lexicon(text)) == wanted


def test_what_makes_no_lexicon_is_refused(model, loaded, tmp_path):
    with refused("is empty"):
        gl.Lexicon("")
    with refused("no word occurs twice"):
        gl.Lexicon("every word is new . . 1 1")
    with refused("Cannot read"):
        gl.Lexicon(tmp_path / "absent.txt")
    with refused("takes a gl.Lexicon"):
        gl.next_words(model, loaded, "a", lexicon=TEXT)


def test_blocked_replaces_the_default_list(model, loaded, lexicon):
    def offered(**options):
        return gl.next_words(model, loaded, "They said s", 2, lexicon=lexicon, **options)

    assert offered(blocked=[]) == ["shit", "See"]
    assert len(offered()) == 2 and "shit" not in offered()
    assert offered(blocked=["SEE", "sa*"]) == ["shit", "step"]
    with refused("a list of words"):
        offered(blocked="shit")


def test_the_default_list_spares_innocent_words():
    pattern = words.blocking(None)
    assert all(map(pattern.match, map(words.folded, ["Fucking", "bullshit", "bastard’s"])))
    assert not any(map(pattern.match, "class assume scunthorpe cocktail shiitake hello".split()))


def test_the_verdict_counts_the_table_that_is_exported(package, tmp_path):
    many = [f"word{number} and" for number in range(2000)]
    lexicon = gl.Lexicon([*many, *many, "tortoise"])
    with_it, without = gl.check(package, lexicon=lexicon), gl.check(package)
    assert with_it.high_mb - without.high_mb == pytest.approx(with_it.parts["lexicon"])
    folder = package.export(tmp_path, lexicon=lexicon)
    table = (folder / FOR_SWIFT / "lexicon.safetensors").read_bytes()
    assert gl.check(folder).parts["lexicon"] == pytest.approx(len(table) / MB, rel=0.01)
    assert b"word1999" in table and b"tortoise" not in table
    assert "holds phrases from the text" in (folder / "README.md").read_text()


def test_keys_are_counted(model, loaded, lexicon):
    # "see" and "you" take a key each, with their spaces. "tonight" takes t, o, n and a key, since
    # "tomorrow" is likelier. ", " and "Zed" are typed in full. "I'll" takes I, ' and a key.
    typed = ["see you tonight, Zed", "I’ll"]
    score = gl.keystrokes(model, loaded, typed, 1, lexicon=lexicon)
    keys, asked = 1 + 1 + 4 + 2 + 3 + 3, 1 + 1 + 4 + 3 + 3
    table = score.table().set_index("suggester")
    assert list(table.index) == ["model", "lexicon", "both"]
    assert score.savings == table.savings["lexicon"] == pytest.approx(1 - keys / 24)
    assert score.top3 == 2 / 5 and table.calls_per_key["lexicon"] == 0
    assert list(score.plot().data[0].x) == list(table.savings)

    fresh = gl.load(loaded._loader.package)
    gl.next_words(model, fresh, typed[0], lexicon=lexicon)
    before = fresh._session.calls
    for text in ("", "see ", "see you ", "see you tonight, ", ""):  # one for each word
        gl.next_words(model, fresh, text, lexicon=lexicon)
    assert score.calls_per_key == pytest.approx((fresh._session.calls - before) / asked)


def test_what_cannot_be_scored_is_refused(model, loaded, lexicon):
    for text in (TEXT, "  ".join(TEXT)):
        with refused("made from this very text"):
            gl.keystrokes(model, loaded, text, lexicon=lexicon)
    with refused("is empty"):
        gl.keystrokes(model, loaded, [])
    for text in ("?! 😀", "½"):
        with refused("no words"):
            gl.keystrokes(model, loaded, text)
