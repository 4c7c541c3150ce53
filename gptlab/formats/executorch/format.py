"""What ExecuTorch can express, and what a `.pte` needs. Nothing here imports its runtime."""

import math
import mmap
import struct
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gptlab import files, workers
from gptlab.compress import schemes
from gptlab.errors import GptlabError, refusing
from gptlab.formats.base import TOKENIZER_REMEDY, Format, RuntimeKind
from gptlab.formats.executorch import tokenizer
from gptlab.formats.executorch.tables import PteTable, packed_bytes
from gptlab.formats.package import Package
from gptlab.graph import Estimate, Plan, Step, count_bytes
from gptlab.models import Model, Part
from gptlab.spec import InputSpec, Layout, Module, Need, Range, Request, stamps
from gptlab.spec.layout import POSITION, TOKENS, Functions

RUNTIME = RuntimeKind(
    "executorch",
    "gptlab.formats.executorch.runtime:ExecuTorchRuntime",
    "ExecuTorch on a computer, which is not a phone",
)
SCALAR_TYPES = {1: "int8", 3: "int32", 4: "int64", 11: "bool"}
SCALAR_TYPES |= {5: "float16", 6: "float32", 7: "float64"}


def cache_bytes(request: Request | None) -> int:
    if not (request and request.context):
        return 0
    return count_bytes("float32", request.language_model.decoder.cache_shape(request.context))


