"""`Format`: all that one file format knows. Each folder here has a subclass, in its `format.py`."""

import importlib
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from gptlab import workers
from gptlab.errors import GptlabError, require_choice
from gptlab.graph import Estimate, estimate_forward
from gptlab.spec import (
    LOGITS,
    POSITION,
    PREFILL,
    ROW,
    TOKENS,
    AnyShape,
    Arrays,
    Buckets,
    Dimension,
    Functions,
    InputSpec,
    Layout,
    Module,
    Request,
    Static,
)

COMPUTE_UNITS = ("ALL", "CPU_ONLY", "CPU_AND_GPU", "CPU_AND_NE")
RESHAPE_HINTS = ("FREQUENT", "INFREQUENT")
SCRATCH = "scratch"
TOKENIZER_REMEDY = "Save the package alone, with `save`, and give the app a tokenizer of its own."
LAST = {"logits": "last"}
WORKER_ENVIRONMENT = (
    ("TQDM_DISABLE", "1"),
    ("THP_MEM_ALLOC_ENABLE", "1"),  # on Linux, torch then fills its large tensors far sooner
    ("HF_HUB_DISABLE_TELEMETRY", "1"),
    ("DISABLE_SAFETENSORS_CONVERSION", "1"),  # transformers would ask the hub to convert
)


class Choice(NamedTuple):
    """One way to convert a language model."""

    shape: AnyShape
    options: dict[str, Any]  # of `convert`
    label: str = ""  # what the user is advised to do, if this way can save memory
    is_for_cpu: bool = False


class Runtime:
    """A loaded model. Constructing one from a `Loader` is the load; dropping it is the unload."""

    def predict(self, function: str, inputs: Arrays) -> Arrays:
        """Run a function on inputs that have been checked already."""
        raise NotImplementedError

    def advance(self, function: str, inputs: Arrays) -> None:
        """Update the states, for tokens whose logits nobody wants."""
        self.predict(function, inputs)

    def reset(self) -> None:
        """Return every state to zeros."""


@dataclass(frozen=True)
class RuntimeKind:
    """What is known of a runtime without importing it."""

    name: str
    location: str  # its `Runtime` class, as "module:Class"
    description: str  # what a figure from it was measured on
    caveat: str = ""  # what a page says under its figures
    is_stand_in: bool = False  # whether phones use another runtime, so that its memory is no guide
    maps_weights: bool = False  # whether the weights are known to lie outside the footprint
    is_native: bool = False  # whether it is Apple's own, which compiles and picks processors
    hidden: tuple[str, ...] = ()  # libraries that would only raise its baseline
    may_abort: bool = False  # whether it must be kept out of the user's process
    is_slow: bool = False  # whether a large model takes seconds for each token

    @property
    def worker(self) -> workers.Profile:
        return workers.Profile((self.location.partition(":")[0],), self.hidden)


@dataclass(frozen=True)
class LoadOptions:
    runtime: str = "auto"
    function: str | None = None  # every function is loaded if this is unset
    compute_units: str | None = None
    reshape_hint: str | None = None

    def __post_init__(self) -> None:
        for name, choices in (("compute_units", COMPUTE_UNITS), ("reshape_hint", RESHAPE_HINTS)):
            if (value := getattr(self, name)) is not None:
                # coremltools' enums work too, and so does Swift's ".cpuOnly".
                value = re.sub("(?<=[a-z])(?=[A-Z])", "_", str(getattr(value, "name", value)))
                value = value.strip(".").upper().replace("NEURAL_ENGINE", "NE")
                require_choice(name, value, choices)
                object.__setattr__(self, name, value)


LOAD_OPTIONS = tuple(item.name for item in fields(LoadOptions))


