"""`keystrokes`: type a text key by key, and count the keys that the suggestions save."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import pandas as pd

from gptlab import workers
from gptlab.errors import GptlabError, whole_number
from gptlab.files import AnyPath
from gptlab.keyboard import corpus
from gptlab.keyboard.lexicon import Lexicon
from gptlab.keyboard.suggest import Suggesting
from gptlab.models import Model
from gptlab.predict.loaded import Loaded, search_of
from gptlab.predict.word_search import MOST_WORDS, WordSearch, offered
from gptlab.text.blocking import Blocking, word_list
from gptlab.text.cursor import WORD, cursor_in, folded, straightened

MOST_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Score:
    suggester: str
    savings: float  # 1 - keys / characters
    top3: float  # the share of words among the `count` offered before their first letter
    calls_per_key: float  # calls to the package for each set of suggestions
    ms_per_key: float


@dataclass(frozen=True)
class Keystrokes(Score):
    """Its own fields are the score of the whole keyboard: the model, with any lexicon."""

    scores: list[Score]
    characters: int
    left_out: int  # messages that were not typed, since the lexicon's text has them too

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.scores))

    def plot(self) -> Any:
        from gptlab.ui.pages.quality import plot_keystrokes

        return plot_keystrokes(self)

    def _ipython_display_(self) -> None:
        from gptlab.ui.pages.quality import show_keystrokes

        show_keystrokes(self)


def keystrokes(
    model: Model,
    package: "AnyPath | Loaded",
    text: corpus.Text,
    count: int = 3,
    *,
    lexicon: Lexicon | None = None,
    blocked: Iterable[str] | None = None,
    allow_offensive: bool = False,
    start: str | None = None,
) -> Keystrokes:
    """Count the keys saved by a typist who takes each word as soon as it is suggested."""
    count = whole_number("count", count, 1, MOST_WORDS)
    blocked = word_list("blocked", blocked)
    suggesting = Suggesting.of(lexicon, blocked, allow_offensive, start)
    given = corpus.messages_in(text)
    if sum(map(len, given)) > MOST_CHARACTERS:
        raise GptlabError(
            f"The text is over {MOST_CHARACTERS:,} characters: a few pages are enough."
        )
    if not any(map(WORD.search, given)):
        raise GptlabError("The text has no words: give some messages to type.")
    messages = _unseen(given, lexicon) if lexicon else given
    search = search_of(model, package, start)
    blocking, words = suggesting.blocking, suggesting.words
    # A lexicon drops blocked words from its table. The model alone needs the full list.
    all_blocked = Blocking.of(blocked, allow_offensive)
    suggesters = {"model": lambda typed: search.next_words(typed, count, all_blocked)}
    if words:
        alone = partial(words.candidates, vocabulary=search.vocabulary, next_tokens=None)
        suggesters["lexicon"] = lambda typed: offered(alone, cursor_in(typed), count, blocking)
        suggesters["both"] = lambda typed: search.next_words(typed, count, blocking, words)
    with workers.progress("Typing"):
        scores = [_score(name, each, search, messages) for name, each in suggesters.items()]
    characters, left_out = sum(map(len, messages)), len(given) - len(messages)
    return Keystrokes(**asdict(scores[-1]), scores=scores, characters=characters, left_out=left_out)


def _unseen(messages: list[str], lexicon: Lexicon) -> list[str]:
    """A message that the lexicon has learnt from would flatter it."""
    unseen = [message for message in messages if not lexicon.has_seen(message)]
    if not any(map(WORD.search, unseen)):
        raise GptlabError(
            "The lexicon was made from this very text: score it on messages that it has not seen."
        )
    return unseen


def _score(
    name: str, suggest: Callable[[str], list[str]], search: WordSearch, messages: list[str]
) -> Score:
    suggest(messages[0])  # the first call builds tables, and is not timed
    saved = asked = 0
    are_foreseen = []
    calls, start = search.session.calls, time.perf_counter()
    for number, message in enumerate(map(straightened, messages), 1):
        workers.stage(f"Typing message {number} of {len(messages)}, with {name}", is_new=False)
        for word in WORD.finditer(message):
            are_foreseen.append(False)
            for place in range(*word.span()):
                asked += 1
                if folded(word[0]) in map(folded, suggest(message[:place])):
                    # One key takes the rest of the word, and the space after it.
                    end = word.end() + 1 if message.startswith(" ", word.end()) else word.end()
                    saved += end - place - 1
                    are_foreseen[-1] = place == word.start()
                    break
    ms = 1000 * (time.perf_counter() - start)
    savings = saved / sum(map(len, messages))
    top3 = sum(are_foreseen) / len(are_foreseen)
    return Score(name, savings, top3, (search.session.calls - calls) / asked, ms / asked)
