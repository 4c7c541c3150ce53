"""What Core ML can express, what runs it, and an opened `.mlpackage`. torch is imported on use."""

import platform
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

from gptlab.errors import Findings, GptlabError
from gptlab.formats.base import LAST, Choice, Format, LoadOptions, RuntimeKind
from gptlab.formats.coreml import reader
from gptlab.formats.coreml.audit import neural_engine
from gptlab.formats.package import Loader, Package
from gptlab.graph import Estimate, Function, Plan, Program, estimate_forward
from gptlab.models import Model
from gptlab.spec import (
    DEFAULTS,
    LARGEST_DEFAULT,
    LONGEST_RANGE,
    MAX_LENGTHS,
    TARGETS,
    Buckets,
    InputSpec,
    Layout,
    Module,
    Need,
    Range,
    Request,
    Static,
)
from gptlab.spec.stamps import Stamp

PORTABLE = RuntimeKind(
    "portable",
    "gptlab.formats.coreml.portable:PortableRuntime",
    "the portable runtime, which is not Core ML",
    "Figures marked portable are from gptlab's own runtime, and are not Core ML's. It reads "
    "weights straight from their file, so they count as mapped and not as footprint. It prepares "
    "nothing at load, so it cannot show a spike.",
    is_stand_in=True,
    maps_weights=True,
)
NATIVE = RuntimeKind(
    "coreml",
    "gptlab.formats.coreml.native:NativeRuntime",
    "Core ML on a Mac, which is not a phone",
    is_native=True,
    hidden=("torch", "transformers", "executorch", "torchao", "sklearn"),
)
OLDEST_MACOS = {15: 12, 16: 13, 17: 14, 18: 15, 26: 26}  # for a package of each iOS version
RECORD_BYTES = 64  # before each weight in its file


def _obstacle_to_tracing(request: Request) -> str | None:
    """What graph="traced" cannot take, if anything. It does only what plain `ct.convert` does."""
    if not request.language_model.TRACES:
        return (
            f"{request.model}, since coremltools does not convert a trace of its family correctly"
        )
    if isinstance(request.shape, Buckets):
        return "Buckets"
    for name in ("logits", "kv_cache", "weights"):
        if (value := getattr(request.options, name)) != getattr(DEFAULTS, name):
            return f"{name}={value!r}"
    return None


def on_macos() -> bool:
    return sys.platform == "darwin"


def require_macos(major: int, feature: str) -> None:
    if int(platform.mac_ver()[0].split(".")[0]) < major:
        raise GptlabError(f'{feature} needs macOS {major}: upgrade, or use runtime="portable".')


class CoreMLPackage(Package):
    signatures: dict[str, Function]  # each function's states and outputs. `read` sets this

    @cached_property
    def parsed(self) -> tuple[Program, Stamp | None]:
        return reader.read(self.path)

    @property
    def program(self) -> Program:
        program, _ = self.parsed
        return replace(program, layout=self.layout, request=self.request)

    def read(self) -> tuple[Layout, Stamp | None]:
        program, stamp = self.parsed
        # Keeping these spares a worker the parse, which would be charged to Core ML's load.
        self.signatures = {
            name: Function((), {}, function.outputs, states=function.states)
            for name, function in program.functions.items()
        }
        return program.layout, stamp

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "parsed"}

    def loader(self, options: LoadOptions) -> Loader:
        loader = super().loader(options)
        if loader.kind.is_native:
            opset = self.program.opset
            require_macos(OLDEST_MACOS[opset], f"A package for iOS{opset}")
        return loader

    def plan(self, length: int | None = None, function: str | None = None) -> Plan:
        from gptlab.formats.coreml import planner

        return replace(planner.make(self.program, length, function), package=self)

    def need(self, function: str | None = None) -> Need:
        from gptlab.formats.coreml import planner

        try:
            return self.plan(function=function).need
        except GptlabError as refusal:
            resting, _ = planner.resting_need(self.program, function)
            return replace(resting, unknown=f"its activations ({str(refusal).rstrip('.')})")

    def audit(self) -> Findings:
        from gptlab.formats.coreml.audit import rules

        return rules.ALL.apply(self.program)

    def remark(self) -> str:
        codes = ", ".join(finding.code for finding in neural_engine.MAJOR.apply(self.program))
        if not codes:
            return "The audit finds nothing that is known to keep it off the Neural Engine."
        return (
            f"These findings are likely to keep parts of the model off the Neural Engine: {codes}. "
            "gl.audit explains each."
        )

    def match_weights(self, model: Model | Module) -> Any:
        from gptlab.formats.coreml import stored_weights

        return stored_weights.match(self.program, model)

    def require_whole(self) -> None:
        for function in self.program.functions.values():
            for constant in function.constants.values():
                if not constant.blob:
                    continue
                file, offset = constant.blob
                end = offset + RECORD_BYTES + constant.nbytes
                if not file.is_file() or file.stat().st_size < end:
                    raise GptlabError(f"{file} is missing or cut short: copy or convert it again.")