class ExecuTorchPackage(Package):
    arenas: dict[str, int]  # the bytes that each method reserves at load
    matrix_bytes: int  # each loaded method packs a copy of these, in place of the file's
    shared_bytes: int  # each packs a tied embedding too, while the file's stays in use

    def read(self) -> tuple[Layout, stamps.Stamp | None]:
        try:
            with self.path.open("rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with data:
                if data[4:6] != b"ET":
                    raise self.damaged()
                return self._read(PteTable(data))
        except (OSError, ValueError, LookupError, TypeError, struct.error):
            raise self.damaged() from None

    def _read(self, program: PteTable) -> tuple[Layout, stamps.Stamp | None]:
        plans = program.tables("Program.execution_plan")
        methods = {plan.text("ExecutionPlan.name").decode(): plan for plan in plans}
        if stamps.KEY in methods:
            header = _value(methods[stamps.KEY], 0).text("String.string_val")
            layout, stamp = stamps.read_header(header)
        else:
            layout, stamp = _declared(methods), None
        self.arenas = {
            name: sum(methods[name].numbers("ExecutionPlan.non_const_buffer_sizes"))
            for name in layout.functions
        }
        self.matrix_bytes, self.shared_bytes = packed_bytes(program)
        return layout, stamp

    def plan(self, length: int | None = None, function: str | None = None) -> Plan:
        """ExecuTorch reserves each loaded method's arena for its upper bound, at any length."""
        layout = self.layout.only(function)
        cache = cache_bytes(self.request)  # which lies in the arena
        steps = []
        alive = 0
        for name in layout.functions:
            arena = self.arenas[name] - cache
            alive += arena
            steps.append(Step("arena", name, (arena,), arena, alive))
        size = files.size_of(self.path)
        copies = (len(steps) - 1) * self.matrix_bytes + len(steps) * self.shared_bytes
        need = Need(size, size + copies, cache + alive, cache=cache)
        length = layout.length(length)
        weights = {self.path.name: size}
        return Plan(need, length, layout.function_for(length), weights, steps, steps, package=self)

    def match_weights(self, model: Model | Module) -> Any:
        if not (self.request and self.request.options.weights and isinstance(model, Model)):
            return None
        from gptlab.formats.executorch import int8

        return int8.match(model)


def _declared(methods: dict[str, PteTable]) -> Layout:
    """Someone else's file gives only the largest shape of each input."""
    with_inputs = [name for name in methods if methods[name].numbers("ExecutionPlan.inputs")]
    default = "forward" if "forward" in methods else min(with_inputs or methods)
    method = methods[default]
    specs = []
    for place, index in enumerate(method.numbers("ExecutionPlan.inputs")):
        tensor = _value(method, index)
        dtype = SCALAR_TYPES[tensor.number("Tensor.scalar_type")]
        specs.append(InputSpec(f"input_{place}", tensor.numbers("Tensor.sizes"), dtype))
    outputs = [f"output_{place}" for place in range(len(method.numbers("ExecutionPlan.outputs")))]
    return Layout.inferred({default: tuple(specs)}, outputs)


def _value(method: PteTable, index: int) -> PteTable:
    return method.table("ExecutionPlan.values", index).table("EValue.val")


class ExecuTorch(Format):
    name = "executorch"
    title = "ExecuTorch"
    suffix = ".pte"
    platform = "Android"
    runtimes = (RUNTIME,)
    package_class = ExecuTorchPackage
    library = "executorch"
    extra = "android"
    features = ("kv_cache", "prefill", "Buckets")
    compressions = ("int8",)
    is_advised = True
    tokenizer = "executorch"

    def claims(self, path: Path) -> bool:
        with suppress(OSError), path.open("rb") as file:
            if file.read(6)[4:] == b"ET":
                return True
        return super().claims(path)

    def settle(self, request: Request) -> Request:
        if request.options.weights and not request.is_language_model:
            raise GptlabError("Here weights= is for a language model: drop it, or use Core ML.")
        return super().settle(request)

    def objection(self, spec: InputSpec, inputs: tuple[InputSpec, ...]) -> str | None:
        if spec.enumerated:
            return "it has no enumerated shapes, so use a Range or Buckets"
        return super().objection(spec, inputs)

    def layout(self, request: Request) -> Layout:
        """The LLM runner calls a model with a cache through one function, and never pads."""
        layout = super().layout(request)
        if not layout.context:
            return layout
        tokens = InputSpec(TOKENS, (1, Range(1, layout.chunk) if layout.chunk > 1 else 1), "int64")
        functions: Functions = {self.main: (tokens, InputSpec(POSITION, (1,), "int64"))}
        return replace(layout, functions=functions, row=None, pads=False)

    def run_tokenizer(self, path: Path, texts: list[str]) -> list[list[int]]:
        """The runner's tokenizer is C++ and may abort, so it gets a worker of its own."""
        what = "ExecuTorch cannot load the tokenizer"
        with refusing((GptlabError, OSError), what, TOKENIZER_REMEDY):
            tokenizer.mend(path)
            return workers.call(workers.Profile(), tokenizer.encode, path, texts, fresh=True)

    def estimate(self, request: Request) -> Estimate:
        """A lower bound, since transformers makes the graph and ExecuTorch lays out the arena."""
        decoder, options = request.language_model.decoder, request.options
        functions = self.layout(request).functions

        def stored(part: Part) -> int:
            shape = decoder.shape(part)
            biases = 4 * shape[0] if part.role in decoder.biased else 0
            if schemes.scheme_of(decoder, part, options).kind:
                return math.prod(shape) + 4 * shape[0] + biases  # each row has a scale
            return 4 * math.prod(shape) + biases

        activations = logits = 0
        for inputs in functions.values():  # each function has an arena of its own
            tokens = inputs[0].at(decoder.n_positions)[-1]
            rows = 1 if options.logits == "last" else tokens
            scores = 0 if request.context else decoder.n_head * tokens
            widest = 4 * tokens * (decoder.n_embd + max(decoder.n_inner, scores))
            answer = 4 * rows * decoder.vocab_size
            activations += max(0, widest - answer)  # the logits reuse the layers' memory
            logits += answer
        embedding = sum(stored(Part(role)) for role in decoder.outer_shapes)
        layers = decoder.n_layer * sum(stored(Part(role, 0)) for role in decoder.layer_shapes)
        # XNNPACK packs its own copy of a tied head, and of every matrix for each further function.
        copies = stored(Part("embedding")) if decoder.tied_head else 0
        copies += (len(functions) - 1) * (stored(decoder.head) + layers)
        parts = {"embedding": embedding, "layers": layers, "cache": cache_bytes(request)}
        parts |= {"activations": activations, "logits": logits}
        found = Estimate.of(request, embedding + layers + copies, **parts)
        return replace(found, need=replace(found.need, unknown="what its runtime reserves"))
