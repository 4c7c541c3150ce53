"""`Lexicon`: the words and phrases of a text that are safe to ship, and what was kept back."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
import pandas as pd

from gptlab import workers
from gptlab.errors import GptlabError
from gptlab.files import megabytes
from gptlab.keyboard import corpus, screening
from gptlab.keyboard.counting import LEAST_MESSAGES, Counting
from gptlab.keyboard.dictionary import Choice, choose
from gptlab.keyboard.spelling import Alphabet
from gptlab.keyboard.table import START
from gptlab.text.blocking import Blocking, word_list
from gptlab.text.cursor import DIGIT, WORD, straightened

MOST_LEFT_OUT = 1000
TOO_RARE = f"it is in fewer than {LEAST_MESSAGES} different messages"


class LeftOut(pd.DataFrame):
    """It may hold the user's secrets, so a report of the notebook leaves it out."""

    @property
    def _constructor(self) -> type["LeftOut"]:
        return LeftOut

    def _repr_mimebundle_(self, **_: object) -> dict[str, object]:
        from gptlab.ui.display import block, private

        note = (
            "The words that were left out of the lexicon may be private, "
            "so only the notebook shows them."
        )
        return private({}, block("common.paragraph", note))


class Lexicon:
    """Which words follow which in a text, as far as that gives away nothing private.

    A word is kept if `dictionary` or `allowed` has it, and a phrase only if it is in three
    different messages. With `dictionary=None`, which is for public text, any word that is in three
    different messages is kept, even a name.
    """

    @workers.progress("Counting words")
    def __init__(
        self, text: corpus.Text, dictionary: Choice = "auto", allowed: Iterable[str] | None = None
    ) -> None:
        own = WORD.findall(straightened(" ".join(word_list("allowed", allowed))))
        messages = corpus.messages_in(text, least_words=2)
        screened = screening.screen(messages)
        words = Counter({form: uses for form, uses in screened.uses().items() if WORD.match(form)})
        alphabet = Alphabet.of("".join(messages))
        unvouched = Counter({form: words[form] for form in words.keys() - own})
        chosen = choose(dictionary, unvouched, alphabet)
        alphabet = chosen.alphabet if chosen else alphabet
        self.language = chosen.language if chosen else None
        self.counts = Counting(screened, chosen, own, alphabet).table()  # with offensive words too
        self._shipped = self.counts.without(Blocking.of())
        self._messages = set(np.unique(screened.messages).tolist())
        self._words = words
        self._kept_back = screened.kept_back
        self._kept_back.update((w, screening.HAS_DIGIT) for w in own if DIGIT.search(w))
        self._has_dictionary = chosen is not None

    @property
    def nbytes(self) -> int:
        """The size of its exported tables."""
        return self._shipped.nbytes

    def has_seen(self, message: str) -> bool:
        return screening.fingerprint(message) in self._messages

    def table(self) -> pd.DataFrame:
        """Every phrase and then every word that would ship, the likeliest first.

        A phrase's `chance` is that of its last word after the others. "^" starts a message.
        A word that is not `yours` is only the dictionary's.
        """
        table = self._shipped
        names = np.array(
            ["", *("^" if each == START else each for each in table.spellings)], object
        )
        phrases = [
            f"{first} {middle} {table.alphabet.written(last, case, '', False)}".strip()
            for first, middle, last, case in zip(*names[table.phrases()], table.cases, strict=True)
        ]
        typed = set(map(table.alphabet.symbol, self._words))
        is_typed = [table.alphabet.symbol(word) in typed for word in table.spellings]
        parts = [
            pd.DataFrame(
                {"text": phrases, "kind": "phrase", "chance": table.chances, "yours": True}
            ),
            pd.DataFrame(
                {"text": names[1:], "kind": "word", "chance": table.unigrams, "yours": is_typed}
            ),
        ]
        found = pd.concat(parts).query("chance > 0").astype({"text": "str"})
        return found.sort_values(["kind", "chance"], ascending=[True, False], ignore_index=True)

    def left_out(self) -> pd.DataFrame:
        """The commonest words of the text that would not ship, and why."""
        symbol = self.counts.alphabet.symbol
        shipped = set(map(symbol, self._shipped.spellings))
        found = Counter[tuple[str, str]]()
        for form, uses in self._words.items():
            if symbol(form) not in shipped:
                found[symbol(form), self._why_not(form)] += uses
        for (form, reason), uses in self._kept_back.items():
            if symbol(form) not in shipped:
                found[form, reason] += uses
        rows = [(word, uses, why) for (word, why), uses in found.most_common(MOST_LEFT_OUT)]
        return LeftOut(rows, columns=["word", "count", "reason"])

    def _why_not(self, word: str) -> str:
        if Blocking.of().blocks(word):
            return "it is on the list of offensive words"
        return "it is not in the dictionary or in allowed=" if self._has_dictionary else TOO_RARE

    def __repr__(self) -> str:
        table = self._shipped
        sizes = f"{np.count_nonzero(table.unigrams):,} words and {len(table.keys):,} phrases"
        language = f" ({self.language})" if self.language else ""
        return f"<Lexicon{language} of {sizes}, {megabytes(table.nbytes)}>"


def require_lexicon(lexicon: object) -> None:
    if not isinstance(lexicon, Lexicon | None):
        raise GptlabError(f"lexicon= takes a gl.Lexicon(text), not a {type(lexicon).__name__}.")
