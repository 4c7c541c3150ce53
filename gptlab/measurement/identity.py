"""Which package a run or a reading is of. What people wrote is read into values first."""

import re
from dataclasses import dataclass, field

from msgspec import structs

from gptlab.files import read_table
from gptlab.formats import Package
from gptlab.models import Settings
from gptlab.spec import OPTIONS, Layout, Need, Request, shapes
from gptlab.spec.request import CHOICES, as_cell

Identity = dict[str, object]  # what is known of a package; a reading may state only a part

SPELLINGS = read_table("measurement/spellings.toml")
FILLED_IN = ("target", "precision", "graph")  # where a sheet has "unset", `convert` chose a value


@dataclass(frozen=True)
class Label:
    """What no request says of a run: a reading's own words, or how a package was loaded."""

    model: str | None = None
    shape: str | None = None
    settings: Settings = field(default_factory=dict)


def label_of(package: Package, layout: Layout) -> Label:
    """What names a package, where its request does not."""
    shape = str(layout.shape or "unbounded")
    if not package.request:
        return Label(package.path.stem, shape)
    return Label(shape=None if package.request.shape == layout.shape else shape)


def identify(request: Request | None, label: Label, need: Need | None) -> Identity:
    found: Identity = {}
    if name := (str(request.model) if request else label.model):
        found["model"] = name
    if request and request.is_language_model:  # checkpoints may share a name
        found["size"] = request.model.parameters, bool(request.model.checkpoint)
    elif need:
        found["size"] = need.weights
    if request and (checkpoint := request.model.checkpoint) and checkpoint.digest:
        found["checkpoint"] = checkpoint.digest
        if checkpoint.weights:
            found["checkpoint's weights"] = checkpoint.weights
    shape = (shapes.parse(label.shape) or label.shape) if label.shape else request and request.shape
    found["default length"] = getattr(shape, "default", None)
    found["shape"] = (type(shape), shape.lengths) if isinstance(shape, shapes.Shape) else shape
    if request:
        found |= structs.asdict(request.options)
    cells = label.settings
    if (precision := from_cell("precision", cells.get("weights"))) in SPELLINGS["precision"]:
        found["precision"] = precision  # as in weights=fp16
    for name in filter(cells.__contains__, OPTIONS):
        if (value := from_cell(name, cells[name])) is not None or name not in FILLED_IN:
            found[name] = value
    return found | {"function": cells.get("function")}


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


def differences(one: Identity, other: Identity, ignoring: str = "") -> list[str]:
    """The things that both state, and on which they disagree."""
    stated = (name for name in one if name in other and name != ignoring)
    found = [name for name in stated if one[name] != other[name]]
    if "model" in found and _are_one_model(str(one["model"]), str(other["model"])):
        found.remove("model")
    return found


def _are_one_model(*names: str) -> bool:
    """People leave out a model's owner on the hub, or give only the family of a random one."""
    short, full = sorted(names, key=len)
    spellings = [full, full.rpartition("/")[2], re.sub(r" \d+w \d+l .*", "", full)]
    return _bare(short) in map(_bare, spellings)


def is_misspelt(name: str, value: object) -> bool:
    """Whether a sheet's cell names no value that gptlab knows. No list of models is known."""
    if name == "prefill":
        return isinstance(value, str)
    return name == "model" or (name in SPELLINGS and as_cell(value) not in SPELLINGS[name])
