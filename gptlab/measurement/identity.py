"""Decides whether two runs or readings are of the same package, however people spelt it."""

import re
from dataclasses import dataclass, field
from typing import Any

from msgspec import structs

from gptlab.files import read_table
from gptlab.formats import Package
from gptlab.models import Checkpoint, Settings
from gptlab.spec import CHOICES, OPTIONS, Layout, Need, Request, Shape, as_cell, shapes

Differences = dict[str, tuple[Any, Any]]  # by name: what one identity states, and what another does

SPELLINGS = read_table("measurement/spellings.toml")
FILLED_IN = ("target", "precision", "graph")  # where a sheet has "unset", `convert` chose a value


@dataclass(frozen=True)
class Label:
    """What is known of a run besides its request: a sheet's cells, or how it was loaded."""

    model: str | None = None
    shape: str | None = None
    settings: Settings = field(default_factory=dict)


def label_of(package: Package, layout: Layout) -> Label:
    """A package with no request is labelled with its file name and its shape.

    Any other needs only a shape, and only if that is not its request's, as with one bucket.
    """
    shape = str(layout.shape or "unbounded")
    if not package.request:
        return Label(package.path.stem, shape)
    return Label(shape=None if package.request.shape == layout.shape else shape)


@dataclass(frozen=True)
class Identity:
    """What is known of a package. A reading may state only a part, and the rest matches any."""

    model: str | None
    shape: Shape | str | None  # text, if it is in the user's own words
    options: dict[str, object]  # those that are stated, and the function that was loaded
    size: int | None = None  # a language model's parameters, or else the bytes of the weights
    checkpoint: Checkpoint | None = None
    family: str | None = None  # which can name a model with random weights

    @classmethod
    def of(cls, request: Request | None, label: Label, need: Need | None) -> "Identity":
        options = structs.asdict(request.options) if request else {}
        options |= _stated(label.settings)
        if need:  # a reading has no need, so it matches any function
            options["function"] = label.settings.get("function")
        shape = label.shape and (shapes.parse(label.shape) or label.shape)
        if not (request and request.is_language_model):
            name = str(request.model) if request else label.model
            return cls(name, shape, options, need.weights if need else None)
        model = request.language_model
        family = None if model.checkpoint else type(model).__name__
        shape = shape or request.shape
        return cls(str(model), shape, options, model.parameters, model.checkpoint, family)

    @property
    def lengths(self) -> object:
        """The shape without its default length, which changes no plan."""
        if isinstance(self.shape, Shape):
            return type(self.shape), self.shape.lengths
        return self.shape

    def differences(self, other: "Identity", ignoring: str = "") -> Differences:
        """The things that both state, and on which they disagree."""
        pairs: Differences = {"shape": (self.shape, other.shape)}
        if self.model and other.model and not self.has_model_of(other):
            pairs["model"] = self.model, other.model
        if self.size and other.size:
            pairs["size"] = self.size, other.size
        if self.checkpoint and other.checkpoint:
            # The part is `None` if they agree, so the pair is then equal, and is dropped below.
            pairs["checkpoint"] = self.checkpoint.differing_part(other.checkpoint), None
        for name, value in self.options.items():
            pairs[name] = value, other.options.get(name, value)
        pairs.pop(ignoring, None)
        return {name: (mine, theirs) for name, (mine, theirs) in pairs.items() if mine != theirs}

    def is_shorter_than(self, other: "Identity") -> bool:
        """Whether the two differ only in length, so that the other needs at least as much."""
        if not (isinstance(self.shape, Shape) and isinstance(other.shape, type(self.shape))):
            return False
        return self.shape.longest < other.shape.longest and not self.differences(other, "shape")

    def has_model_of(self, other: "Identity") -> bool:
        return self._names(other) or other._names(self)

    def _names(self, other: "Identity") -> bool:
        """People leave out a model's owner on the hub, or give only the family of a random one."""
        spellings = [other.model, str(other.model).rpartition("/")[2]]
        if other.family and not self.size:
            spellings.append(other.family)
        return _bare(self.model) in map(_bare, spellings)


def _stated(cells: Settings) -> dict[str, object]:
    found = {}
    if (precision := from_cell("precision", cells.get("weights"))) in SPELLINGS["precision"]:
        found["precision"] = precision  # as in weights=fp16
    for name in filter(cells.__contains__, OPTIONS):
        if (value := from_cell(name, cells[name])) is not None or name not in FILLED_IN:
            found[name] = value
    return found


def from_cell(name: str, cell: object) -> object:
    """The value of a setting that a cell names. Any other text is kept as it is."""
    word = _bare(cell)
    for spelling, others in SPELLINGS.get(name, {}).items():
        if word in map(_bare, [spelling, *others]):
            word, cell = _bare(spelling), spelling
    if name == "prefill" and word.isdecimal():
        return int(word[:12])
    return next((value for value in CHOICES.get(name, [None]) if _bare(value) == word), cell)


def _bare(value: object) -> str:
    """Spreadsheets add ".0" to a number, and code puts the name of an enum before its value."""
    return re.sub(r"^(\w+\.)?\w*computeunits?\.|\.0$|[\W_]", "", as_cell(value).lower())


def is_misspelt(name: str, value: object) -> bool:
    """Whether a cell that differs from the package may be a slip, rather than another package.

    A setting may be if its value is not a known one. A model or a shape always may be, since they
    are free text.
    """
    if name == "prefill":
        return isinstance(value, str)
    if name in SPELLINGS:
        return as_cell(value) not in SPELLINGS[name]
    return name in ("model", "shape")
