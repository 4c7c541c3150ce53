"""From an `.mlpackage` to a `Program`, refusing whatever does not add up."""

import importlib
import importlib.util
import json
import math
import os
import sys
import types
import zipfile
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

from gptlab import files
from gptlab.errors import GptlabError, refusing
from gptlab.graph import BITS, Blob, Constant, Function, Op, Program, Var, read_by
from gptlab.spec import LOGITS, Dimension, Enumerated, InputSpec, Layout, Range, stamps

OPSETS = {"CoreML5": 15, "CoreML6": 16, "CoreML7": 17, "CoreML8": 18, "CoreML9": 26}
MAX_ELEMENTS = 2**36  # of one tensor


def read(path: Path) -> tuple[Program, stamps.Stamp | None]:
    file, model = open_model(path)
    description = model.description
    package = path if path.is_dir() else path.parent
    default = description.defaultFunctionName or "main"
    described = {item.name: item for item in description.functions} or {"main": description}
    with refusing((GptlabError, ValueError, IndexError), f"{path} is damaged or unsupported"):
        functions = {}
        for name in dict.fromkeys([default, *described]):
            defined = [described, *(stage.mlProgram.functions for stage in stages(model))]
            if any(name not in names for names in defined):
                raise GptlabError(f"its function {name!r} is missing")
            reader = _FunctionReader(package, file.parent)
            functions[name] = reader.function(stages(model), name, described[name])
    logits = functions[default].variables.get(LOGITS)
    vocab_size = logits.shape[-1] if logits and logits.shape else None
    inputs = {name: function.inputs for name, function in functions.items()}
    layout = Layout.inferred(inputs, functions[default].outputs, vocab_size)
    stamp = stamps.read(description.metadata.userDefined.get(stamps.KEY, ""), layout)
    return Program(functions, layout), stamp


@dataclass(frozen=True)
class _Scope:
    """Nested blocks and a pipeline's stages reuse names, so theirs get a prefix."""

    prefix: str
    names: dict[str, str]

    def declare(self, var: Var) -> Var:
        self.names[var.name] = self.prefix + var.name
        return replace(var, name=self.names[var.name]) if self.prefix else var

    def __getitem__(self, name: str) -> str:
        return self.names.get(name, name)


