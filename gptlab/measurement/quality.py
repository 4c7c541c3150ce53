"""What conversion and compression cost a language model, on real text."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from gptlab import files, workers
from gptlab.errors import GptlabError
from gptlab.formats import Loader, LoadOptions, open_package
from gptlab.models import Model, require_model
from gptlab.predict.session import Session
from gptlab.text import prompts

MAX_TOKENS = 8192
SAMPLED = 32  # positions scored in each window when every position costs a whole call
CONTINUATIONS = 3
PROMPT_TOKENS = 12
NEW_TOKENS = 8


@dataclass(frozen=True)
class Continuation:
    prompt: str
    package: str
    reference: str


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
    top3_agreement: float  # the share of PyTorch's three likeliest tokens that are the package's
    weights: str = field(repr=False)  # their compression, or else their precision
    continuations: list[Continuation] = field(repr=False)

    def _ipython_display_(self) -> None:
        Qualities([self])._ipython_display_()


class Qualities(list[Quality]):
    def table(self) -> pd.DataFrame:
        return pd.DataFrame(map(asdict, self)).drop(
            columns=["weights", "continuations"], errors="ignore"
        )

    def _ipython_display_(self) -> None:
        from gptlab.ui.pages.quality import show_qualities

        show_qualities(self)


@workers.progress("Scoring")
def quality(
    model: Model,
    package: files.AnyPath | Sequence[files.AnyPath],
    text: prompts.Prompt | Path | None = None,
) -> Any:
    """A `Quality`, or for several packages a list that plots size against quality."""
    text = None if text is None else prompts.text_of(text)
    if isinstance(package, list | tuple):
        return Qualities(quality(model, each, text) for each in package)
    return score(model, package, text, CONTINUATIONS)  # type: ignore[arg-type]


def score(
    model: Model, package: files.AnyPath, text: prompts.Prompt | None, continuations: int
) -> Quality:
    require_model(model)
    with open_package(package).loader(LoadOptions()).prepared() as loader:
        loader.package.require_made_from(model)
        worker = loader.package.format.worker
        return workers.call(worker, _score, model, loader, text, continuations)


def _score(
    model: Model, loader: Loader, text: prompts.Prompt | None, continuations: int
) -> Quality:
    import torch

    from gptlab.measurement.distances import divergences

    package = loader.package
    session = Session(loader.load(), loader.layout)
    settings = package.request.settings if package.request else {}
    ids = _ids(model, text, settings.get("calibration"))
    rows = []
    for ours, theirs, token in _positions(session, model, ids):
        our_top, their_top = (row.topk(min(3, len(row))).indices for row in (ours, theirs))
        shared = torch.isin(their_top, our_top).float().mean()
        losses = (-row.log_softmax(0)[token] for row in (ours, theirs))
        rows.append([our_top[0] == their_top[0], shared, divergences(ours, theirs), *losses])
        workers.notify(f"Scoring {package.path.name}: {len(rows)} of up to {len(ids) - 1} tokens")
    top1, top3, divergence, our_loss, their_loss = torch.tensor(rows).double().mean(0)
    starts = range(0, len(ids), math.ceil(len(ids) / continuations)) if continuations else ()
    kind = settings.get("weights") or settings.get("precision", "as saved")
    return Quality(
        package=f"{loader.layout.shape}, {kind}",
        package_mb=files.size_of(package.path) / files.MB,
        runtime=loader.kind.name,
        positions=len(rows),
        top1_agreement=float(top1),
        kl_divergence=float(divergence),
        perplexity=float(our_loss.exp()),
        reference_perplexity=float(their_loss.exp()),
        top3_agreement=float(top3),
        weights=str(kind),
        continuations=[_continued(session, model, ids[start:]) for start in starts],
    )


def _ids(model: Model, text: prompts.Prompt | None, calibration: object) -> list[int]:
    tokenizer = model.tokenizer()
    if text is None:
        text = prompts.passage() if tokenizer else prompts.seeded_ids(model.vocab_size, 256)
    ids = prompts.encode(text, tokenizer, model.vocab_size)
    # `calibration` is a digest, whose first 16 digits ignore spacing.
    if str(calibration)[:16] in (prompts.digest(text)[:16], prompts.digest(ids)[:16]):
        raise GptlabError("The package was calibrated on this very text: score it on another.")
    if not 2 <= len(ids) <= MAX_TOKENS:
        raise GptlabError(f"The text has {len(ids):,} tokens: give 2 to {MAX_TOKENS:,}.")
    return ids


def _positions(session: Session, model: Model, ids: list[int]) -> Iterator[tuple[Any, Any, int]]:
    """For each position: the package's logits, PyTorch's, and the token that really follows."""
    import torch

    from gptlab.models import oracle

    layout = session.layout
    size = layout.length()
    for start in range(0, len(ids) - 1, size):
        window = ids[:-1][start : start + size]
        following = ids[1:][start : start + size]
        expected = oracle.logits(model, window)
        if layout.gives_last_row and not layout.context:
            scored = range(len(window) - 1, -1, -math.ceil(len(window) / SAMPLED))
            actual = {at: session.logits(window[: at + 1], at)[0] for at in scored}
        else:
            actual = dict(enumerate(session.logits(window, 0)))
        for at, logits in actual.items():
            yield torch.from_numpy(logits).float(), expected[at], following[at]


def _continued(session: Session, model: Model, ids: list[int]) -> Continuation:
    """How the package and PyTorch each continue the start of `ids`, with no sampling."""
    from gptlab.models import oracle

    room = session.layout.length()
    tokenizer = model.tokenizer()
    prompt = ids[: min(PROMPT_TOKENS, max(1, room // 2))]
    count = min(NEW_TOKENS, room - len(prompt) + 1)
    ours = list(session.generate(prompt, count))
    theirs = list[int]()
    for _ in range(count):
        theirs.append(int(oracle.logits(model, prompt + theirs)[-1].argmax()))
    texts = [prompts.continuation(tokenizer, prompt, new) for new in (ours, theirs)]
    return Continuation(prompts.continuation(tokenizer, [], prompt), *texts)
