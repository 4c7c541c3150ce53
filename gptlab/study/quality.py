"""What conversion and compression cost a language model, on real text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gptlab import files, workers
from gptlab.errors import GptlabError
from gptlab.export import convert
from gptlab.runtimes.base import LoadOptions, Source
from gptlab.runtimes.loaded import Loaded
from gptlab.spec import prompts
from gptlab.spec.interface import example_ids
from gptlab.spec.model import GPT2, require_gpt2

MAX_TOKENS = 8192
SAMPLED = 32  # positions scored in each window when every position costs a whole call


@dataclass(frozen=True)
class Quality:
    package: str
    package_mb: float
    runtime: str
    positions: int
    top1_agreement: float
    kl_divergence: float  # mean nats from PyTorch's distribution to the package's
    perplexity: float
    reference_perplexity: float


class Qualities(list[Quality]):
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(self)

    def _ipython_display_(self) -> None:
        from gptlab.ui import remedies

        remedies.show_qualities(self)


def quality(
    model: GPT2,
    package: files.AnyPath | Sequence[files.AnyPath],
    text: prompts.Prompt | None = None,
) -> Any:
    """A `Quality`, or for several packages a list that plots size against quality."""
    if isinstance(package, list | tuple):
        return Qualities(quality(model, each, text) for each in package)
    require_gpt2(model)
    with Source.open(package, LoadOptions()).prepared() as source:  # type: ignore[arg-type]
        if source.interface.vocab_size != model.vocab_size:
            raise GptlabError(f"The package does not have the vocabulary of {model}: convert that.")
        return workers.call(convert.worker(source.format), _score, model, source, text)


def _score(model: GPT2, source: Source, text: prompts.Prompt | None) -> Quality:
    import torch

    from gptlab.export import graphs

    interface, loaded, tokenizer = source.interface, Loaded(source), model.tokenizer()
    if text is None:
        passage = (files.DATA / "passage.txt").read_text(encoding="utf-8")
        text = passage if tokenizer else example_ids(model.vocab_size, 256)
    ids, size = prompts.encode(text, tokenizer, model.vocab_size), interface.length(None)
    if not 2 <= len(ids) <= MAX_TOKENS:
        raise GptlabError(f"The text has {len(ids):,} tokens: give 2 to {MAX_TOKENS:,}.")
    rows = []
    for start in range(0, len(ids) - 1, size):
        window, following = ids[:-1][start : start + size], ids[1:][start : start + size]
        expected = graphs.reference_logits(model, window)
        if interface.takes_position and not interface.stamp.context:
            scored = range(len(window) - 1, -1, -math.ceil(len(window) / SAMPLED))
            actual = {at: loaded._logits(window[: at + 1])[0] for at in scored}
        else:
            actual = dict(enumerate(loaded._logits(window, every_row=True)))
        for at, logits in actual.items():
            ours = torch.from_numpy(logits).float().log_softmax(0)
            theirs = expected[at].log_softmax(0)
            divergence = (theirs.exp() * (theirs - ours)).sum().clamp(min=0)
            agrees, token = ours.argmax() == theirs.argmax(), following[at]
            rows.append(torch.stack([agrees, divergence, -ours[token], -theirs[token]]))
    means = torch.stack(rows).double().mean(0)
    means[2:] = means[2:].exp()
    settings = interface.stamp.settings
    name = f"{interface.shape}, {settings.get('weights') or settings.get('precision', 'as saved')}"
    megabytes = files.size_of(source.path) / files.MB
    return Quality(name, megabytes, source.options.runtime, len(rows), *means.tolist())
