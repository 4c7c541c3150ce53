"""`keystrokes`: type a text key by key, and count the keys that the suggestions save."""

import time
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass
from typing import Any

import pandas as pd

from gptlab import views, workers
from gptlab.errors import GptlabError, whole_number
from gptlab.files import AnyPath
from gptlab.models import Model
from gptlab.predict.loaded import Loaded, search_of
from gptlab.predict.word_search import MOST_WORDS, WordSearch, offered
from gptlab.text import corpus, words
from gptlab.text.lexicon import Lexicon, digest, require_lexicon

MOST_CHARACTERS = 1_000_000


@dataclass(frozen=True)
class Score:
    suggester: str
    savings: float  # 1 - keys / characters
    top3: float  # the share of words that are offered before their first letter
    calls_per_key: float  # of the package, each time that suggestions are asked for
    ms_per_key: float


@dataclass(frozen=True)
class Keystrokes(Score):
    """The score of all that was given: the model, with the lexicon if there is one."""

    scores: list[Score]
    characters: int

    def table(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self.scores))

    def plot(self) -> Any:
        return views.advice.keys_saved(self)

    def _ipython_display_(self) -> None:
        scores = views.display.block("common.table", views.display.table(self.table()))
        views.display.show([views.figures.drawn(self.plot()), scores])


def keystrokes(
    model: Model,
    package: "AnyPath | Loaded",
    text: corpus.Text,
    count: int = 3,
    *,
    lexicon: Lexicon | None = None,
    blocked: Iterable[str] | None = None,
) -> Keystrokes:
    """The typist takes a word as soon as it is offered, for one key, which types its space too."""
    count = whole_number("count", count, 1, MOST_WORDS)
    require_lexicon(lexicon)
    pattern = words.blocking(blocked)
    messages = corpus.messages_in(text, least_words=1)
    if lexicon and lexicon._digest == digest(messages):
        raise GptlabError("The lexicon was made from this very text: hold some out to judge it on.")
    if (characters := sum(map(len, messages))) > MOST_CHARACTERS:
        raise GptlabError(f"The text is over {MOST_CHARACTERS:,} characters: a few pages will do.")
    if not any(map(words.WORD.search, messages)):
        raise GptlabError("The text has no words: give some messages to type.")
    search = search_of(model, package)

    def from_lexicon(typed: str) -> list[str]:
        assert lexicon
        found = lexicon._candidates(words.cursor_in(typed), search.vocabulary, None)
        return offered(found, count, pattern)

    suggesters = {"model": lambda typed: search.next_words(typed, count, pattern)}
    if lexicon:
        suggesters["lexicon"] = from_lexicon
        suggesters["both"] = lambda typed: search.next_words(typed, count, pattern, lexicon)
    with workers.progress("Typing"):
        scores = [_score(name, each, search, messages) for name, each in suggesters.items()]
    return Keystrokes(**asdict(scores[-1]), scores=scores, characters=characters)


def _score(
    name: str, suggest: Callable[[str], list[str]], search: WordSearch, messages: list[str]
) -> Score:
    suggest(messages[0])  # the first call builds tables, and is not timed
    saved = asked = 0
    are_foreseen = []
    calls, start = search.session.calls, time.perf_counter()
    for number, message in enumerate(map(words.straightened, messages), 1):
        workers.stage(f"Typing message {number} of {len(messages)}, with {name}", is_new=False)
        for word in words.WORD.finditer(message):
            are_foreseen.append(False)
            for place in range(*word.span()):
                asked += 1
                if words.folded(word[0]) in map(words.folded, suggest(message[:place])):
                    saved += word.end() - place - 1 + message.startswith(" ", word.end())
                    are_foreseen[-1] = place == word.start()
                    break
    ms = 1000 * (time.perf_counter() - start)
    savings = saved / sum(map(len, messages))
    top3 = sum(are_foreseen) / len(are_foreseen)
    return Score(name, savings, top3, (search.session.calls - calls) / asked, ms / asked)
