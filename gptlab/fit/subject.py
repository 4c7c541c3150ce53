"""What is judged: a package and its tokenizer, part by part, as they are planned."""

import functools
import json
from dataclasses import dataclass, replace

import msgspec

from gptlab.errors import GptlabError
from gptlab.files import read_table
from gptlab.fit.budget import Budget
from gptlab.formats import Package, estimate_request, format_of
from gptlab.graph import Estimate
from gptlab.measurement.identity import Label, label_of
from gptlab.measurement.run import Run
from gptlab.models import Checkpoint
from gptlab.spec import Need, Request
from gptlab.text import bpe


class TokenizerCost(msgspec.Struct):
    """A row of `costs.toml`, whose comment explains the fields."""

    sentence: str
    fixed: int | None = None
    per_token: int = 0
    mapped: int = 0
    is_unknown: bool = False


COSTS = read_table("fit/costs.toml")
TOKENIZERS = msgspec.convert(COSTS["tokenizers"], dict[str, TokenizerCost])


@dataclass(frozen=True)
class Subject:
    """The package need not have been converted."""

    need: Need
    request: Request | None
    label: Label
    longest: int | None
    tokenizer: str  # a key of `TOKENIZERS`

    @classmethod
    def of(cls, known: Package | Estimate | Run) -> "Subject":
        request = known.request
        tokenizer = _tokenizer_of(request)
        if isinstance(known, Estimate):
            return cls(known.need, request, Label(), known.request.length, tokenizer)
        if isinstance(known, Package):
            layout = known.layout
            return cls(known.need(), request, label_of(known, layout), layout.length(), tokenizer)
        assert known.need
        longest = request.length if request and request.shape else known.length
        return cls(known.need, request, known.label, longest, tokenizer)

    def changed_to(self, request: Request) -> "Subject":
        """The same model and kind of tokenizer, converted in another way."""
        need = estimate_request(request).need
        return replace(self, need=need, request=request, longest=request.length)

    @property
    def shape(self) -> str:
        return self.label.shape or str(self.request and self.request.shape)

    @property
    def ios(self) -> int | None:
        """The oldest iOS that runs it, if it is for Core ML."""
        target = self.request.options.target if self.request else self.need.target
        return int(target.removeprefix("iOS")) if target else None

    def parts(self, budget: Budget) -> dict[str, int]:
        """The planned bytes of each part but the app. A part that is not known is left out."""
        need = self.need
        activations = need.working - need.cache
        model = {"weights": need.weights, "cache": need.cache, "activations": activations}
        return model | self._text_parts(budget)

    def own_low(self, budget: Budget) -> int:
        """The least that the model alone needs. On the CPU, mapped weights are said to be free."""
        return self.need.low - self.need.mappable * budget.is_cpu_only

    def beside(self, budget: Budget) -> tuple[int, int]:
        """The least and the most that the parts beside the model add to it."""
        most = sum(self._text_parts(budget).values())
        tables = self._tokens * TOKENIZERS[self.tokenizer].mapped + budget.lexicon_bytes
        return most - tables * budget.is_cpu_only, most

    def ends(self, budget: Budget) -> tuple[int, int]:
        """Both ends of the plan, without the app."""
        least, most = self.beside(budget)
        return self.own_low(budget) + least, self.need.high + most

    def _text_parts(self, budget: Budget) -> dict[str, int]:
        cost = TOKENIZERS[self.tokenizer]
        lexicon = {"lexicon": budget.lexicon_bytes} if budget.lexicon_bytes else {}
        if cost.fixed is None:
            return lexicon
        return {"tokenizer": cost.fixed + self._tokens * (cost.per_token + cost.mapped)} | lexicon

    @property
    def _tokens(self) -> int:
        return getattr(self.request and self.request.model, "vocab_size", 0)


def _tokenizer_of(request: Request | None) -> str:
    """Which tokenizer the exported folder would use."""
    if not (request and request.is_language_model):
        return "needless" if request else "foreign"
    checkpoint, format = request.model.checkpoint, format_of(request)
    on_ios = _on_ios(checkpoint, repr(checkpoint.fingerprint())) if checkpoint else "absent"
    return on_ios if format.has_swift or on_ios == "absent" else format.tokenizer


@functools.lru_cache(maxsize=64)
def _on_ios(checkpoint: Checkpoint, fingerprint: str) -> str:
    """A checkpoint that is out of reach is taken to have its family's tokenizer, which is a BPE."""
    try:
        if path := checkpoint.file("tokenizer.json"):
            return bpe.swift_tokenizer(json.loads(path.read_bytes()))
        return "absent" if checkpoint.config() and not checkpoint.has_tokenizer() else "built-in"
    except GptlabError:
        return "built-in"
    except (OSError, ValueError, LookupError, TypeError):  # the file is damaged
        return "unknown"
