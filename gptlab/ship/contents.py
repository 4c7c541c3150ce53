"""What the templates of an exported folder are told. All of it has been decided already."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

from gptlab import files
from gptlab.fit import Verdict
from gptlab.formats import Package
from gptlab.keyboard.suggest import Suggesting
from gptlab.models import cards
from gptlab.ship import swift
from gptlab.ship.tokenizer import ShippedTokenizer
from gptlab.spec import UNBOUNDED_LENGTH, Request, describe, shapes_at


class Sample(NamedTuple):
    """What the package writes after a prompt, and suggests for a half-typed word."""

    prompt: str
    continuation: str
    typed: str
    words: list[str]


@dataclass(frozen=True)
class Contents:
    """A template gets this as `folder`."""

    package: Package
    request: Request
    verdict: Verdict
    tokenizer: ShippedTokenizer
    suggesting: Suggesting
    sample: Sample | None
    has_kotlin: bool
    # These two have other names if the user has a README.md or a Package.swift there already.
    readme: str
    manifest: str

    def render(self, template: str, path: Path, **others: Any) -> None:
        swift.render(
            template,
            path,
            folder=self,
            path=self.package.path,
            options=self.request.options,
            verdict=self.verdict,
            tokenizer=self.tokenizer,
            **others,
        )

    @property
    def has_renamed_manifest(self) -> bool:
        return self.manifest != "Package.swift"

    @property
    def size(self) -> str:
        return files.megabytes(files.size_of(self.package.path))

    @property
    def origin(self) -> cards.Origin | None:
        checkpoint = self.request.model.checkpoint
        return cards.origin(checkpoint) if checkpoint else None

    @property
    def longest(self) -> int:
        return self.request.length if self.request.shape else UNBOUNDED_LENGTH

    @property
    def answer_tokens(self) -> int:
        """How many tokens the README's chat example asks for."""
        return min(self.longest // 4, 64)

    @property
    def inputs(self) -> str:
        return describe(self.package.layout.inputs)

    @property
    def example_shapes(self) -> dict[str, tuple[int, ...]]:
        return shapes_at(self.package.layout.inputs, self.longest)

    @property
    def library_version(self) -> str:
        """The version of the library that wrote the package, without a suffix such as "+cpu"."""
        return version(self.package.format.library).partition("+")[0]
