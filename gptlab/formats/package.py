"""`Package`: a file of any format, opened once. `Loader`: how to load one."""

import pkgutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gptlab import cache, files, workers
from gptlab.errors import Findings, GptlabError
from gptlab.formats.base import Format, LoadOptions, Runtime, RuntimeKind
from gptlab.graph import Plan
from gptlab.models import Model, quiet_logging
from gptlab.spec import Layout, Module, Need, Request, stamps

if TYPE_CHECKING:
    from gptlab.compress.drift import Match


class Package:
    """A package from `convert` stays in the cache for as long as this object lives."""

    def __init__(self, format: Format, path: Path) -> None:
        self.format = format
        self.path = path
        self.entry: cache.Entry | None = None

    # What each format defines.

    def read(self) -> tuple[Layout, stamps.Stamp | None]:
        """What the file itself declares, and gptlab's stamp if it has one."""
        raise NotImplementedError

    # What a format may change.

    def plan(self, length: int | None = None, function: str | None = None) -> Plan:
        raise GptlabError(
            f"A {self.format.title} file does not declare the memory that it needs, "
            "so it has no plan: gl.estimate gives a language model's totals."
        )

    def need(self, function: str | None = None) -> Need:
        """The need of the function and length that take the most."""
        return self.plan(function=function).need

    def audit(self) -> Findings:
        return Findings()

    def remark(self) -> str:
        """What advice says of a package that it recommends, besides its memory."""
        return ""

    def match_weights(self, model: Model | Module) -> "Match | None":
        """Compare the stored weights with the model's.

        This default cannot read them, so it rounds the model's as the conversion did.
        """
        if not (self.request and self.request.options.weights and isinstance(model, Model)):
            return None
        from gptlab.formats import weights

        return weights.match(model, self.request.options)

    def require_whole(self) -> None:
        """Refuse a package that has lost some of its bytes, before it is handed on."""

    def loader(self, options: LoadOptions) -> "Loader":
        kind = self.format.runtime_for(options)
        return Loader(self, self.layout.only(options.function), kind, options)

    # What all formats share.

    @cached_property
    def contents(self) -> tuple[Layout, Request | None]:
        """What the file declares, with what gptlab's stamp adds to that."""
        declared, stamp = self.read()
        if not stamp:
            return declared, None
        convention = stamp.convention or self.format.layout(stamp.request)
        return stamps.with_convention(declared, convention), stamp.request

    @property
    def layout(self) -> Layout:
        layout, _ = self.contents
        return layout

    @cached_property
    def request(self) -> Request | None:
        """The stamp's request, which lacks paths, text and weights. `convert` sets a full one."""
        _, request = self.contents
        return request

    def require_made_from(self, model: Model) -> None:
        """Refuse another model. For someone else's package, only the vocabulary's size is known."""
        self.layout.require_vocabulary(model)
        if self.request and self.request.is_language_model:
            model.require_match(self.request.language_model, self.path.name)

    def damaged(self) -> GptlabError:
        if files.size_of(self.path) < files.MB:
            files.read_bytes(self.path, limit_mb=1)  # this names a missing file or an LFS pointer
        return GptlabError(f"{self.path} is cut short or corrupt: copy or convert it again.")

    def save(self, folder: files.AnyPath, *, overwrite: bool = False) -> Path:
        """Copy the package into `folder`, or to that very path if it has the package's suffix."""
        if self.entry and not cache.is_whole(self.entry.folder):
            raise GptlabError(f"The cache's {self.path.name} is damaged: convert it again.")
        path = files.absolute(folder)
        path = path if path.suffix == self.path.suffix else path / self.path.name
        with files.replacing(path, overwrite=overwrite) as draft:
            files.copy(self.path, draft)
        return path

    def export(
        self,
        folder: files.AnyPath,
        *,
        overwrite: bool = False,
        budget_mb: float | str | None = None,
        app_mb: float | None = None,
        compute_units: str | None = None,
        lexicon: Any = None,
        blocked: Iterable[str] | None = None,
        allow_offensive: bool = False,
        start: str | None = None,
        study: Any = None,
    ) -> Path:
        """Verify the package, and write a folder for an app, even if it does not fit."""
        from gptlab.fit.budget import Budget
        from gptlab.fit.check import runs_in
        from gptlab.keyboard.suggest import Suggesting
        from gptlab.ship.folder import Export

        budget = Budget.of(budget_mb, app_mb, compute_units, lexicon)
        suggesting = Suggesting.of(lexicon, blocked, allow_offensive, start)
        return Export(self, budget, suggesting, runs_in(study)).write(folder, overwrite)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<Package {self.path.name}, {files.megabytes(files.size_of(self.path))} on disk>"

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the cache's entry, which holds a lock, and a module's weights."""
        request = self.request and self.request.without_module_data()
        return vars(self) | {"entry": None, "request": request}


@dataclass(frozen=True)
class Loader:
    """A package and the runtime for it. It is light enough to send to a worker."""

    package: Any  # each runtime knows its own format's class
    layout: Layout  # of the functions to load
    kind: RuntimeKind
    options: LoadOptions
    compiled: Path | None = None

    def load(self) -> Runtime:
        return self.runtime_class()(self)

    def runtime_class(self) -> Any:
        with quiet_logging():  # ExecuTorch imports torchao, which complains
            return pkgutil.resolve_name(self.kind.location)

    @contextmanager
    def prepared(self) -> Iterator["Loader"]:
        """Compile the package if the runtime needs that. A new path makes the first load cold."""
        if not self.kind.is_native:
            yield self
            return
        with tempfile.TemporaryDirectory(prefix="gptlab-") as scratch:
            ready = replace(self, compiled=Path(scratch, "model.mlmodelc"))
            workers.call(self.kind.worker, ready.compile)
            yield ready

    def compile(self) -> None:
        self.runtime_class().compile(self.package.path, self.compiled)
