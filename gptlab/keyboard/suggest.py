"""`next_words`, and the options that it shares with `keystrokes` and an export."""

from collections.abc import Iterable
from dataclasses import dataclass

from gptlab.errors import GptlabError, whole_number
from gptlab.files import AnyPath
from gptlab.keyboard.lexicon import Lexicon, require_lexicon
from gptlab.keyboard.table import WordTable
from gptlab.models import Model
from gptlab.predict.loaded import Loaded, search_of
from gptlab.predict.word_search import MOST_WORDS
from gptlab.text.blocking import Blocking, word_list
from gptlab.text.cursor import is_compound


@dataclass(frozen=True)
class Suggesting:
    """What a keyboard may offer, and the text that the model reads before each message."""

    blocking: Blocking
    words: WordTable | None = None  # the lexicon's, less the blocked ones
    start: str | None = None
    language: str | None = None  # of the lexicon's dictionary

    @classmethod
    def of(
        cls,
        lexicon: Lexicon | None = None,
        blocked: Iterable[str] | None = None,
        allow_offensive: bool = False,
        start: str | None = None,
    ) -> "Suggesting":
        require_lexicon(lexicon)
        own = word_list("blocked", blocked)
        blocking = Blocking.of(own, allow_offensive)
        if not lexicon:
            return cls(blocking, None, start)
        # Blocked words are removed from the table, so the app need not carry a list of them. Only
        # compounds stay on the list, because the search could still build one from its parts.
        compounds = [word for word in own if is_compound(word)]
        words = lexicon.counts.without(blocking)
        return cls(Blocking.of(compounds, allow_offensive), words, start, lexicon.language)

    def next_words(
        self, model: Model, package: "AnyPath | Loaded", text: str, count: int = 3
    ) -> list[str]:
        search = search_of(model, package, self.start)
        return search.next_words(text, count, self.blocking, self.words)


def next_words(
    model: Model,
    package: "AnyPath | Loaded",
    text: str,
    count: int = 3,
    *,
    lexicon: Lexicon | None = None,
    blocked: Iterable[str] | None = None,
    allow_offensive: bool = False,
    start: str | None = None,
) -> list[str]:
    """Up to `count` distinct whole words, the likeliest first. A half-typed word is completed."""
    count = whole_number("count", count, 0, MOST_WORDS)
    if not isinstance(text, str):
        raise GptlabError(f"next_words takes what was typed as text, not a {type(text).__name__}.")
    suggesting = Suggesting.of(lexicon, blocked, allow_offensive, start)
    return suggesting.next_words(model, package, text, count)
