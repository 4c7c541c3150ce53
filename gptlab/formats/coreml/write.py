"""Write an `.mlpackage` with coremltools. `Format.write` calls `write` in a worker."""

import json
import tempfile
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np
import torch
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.backend.mil import load as backend
from coremltools.converters.mil.converter import _reset_conversion_state
from coremltools.converters.mil.mil import Function, Program, types
from coremltools.optimize import coreml as optimize
from coremltools.optimize._utils import pack_elements_into_bits

from gptlab.compress import rounding, schemes
from gptlab.errors import refusing
from gptlab.formats import modules
from gptlab.formats.weights import ModelWeights
from gptlab.graph import CACHE, Forward
from gptlab.graph.builder import FLOATS, Var
from gptlab.spec import LOGITS, InputSpec, Layout, Range, Request, stamps

Operands = dict[str, Any]
WEIGHTS_FOLDER = "Data/com.apple.CoreML/weights"
FAILURES = (RuntimeError, ValueError, TypeError, AssertionError)
# For each kind of op, the name of the operand that holds its weight.
LAYERS = {"linear": "weight", "matmul": "y", "gather": "x", "conv": "weight"}


class ProgramWeights(ModelWeights):
    def declare(self, name: str, values: np.ndarray) -> Var:
        constant = mb.const(val=values, name=name)
        constant.op.weight_id = name  # so that functions share its bytes
        return constant

    def decode(self, name: str, kind: str, rounded: rounding.Rounded) -> Var:
        op, operands = self._decoding_op(kind, rounded)
        if self.options.target == "iOS18":  # before iOS 18, operands are attributes of the op
            operands = {k: self.constant(f"{name}_{k}", v) for k, v in operands.items()}
        return getattr(mb, op)(**operands, name=name)

    def _decoding_op(self, kind: str, rounded: rounding.Rounded) -> tuple[str, Operands]:
        codes = rounded.codes.contiguous().numpy()
        table = rounded.table.numpy().astype(self.dtype)
        is_recent = self.options.target == "iOS18"
        if kind == "palette4" and is_recent:
            indices = codes.view(types.np_uint4_dtype)
            return "constexpr_lut_to_dense", {"indices": indices, "lut": table.reshape(1, 1, -1, 1)}
        if kind == "palette4":
            packed = pack_elements_into_bits(codes.view(np.uint8).ravel(), 4)
            shape = np.array(codes.shape, np.uint32)
            return "constexpr_lut_to_dense", {"indices": packed, "lut": table, "shape": shape}
        if is_recent:
            data = codes.view(types.np_int4_dtype) if kind == "int4" else codes
            return "constexpr_blockwise_shift_scale", {"data": data, "scale": table}
        zeros = np.zeros(len(table), np.int8)
        operands = {"quantized_data": codes, "zero_point": zeros, "scale": table[:, 0], "axis": 0}
        return "constexpr_affine_dequantize", operands


def write(request: Request, layout: Layout, path: Path, calibrated: Path | None = None) -> None:
    if request.options.graph == "own":
        _write_program(request, layout, path, calibrated)
    else:
        _save(_from_trace(request, layout), request, layout, path)


def build_program(request: Request, layout: Layout, calibrated: Path | None = None) -> Program:
    """The forward pass once for each function, over one set of weights."""
    target = ct.target[request.options.target]
    weights = ProgramWeights(request, calibrated)
    program = Program()
    for name, specs in layout.functions.items():
        declared = tuple(map(_tensor_type, specs))
        inputs = {t.name: mb.TensorSpec(t.shape.symbolic_shape, types.int32) for t in declared}
        if request.context:
            cache_shape = weights.decoder.cache_shape(request.context)
            inputs[CACHE] = mb.StateTensorSpec(cache_shape, types.fp16)
        with Function(inputs, opset_version=target) as function:
            weights.declared.clear()  # a function cannot see another's constants
            logits = Forward(mb, request, weights.decoder, weights)(**function.inputs)
            logits.set_name(LOGITS)
            function.set_outputs([logits])
        function.set_input_types(declared)
        program.add_function(name, function)
    program.export_as_multifunction = len(program.functions) > 1
    return program