class Format:
    """The folder of a format also has `write.py`, a runtime and `README.md.j2`."""

    name: ClassVar[str]
    title: ClassVar[str]
    suffix: ClassVar[str]
    platform: ClassVar[str]
    runtimes: ClassVar[tuple[RuntimeKind, ...]]
    package_class: ClassVar[Any]  # its subclass of `Package`
    library: ClassVar[str]  # the distribution that writes it
    extra: ClassVar[str | None] = None  # gptlab's extra that installs the library, if it needs one
    hidden: ClassVar[Sequence[str]] = ()  # libraries that its writer would import in vain
    main: ClassVar[str] = "forward"  # the name of the default function
    features: ClassVar[tuple[str, ...]] = ()  # its options and shapes that some others lack
    precisions: ClassVar[tuple[str, ...]] = ("fp32",)  # the default is first
    compressions: ClassVar[tuple[str, ...]] = ()  # the values of `weights`, most accurate first
    targets: ClassVar[tuple[str, ...]] = ()
    chunk: ClassVar[int] = 32  # tokens of prefill: more are reported to fail on the Neural Engine
    is_advised: ClassVar[bool] = False  # whether its memory is known well enough for `advise`
    has_swift: ClassVar[bool] = False  # whether gptlab's Swift can call it
    has_kotlin: ClassVar[bool] = False  # whether gptlab's Kotlin can call it, given a KV cache
    has_compute_units: ClassVar[bool] = False  # whether an app can choose the processors
    tokenizer: ClassVar[str] = "unknown"  # what an app runs, unless it has gptlab's Swift

    @property
    def writer(self) -> str:
        return f"gptlab.formats.{self.name}.write"

    @property
    def worker(self) -> workers.Profile:
        """The kind of worker that converts and verifies."""
        preload = ("transformers.modeling_layers", "transformers.modeling_utils", self.writer)
        return workers.Profile(preload, tuple(self.hidden), WORKER_ENVIRONMENT)

    def require_installed(self) -> None:
        # The distribution coreai-core is imported as coreai.
        if self.extra and not find_spec(self.library.partition("-")[0]):
            raise GptlabError(
                f"{self.title} needs the {self.extra} extra: pip install 'gptlab[{self.extra}]'."
            )

    def claims(self, path: Path) -> bool:
        """Whether a file is of this format."""
        return path.suffix == self.suffix

    def settle(self, request: Request) -> Request:
        """Refuse what this format cannot express, and fill in the options that are unset."""
        inputs = self.layout(request).inputs
        for spec in inputs:
            if reason := self.objection(spec, inputs):
                raise GptlabError(f"{self.title} cannot take the input {spec.name}: {reason}.")
        return request

    def objection(self, spec: InputSpec, inputs: tuple[InputSpec, ...]) -> str | None:
        """Why this format cannot take `spec`, which is one of `inputs`."""
        if spec.shape is None:
            return 'it has no dynamic rank, so give a shape or use format="torchscript"'
        if spec.unbounded:
            return 'it needs an upper bound, so use a Range for None, or format="torchscript"'
        return None

    def layout(self, request: Request) -> Layout:
        """How the file for `request` will be called. A module's outputs are not known yet."""
        if isinstance(request.model, Module):
            return Layout({self.main: request.model.inputs}, ())
        options = request.options
        gives_last_row = options.logits == "last"
        return Layout(
            self.functions(request),
            (LOGITS,),
            request.model.vocab_size,
            tokens=TOKENS,
            position=POSITION if options.kv_cache or gives_last_row else None,
            row=ROW if options.prefill and gives_last_row else None,
            logits=LOGITS,
            context=request.context,
            chunk=min(options.prefill or 0, request.context),
            gives_last_row=gives_last_row,
            is_known=True,
        )

    def functions(self, request: Request) -> Functions:
        """The functions of a language model."""

        def inputs(length: Dimension, *scalars: str) -> tuple[InputSpec, ...]:
            others = (InputSpec(name, (1,), "int32") for name in scalars)
            return InputSpec(TOKENS, (length,), "int32"), *others

        shape, options = request.shape, request.options
        gives_last_row = options.logits == "last"
        if options.kv_cache:
            functions = {self.main: inputs(1, POSITION)}
            if options.prefill:
                scalars = (POSITION, ROW) if gives_last_row else (POSITION,)
                functions[PREFILL] = inputs(min(options.prefill, request.context), *scalars)
            return functions
        position = [POSITION] if gives_last_row else []
        if not isinstance(shape, Static | Buckets):
            return {self.main: inputs(shape, *position)}
        shorter = {f"length_{length}": inputs(length, *position) for length in shape.lengths[:-1]}
        return {self.main: inputs(shape.longest, *position)} | shorter

    def write(self, request: Request, folder: Path, *calibrated: Path) -> None:
        """This runs in a worker. Libraries leave temporary files, so they get their own folder."""
        writer = importlib.import_module(self.writer)
        (folder / SCRATCH).mkdir()
        tempfile.tempdir = str(folder / SCRATCH)
        try:
            path = folder / self.file_name(request)
            writer.write(request, self.layout(request), path, *calibrated)
        finally:
            tempfile.tempdir = None

    def file_name(self, request: Request) -> str:
        """The model, the shape unless it is static 64, and each option that is not the usual."""
        shape = request.shape.suffix if request.shape and request.shape != Static(64) else ""
        words = [re.sub(r"[^\w.-]", "_", request.model.stem[:80] + shape[:80], flags=re.ASCII)]
        for name, value in request.arguments.items():
            # The suffix tells the format. Either graph can take the other's place in an app.
            if name in ("format", "graph") or value in (*self.targets[:1], self.precisions[0]):
                continue
            if isinstance(value, str):
                words.append(value)
            else:
                words.append(name if value is True else f"{name}_{value}")
        return "_".join(words) + self.suffix

    def estimate(self, request: Request) -> Estimate:
        """What gptlab's own graph would need. Unless a format knows more, that is a lower bound."""
        found = estimate_forward(request, self.layout(request))
        need = replace(found.need, unknown="what its runtime reserves")
        return replace(found, need=need)

    def choices(self, length: int) -> list[Choice]:
        """The ways to take any prompt up to `length`. `make_request` may refuse some."""
        cached = {"kv_cache": True, "prefill": min(self.chunk, length) if length > 1 else None}
        return [Choice(Static(length), cached | LAST)]

    def readme_values(self, request: Request) -> dict[str, object]:
        """What this format's `README.md.j2` needs, beyond what every folder's is given."""
        return {}

    def run_tokenizer(self, path: Path, texts: list[str]) -> list[list[int]]:
        """The ids that an app would get from a `tokenizer.json`, which a format may rewrite."""
        from tokenizers import Tokenizer

        if not path.exists():  # some tokenizers have only their own library's file
            return []
        encoded = Tokenizer.from_file(str(path)).encode_batch(texts, add_special_tokens=False)
        return [each.ids for each in encoded]

    def runtime_for(self, options: LoadOptions) -> RuntimeKind:
        """The runtime that `options` ask for. Refuse it if it cannot run here."""
        self.require_installed()
        kinds = [kind for kind in self.runtimes if options.runtime in ("auto", kind.name)]
        if not kinds:
            names = ", ".join(repr(kind.name) for kind in self.runtimes)
            raise GptlabError(
                f"The runtime {options.runtime!r} cannot run {self.title} files: "
                f"choose one of 'auto', {names}."
            )
        if not kinds[0].is_native and (options.compute_units or options.reshape_hint):
            raise GptlabError(
                f"compute_units and reshape_hint are for the coreml runtime, not {kinds[0].name}: "
                "leave them unset."
            )
        return kinds[0]
