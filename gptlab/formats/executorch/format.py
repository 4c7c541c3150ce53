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
from gptlab.formats.base import TOKENIZER_REMEDY, Choice, Format, RuntimeKind
from gptlab.formats.executorch import methods, tokenizer
from gptlab.formats.executorch.tables import SCALAR_TYPES, PteTable, declared_size
from gptlab.formats.package import Package
from gptlab.graph import Estimate, Peak, Plan, Step, WeightSizes, count_bytes, estimate_forward
from gptlab.models import Decoder, Model, Part
from gptlab.spec import (
    POSITION,
    TOKENS,
    Functions,
    InputSpec,
    Layout,
    Module,
    Need,
    Range,
    Request,
    stamps,
)

RUNTIME = RuntimeKind(
    "executorch",
    "gptlab.formats.executorch.runtime:ExecuTorchRuntime",
    "ExecuTorch on a computer, which is not a phone",
)
DTYPES = {code: name for name, code in SCALAR_TYPES.items()}


def cache_bytes(request: Request | None) -> int:
    if not (request and request.context):
        return 0
    return count_bytes("float32", request.language_model.decoder.cache_shape(request.context))


def with_embedding(need: Need, request: Request | None) -> Need:
    """The embedding is read from the file. If it is the head too, XNNPACK packs a copy of it."""
    size = 0
    if request and request.is_language_model:
        decoder, options = request.language_model.decoder, request.options
        scheme = schemes.scheme_of(decoder, Part("embedding"), options)
        size = scheme.stored_bytes(options) if scheme.kind else 4 * math.prod(scheme.shape)
        if decoder.tied_head:
            return replace(need, expanded_weights=need.weights + size)
    return replace(need, expanded_weights=need.weights, looked_up=size)


class ExecuTorchPackage(Package):
    arenas: dict[str, int]  # the bytes that each method reserves at load

    def read(self) -> tuple[Layout, stamps.Stamp | None]:
        try:
            with self.path.open("rb") as file:
                data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
            with data:
                if data[4:6] != b"ET" or len(data) < declared_size(data):
                    raise self.damaged()
                return self._read(PteTable(data))
        except (OSError, ValueError, LookupError, TypeError, struct.error):
            raise self.damaged() from None

    def _read(self, program: PteTable) -> tuple[Layout, stamps.Stamp | None]:
        plans = program.tables("Program.execution_plan")
        named = {plan.text("ExecutionPlan.name").decode(): plan for plan in plans}
        if stamps.KEY in named:
            header = _value(named[stamps.KEY], 0).text("String.string_val")
            layout, stamp = stamps.read_header(header)
        else:
            layout, stamp = _declared(named), None
        self.arenas = {
            name: sum(named[name].numbers("ExecutionPlan.non_const_buffer_sizes"))
            for name in layout.functions
        }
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
        need = with_embedding(Need(size, size, cache + alive, cache=cache), self.request)
        length = layout.length(length)
        weights = {self.path.name: size}
        return Plan(need, length, layout.function_for(length), weights, steps, steps, package=self)

    def remark(self) -> str:
        request = self.request
        if not request or request.options.weights != "int8" or _partial_block(request):
            return ""
        return 'For a file of about half the size, convert it with weights="int4".'

    def match_weights(self, model: Model | Module) -> Any:
        if not (self.request and self.request.options.weights and isinstance(model, Model)):
            return None
        from gptlab.formats.executorch import stored_weights

        if self.request.options.weights == "int4":
            return stored_weights.match_4_bits(self, self.request, model)
        if self.request.options.graph != "own":
            return stored_weights.match_traced(model)
        return super().match_weights(model)


def _declared(named: dict[str, PteTable]) -> Layout:
    """Someone else's file gives only the largest shape of each input."""
    with_inputs = [name for name in named if named[name].numbers("ExecutionPlan.inputs")]
    default = "forward" if "forward" in named else min(with_inputs or named)
    method = named[default]
    specs = []
    for place, index in enumerate(method.numbers("ExecutionPlan.inputs")):
        tensor = _value(method, index)
        dtype = DTYPES[tensor.number("Tensor.scalar_type")]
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
    features = ("kv_cache", "prefill", "Buckets", "graph")
    compressions = ("int8", "int4")
    chunk = 128
    is_advised = True
    has_kotlin = True
    tokenizer = "executorch"

    def claims(self, path: Path) -> bool:
        with suppress(OSError), path.open("rb") as file:
            if file.read(6)[4:] == b"ET":
                return True
        return super().claims(path)

    def settle(self, request: Request) -> Request:
        options = request.options
        if not request.is_language_model:
            if options.weights:
                raise GptlabError(
                    "For ExecuTorch, weights= works only on a language model: "
                    "drop it, or use Core ML."
                )
            return super().settle(request)
        if options.graph == "traced":
            raise GptlabError('ExecuTorch has no graph="traced": drop it, or use format="coreml".')
        if options.weights == "int4" and (obstacle := _partial_block(request)):
            raise GptlabError(f'At 4 bits, XNNPACK needs {obstacle}: use weights="int8".')
        return super().settle(request.with_options(graph="own"))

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

    def choices(self, length: int) -> list[Choice]:
        """Start from 8 bits, which lose almost nothing. The only wider choice is fp32."""
        (cached,) = super().choices(length)
        return [Choice(cached.shape, cached.options | {"weights": "int8"})]

    def readme_values(self, request: Request) -> dict[str, object]:
        return {"has_4_bits": request.options.weights == "int4"}

    def run_tokenizer(self, path: Path, texts: list[str]) -> list[list[int]]:
        """The runner's tokenizer is C++ and may abort, so it gets a worker of its own."""
        with refusing(
            (GptlabError, OSError), "ExecuTorch cannot load the tokenizer", TOKENIZER_REMEDY
        ):
            tokenizer.mend(path)
            return workers.call(workers.Profile(), tokenizer.encode, path, texts, fresh=True)

    def estimate(self, request: Request) -> Estimate:
        found = estimate_forward(request, self.layout(request), _arenas)
        return replace(found, need=with_embedding(found.need, request))


def _partial_block(request: Request) -> str | None:
    """What 4 bits need and this model lacks, worded to follow "XNNPACK needs"."""
    decoder = request.language_model.decoder
    inputs = {"query": "n_embd", "output": "n_head × head_dim", "down": "n_inner"}
    for role, name in inputs.items():
        _, width = decoder.shapes[role]
        if width % schemes.BLOCK:
            return f"{name} to be a multiple of {schemes.BLOCK}, and it is {width}"
    return None


def _arenas(request: Request, decoder: Decoder, sizes: WeightSizes, layout: Layout) -> Peak:
    """Each method has an arena of its own."""
    whole = logits = 0
    for specs in layout.functions.values():
        method = methods.build(request, decoder, sizes, specs)
        whole += methods.size_of(methods.arena(method))
        logits += count_bytes(method.logits.dtype, method.logits.shape)
    return Peak(whole - logits, logits)
