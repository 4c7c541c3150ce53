"""Write an `.aimodel` from the forward function. `Format.write` calls `write` in a worker."""

import inspect
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from gptlab.compress.rounding import Rounded
from gptlab.compress.schemes import Scheme
from gptlab.formats.coreai.library import authoring, make_state, runtime
from gptlab.formats.coreai.ops import Builder
from gptlab.formats.weights import ModelWeights
from gptlab.graph import CACHE, Forward
from gptlab.graph.builder import Var
from gptlab.models import Part
from gptlab.spec import LOGITS, InputSpec, Layout, Request, stamps

ANY_SIZE = -1  # Core AI takes no bounds for a flexible size


class GraphWeights(ModelWeights):
    def scheme(self, part: Part) -> Scheme:
        """Keep the column means of an uncompressed head apart.

        Core AI's interpreter sums products in fp16, which would otherwise blur GPT-2's logits.
        """
        scheme = super().scheme(part)
        is_plain_head = part == self.decoder.head and not scheme.kind
        return replace(scheme, is_centred=True) if is_plain_head else scheme

    def declare(self, name: str, values: np.ndarray) -> Var:
        return authoring.cast(values, values.dtype.type)  # `constant` is not a public name

    def decode(self, name: str, kind: str, rounded: Rounded) -> Var:
        scales = rounded.table.numpy().astype(self.dtype)
        offsets = np.zeros(scales.shape, np.int8), np.zeros_like(scales)
        return authoring.blockwise_shift_scale(rounded.codes.numpy(), scales, *offsets)


def write(request: Request, layout: Layout, path: Path) -> None:
    metadata = runtime.AIModelAssetMetadata()
    metadata.set_custom(stamps.KEY, stamps.write_header(request, layout))
    weights = GraphWeights(request)
    with authoring.Module.create() as module:
        for name, inputs in layout.functions.items():
            weights.declared.clear()  # a function cannot see another's constants
            _add_function(name, inputs, request, weights)
        weights.encoded.clear()  # the module has its own copy
    authoring.AIProgram(module).save_asset(path, metadata)


def _add_function(
    name: str, specs: tuple[InputSpec, ...], request: Request, weights: GraphWeights
) -> None:
    decoder = weights.decoder
    length = ANY_SIZE if specs[0].flexible else specs[0].at(1)[0]
    rows = 1 if request.options.logits == "last" else length
    logits_type = np.float32 if decoder.offset_logits else weights.dtype
    inputs = {spec.name: _typed(spec.name, (1,), np.int32) for spec in specs}
    inputs[specs[0].name] = _typed(specs[0].name, (length,), np.int32)
    outputs = [_typed(LOGITS, (rows, decoder.vocab_size), logits_type)]
    if request.context:
        inputs[CACHE] = _typed(CACHE, decoder.cache_shape(request.context), weights.dtype)
        outputs.append(inputs[CACHE])

    def body(*values: Var) -> list[Var]:
        forward = Forward(Builder(), request, decoder, weights)
        logits = forward(**dict(zip(inputs, values, strict=True)))
        return [logits, forward.cache.values] if forward.cache else [logits]

    # Core AI reads a function's inputs and outputs from its signature.
    parameters = [inspect.Parameter(key, inspect.Parameter.POSITIONAL_ONLY) for key in inputs]
    vars(body)["__signature__"] = inspect.Signature(parameters)
    body.__annotations__ = inputs | {"return": tuple[*outputs]}  # type: ignore[valid-type]
    graph = authoring.graph(body, provided_name=name)
    if request.context:
        make_state(graph, CACHE)


def _typed(name: str, shape: tuple[int, ...], dtype: type) -> Any:
    return Annotated[authoring.Value, authoring.TensorType(shape, dtype, name)]
