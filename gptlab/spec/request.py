"""`Request`: the model, the shape and the options, which decide all that a conversion writes."""

import hashlib
import io
import pickle
import sys
import uuid
from collections.abc import Sequence
from contextlib import ExitStack
from importlib.machinery import PathFinder
from typing import Any, ClassVar

import cloudpickle
from msgspec import Struct, structs

from gptlab import files
from gptlab.errors import GptlabError, refusing
from gptlab.models import AnyFamily, Model, Settings
from gptlab.spec.inputs import InputSpec
from gptlab.spec.shapes import AnyShape

LIMIT_MB = 8192
TARGETS = ("iOS15", "iOS16", "iOS17", "iOS18")
CALIBRATED = ("mixed", "int4", "palette4")
CHOICES: dict[str, tuple[Any, ...]] = {
    "target": (None, *TARGETS),
    "precision": (None, "fp16", "fp32"),
    "logits": ("all", "last"),
    "kv_cache": (False, True),
    "weights": (None, "int8", "int8-block", *CALIBRATED),
    "print_shapes": (False, True),
    "graph": (None, "own", "traced"),
}


class Module(Struct, frozen=True, tag=True):
    """A snapshot of the user's torch module, with the same interface as a `Model`."""

    checkpoint: ClassVar[None] = None
    settings: ClassVar[dict[str, Any]] = {}

    stem: str
    inputs: tuple[InputSpec, ...]
    identity: str = ""
    is_script: bool = False
    data: bytes = b""  # left out of stamps and studies

    @classmethod
    def of(cls, model: Any, inputs: Sequence[InputSpec] | None) -> "Module":
        specs = tuple(inputs) if isinstance(inputs, list | tuple) else ()
        if not specs or not all(isinstance(spec, InputSpec) for spec in specs):
            raise GptlabError(
                "Pass a language model and a shape. For any other module, or its file, pass "
                'inputs=[gl.InputSpec("ids", (1, gl.Range(1, 64)), "int32")].'
            )
        if len({spec.name for spec in specs}) < len(specs):
            raise GptlabError("Two inputs have the same name: give each its own.")
        torch = sys.modules.get("torch")
        if not torch or not isinstance(model, torch.nn.Module):
            path = files.absolute(model)
            stem = path.stem
            data = files.read_bytes(path, LIMIT_MB)
        elif isinstance(model, torch.jit.ScriptModule):
            stem = model.original_name
            data = model.save_to_buffer()
        else:  # a pickle names its classes but omits their code, so it cannot key a cache
            return cls(type(model).__name__, specs, uuid.uuid4().hex, data=_pickled(model))
        return cls(stem, specs, hashlib.sha256(data).hexdigest(), True, data)

    @property
    def title(self) -> str:
        return self.stem

    @property
    def parameters(self) -> int:
        return len(self.data) // 4  # an estimate, which assumes fp32

    def fingerprint(self) -> object:
        return self.stem, self.inputs, self.identity

    def reference(self) -> Any:
        import torch

        if not self.is_script:
            return pickle.loads(self.data).cpu().eval()
        remedy = "Save it with torch.jit.save, or pass the module itself."
        with refusing(Exception, f"{self.stem} is not a whole TorchScript file", remedy):
            return torch.jit.load(io.BytesIO(self.data), map_location="cpu").eval()

    def __repr__(self) -> str:
        return self.stem


def _pickled(model: Any) -> bytes:
    """Classes that a worker could not import travel with their code."""
    homes = {type(part).__module__ for part in model.modules()} & sys.modules.keys()
    strays = [sys.modules[name] for name in homes if not PathFinder.find_spec(name.split(".")[0])]
    refusal = "The module cannot be sent to a worker", "Pass it through torch.jit.trace."
    with refusing(Exception, *refusal), ExitStack() as registered:
        for home in strays:
            cloudpickle.register_pickle_by_value(home)
            registered.callback(cloudpickle.unregister_pickle_by_value, home)
        return bytes(cloudpickle.dumps(model))


class Options(Struct, frozen=True, kw_only=True):
    """`make_request` checks the options, and fills in an unset target, precision or graph."""

    target: str | None = None
    precision: str | None = None
    logits: str = "all"
    kv_cache: bool = False
    prefill: int | None = None  # the tokens that one call reads into the cache
    weights: str | None = None
    format: str = "coreml"
    print_shapes: bool = False
    graph: str | None = None  # gptlab's own forward function, or a trace of transformers' model
    calibration: str | None = None  # a digest of the user's text

    @property
    def ios(self) -> int:
        """The target as a number, or 0 if the format has no target."""
        return int(self.target.removeprefix("iOS")) if self.target else 0


OPTIONS = Options.__struct_fields__
DEFAULTS = Options()


def as_cell(value: object) -> str:
    """An option as a cell of a table, where an empty cell would mean that it is not known."""
    return "unset" if value is None else str(value)


class Request(Struct, frozen=True):
    """It is the key in the cache, and is saved in the package and in each run."""

    model: AnyFamily | Module
    shape: AnyShape | None  # a module has its shapes in its inputs
    options: Options
    calibration_text: str | tuple[int, ...] | None = None

    @property
    def is_language_model(self) -> bool:
        return isinstance(self.model, Model)

    @property
    def language_model(self) -> Model:
        """The model, for code that never sees a user's module."""
        assert isinstance(self.model, Model)
        return self.model

    @property
    def length(self) -> int:
        """The most tokens that a language model's package takes."""
        assert self.shape
        return self.shape.longest

    @property
    def context(self) -> int:
        """The tokens that the KV cache holds, or 0 if there is no cache."""
        return self.length if self.options.kv_cache else 0

    @property
    def has_random_weights(self) -> bool:
        return self.is_language_model and not self.model.checkpoint

    @property
    def is_calibrated(self) -> bool:
        is_trained = self.model.checkpoint is not None
        return is_trained and self.options.weights in CALIBRATED and self.options.graph == "own"

    @property
    def settings(self) -> Settings:
        return self.model.settings | structs.asdict(self.options)

    @property
    def arguments(self) -> dict[str, Any]:
        """The options that differ from the defaults, except `calibration`, which is a digest."""
        usual = structs.replace(DEFAULTS, graph="own", calibration=self.options.calibration)
        chosen = structs.asdict(self.options).items()
        return {name: value for name, value in chosen if value not in (None, getattr(usual, name))}

    def with_options(self, **changes: Any) -> "Request":
        return structs.replace(self, options=structs.replace(self.options, **changes))

    def require_unchanged(self) -> None:
        """Refuse if the checkpoint's folder has changed since this request was made."""
        if isinstance(self.model, Model):
            self.model.require_match(self.model, f"The package for {self.shape}")

    def without_module_data(self) -> "Request":
        """A study keeps what was asked for, and no weights."""
        if isinstance(self.model, Module):
            return structs.replace(self, model=structs.replace(self.model, data=b""))
        return self

    def without_private_parts(self) -> "Request":
        """A package may be shipped, so it keeps no path of the user's and none of their text."""
        if not (checkpoint := self.model.checkpoint):
            return self.without_module_data()
        model = self.language_model.replace(checkpoint=structs.replace(checkpoint, folder=None))
        return structs.replace(self, model=model, calibration_text=None)
