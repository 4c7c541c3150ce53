"""A model's weights as the forward function asks for them. This runs in a worker."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import pad

from gptlab.compress import rounding, schemes
from gptlab.compress.drift import Match, Original
from gptlab.errors import GptlabError
from gptlab.graph import StoredMatrix
from gptlab.graph.builder import Var
from gptlab.models import MISMATCH, Model, Part, oracle
from gptlab.spec import Options, Request

Encoded = tuple[str | None, rounding.Rounded]  # with no kind of compression, the codes are floats


class ModelWeights:
    """A `WeightSource`. Each weight is read and compressed once, however many functions use it."""

    # Each format defines these. `declare(name, values)` adds a constant to the function, and
    # `decode(name, kind, rounded)` adds a compressed matrix.
    declare: Callable[..., Var]
    decode: Callable[..., Var]

    def __init__(self, request: Request, calibrated: Path | None = None) -> None:
        self.model = request.language_model
        self.options = request.options
        self.decoder = self.model.decoder
        self.length = request.length
        self.dtype = np.float16 if self.options.precision == "fp16" else np.float32
        self.read = oracle.stored_tensors(self.model)
        saved = torch.load(calibrated, weights_only=True, mmap=True) if calibrated else {}
        self.calibrated = {Part(*part): rounding.Rounded(**each) for part, each in saved.items()}
        self.upgraded: set[Part] = set()
        if self.options.weights == "mixed":
            losses = {part: rounded.loss for part, rounded in self.calibrated.items()}
            self.upgraded = schemes.choose_upgrades(self.decoder, self.options, losses)
        self.encoded: dict[Part, Encoded] = {}
        self.declared: dict[str, Var] = {}  # in the function that is being built

    def constant(self, name: str, values: np.ndarray) -> Var:
        if name not in self.declared:
            if values.dtype.kind == "f":
                values = values.astype(self.dtype, copy=False)
            self.declared[name] = self.declare(name, values)
        return self.declared[name]

    def arange(self, end: int) -> Var:
        return self.constant(f"arange_{end}", np.arange(end, dtype=np.int32))

    def vector(self, part: Part, kind: str) -> np.ndarray:
        return self._tensor(part, kind).float().numpy()

    def table(self, kind: str, windowed: bool = False) -> Var:
        if kind == "positions":
            rows = self._tensor(Part("positions"), "weight")[: self.length]
            return self.constant("positions_weight", rows.float().numpy())
        cos, sin = oracle.rope_tables(self.model, self.length, windowed)
        first, second = sin.chunk(2, -1)
        unrotated = (0, self.decoder.head_dim - self.decoder.rotary_dim)
        cos = pad(cos, unrotated, value=1)
        sin = pad(torch.cat([-first, second], -1), unrotated, value=0)
        tables = {"cos": cos, "sin": sin, "cos_change": cos - cos[0]}
        return self.constant(f"local_{kind}" if windowed else f"rope_{kind}", tables[kind].numpy())

    def matrix(self, part: Part) -> StoredMatrix:
        name = f"{part}_weight"
        if part not in self.encoded:
            self.encoded[part] = self._encode(part)
        kind, rounded = self.encoded[part]
        if not kind:
            self.constant(name, rounded.codes.numpy())
        elif name not in self.declared:
            self.declared[name] = self.decode(name, kind, rounded)
        vectors = rounded.vectors
        around = {key: self.constant(f"{part}_{key}", v.numpy()) for key, v in vectors.items()}
        return StoredMatrix(self.declared[name], **around)

    def _tensor(self, part: Part, kind: str) -> torch.Tensor:
        tensor: torch.Tensor = self.model.tensor(self.read, part, kind)
        shape = self.decoder.shape(part)
        wanted = shape if kind == "weight" else shape[:1]
        if tensor.shape != wanted:
            raise GptlabError(
                f"The {kind} of {part} in {self.model} is {list(tensor.shape)}, "
                f"but its config calls for {list(wanted)}: {MISMATCH}."
            )
        return tensor

    def scheme(self, part: Part) -> schemes.Scheme:
        return schemes.scheme_of(self.decoder, part, self.options, part in self.upgraded)

    def _encode(self, part: Part) -> Encoded:
        scheme = self.scheme(part)
        if scheme.kind:
            rounded = self.calibrated.pop(part, None)
            if not rounded or scheme.kind == "int8":  # calibration is only for 4 bits
                rounded = rounding.round_matrix(self._tensor(part, "weight"), scheme)
            return scheme.kind, rounded
        tensor = self._tensor(part, "weight")
        vectors = {}
        if scheme.is_centred:
            vectors["column_means"] = tensor.mean(0, dtype=torch.float32).half().float()
            tensor = tensor - vectors["column_means"]
        weight = torch.from_numpy(np.empty(tensor.shape, self.dtype)).copy_(tensor)
        return None, rounding.Rounded(weight, torch.ones(()), vectors)


def originals(model: Model) -> dict[Part, Original]:
    """Where each matrix lies in transformers' model."""
    read = oracle.live_tensors(model)
    parts = model.decoder.matrices
    return {part: Original(model.whole_tensor(read, part), model.rows(part)) for part in parts}


def match(model: Model, options: Options) -> Match:
    return rounded_again(model, lambda part, _: schemes.scheme_of(model.decoder, part, options))


def rounded_again(model: Model, scheme_for: Callable[[Part, Original], schemes.Scheme]) -> Match:
    """Round the model's matrices again, for a format whose weights cannot be read back.

    A package that holds other weights then fails on its logits.
    """
    found = Match(fewest_bits=8)
    for part, original in originals(model).items():
        if (scheme := scheme_for(part, original)).kind:
            rounded = rounding.round_matrix(original.values, scheme)
            found.add(str(part), rounded.packed(), original)
    return found
