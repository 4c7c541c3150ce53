"""What a saved file says about itself, whatever its format."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np

from gptlab.errors import GptlabError, require_choice, whole_number
from gptlab.spec.inputs import UNBOUNDED_LENGTH, Arrays, InputSpec, example_inputs
from gptlab.spec.shapes import Shape, Static

Settings = dict[str, str | int | float | bool | None]

TOKENS, POSITION, LOGITS = "input_ids", "position", "output_logits"
STAMP_KEY = "gptlab"


@dataclass(frozen=True)
class Stamp:
    """What gptlab writes into the files that it makes, so that a copy still knows its origin."""

    model: str = ""
    settings: Settings = field(default_factory=dict)

    def dumps(self) -> str:
        return msgspec.json.encode(self).decode()

    @classmethod
    def loads(cls, text: str | bytes) -> "Stamp":
        try:
            return msgspec.json.decode(text, type=cls) if text else cls()
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise GptlabError("The file's gptlab metadata is damaged: convert it again.") from None


@dataclass(frozen=True)
class Interface:
    functions: dict[str, tuple[InputSpec, ...]]  # the default one first
    stamp: Stamp
    vocab_size: int | None = None  # known for language models

    def only(self, function: str | None) -> "Interface":
        if function is None:
            return self
        require_choice("function", function, self.functions)
        return Interface({function: self.functions[function]}, self.stamp, self.vocab_size)

    @property
    def inputs(self) -> tuple[InputSpec, ...]:
        return next(iter(self.functions.values()))

    @property
    def shape(self) -> Shape | None:
        """The strategy of the longest variable dimension; `None` if one is unbounded."""
        return _shape(self.inputs)

    def length(self, asked: int | None) -> int:
        """The length to run at: the one asked for, if it fits, or else the longest."""
        if asked is None:
            return self.shape.longest if self.shape else UNBOUNDED_LENGTH
        asked = whole_number("length", asked)
        if self.shape:
            self.shape.fit(asked)
        return asked

    @property
    def tokens(self) -> InputSpec | None:
        """The input that takes a prompt, if a prompt is all that the model needs."""
        if len(self.inputs) != 1:
            return None
        spec = self.inputs[0]
        is_one_row = spec.shape is not None and set(spec.at(1)[:-1]) <= {1} and bool(spec.shape)
        return spec if is_one_row and spec.dtype.startswith("int") else None

    def feed(self, ids: Sequence[int]) -> tuple[str, Arrays]:
        """The function and inputs for a prompt. It is padded on the right, where no token looks."""
        if not (tokens := self.tokens):
            wanted = "; ".join(map(str, self.inputs))
            raise GptlabError(f"This model takes more than a prompt ({wanted}): use predict.")
        length = self.shape.fit(len(ids)) if self.shape else len(ids)
        padded = np.zeros((1,) * (len(tokens.at(1)) - 1) + (length,), tokens.dtype)
        padded[..., : len(ids)] = ids
        return next(iter(self.functions)), {tokens.name: padded}

    def example(self, length: int) -> tuple[str, Arrays]:
        """The function and seeded inputs for a run at `length`."""
        if self.tokens and self.vocab_size:
            return self.feed(example_ids(self.vocab_size, length))
        return next(iter(self.functions)), example_inputs(self.inputs, length)


def example_ids(vocab_size: int, length: int) -> list[int]:
    return np.random.default_rng(0).integers(vocab_size, size=length).tolist()


def _shape(inputs: tuple[InputSpec, ...]) -> Shape | None:
    if any(spec.unbounded for spec in inputs):
        return None
    if flexible := [size for spec in inputs for size in spec.flexible]:
        return max(flexible, key=lambda size: size.longest)
    sizes = inputs[0].at(1) if inputs else ()
    return Static(sizes[-1] if sizes else 1)
