"""What `changes` and `advise` both search: the ways to convert one model for one length."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from gptlab.errors import GptlabError
from gptlab.formats import Choice, Format, format_of, make_request
from gptlab.models import Model
from gptlab.spec import Range, Request, Shape, Static

LENGTHS = [2**power for power in range(20, 2, -1)]
VOCABULARIES = [128_000, 64_000, 32_000, 16_000, 8000, 4000, 2000, 1000]


@dataclass(frozen=True)
class Goal:
    model: Model
    max_length: int
    format: Format
    target: str | None  # `None` is the oldest that works
    may_raise_target: bool
    vocab_size: int | None = None  # in place of the model's own

    @classmethod
    def of(cls, request: Request) -> "Goal":
        model, target = request.language_model, request.options.target
        return cls(model, request.length, format_of(request), target, may_raise_target=True)

    def choices(self, request: Request) -> list[Choice]:
        """The user's own options at this goal's length, and then the ways that save memory."""
        shape, length = request.shape, self.max_length
        if isinstance(shape, Range) and shape.lower < length:
            shape = Range(shape.lower, length, min(length, shape.default or length))
        elif not shape or shape.longest != length:
            shape = Static(length)
        options = request.arguments
        options.pop("graph", None)
        others = [choice for choice in self.format.choices(length) if choice.label]
        if "logits" in options:  # never undo a saving that the user has already made
            others = [choice for choice in others if "logits" in choice.options]
        return [Choice(shape, options), *others]

    def requests(self, shape: Shape, options: dict[str, Any]) -> Iterator[Request]:
        """A request for this goal's target, and one for the latest, where those are possible."""
        model = self.model
        if self.vocab_size:  # a checkpoint's own weights would not suit it
            model = model.replace(checkpoint=None, vocab_size=self.vocab_size)
        later = self.format.targets[-1:] if self.may_raise_target else ()
        for target in dict.fromkeys([self.target, *later]):
            with suppress(GptlabError):
                chosen = options | {"format": self.format.name, "target": target}
                yield make_request(model, shape, **chosen)

    @property
    def compressions(self) -> list[str]:
        """The closest to PyTorch first. "int8-block" is tried only in the CPU recipe."""
        return [kind for kind in self.format.compressions if kind != "int8-block"]

    def shorter(self) -> list["Goal"]:
        return [replace(self, max_length=n) for n in LENGTHS if n < self.max_length]

    def with_fewer_tokens(self) -> list["Goal"]:
        """The same goal with each smaller vocabulary."""
        return [replace(self, vocab_size=n) for n in VOCABULARIES if n < self.model.vocab_size]
