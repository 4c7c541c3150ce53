"""Everything that decides what a conversion writes."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

from gptlab.errors import GptlabError, require_choice
from gptlab.files import MB
from gptlab.spec.formats import FORMATS, Format
from gptlab.spec.inputs import InputSpec
from gptlab.spec.interface import POSITION, TOKENS, Interface, Settings, Stamp
from gptlab.spec.model import GPT2
from gptlab.spec.module import Module
from gptlab.spec.shapes import Buckets, Enumerated, Range, Shape, Static

TARGETS = ("iOS15", "iOS16", "iOS17", "iOS18")
COMPRESSION = {"int8": ("iOS16", 8), "int4": ("iOS18", 4), "palette4": ("iOS16", 4)}  # and bits
CHOICES: dict[str, tuple[Any, ...]] = {
    "target": (None, *TARGETS),
    "precision": (None, "fp16", "fp32"),
    "logits": ("all", "last"),
    "kv_cache": (False, True),
    "weights": (None, *COMPRESSION),
    "format": tuple(FORMATS),
    "print_shapes": (False, True),
}


@dataclass(frozen=True)
class Recipe:
    model: GPT2 | Module
    shape: Shape | None  # a module's is in its inputs
    target: str | None = None  # the oldest that the rest allows, if unset
    precision: str | None = None  # the format's own, if unset
    logits: str = "all"
    kv_cache: bool = False
    weights: str | None = None
    format: str = "coreml"
    print_shapes: bool = False

    def __post_init__(self) -> None:
        for name, choices in CHOICES.items():
            require_choice(name, getattr(self, name), choices)
        self._check_format(kind := FORMATS[self.format])
        object.__setattr__(self, "precision", self.precision or kind.precisions[0])
        if isinstance(self.model, GPT2):
            self._check_shape(self.model)
        elif self.kv_cache or self.logits != "all":
            raise GptlabError("logits= and kv_cache= are for a GPT2: build them into your module.")
        for spec in self.inputs:
            if reason := kind.objection(spec, self.inputs):
                raise GptlabError(f"{kind.title} cannot take the input {spec.name}: {reason}.")
        if "target" in kind.features:
            self._settle_target()

    def _check_format(self, kind: Format) -> None:
        used = {name for name, value in self.options.items() if value}
        used |= {type(self.shape).__name__}
        for name, other in FORMATS.items():
            if lacking := used.intersection(other.features).difference(kind.features):
                raise GptlabError(
                    f'{kind.title} has no {min(lacking)}: drop it, or use format="{name}".'
                )
        if self.precision not in (None, *kind.precisions):
            raise GptlabError(f"{kind.title} is written in fp32 alone: leave precision unset.")

    def _settle_target(self) -> None:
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
        if self.kv_cache and not isinstance(self.shape, Static):
            kind = type(self.shape).__name__
            raise GptlabError(
                f"kv_cache=True does not combine with {kind}: it takes one token a call, so "
                f"Static({self.shape.longest}) already serves every length."
            )
        if self.kv_cache and self.precision != "fp16":
            raise GptlabError('kv_cache=True needs precision="fp16", as Core ML\'s states do.')

    def _needs(self) -> Iterator[tuple[str, str]]:
        """Each feature that only a later target has, with that target."""
        if isinstance(self.shape, Buckets):
            yield "iOS18", "Buckets"
        if self.kv_cache:
            yield "iOS18", "kv_cache=True"
        if self.weights:
            yield COMPRESSION[self.weights][0], f'weights="{self.weights}"'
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
        tokens = InputSpec(TOKENS, (1 if self.kv_cache else size,), "int32")
        takes_position = self.kv_cache or self.logits == "last"
        return (tokens, InputSpec(POSITION, (1,), "int32")) if takes_position else (tokens,)

    @property
    def options(self) -> Settings:
        return {name: getattr(self, name) for name in OPTIONS}

    @property
    def interface(self) -> Interface:
        context = self.shape.longest if self.shape and self.kv_cache else 0
        stamp = Stamp(str(self.model), self.model.settings | self.options, context)
        functions = {FORMATS[self.format].main: self.inputs}
        if isinstance(self.shape, Buckets):  # the longest is the default, as it takes any prompt
            for length in self.shape.lengths[:-1]:
                functions[f"length_{length}"] = replace(self, shape=Static(length)).inputs
        return Interface(functions, stamp, self.model.settings.get("vocab_size"))

    @property
    def file_name(self) -> str:
        """As the post names its files, followed by each option that it did not use."""
        shape = self.shape.suffix if self.shape and self.shape != Static(64) else ""
        kind = FORMATS[self.format]
        usual = ("iOS15", kind.precisions[0], self.format)
        changed = [
            name if value is True else value
            for name, value in self.options.items()
            if value not in (*usual, getattr(Recipe, name))
        ]
        stem = re.sub(r"[^\w.-]", "_", self.model.stem[:80] + shape[:80], flags=re.ASCII)
        return "_".join(map(str, [stem, *changed])) + kind.suffix

    @property
    def last_step(self) -> tuple[str, "Recipe | None"]:
        """How the file is made, and from which other package, if that is cheaper than converting.

        Compression comes before buckets, as coremltools cannot compress several functions.
        """
        if self.format != "coreml":
            return "write", None
        if isinstance(self.model, GPT2) and not isinstance(self.shape, Static):
            widest = Range(1, self.model.n_positions)  # every flexible shape has this graph
            if self.shape != widest:
                step = "bucket" if isinstance(self.shape, Buckets) else "declare"
                return step, replace(self, shape=widest)
        return ("compress", replace(self, weights=None)) if self.weights else ("write", None)

    @property
    def working_bytes(self) -> int:
        """A generous estimate of what one worker needs to convert or verify this."""
        libraries, copies_of_weights, activations = 600 * MB, 20 * self.model.parameters, 0
        if isinstance(self.model, GPT2) and self.shape:
            length = self.shape.longest
            activations = 12 * length * (self.model.vocab_size + self.model.n_head * length)
        return libraries + copies_of_weights + activations


OPTIONS = tuple(item.name for item in fields(Recipe)[2:])
