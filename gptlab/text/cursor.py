"""What is being typed: the word at the cursor. `Cursor.swift` is its twin."""

from typing import NamedTuple

import regex

INITIAL = r"[\p{L}\p{Nd}]"  # no combining marks: an emoji can end in one, which starts no word
LETTER = r"[\p{L}\p{Nd}\p{Mn}\p{Mc}]"
JOINER = r"['\-·\u200C\u200D]"  # as in don't, well-known, col·lega, and Persian's compounds
WORD = regex.compile(f"{INITIAL}(?:{JOINER}?{LETTER})*")
DIGIT = regex.compile(r"\p{N}")
TYPED = regex.compile(f"{WORD.pattern}{JOINER}?")
# The short words that French, Italian and Catalan join to the next, as in l'école.
ELISION = r"(?i:[cdjlmnst]|(?:jus|lors|puis)?qu|un|(?:a|da|de|ne|su|que)ll|quest)'"
HEAD = regex.compile(f"(?:.*-)?(?:{ELISION})?")  # see `Cursor.head`
AFTER_ELISION = regex.compile("(?i)[aeiouyhàâäáèéêëíîïòóôöùúûüœ]")
# These two look at the text after the last space. ADDRESS finds a URL, an email address or a path.
# WANTS_SPACE finds an ending, such as a comma, after which the next word needs a space.
ADDRESS = regex.compile(
    r"@|\\|^~?/|/.*/|[.:]\p{N}+/|(?i:www)\.|[\p{L}\p{N}]\.(?:\p{Ll}|\p{Lu}\p{Lu}|\p{L}+/)"
)
WANTS_SPACE = regex.compile(r"""[^\p{Ps}\p{Pi}\p{Pd}¿¡/"']["'\p{Pi}]*$""")


class Cursor(NamedTuple):
    """A text, split at the start of its last word."""

    before: str
    is_after_space: bool  # that space belongs to the word's first token
    typed: str
    gap: str = ""  # a space that must come before the word, as after a comma or a closing quote
    is_in_address: bool = False

    @property
    def head(self) -> str:
        """The finished part of a compound: "well-" of "well-kn", or "l'" of "l'éc"."""
        return str(HEAD.match(self.typed)[0])

    def after_head(self) -> "Cursor":
        before = self.before + (" " if self.is_after_space else "") + self.head
        return Cursor(before, False, self.typed.removeprefix(self.head))

    def can_follow_head(self, word: str) -> bool:
        return not self.head.endswith("'") or bool(AFTER_ELISION.match(word))


def cursor_in(text: str) -> Cursor:
    text = straightened(text)
    unspaced = regex.match(r"(?r)\S*", text)[0]
    words = TYPED.findall(unspaced)
    typed = words[-1] if words and unspaced.endswith(words[-1]) else ""
    gap = " " if not typed and WANTS_SPACE.search(unspaced) else ""
    rest = text.removesuffix(typed) + gap
    is_in_address = bool(ADDRESS.search(unspaced))
    return Cursor(rest.removesuffix(" "), rest.endswith(" "), typed, gap, is_in_address)


def is_compound(word: str) -> bool:
    return bool(HEAD.match(straightened(word))[0])


def straightened(text: str) -> str:
    """iOS types a curly apostrophe, where most of what a model has read has a straight one."""
    return text.replace("’", "'")


def folded(word: str) -> str:
    """The form in which a word's capitals make no difference."""
    lower = straightened(word.replace("İ", "i").lower())
    return lower.replace("ς", "σ")  # noqa: RUF001 (Swift never lowercases to a final sigma)
