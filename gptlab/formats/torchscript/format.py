"""TorchScript takes any shape, and declares neither its inputs nor its memory."""

import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from gptlab import files
from gptlab.errors import GptlabError
from gptlab.formats.base import Format, RuntimeKind
from gptlab.formats.package import Package
from gptlab.spec import InputSpec, Layout, Need, stamps

HEADER = "gptlab.json"
LITE = RuntimeKind(
    "torchscript",
    "gptlab.formats.torchscript.runtime:LiteRuntime",
    "PyTorch's lite interpreter on a computer, which is not a phone",
)


class TorchScriptPackage(Package):
    def read(self) -> tuple[Layout, stamps.Stamp | None]:
        try:
            with ZipFile(self.path) as archive:
                for name in archive.namelist():
                    if name.endswith(f"/extra/{HEADER}"):
                        return stamps.read_header(archive.open(name).read(files.MB))
        except (OSError, ValueError, RuntimeError, BadZipFile, zlib.error):
            raise self.damaged() from None
        raise GptlabError(
            f"{self.path} does not say what inputs it takes: "
            'pass it to convert, with inputs=[InputSpec(...)] and format="torchscript".'
        )

    def need(self, function: str | None = None) -> Need:
        with ZipFile(self.path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        return Need(size, size, 0, unknown="its activations, which TorchScript does not declare")


class TorchScript(Format):
    name = "torchscript"
    title = "TorchScript"
    suffix = ".ptl"
    platform = "Android"
    runtimes = (LITE,)
    package_class = TorchScriptPackage
    library = "torch"
    hidden = ("executorch", "torchao", "sklearn", "scipy")
    features = ("print_shapes",)

    def claims(self, path: Path) -> bool:
        return path.suffix in (self.suffix, ".pt")

    def objection(self, spec: InputSpec, inputs: tuple[InputSpec, ...]) -> None:
        return None  # it takes any shape, even one of unknown rank