def _write_program(request: Request, layout: Layout, path: Path, calibrated: Path | None) -> None:
    """The last step of `ct.convert` alone: the graph is already as it should be shipped."""
    written = tempfile.mkdtemp()
    empty = tempfile.mkdtemp()  # coremltools would copy the weights, so they are moved in last
    try:
        spec = backend.load(
            build_program(request, layout, calibrated),
            written,
            specification_version=ct.target[request.options.target],
            convert_to="mlprogram",
        )
    finally:
        _reset_conversion_state()  # the counters behind the names of ops and of flexible lengths
    model = ct.models.MLModel(spec, weights_dir=empty, skip_model_load=True)
    _save(model, request, layout, path)
    for file in Path(written).iterdir():
        file.rename(path / WEIGHTS_FOLDER / file.name)


def _from_trace(request: Request, layout: Layout) -> Any:
    options = request.options
    outputs = modules.output_names(request)
    remedy = 'Write that part with other ops, or try format="executorch".'
    parts = modules.module(request).modules()
    if any(type(part).__module__.startswith("transformers.") for part in parts):
        remedy += " For a language model, gl.from_pretrained needs no trace."
    with refusing(FAILURES, f"coremltools cannot convert {request.model}", remedy):
        model = ct.convert(
            modules.traced(request),
            convert_to="mlprogram",
            inputs=[_tensor_type(spec) for spec in layout.inputs],
            outputs=[ct.TensorType(name=name) for name in outputs],
            minimum_deployment_target=ct.target[options.target],
            compute_precision=ct.precision(FLOATS[str(options.precision)]),
            skip_model_load=True,
        )
    return _compress_module(model, options.weights) if options.weights else model


def _save(model: Any, request: Request, layout: Layout, path: Path) -> None:
    model.user_defined_metadata[stamps.KEY] = json.dumps(stamps.write(request, layout))
    model.save(str(path))


def _tensor_type(spec: InputSpec) -> ct.TensorType:
    if spec.enumerated:
        shape = ct.EnumeratedShapes(list(map(list, spec.enumerated)), list(spec.default))
    else:
        shape = [
            ct.RangeDim(size.lower, size.upper, size.default) if isinstance(size, Range) else size
            for size in spec.shape or ()
        ]
    return ct.TensorType(spec.name, shape, np.dtype(spec.dtype.replace("int64", "int32")).type)


def _compress_module(model: Any, kind: str) -> Any:
    """Weights are picked by name, or coremltools would compress the causal mask too."""
    configs = {}
    for name, weight in optimize.get_weights_metadata(model, schemes.SMALLEST).items():
        uses = {
            op.op_type
            for op in weight.child_ops
            if op.params_name_mapping.get(LAYERS.get(op.op_type)) == name
        }
        if uses and weight.val.dtype.kind == "f":
            configs[name] = _compression_config(kind, weight.val.shape, uses)
    method = optimize.palettize_weights if kind == "palette4" else optimize.linear_quantize_weights
    return method(model, optimize.OptimizationConfig(op_name_configs=configs))


def _compression_config(kind: str, shape: tuple[int, ...], uses: set[str]) -> Any:
    if kind == "palette4":
        return optimize.OpPalettizerConfig(mode="custom", lut_function=_palette)
    dtype = kind.removesuffix("-block")
    if kind == "int8" or len(shape) != 2:
        return optimize.OpLinearQuantizerConfig(dtype=dtype)  # one scale a channel
    # From here, "int8-block" takes the same size of block as "int4".
    if kind == "int4" and uses >= {"gather", "linear"}:
        # A tied head gets a scale for each column, since a few of its inputs are huge.
        block = shape[0], 1
    elif "matmul" in uses:  # whose weight is [inputs, outputs]
        block = schemes.Scheme("int4", shape[::-1]).block, 1
    else:
        block = 1, schemes.Scheme("int4", shape).block
    return optimize.OpLinearQuantizerConfig(dtype=dtype, granularity="per_block", block_size=block)


def _palette(weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values = torch.from_numpy(weight.astype(np.float32)).flatten()
    levels = rounding.palette(values, torch.ones(()))
    indices = torch.bucketize(values, (levels[:-1] + levels[1:]) / 2)
    return levels.numpy().astype(weight.dtype), indices.numpy().astype(np.uint8)
