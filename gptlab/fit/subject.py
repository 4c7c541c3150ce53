"""What is judged: a package, which need not have been converted, and its tokenizer."""

import functools
import json
from dataclasses import dataclass, replace

import msgspec

from gptlab.errors import GptlabError
from gptlab.files import read_table
from gptlab.formats import FORMAT_OF_RUNTIME, Format, Package, estimate_request, format_of
from gptlab.graph import Estimate
from gptlab.measurement.identity import Identity, Label, label_of
from gptlab.measurement.run import Run
from gptlab.models import Checkpoint, Model
from gptlab.spec import Need, Recipe, Request
from gptlab.text import bpe


class TokenizerCost(msgspec.Struct):
    """A row of `tokenizers.toml`, whose comment explains the fields."""

    sentence: str
    fixed: int | None = None
    per_token: int = 0
    mapped: int = 0
    is_unknown: bool = False


TOKENIZERS = msgspec.convert(read_table("fit/tokenizers.toml"), dict[str, TokenizerCost])


@dataclass(frozen=True)
class Subject:
    format: Format
    need: Need
    request: Request | None  # unknown, if gptlab did not make the package
    label: Label
    longest: int | None
    tokenizer: str  # a key of `TOKENIZERS`
    is_converted: bool = True
    is_exported: bool = False
    runs: tuple[Run, ...] = ()  # the evidence in an exported folder's record

    @classmethod
    def of(cls, known: Package | Estimate | Run) -> "Subject":
        request = known.request
        tokenizer = _tokenizer_of(request, known.resized_from if isinstance(known, Run) else None)
        if isinstance(known, Package):
            label = label_of(known, known.layout)
            return cls(known.format, known.need(), request, label, known.layout.length(), tokenizer)
        if isinstance(known, Estimate):
            format, length = format_of(known.request), known.request.length
            return cls(format, known.need, request, Label(), length, tokenizer, is_converted=False)
        assert known.need
        format = format_of(request) if request else FORMAT_OF_RUNTIME[str(known.runtime)]
        longest = request.length if request and request.shape else known.length
        return cls(format, known.need, request, known.label, longest, tokenizer)

    def changed_to(self, request: Request) -> "Subject":
        """The same model and kind of tokenizer, converted in another way."""
        need = estimate_request(request).need
        return replace(self, need=need, request=request, longest=request.length, runs=())

    def with_tokenizer_of(self, model: Model) -> "Subject":
        return replace(self, tokenizer=_tokenizer_of(self.request, model))

    @property
    def language_request(self) -> Request | None:
        """The request, if gptlab could convert the model again in other ways."""
        return self.request if self.request and self.request.is_language_model else None

    @functools.cached_property
    def recipe(self) -> Recipe | None:
        """Only a Core ML package has one."""
        if request := self.language_request:
            return Recipe.of(request)
        return (self.need.recipe or Recipe()) if self.format.targets else None

    @functools.cached_property
    def identity(self) -> Identity:
        return Identity.of(self.request, self.label, self.need)

    @property
    def has_random_weights(self) -> bool:
        return bool(self.request and self.request.has_random_weights)

    @property
    def can_shrink_vocabulary(self) -> bool:
        """`trim` takes the tokenizers that gptlab's own covers."""
        return self.has_random_weights or self.tokenizer in ("built-in", "executorch")

    @property
    def tokenizer_bytes(self) -> int | None:
        """`None` if no tokenizer is counted."""
        cost = TOKENIZERS[self.tokenizer]
        if cost.fixed is None:
            return None
        return cost.fixed + self._tokens * cost.per_token + self.table_bytes

    @property
    def table_bytes(self) -> int:
        """The part of the tokenizer that is mapped from a file."""
        return self._tokens * TOKENIZERS[self.tokenizer].mapped

    @property
    def _tokens(self) -> int:
        return self.language_request.language_model.vocab_size if self.language_request else 0


def _tokenizer_of(request: Request | None, owner: Model | None) -> str:
    """Which tokenizer the exported folder would use: that of `owner`, or else the request's."""
    if not (request and request.is_language_model):
        return "needless" if request else "foreign"
    checkpoint, format = (owner or request.model).checkpoint, format_of(request)
    kind = _on_ios(checkpoint, repr(checkpoint.fingerprint())) if checkpoint else "absent"
    return format.tokenizer if kind != "absent" and not format.has_swift else kind


@functools.lru_cache(maxsize=64)
def _on_ios(checkpoint: Checkpoint, fingerprint: str) -> str:
    """The tokenizer that iOS would use. With no network, assume a BPE, as every family has.

    `fingerprint` is only a key for the cache.
    """
    try:
        if path := checkpoint.file("tokenizer.json"):
            return bpe.swift_tokenizer(json.loads(path.read_bytes()))
        return "absent" if checkpoint.config() and not checkpoint.has_tokenizer() else "built-in"
    except GptlabError:
        return "built-in"
    except (OSError, ValueError, LookupError, TypeError):  # the file is damaged
        return "unknown"
