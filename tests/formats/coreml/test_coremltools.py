"""Apple's own code as the judge: its loader reads each kind of package, and its ops give values."""

import coremltools as ct
import numpy as np
import pytest
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend.milproto.load import load
from coremltools.converters.mil.mil import Function, types
from support import FAMILIES, TINY, TINY_LLAMA, checkpoint, edited, ids_for, portable

import gptlab as gl
from gptlab.formats.base import Runtime
from gptlab.predict.session import Session

WIDE = TINY.replace(n_embd=64, initializer_range=0.1)  # enough to compress
CACHED = {"kv_cache": True, "prefill": 4}
WINDOWED = {"sliding_window": 3, "layer_types": ["sliding_attention", "full_attention"]}


def silu(x):
    return (x / (1 + np.exp(-x.astype(np.float32)))).astype(x.dtype)


def reduce_sum(x, axes, keep_dims):
    return x.sum(tuple(axes), np.float32, keepdims=bool(keep_dims)).astype(x.dtype)


SUPPLIED = {"silu": silu, "reduce_sum": reduce_sum}  # coremltools infers no value for these


def program_of(path):
    """The loader reads the weights with Apple's native reader, and infers every type again."""
    spec = ct.utils.load_spec(str(path))
    return load(spec, spec.specificationVersion, str(path / "Data/com.apple.CoreML/weights"))


class ValueInference(Runtime):
    """Builds each op again on constants, so that coremltools works out its value."""

    def __init__(self, path):
        self.program, self.states = program_of(path), {}

    def reset(self):
        self.states = {}

    def predict(self, function, inputs):
        function = self.program.functions[function]
        values = {function.inputs[name]: array for name, array in inputs.items()}
        with Function({}, opset_version=function.opset_version):
            for op in function.operations:
                values.update(zip(op.outputs, self.results(op, values), strict=True))
        return {var.name: values[var] for var in function.outputs}

    def results(self, op, values):
        if op.op_type == "const":
            return [op.outputs[0].val]
        if op.op_type == "read_state":
            zeros = np.zeros(op.outputs[0].shape, np.float16)
            return [self.states.get(op.input.name, zeros).copy()]
        if op.op_type == "coreml_update_state":
            self.states[op.state.name] = values[op.value]
            return [values[op.value].copy()]
        arguments = {
            name: [values[each] for each in var] if isinstance(var, list | tuple) else values[var]
            for name, var in op.inputs.items()
            if var is not None
        }
        if op.op_type in SUPPLIED:
            return [SUPPLIED[op.op_type](**arguments)]
        made = getattr(mb, op.op_type)(**arguments)
        if op.op_type.startswith("constexpr_"):
            found = [made.op.materialized_val_inference()]
        else:
            found = [var.val for var in (made if isinstance(made, list | tuple) else [made])]
        assert all(value is not None for value in found), f"{op.op_type} has no value inference"
        dtypes = [types.nptype_from_builtin(var.dtype) for var in op.outputs]
        return [np.asarray(value, dtype)[()] for value, dtype in zip(found, dtypes, strict=True)]


def largest_difference(package, model):
    """Over every row of two prompts, which between them call each function."""
    theirs, ours = Session(ValueInference(package.path), package.layout), portable(package)
    differences = []
    for ids in (ids_for(model, 3), ids_for(model, 9, seed=2)):
        found = ours.logits(ids)
        assert found.std() > 0.3
        differences.append(np.abs(found - theirs.logits(ids, len(ids) - len(found))).max())
    return np.max(differences)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("options", [{}, CACHED], ids=["static", "cached"])
def test_each_family(family, options, tmp_path):
    model = checkpoint(tmp_path, family, **(WINDOWED if family == "gemma3_text" else {}))
    assert largest_difference(gl.convert(model, gl.Static(16), **options), model) < 0.03


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (gl.Static(16), {"target": "iOS17", "logits": "last"}),
        (gl.Range(1, 16), {}),
        (gl.Range(1, 16), {"target": "iOS18", "precision": "fp32"}),
        (gl.Enumerated([4, 16]), {"logits": "last"}),
        (gl.Buckets([4, 16]), {}),
        (gl.Static(16), {"kv_cache": True}),
        (gl.Static(16), CACHED | {"logits": "last"}),
    ],
    ids=str,
)
def test_each_shape(shape, options):
    tolerance = 1e-4 if options.get("precision") == "fp32" else 0.03
    assert largest_difference(gl.convert(TINY, shape, **options), TINY) < tolerance


@pytest.mark.parametrize(
    ("model", "weights", "target"),
    [
        (WIDE, "int8", "iOS16"),
        (WIDE, "palette4", "iOS16"),
        *((TINY_LLAMA, weights, "iOS18") for weights in ("int8", "mixed", "int4", "palette4")),
    ],
    ids=str,
)
def test_each_compression(model, weights, target):
    package = gl.convert(model, gl.Static(16), weights=weights, target=target)
    assert package.program.functions["main"].compressed
    assert largest_difference(package, model) < 0.03


def test_the_loader_refuses_a_wrong_graph(tmp_path):
    def drop_a_weight(message):
        main = message.mlProgram.functions["main"]
        operations = main.block_specializations[main.opset].operations
        del next(op for op in operations if op.type == "linear").inputs["weight"]

    with pytest.raises(ValueError, match="weight"):
        program_of(edited(gl.convert(TINY, gl.Static(8)), tmp_path, drop_a_weight))
