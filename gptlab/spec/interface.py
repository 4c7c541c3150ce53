"""What a saved file says about itself, whatever its format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import msgspec
import numpy as np

from gptlab.errors import GptlabError, require_choice, whole_number
from gptlab.spec.inputs import UNBOUNDED_LENGTH, Arrays, InputSpec, describe, example_inputs
from gptlab.spec.shapes import MAX_LENGTHS, Buckets, Shape, Static

Settings = dict[str, str | int | float | bool | None]

TOKENS, POSITION, LOGITS = "input_ids", "position", "output_logits"
STAMP_KEY = "gptlab"


@dataclass(frozen=True)
class Stamp:
    """What gptlab writes into the files that it makes, so that a copy still knows its origin."""

    model: str = ""
    settings: Settings = field(default_factory=dict)
    context: int = 0  # the tokens that its KV cache holds, if it has one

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

    @cached_property
    def shape(self) -> Shape | None:
        """The strategy of the longest variable dimension; `None` if one is unbounded."""
        if self.stamp.context:
            return Static(self.stamp.context)
        shapes = [_shape(inputs) for inputs in self.functions.values()]
        lengths = {shape.length for shape in shapes if isinstance(shape, Static)}
        names = {tuple(spec.name for spec in inputs) for inputs in self.functions.values()}
        are_buckets = 1 < len(shapes) == len(lengths) <= MAX_LENGTHS and len(names) == 1
        return Buckets(lengths) if are_buckets else shapes[0]

    def function_for(self, length: int) -> str:
        """The smallest bucket that fits, or else the default function."""
        if not isinstance(self.shape, Buckets):
            return next(iter(self.functions))
        bucket = Static(self.shape.fit(length))
        return next(name for name, inputs in self.functions.items() if _shape(inputs) == bucket)

    def length(self, asked: int | None) -> int:
        """The length to run at: the one asked for, if it fits, or else the longest."""
        if asked is None:
            return self.shape.longest if self.shape else UNBOUNDED_LENGTH
        asked = whole_number("length", asked)
        if self.shape:
            self.shape.fit(asked)
        return asked

    @property
    def takes_position(self) -> bool:
        """Whether it is told which token's logits to give."""
        return [spec.name for spec in self.inputs] == [TOKENS, POSITION]

    @property
    def tokens(self) -> InputSpec | None:
        """The input that takes a prompt, if a prompt is all that the model needs."""
        if len(self.inputs) != 1 and not self.takes_position:
            return None
        spec = self.inputs[0]
        is_one_row = spec.shape is not None and set(spec.at(1)[:-1]) <= {1} and bool(spec.shape)
        return spec if is_one_row and spec.dtype.startswith("int") else None

    def ids(self, ids: Any) -> list[int]:
        """A prompt, checked."""
        if isinstance(ids, str) or not hasattr(ids, "__len__") or not len(ids):
            raise GptlabError("Pass a list of at least one token id, as in [464, 3290, 318].")
        checked: list[int] = InputSpec("ids", (None,), "int32").coerce(ids).tolist()
        size = self.vocab_size or 2**31
        if outside := [token for token in checked if not 0 <= token < size]:
            raise GptlabError(
                f"The id {outside[0]} is outside the vocabulary, 0 to {size - 1}: "
                "use the tokenizer that belongs to this model."
            )
        return checked

    def check(self, inputs: Mapping[str, Any]) -> tuple[str, Arrays]:
        """The first function that takes `inputs`, and them as it wants them."""
        refusals = []
        for name, specs in self.functions.items():
            try:
                arrays = _checked(specs, inputs)
            except GptlabError as error:
                refusals.append(str(error))
                continue
            if self.vocab_size and self.tokens and self.tokens.name in arrays:
                self.ids(arrays[self.tokens.name].ravel())
            if self.takes_position and self.vocab_size and POSITION in arrays:
                last = (self.stamp.context or arrays[TOKENS].size) - 1
                whole_number(POSITION, arrays[POSITION].flat[0], 0, last)
            return name, arrays
        others = f" No other function takes them ({self.shape})." if refusals[1:] else ""
        raise GptlabError(refusals[0] + others)

    def feed(self, ids: Sequence[int]) -> tuple[str, Arrays]:
        """The function and inputs for a prompt, padded on the right, where no token looks.

        A KV cache is given the last token alone.
        """
        if not (tokens := self.tokens):
            wanted = describe(self.inputs)
            raise GptlabError(f"This model takes more than a prompt ({wanted}): use predict.")
        length = self.shape.fit(len(ids)) if self.shape else len(ids)
        given, length = (ids[-1:], 1) if self.stamp.context else (ids, length)
        padded = np.zeros((1,) * (len(tokens.at(1)) - 1) + (length,), tokens.dtype)
        padded[..., : len(given)] = given
        position = {POSITION: np.array([len(ids) - 1], np.int32)} if self.takes_position else {}
        return self.function_for(len(ids)), {tokens.name: padded} | position

    def example(self, length: int) -> tuple[str, Arrays]:
        """The function and seeded inputs for a run at `length`."""
        if self.tokens and self.vocab_size:
            return self.feed(example_ids(self.vocab_size, length))
        name = self.function_for(length)
        return name, example_inputs(self.functions[name], length)


def example_ids(vocab_size: int, length: int) -> list[int]:
    return np.random.default_rng(0).integers(vocab_size, size=length).tolist()


def _checked(specs: Sequence[InputSpec], inputs: Mapping[str, Any]) -> Arrays:
    if not isinstance(inputs, Mapping) or set(inputs) != {spec.name for spec in specs}:
        given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
        raise GptlabError(f"Pass a dict with exactly these inputs: {describe(specs)}. Got {given}.")
    arrays = {spec.name: spec.coerce(inputs[spec.name]) for spec in specs}
    listed = [spec for spec in specs if len(spec._listed) > 1]
    shapes = [arrays[spec.name].shape for spec in listed]
    if len(listed) > 1 and tuple(shapes) not in zip(*(s._listed for s in listed), strict=False):
        raise GptlabError(f"Enumerated inputs are paired by index, and {shapes} are no pair.")
    return arrays


def _shape(inputs: tuple[InputSpec, ...]) -> Shape | None:
    if any(spec.unbounded for spec in inputs):
        return None
    if flexible := [size for spec in inputs for size in spec.flexible]:
        return max(flexible, key=lambda size: size.longest)
    sizes = inputs[0].at(1) if inputs else ()
    return Static(sizes[-1] if sizes else 1)