class _FunctionReader:
    """Lays a function out as one list of ops, with its nested blocks and its stages in line."""

    def __init__(self, package: Path, model_folder: Path) -> None:
        self.package = package
        self.model_folder = model_folder
        self.arguments: dict[str, Var] = {}
        self.states: list[Var] = []
        self.constants: dict[str, Constant] = {}
        self.ops: list[Op] = []

    def function(self, stages: list[Any], name: str, description: Any) -> Function:
        made: dict[str, str] = {}  # each feature so far, and the tensor that holds it
        for index, stage in enumerate(stages):
            message = stage.mlProgram.functions[name]
            is_last = index == len(stages) - 1
            outputs = self.stage(message, "" if is_last else f"stage_{index}/", made)
        if {feature.name for feature in description.input} != set(self.arguments):
            raise GptlabError("its description and its program name different inputs")
        earlier = [made[f.name] for f in description.output if f.name in made]
        outputs = list(dict.fromkeys([*outputs, *earlier]))
        self.check(outputs)
        inputs = [(feature, self.arguments[feature.name]) for feature in description.input]
        return Function(
            opset=OPSETS[message.opset],
            inputs=tuple(input_spec(*pair) for pair in inputs),
            arguments=self.arguments,
            default_shapes={pair[0].name: default_shape(*pair) for pair in inputs},
            states=tuple(self.states),
            constants=self.constants,
            compressed=tuple(op for op in self.ops if op.type.startswith("constexpr_")),
            ops=tuple(op for op in self.ops if not op.type.startswith("constexpr_")),
            outputs=tuple(outputs),
        )

    def stage(self, message: Any, prefix: str, made: dict[str, str]) -> list[str]:
        """Add a stage's ops, and return the names of its outputs."""
        if message.opset not in OPSETS or message.opset not in message.block_specializations:
            raise GptlabError(f"its opset {message.opset!r} is unknown")
        scope = _Scope(prefix, {})
        for item in message.inputs:
            var = _var(item.name, item.type)
            if item.type.HasField("stateType"):
                self.states.append(var)
            elif item.name in made:
                self.ops.append(Op("identity", {"x": (made[item.name],)}, (scope.declare(var),)))
            else:
                self.arguments[var.name] = var
        block = message.block_specializations[message.opset]
        self.block(block, scope)
        made.update((name, scope[name]) for name in block.outputs)
        return list(dict.fromkeys(scope[name] for name in block.outputs))

    def block(self, message: Any, scope: _Scope) -> None:
        for item in message.operations:
            if item.type == "classify":  # which only pairs labels with its probabilities
                probabilities = scope[item.inputs["probabilities"].arguments[0].name]
                scope.names.update((output.name, probabilities) for output in item.outputs)
            else:
                self.op(item, scope)

    def op(self, message: Any, scope: _Scope) -> None:
        """Every value that the op holds inline moves to `constants`, under a new name."""

        def hoist(value: Any, name: str = "") -> str:
            name = name or f"#{len(self.constants)}"
            self.constants[name] = self.constant(name, value)
            return name

        inputs = {
            parameter: tuple(
                scope[bound.name] if bound.name else hoist(bound.value)
                for bound in argument.arguments
            )
            for parameter, argument in sorted(message.inputs.items())
        }
        if message.blocks:
            inputs["blocks"] = self.nested(message, inputs.get("loop_vars", ()), scope)
        outputs = tuple(scope.declare(_var(item.name, item.type)) for item in message.outputs)
        if message.type == "const":
            if len(outputs) != 1:
                raise GptlabError("a constant does not have exactly one output")
            hoist(message.attributes["val"], outputs[0].name)
            return
        if message.type.startswith("constexpr_"):  # before iOS18 their operands are attributes
            inputs |= {k: (hoist(v),) for k, v in sorted(message.attributes.items()) if k != "name"}
        self.ops.append(Op(message.type, inputs, outputs))

    def nested(self, message: Any, loop_vars: tuple[str, ...], outer: _Scope) -> tuple[str, ...]:
        """Add a branch's or a loop's ops, and return what must stay alive until it has ended."""
        first = len(self.ops)
        results = list[str]()
        for block in message.blocks:
            scope = _Scope(f"{message.type}_{len(self.ops)}_{len(results)}/", dict(outer.names))
            for item, start in zip(block.inputs, loop_vars, strict=False):
                var = scope.declare(_var(item.name, item.type))
                self.ops.append(Op("identity", {"x": (start,)}, (var,)))
            self.block(block, scope)
            results += [scope[name] for name in block.outputs]
        inside = {name for op in self.ops[first:] for name in op.writes}
        captured = [name for name in read_by(self.ops[first:]) if name not in inside]
        return tuple(dict.fromkeys(results + captured))

    def check(self, outputs: list[str]) -> None:
        if any(state.fixed is None for state in self.states):
            raise GptlabError("a state has no fixed shape")
        known = {*self.arguments, *(state.name for state in self.states), *self.constants}
        for op in self.ops:
            if unknown := [name for name in op.reads if name not in known]:
                raise GptlabError(f"{op.name} reads {unknown[0]!r}, which nothing defines")
            if not known.isdisjoint(op.writes):
                raise GptlabError(f"{op.name} is defined twice")
            known.update(op.writes)
        if not outputs or not known.issuperset(outputs):
            raise GptlabError("an output is never computed")

    def constant(self, name: str, message: Any) -> Constant:
        var = _var(name, message.type)
        if var.fixed is None:
            raise GptlabError(f"the constant {name} has no fixed shape")
        constant = Constant(var.dtype, var.fixed)
        if message.HasField("blobFileValue"):
            blob = message.blobFileValue
            file = self.model_folder / blob.fileName.removeprefix("@model_path/")
            return replace(constant, blob=Blob(inside(self.package, file), blob.offset))
        if message.immediateValue.HasField("list"):  # a classifier's labels
            return constant
        tensor = message.immediateValue.tensor
        kind = tensor.WhichOneof("value")
        values = getattr(tensor, kind).values if kind else []
        if len(values) != (constant.nbytes if kind == "bytes" else math.prod(var.fixed)):
            raise GptlabError(f"the constant {name} does not fill its shape {list(var.fixed)}")
        return replace(constant, inline=values if kind == "bytes" else list(values))


def _var(name: str, message: Any) -> Var:
    if message.HasField("stateType"):
        message = message.stateType.wrappedType
    if not message.HasField("tensorType"):  # lists and dictionaries hold no tensor memory here
        return Var(name, "string", ())
    tensor = message.tensorType
    dtype = schema("MIL").DataType.Name(tensor.dataType).lower()
    if dtype not in BITS:
        raise GptlabError(f"{name} has the type {dtype}")
    shape = tuple(d.constant.size if d.HasField("constant") else None for d in tensor.dimensions)
    if len(shape) > 16 or math.prod(size or 1 for size in shape) > MAX_ELEMENTS:
        raise GptlabError(f"{name} declares an absurd size, {list(shape)}")
    return Var(name, dtype, None if tensor.rank < 0 else shape)


def default_shape(feature: Any, argument: Var) -> tuple[int, ...]:
    if feature.type.HasField("imageType"):
        image = feature.type.imageType
        channels = (size or 1 for size in (argument.shape or ())[:-2])
        return (*channels, image.height, image.width)
    return tuple(feature.type.multiArrayType.shape)


