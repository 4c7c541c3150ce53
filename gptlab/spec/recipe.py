"""Everything that decides what a conversion writes."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from gptlab.errors import GptlabError, require_choice
from gptlab.files import MB
from gptlab.spec.inputs import InputSpec
from gptlab.spec.interface import TOKENS, Interface, Settings, Stamp
from gptlab.spec.model import GPT2
from gptlab.spec.module import Module
from gptlab.spec.shapes import MAX_LENGTHS, Enumerated, Range, Shape, Static

TARGETS = ("iOS15", "iOS16", "iOS17", "iOS18")
CHOICES: dict[str, tuple[Any, ...]] = {
    "target": (None, *TARGETS),
    "precision": ("fp16", "fp32"),
}


@dataclass(frozen=True)
class Recipe:
    model: GPT2 | Module
    shape: Shape | None  # a module's is in its inputs
    target: str | None = None  # the oldest that the rest allows, if unset
    precision: str = "fp16"

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        if isinstance(self.model, GPT2):
            self._check_shape(self.model)
        for spec in self.inputs:
            if reason := _inexpressible(spec, self.inputs):
                raise GptlabError(f"Core ML cannot take the input {spec.name}: {reason}.")
        oldest, reason = max([(TARGETS[0], ""), *self._needs()])
        if self.target and self.target < oldest:
            raise GptlabError(
                f'{reason} cannot target {self.target}: the oldest that works is target="{oldest}".'
            )
        object.__setattr__(self, "target", self.target or oldest)

    def _check_shape(self, model: GPT2) -> None:
        if not isinstance(self.shape, Shape):
            raise GptlabError(f"The shape must be a strategy like Static(64), not {self.shape!r}.")
        if self.shape.longest > model.n_positions:
            raise GptlabError(
                f"{self.shape} goes past the model's {model.n_positions} positions "
                "(n_positions): choose a shorter length."
            )

    def _needs(self) -> Iterator[tuple[str, str]]:
        """Each feature that only a later target has, with that target."""
        if len(listed := [spec.name for spec in self.inputs if spec.enumerated]) > 1:
            yield "iOS18", f"Several enumerated inputs ({', '.join(listed)})"
        for spec in self.inputs:
            if spec.dtype == "float16":
                yield "iOS16", f"The float16 input {spec.name}"

    @property
    def is_foreign(self) -> bool:
        """A user's code may leave anything behind, so it gets workers of its own."""
        return isinstance(self.model, Module)

    @property
    def inputs(self) -> tuple[InputSpec, ...]:
        if isinstance(self.model, Module):
            return self.model.inputs
        assert self.shape
        size = self.shape if isinstance(self.shape, Range | Enumerated) else self.shape.longest
        return (InputSpec(TOKENS, (size,), "int32"),)

    @property
    def options(self) -> Settings:
        return {name: getattr(self, name) for name in OPTIONS}

    @property
    def interface(self) -> Interface:
        stamp = Stamp(str(self.model), self.model.settings | self.options)
        return Interface({"main": self.inputs}, stamp, self.model.settings.get("vocab_size"))

    @property
    def file_name(self) -> str:
        shape = (
            self.shape.suffix if self.shape and self.shape != Static(64) else ""
        )  # as the post's
        changed = [f"_{v}" for v in (self.target, self.precision) if v not in ("iOS15", "fp16")]
        return f"{self.model.stem}{shape[:80]}{''.join(changed)}.mlpackage"

    @property
    def working_bytes(self) -> int:
        """A generous estimate of what one worker needs to convert or verify this."""
        libraries, copies_of_weights, activations = 600 * MB, 20 * self.model.parameters, 0
        if isinstance(self.model, GPT2) and self.shape:
            length = self.shape.longest
            activations = 12 * length * (self.model.vocab_size + self.model.n_head * length)
        return libraries + copies_of_weights + activations


OPTIONS = tuple(item.name for item in fields(Recipe)[2:])


def _inexpressible(spec: InputSpec, inputs: tuple[InputSpec, ...]) -> str | None:
    """Why Core ML cannot declare `spec`, if it cannot."""
    if spec.shape is None:
        return "it has no dynamic rank, so give a shape"
    if spec.unbounded:
        return "an ML program needs an upper bound, so use a Range in place of None"
    if not 1 <= len(spec.shape) <= 5:
        return "its inputs have 1 to 5 dimensions"
    if spec.dtype not in ("float16", "float32", "int32", "int64"):
        return f"it has no {spec.dtype} inputs, so use float32 or int32"
    if not spec.enumerated:
        return None
    if any(isinstance(size, Range) for other in inputs for size in other.flexible):
        return "it cannot mix enumerated and range shapes, so use one kind throughout"
    if len(spec.enumerated) > MAX_LENGTHS:
        return f"its dimensions make {len(spec.enumerated)} shapes, over the limit of {MAX_LENGTHS}"
    if {len(other.enumerated) for other in inputs} - {0, len(spec.enumerated)}:
        return "enumerated inputs are paired by index, so list equally many shapes for each"
    return None
