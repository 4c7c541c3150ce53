"""How to call a package of any format: its functions, its lengths, and which input is which."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from gptlab.errors import GptlabError, require_choice, whole_number
from gptlab.models import Model
from gptlab.spec.inputs import UNBOUNDED_LENGTH, Arrays, InputSpec, describe
from gptlab.spec.shapes import MAX_LENGTHS, AnyShape, Buckets, Static

Functions = dict[str, tuple[InputSpec, ...]]  # each function's inputs; the default function first

# The names in gptlab's own language models.
TOKENS = "input_ids"
POSITION = "position"
ROW = "row"
LOGITS = "output_logits"
PREFILL = "prefill"


@dataclass(frozen=True, kw_only=True)
class Convention:
    """What a file cannot declare about its inputs and outputs. gptlab stamps it in its own."""

    tokens: str | None = None  # the input that takes a prompt, if a prompt is all that is needed
    position: str | None = None  # the input for the row wanted or, with a cache, the tokens' start
    row: str | None = None  # the input that picks the row of a prefill chunk
    logits: str | None = None
    context: int = 0  # the tokens that the KV cache holds
    chunk: int = 0  # the most tokens that one call reads into the cache, if that is more than one
    gives_last_row: bool = False  # whether a call gives the logits of one token alone
    pads: bool = True  # whether a call with fewer tokens than the function takes is padded
    is_known: bool = False  # false for someone else's package, whose states may be anything


@dataclass(frozen=True)
class Layout(Convention):
    functions: Functions
    outputs: tuple[str, ...]
    vocab_size: int | None = None

    @classmethod
    def inferred(
        cls, functions: Functions, outputs: Sequence[str], vocab_size: int | None = None
    ) -> "Layout":
        """The layout of a file that does not state one, as far as its names and shapes tell."""
        layout = cls(functions, tuple(outputs), vocab_size)
        takes_position = [spec.name for spec in layout.inputs] == [TOKENS, POSITION]
        if not (takes_position or len(layout.inputs) == 1) or not _holds_ids(layout.inputs[0]):
            return layout
        logits = [name for name in outputs if "logits" in name] or outputs[:1]
        return replace(
            layout,
            tokens=layout.inputs[0].name,
            position=POSITION if takes_position else None,
            logits=logits[0] if len(logits) == 1 else None,
            gives_last_row=takes_position,
        )

    def only(self, function: str | None) -> "Layout":
        """The layout when one function is loaded, or all of them for `None`."""
        if function is None:
            return self
        require_choice("function", function, self.functions)
        loses_prefill = PREFILL in self.functions and function != PREFILL
        chunk = 0 if loses_prefill else self.chunk
        return replace(self, functions={function: self.functions[function]}, chunk=chunk)

    @property
    def default_function(self) -> str:
        return next(iter(self.functions))

    @property
    def chunk_function(self) -> str:
        """The function that reads several tokens into the cache, where there is one."""
        return PREFILL if self.chunk and PREFILL in self.functions else self.default_function

    @property
    def inputs(self) -> tuple[InputSpec, ...]:
        return self.functions[self.default_function]

    @property
    def is_flexible(self) -> bool:
        specs = (spec for inputs in self.functions.values() for spec in inputs)
        return any(spec.flexible or spec.unbounded for spec in specs)

    @cached_property
    def shape(self) -> AnyShape | None:
        """The lengths that the package takes, or `None` if they have no bound.

        With a KV cache, that is the cache's size, whatever one call takes.
        """
        if self.context:
            return Static(self.context)
        shapes = [_shape(inputs) for inputs in self.functions.values()]
        lengths = {shape.length for shape in shapes if isinstance(shape, Static)}
        names = {tuple(spec.name for spec in inputs) for inputs in self.functions.values()}
        are_buckets = 1 < len(shapes) == len(lengths) <= MAX_LENGTHS and len(names) == 1
        return Buckets(tuple(lengths)) if are_buckets else shapes[0]

    def function_for(self, length: int) -> str:
        """The smallest bucket that fits, or else the default function."""
        if not isinstance(self.shape, Buckets):
            return self.default_function
        bucket = Static(self.shape.fit(length))
        return next(name for name, inputs in self.functions.items() if _shape(inputs) == bucket)

    def length(self, asked: int | None = None) -> int:
        """The length to run at: the one asked for, which must fit, or else the longest."""
        if asked is None:
            return self.shape.longest if self.shape else UNBOUNDED_LENGTH
        asked = whole_number("length", asked)
        if self.shape:
            self.shape.fit(asked)
        return asked

    def ids(self, ids: Any) -> list[int]:
        """Check a prompt, and return it as a list."""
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

    def require_vocabulary(self, model: Model) -> None:
        if self.vocab_size not in (None, model.vocab_size):
            raise GptlabError(
                f"The package has a vocabulary of {self.vocab_size:,}, not {model.vocab_size:,}: "
                "pass the model that it was converted from."
            )

    def check(self, inputs: Mapping[str, Any]) -> tuple[str, Arrays]:
        """Return the first function that takes `inputs`, and the inputs in the types it wants."""
        refusals = []
        for name, specs in self.functions.items():
            try:
                arrays = _checked(specs, inputs)
            except GptlabError as error:
                refusals.append(str(error))
                continue
            if self.vocab_size and self.tokens in arrays:
                self._check_prompt(arrays)
            return name, arrays
        others = f" No other function takes them ({self.shape})." if refusals[1:] else ""
        raise GptlabError(refusals[0] + others)

    def _check_prompt(self, arrays: Arrays) -> None:
        count = len(self.ids(arrays[str(self.tokens)].ravel()))
        last_position = self.context - count if self.context else count - 1
        for name, last in ((self.position, last_position), (self.row, count - 1)):
            if name in arrays:
                whole_number(name, arrays[name].flat[0], 0, last)


def _holds_ids(spec: InputSpec) -> bool:
    is_one_row = bool(spec.shape) and set(spec.at(1)[:-1]) <= {1}
    return is_one_row and spec.dtype.startswith("int")


def _checked(specs: Sequence[InputSpec], inputs: Mapping[str, Any]) -> Arrays:
    if not isinstance(inputs, Mapping) or set(inputs) != {spec.name for spec in specs}:
        given = list(inputs) if isinstance(inputs, Mapping) else f"a {type(inputs).__name__}"
        raise GptlabError(f"Pass a dict with exactly these inputs: {describe(specs)}. Got {given}.")
    arrays = {spec.name: spec.coerce(inputs[spec.name]) for spec in specs}
    listed = [spec for spec in specs if len(spec._listed) > 1]
    shapes = [arrays[spec.name].shape for spec in listed]
    if len(listed) > 1 and tuple(shapes) not in zip(*(s._listed for s in listed), strict=False):
        raise GptlabError(
            f"Enumerated inputs are paired by index, and the shapes {shapes} are not a listed pair."
        )
    return arrays


def _shape(inputs: tuple[InputSpec, ...]) -> AnyShape | None:
    """The lengths that one function takes, or `None` if they have no bound."""
    if any(spec.unbounded for spec in inputs):
        return None
    if flexible := [size for spec in inputs for size in spec.flexible]:
        return max(flexible, key=lambda size: size.longest)
    sizes = inputs[0].at(1) if inputs else ()
    return Static(sizes[-1] if sizes else 1)