class CoreML(Format):
    name = "coreml"
    title = "Core ML"
    suffix = ".mlpackage"
    platform = "iOS"
    runtimes = (PORTABLE, NATIVE)
    package_class = CoreMLPackage
    library = "coremltools"
    # coremltools spends seconds on each of these that it finds.
    hidden = "executorch torchao sklearn scipy tensorflow torchvision torchaudio".split()
    main = "main"
    features = ("target", "kv_cache", "prefill", "graph", "Buckets")
    precisions = ("fp16", "fp32")
    compressions = ("int8", "int8-block", "mixed", "int4", "palette4")
    targets = TARGETS
    is_advised = True
    has_swift = True
    has_compute_units = True

    def settle(self, request: Request) -> Request:
        options = request.options
        if options.kv_cache and options.precision != "fp16":
            raise GptlabError(
                'kv_cache=True needs precision="fp16", since Core ML stores states in fp16.'
            )
        if request.is_language_model:
            if options.graph == "traced" and (obstacle := _obstacle_to_tracing(request)):
                raise GptlabError(f'graph="traced" does not take {obstacle}: leave graph unset.')
            request = request.with_options(graph=options.graph or "own")
        super().settle(request)
        oldest, feature = max([(TARGETS[0], ""), *self._later_features(request)])
        if options.target and options.target < oldest:
            raise GptlabError(
                f"{feature} cannot target {options.target}: "
                f'the oldest that works is target="{oldest}".'
            )
        return request.with_options(target=options.target or oldest)

    def _later_features(self, request: Request) -> Iterator[tuple[str, str]]:
        """Yield each feature of the request that iOS 15 lacks, with the first iOS that has it."""
        options = request.options
        inputs = self.layout(request).inputs
        if isinstance(request.shape, Buckets):
            yield "iOS18", "Buckets"
        if options.kv_cache:
            yield "iOS18", "kv_cache=True"
        if options.weights:
            has_blocks = options.weights not in ("int8", "palette4")
            yield "iOS18" if has_blocks else "iOS16", f'weights="{options.weights}"'
        if len(listed := [spec.name for spec in inputs if spec.enumerated]) > 1:
            yield "iOS18", f"Several enumerated inputs ({', '.join(listed)})"
        for spec in inputs:
            if spec.dtype == "float16":
                yield "iOS16", f"The float16 input {spec.name}"

    def objection(self, spec: InputSpec, inputs: tuple[InputSpec, ...]) -> str | None:
        if reason := super().objection(spec, inputs):
            return reason
        if not 1 <= len(spec.shape or ()) <= 5:
            return "an input must have 1 to 5 dimensions"
        if spec.dtype not in ("float16", "float32", "int32", "int64"):
            return f"it has no {spec.dtype} inputs, so use float32 or int32"
        if not (count := len(spec.enumerated)):
            return None
        listed = [other for other in inputs if other.enumerated]
        if any(isinstance(size, Range) for other in inputs for size in other.flexible):
            return "it cannot mix enumerated and range shapes, so use one kind throughout"
        if count > MAX_LENGTHS:
            return f"its dimensions make {count} shapes, over the limit of {MAX_LENGTHS}"
        if any(len(other.enumerated) != count for other in listed):
            return "enumerated inputs are paired by index, so list equally many shapes for each"
        if len({other.enumerated.index(other.default) for other in listed}) > 1:
            return "enumerated inputs are paired by index, so put each default at the same place"
        return None

    def estimate(self, request: Request) -> Estimate:
        return estimate_forward(request, self.layout(request))

    def choices(self, length: int) -> list[Choice]:
        is_short = 1 < length <= LONGEST_RANGE
        ranged = Range(1, length, min(length, LARGEST_DEFAULT)) if is_short else Static(length)
        for_cpu = {"precision": "fp32", "weights": "int8-block"}
        label = "Convert it for the CPU with a range of lengths and 8-bit weights"
        last_only = f"{label}, returning only the last token's logits"
        found = [
            Choice(ranged, for_cpu, label, is_for_cpu=True),
            Choice(ranged, for_cpu | LAST, last_only, is_for_cpu=True),
            *super().choices(length),
        ]
        if shorter := [size for size in (length // 16, length // 4) if size >= 8]:
            found.append(Choice(Buckets((*shorter, length)), LAST))
        label = "Convert it with 16-bit weights, a fixed length, no cache and only the last logits"
        return [*found, Choice(Static(length), LAST, label)]

    def runtime_for(self, options: LoadOptions) -> RuntimeKind:
        if options.runtime == "auto" and on_macos():
            options = replace(options, runtime=NATIVE.name)
        kind = super().runtime_for(options)
        if kind is NATIVE and not on_macos():
            raise GptlabError(
                "Core ML runs only on macOS. "
                'Here, runtime="portable" runs the same package, with memory figures of its own.'
            )
        if options.compute_units == "CPU_AND_NE":
            require_macos(13, 'compute_units="CPU_AND_NE"')
        if options.reshape_hint:
            require_macos(15, "reshape_hint")
        return kind