def input_spec(feature: Any, argument: Var) -> InputSpec:
    """An image is fed as the tensor that it becomes."""
    default = default_shape(feature, argument)
    if feature.type.HasField("imageType"):
        image, dtype = feature.type.imageType, argument.dtype
        listed = [(*default[:-2], size.height, size.width) for size in image.enumeratedSizes.sizes]
        ranges: list[Dimension] = []
        if image.HasField("imageSizeRange"):
            sides = (image.imageSizeRange.heightRange, image.imageSizeRange.widthRange)
            ranges = [*default[:-2], *map(_range, sides, default[-2:])]
    elif feature.type.HasField("multiArrayType"):
        array = feature.type.multiArrayType
        dtype = array.ArrayDataType.Name(array.dataType).lower().replace("double", "float64")
        listed = [tuple(item.shape) for item in array.enumeratedShapes.shapes]
        bounds = array.shapeRange.sizeRanges
        ranges = list(map(_range, bounds, default + (0,) * len(bounds)))
    else:
        return InputSpec(feature.name, argument.shape, argument.dtype)
    listed = [shape for shape in listed if 0 not in shape]
    shape: Any = ranges or default
    if len(set(map(len, listed))) > 1:
        shape = None
    elif listed:
        first = default if default in listed else listed[0]
        axes = zip(zip(*listed, strict=True), first, strict=True)
        shape = [Enumerated(sizes, n) if len(set(sizes)) > 1 else n for sizes, n in axes]
    return InputSpec(feature.name, shape, dtype, _listed=tuple(listed))


def _range(bounds: Any, default: int) -> Dimension:
    lower = max(1, bounds.lowerBound)
    upper = bounds.upperBound
    if upper < 0:
        return None
    return lower if lower == upper else Range(lower, upper, min(max(default, lower), upper))


@cache
def schema(name: str) -> Any:
    """One of coremltools' generated protobuf modules, without the seconds that its import costs."""
    found = importlib.util.find_spec("coremltools")
    assert found and found.origin
    package = types.ModuleType("_coreml_schema")
    package.__path__ = [os.path.join(os.path.dirname(found.origin), "proto")]
    sys.modules.setdefault(package.__name__, package)
    return importlib.import_module(f"{package.__name__}.{name}_pb2")


def open_model(path: Path) -> tuple[Path, Any]:
    """The package's model file, and the `Model` message that it holds."""
    from google.protobuf.message import DecodeError

    file = _model_file(path)
    model = None
    with suppress(DecodeError):
        model = schema("Model").Model.FromString(files.read_bytes(file, limit_mb=2047))
    if model is None or not model.WhichOneof("Type"):
        raise GptlabError(f"{file} is cut short, corrupt or not a Core ML model: copy it again.")
    for stage in stages(model):
        if (kind := str(stage.WhichOneof("Type"))) != "mlProgram":
            what = "an old neural-network model" if kind.startswith("neural") else f"a {kind} model"
            raise GptlabError(
                f"{path} {'is' if stage is model else 'holds'} {what}, not an ML program: "
                'convert it again with convert_to="mlprogram".'
            )
    return file, model


def stages(model: Any) -> list[Any]:
    """A pipeline's models, in order, or else the model itself."""
    kind = str(model.WhichOneof("Type"))
    if not kind.startswith("pipeline"):
        return [model]
    pipeline = model.pipeline if kind == "pipeline" else getattr(model, kind).pipeline
    return [stage for each in pipeline.models for stage in stages(each)] or [model]


def inside(package: Path, file: Path) -> Path:
    """Refuse a path that leads out of the package. Links are allowed, as hub caches use them."""
    if "\0" in str(file) or not Path(os.path.normpath(file)).is_relative_to(package):
        raise GptlabError(f"{package} names a file outside itself ({file}): convert it again.")
    return file


def _model_file(path: Path) -> Path:
    if path.suffix == ".mlmodelc":
        raise GptlabError(f"{path} is a compiled model: pass the .mlpackage that it was made from.")
    if path.suffix in (".pte", ".ptl", ".aimodel") and path.exists():
        platform = "Core AI" if path.is_dir() else "Android"
        raise GptlabError(f"{path} is for {platform}: this reads Core ML packages alone.")
    if not path.is_dir():
        if zipfile.is_zipfile(path):
            raise GptlabError(f"{path} is a zip archive: unpack it, then pass the .mlpackage.")
        return path
    manifest = path / "Manifest.json"
    if not manifest.exists():
        raise GptlabError(f"{path} has no Manifest.json: pass the .mlpackage folder itself.")
    try:
        listing = json.loads(files.read_bytes(manifest, limit_mb=1))
        root = listing["itemInfoEntries"][listing["rootModelIdentifier"]]["path"]
        return inside(path, path / "Data" / root)
    except (ValueError, LookupError, TypeError, RecursionError):
        raise GptlabError(f"{manifest} is damaged: copy the package again.") from None
