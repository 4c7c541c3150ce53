"""Everything that decides what a conversion writes."""

from dataclasses import dataclass, fields
from typing import Any

from gptlab.errors import GptlabError, require_choice
from gptlab.files import MB
from gptlab.spec.inputs import InputSpec
from gptlab.spec.interface import TOKENS, Settings, Stamp
from gptlab.spec.model import GPT2
from gptlab.spec.shapes import Enumerated, Range, Shape, Static

TARGETS = ("iOS15", "iOS16", "iOS17", "iOS18")
CHOICES: dict[str, tuple[Any, ...]] = {
    "target": TARGETS,
    "precision": ("fp16", "fp32"),
}


@dataclass(frozen=True)
class Recipe:
    model: GPT2
    shape: Shape
    target: str | None = None  # the oldest that the rest allows, if unset
    precision: str = "fp16"

    def __post_init__(self) -> None:
        if not isinstance(self.model, GPT2):
            raise GptlabError(f"The model must be a GPT2, not a {type(self.model).__name__}.")
        if not isinstance(self.shape, Shape):
            raise GptlabError(f"The shape must be a strategy like Static(64), not {self.shape!r}.")
        object.__setattr__(self, "target", self.target or TARGETS[0])
        for name, choices in CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        if self.shape.longest > self.model.n_positions:
            raise GptlabError(
                f"{self.shape} goes past the model's {self.model.n_positions} positions "
                "(n_positions): choose a shorter length."
            )

    @property
    def inputs(self) -> tuple[InputSpec, ...]:
        assert isinstance(self.shape, Static | Range | Enumerated)
        size = self.shape.length if isinstance(self.shape, Static) else self.shape
        return (InputSpec(TOKENS, (size,), "int32"),)

    @property
    def options(self) -> Settings:
        return {name: getattr(self, name) for name in OPTIONS}

    @property
    def stamp(self) -> Stamp:
        return Stamp(str(self.model), self.model.settings | self.options)

    @property
    def file_name(self) -> str:
        shape = "" if self.shape == Static(64) else self.shape.suffix  # the post's has no suffix
        changed = [f"_{v}" for v in (self.target, self.precision) if v not in ("iOS15", "fp16")]
        return f"{self.model.stem}{shape[:80]}{''.join(changed)}.mlpackage"

    @property
    def working_bytes(self) -> int:
        """A generous estimate of what one worker needs to convert or verify this."""
        libraries = 600 * MB
        copies_of_weights = 20 * self.model.parameters
        length = self.shape.longest
        activations = 12 * length * (self.model.vocab_size + self.model.n_head * length)
        return libraries + copies_of_weights + activations


OPTIONS = tuple(item.name for item in fields(Recipe)[2:])
