"""What Core AI can express, and an opened `.aimodel`. Nothing here imports Apple's library."""

import hashlib
import json
from contextlib import suppress

from gptlab import files
from gptlab.errors import GptlabError
from gptlab.formats.base import Format, RuntimeKind
from gptlab.formats.package import Package
from gptlab.spec import Enumerated, Layout, Need, Request, stamps

INTERPRETER = RuntimeKind(
    "coreai",
    "gptlab.formats.coreai.runtime:CoreAIRuntime",
    "Apple's Core AI interpreter on this machine, which is neither Core ML nor a phone",
    "The coreai figures are from Apple's Core AI interpreter on this machine, "
    "which is neither Core ML nor a phone. Its load includes compiling the model.",
    is_stand_in=True,
    maps_weights=True,
    may_abort=True,
    is_slow=True,
)


class CoreAIPackage(Package):
    def read(self) -> tuple[Layout, stamps.Stamp | None]:
        with suppress(OSError, ValueError, AttributeError):
            metadata = json.loads(files.read_bytes(self.path / "metadata.json", limit_mb=16))
            if not (header := metadata.get("creatorDefinedMetadata", {}).get(stamps.KEY)):
                raise GptlabError(f"gptlab opens only its own Core AI models, not {self.path}.")
            with (self.path / "main.mlirb").open("rb") as program:
                digest = hashlib.file_digest(program, "sha256").digest()
            if digest == (self.path / "main.hash").read_bytes():
                return stamps.read_header(header.encode())
        raise GptlabError(f"{self.path} is cut short or corrupt: copy or convert it again.")

    def need(self, function: str | None = None) -> Need:
        assert self.request
        return self.format.estimate(self.request).need


class CoreAI(Format):
    name = "coreai"
    title = "Core AI"
    suffix = ".aimodel"
    platform = "iOS 27 or later"
    runtimes = (INTERPRETER,)
    package_class = CoreAIPackage
    library = "coreai-core"
    extra = "coreai"
    hidden = ("executorch", "torchao", "sklearn", "scipy")
    main = "main"
    features = ("kv_cache", "prefill", "graph")
    precisions = ("fp16", "fp32")
    compressions = ("int8",)  # no public call packs 4-bit integers

    def settle(self, request: Request) -> Request:
        lacking = {
            "conversion of your own module": not request.is_language_model,
            "Enumerated": isinstance(request.shape, Enumerated),
            'graph="traced"': request.options.graph == "traced",
        }
        for feature, is_used in lacking.items():
            if is_used:
                raise GptlabError(f'Core AI has no {feature} in gptlab: use format="coreml".')
        return request.with_options(graph="own")

    def readme_values(self, request: Request) -> dict[str, object]:
        options, decoder = request.options, request.language_model.decoder
        layout = self.layout(request)
        scalar = "Float16" if options.precision == "fp16" else "Float"
        gives_one_row = layout.gives_last_row or options.kv_cache
        return {
            "scalar": scalar,
            "logit": "Float" if decoder.offset_logits else scalar,
            "layout": layout,
            "cache_shape": decoder.cache_shape(layout.context),
            "shortest": min(request.shape.lengths) if request.shape else 1,
            "first_logit": "0" if gives_one_row else "(ids.count - 1) * vocabulary",
        }
