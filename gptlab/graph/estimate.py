"""`Estimate`: a `Need` and its parts, from running the forward function on shapes alone."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import dropwhile, zip_longest
from typing import Any, NamedTuple

import numpy as np

from gptlab.compress import schemes
from gptlab.files import megabytes
from gptlab.graph.builder import FLOATS
from gptlab.graph.forward import Forward, StoredMatrix
from gptlab.graph.kv_cache import CACHE
from gptlab.graph.plan import liveness
from gptlab.graph.program import Constant, Function, Op, Var, count_bytes
from gptlab.models import Decoder, LayerKind, Part, Sizes
from gptlab.spec import Buckets, Layout, Need, Options, Planned, Request, Static

PREDICATES = ("equal", "greater", "less_equal", "logical_or")
# The ops whose result has the shape of `x`.
SAME_SHAPE = """cast clip gelu layer_norm leaky_relu relu relu6 reverse sigmoid sigmoid_hard silu
    slice_update softmax softplus tanh""".split()


@dataclass(frozen=True)
class Tensor(Var):
    shape: Sizes


def _broadcast(x: Tensor, y: Any) -> Sizes:
    other = y.shape if isinstance(y, Tensor) else ()
    sizes = zip_longest(reversed(x.shape), reversed(other), fillvalue=1)
    return tuple(map(max, sizes))[::-1]


def _reshape(x: Tensor, shape: list[int]) -> Sizes:
    free = math.prod(x.shape) // -math.prod(shape)
    return tuple(free if size == -1 else size for size in shape)


def _concat(values: list[Any], axis: int) -> Sizes:
    shapes = [item.shape if isinstance(item, Tensor) else (len(item),) for item in values]
    joined = list(shapes[0])
    joined[axis] = sum(shape[axis] for shape in shapes)
    return tuple(joined)


def _matmul(x: Tensor, y: Tensor, transpose_y: bool = False) -> Sizes:
    *batch, rows, columns = y.shape
    return (*batch, x.shape[-2], rows if transpose_y else columns)


def _slice(x: Tensor, begin: list[int], end: Any) -> Sizes:
    """An `end` that is known only at run time is planned at its largest."""
    if isinstance(end, Tensor):
        return x.shape
    spans = zip(x.shape, begin, end, strict=True)
    return tuple(len(range(size)[start:stop]) for size, start, stop in spans)


# The shape of each op's result, for the ways in which the forward function uses it.
SHAPES: dict[str, Callable[..., Sizes]] = {
    **dict.fromkeys(SAME_SHAPE, lambda x, **settings: x.shape),
    **dict.fromkeys(["add", "sub", "mul", *PREDICATES], _broadcast),
    "concat": _concat,
    "matmul": _matmul,
    "reshape": _reshape,
    "expand_dims": lambda x, axes: (*x.shape, 1),
    "gather": lambda x, indices: getattr(indices, "shape", ()) + x.shape[1:],
    "linear": lambda x, weight, bias: (*x.shape[:-1], weight.shape[0]),
    "read_state": lambda input: input.shape,
    "reduce_sum": lambda x, axes, keep_dims: (*x.shape[:-1], 1),
    "shape": lambda x: (len(x.shape),),
    "slice_by_index": _slice,
    "split": lambda x, num_splits, axis: (*x.shape[:-1], x.shape[-1] // num_splits),
    "tile": lambda x, reps: (x.shape[0] * reps[0], *x.shape[1:]),
    "transpose": lambda x, perm: tuple(x.shape[axis] for axis in perm),
}


class Recorder:
    """A `Builder` that records the ops of one function, for a call with `length` tokens."""

    def __init__(self, length: int) -> None:
        self.length = length
        self.ops: list[Op] = []
        self.read: dict[str, Sizes] = {}  # the shape of each op's `x`, which may be a constant

    def __getattr__(self, op: str) -> Callable[..., Any]:
        if op not in SHAPES and op != "range_1d":
            raise AttributeError(f"The recorder has no rule for the op {op}: add one to SHAPES.")
        return partial(self._record, op)

    def _record(self, op: str, name: str = "", **operands: Any) -> Any:
        inputs: Any = {key: (x.name,) for key, x in operands.items() if isinstance(x, Tensor)}
        if isinstance(x := operands.get("x"), Tensor):
            self.read[x.name] = x.shape
        if op == "concat":
            tensors = [x for x in operands["values"] if isinstance(x, Tensor)]
            inputs = {"values": tuple(x.name for x in tensors)}
            dtype = tensors[0].dtype
        elif op == "cast":
            dtype = FLOATS[operands["dtype"]]
        else:
            dtype = "bool" if op in PREDICATES else operands[next(iter(inputs))].dtype
        shape = (self.length,) if op == "range_1d" else SHAPES[op](**operands)
        results: tuple[Tensor, ...] = (Tensor(f"{name or op}_{len(self.ops)}", dtype, shape),)
        if op == "split":
            results += (Tensor(f"{results[0].name}_rest", dtype, shape),)
        self.ops.append(Op(op, inputs, results))
        return results if op == "split" else results[0]

    def coreml_update_state(self, state: Tensor, value: Tensor) -> Any:
        self.ops.append(Op("write_state", {"data": (value.name,), "input": (state.name,)}, ()))
        return self.read_state(input=state)


class WeightSizes:
    """A `WeightSource` that only counts the bytes of each constant."""

    def __init__(self, decoder: Decoder, options: Options, positions: int) -> None:
        self.decoder = decoder
        self.options = options
        self.positions = positions
        self.float = FLOATS[str(options.precision)]
        self.dtype = np.dtype(self.float).type
        self.stored: dict[str, int] = {}
        self.expanded: dict[str, int] = {}

    def matrix(self, part: Part) -> StoredMatrix:
        """ "mixed" weights count at 4 bits here. `estimate_forward` adds those that get more."""
        tensor = self._count(f"{part}_weight", self.float, self.decoder.shape(part))
        scheme = schemes.scheme_of(self.decoder, part, self.options)
        if scheme.kind:
            self.stored[tensor.name] = scheme.stored_bytes(self.options)
        vectors = {
            name: self._count(f"{part}_{name}", self.float, (length,))
            for name, length in scheme.vectors.items()
        }
        return StoredMatrix(tensor, **vectors)

    def vector(self, part: Part, kind: str) -> np.ndarray:
        shape = self.decoder.shape(part)
        return np.zeros(shape if kind == "weight" else shape[:1], np.float32)

    def table(self, kind: str, windowed: bool = False) -> Tensor:
        width = self.decoder.n_embd if kind == "positions" else self.decoder.head_dim
        return self._count(f"table_{kind}_{windowed}", self.float, (self.positions, width))

    def arange(self, end: int) -> Tensor:
        return self._count(f"arange_{end}", "int32", (end,))

    def constant(self, name: str, values: np.ndarray) -> Tensor:
        return self._count(name, self.float, values.shape)

    def _count(self, name: str, dtype: str, shape: Sizes) -> Tensor:
        if not Constant(dtype, shape).is_setting:
            self.stored[name] = self.expanded[name] = count_bytes(dtype, shape)
        return Tensor(name, dtype, shape)


@dataclass(frozen=True, repr=False)
class Estimate(Planned):
    """The figures are for the function and length that need the most."""

    request: Request
    parts: dict[str, int]  # bytes: embedding (with the head), layers, cache, activations, logits

    def __repr__(self) -> str:
        # At the worst op, a few bytes of inputs may be all that is in memory beside the logits.
        shown = [f"{name} {megabytes(size)}" for name, size in self.parts.items() if size >= 1024]
        total = megabytes(self.need.low)
        if self.need.high > self.need.low:
            total += f", or {megabytes(self.need.high)} if the phone expands or copies the weights"
        return f"Planned from the config: {', '.join(shown)}. In all, {total}."


class Peak(NamedTuple):
    """The bytes that are in memory at the op that needs the most."""

    activations: int
    logits: int


def _peak(request: Request, decoder: Decoder, sizes: WeightSizes, layout: Layout) -> Peak:
    specs = layout.functions[layout.chunk_function]
    inputs = {spec.name: Tensor(spec.name, spec.dtype, spec.at(request.length)) for spec in specs}
    cache = Tensor(CACHE, sizes.float, decoder.cache_shape(request.context))
    recorder = Recorder(length=inputs[specs[0].name].shape[0])
    forward = Forward(recorder, request, decoder, sizes)
    logits = forward(**inputs, kv_cache=cache if request.context else None)
    recorded = Function(tuple(recorder.ops), dict(inputs), (logits.name,))
    shapes: Any = recorder.read | {name: var.shape for name, var in recorded.variables.items()}
    _, alive = liveness(recorded, shapes)
    from_the_head = dropwhile(lambda op: not op.name.startswith("head"), recorded.ops)
    logit_names = {op.name for op in from_the_head if op.outputs[0].shape == logits.shape}
    logit_bytes = sum(tensor.bytes for tensor in alive if tensor.name in logit_names)
    return Peak(sum(tensor.bytes for tensor in alive) - logit_bytes, logit_bytes)


def estimate_forward(request: Request, layout: Layout, peak: Callable = _peak) -> Estimate:
    """Run the forward function on shapes alone, for a few layers, and scale the result."""
    whole, options = request.language_model.decoder, request.options
    decoder, repeats = _few_layers(whole)
    keeps_all_positions = options.graph != "own" and not isinstance(request.shape, Static)
    has_table = keeps_all_positions and not whole.rotary_dim
    sizes = WeightSizes(decoder, options, whole.n_positions if has_table else request.length)
    activations, logits = peak(request, decoder, sizes, layout)
    if isinstance(request.shape, Buckets):  # each bucket has its own range of positions
        for tokens in request.shape.lengths:
            sizes.arange(tokens)

    def totals(bytes_by_name: dict[str, int]) -> tuple[int, int]:
        """The bytes outside the layers, and in all the layers of the whole model."""
        outer = sum(n for name, n in bytes_by_name.items() if not name.startswith("layer_"))
        layers = sum(
            n * times
            for layer, times in enumerate(repeats)
            for name, n in bytes_by_name.items()
            if name.startswith(f"layer_{layer}_")
        )
        return outer, layers

    parts = dict(zip(("embedding", "layers"), totals(sizes.stored), strict=True))
    if options.weights == "mixed":
        for part, count in schemes.planned_upgrades(whole, options).items():
            added = count * schemes.upgrade_bytes(whole, part, options)
            parts["embedding" if part.layer is None else "layers"] += added
    cache = count_bytes(sizes.float, whole.cache_shape(request.context))
    parts |= {"cache": cache, "activations": activations, "logits": logits}
    stored = parts["embedding"] + parts["layers"]
    need = Need(stored, sum(totals(sizes.expanded)), cache + activations + logits, cache=cache)
    return Estimate(need, request, parts)


def _few_layers(decoder: Decoder) -> tuple[Decoder, list[int]]:
    """The first layer and one of each kind that follows, with how many layers each stands for.

    Layers of one kind have the same weight sizes and the same peak, so one of each is enough.
    """
    special = (decoder.conv_layers | decoder.windowed_layers | decoder.unrotated_layers) - {0}
    later = Counter(map(decoder.kind, sorted(special)))
    later += Counter({LayerKind(): decoder.n_layer - 1 - len(special)})  # which drops a count of 0
    kinds = dict(enumerate([decoder.kind(0), *later]))
    few = replace(
        decoder,
        n_layer=len(kinds),
        conv_layers=frozenset(layer for layer in kinds if kinds[layer].is_conv),
        windowed_layers=frozenset(layer for layer in kinds if kinds[layer].is_windowed),
        unrotated_layers=frozenset(layer for layer in kinds if kinds[layer].is_unrotated),
    )
    return few, [1, *later.values()]
