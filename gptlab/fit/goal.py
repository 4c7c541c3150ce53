"""What `changes` and `advise` both search: the ways to convert one model for one length."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from gptlab.errors import GptlabError
from gptlab.formats import Format, make_request
from gptlab.models import Model
from gptlab.spec import Request, Shape

LENGTHS = [2**power for power in range(20, 2, -1)]
VOCABULARIES = [128_000, 64_000, 32_000, 16_000, 8000, 4000, 2000, 1000]


@dataclass(frozen=True)
class Goal:
    model: Model
    max_length: int
    format: Format
    targets: tuple[str | None, ...]  # those that may be tried. `None` is the oldest that works
    vocab_size: int | None = None  # in place of the model's own

    def requests(self, shape: Shape, options: dict[str, Any]) -> Iterator[Request]:
        """One for each target that can express it."""
        model = self.model
        if self.vocab_size:  # a checkpoint's own weights would not suit it
            model = model.replace(checkpoint=None, vocab_size=self.vocab_size)
        for target in self.targets:
            with suppress(GptlabError):
                chosen = options | {"format": self.format.name, "target": target}
                yield make_request(model, shape, **chosen)

    @property
    def compressions(self) -> list[str]:
        """The most faithful first. Blocks of 8 bits are tried only in the recipe that has them."""
        return [kind for kind in self.format.compressions if kind != "int8-block"]

    @property
    def ladders(self) -> dict[str, list[int]]:
        """For each field that can shrink, its smaller values, the mildest first."""
        found = {
            "max_length": [length for length in LENGTHS if length < self.max_length],
            "vocab_size": [size for size in VOCABULARIES if size < self.model.vocab_size],
        }
        return {name: values for name, values in found.items() if values}
