"""The packages that advice chooses among: each takes any prompt, in static shapes alone."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from gptlab.spec.model import GPT2
from gptlab.spec.recipe import COMPRESSION, Recipe
from gptlab.spec.shapes import Buckets, Shape, Static
from gptlab.study.run import Run


@dataclass(frozen=True)
class Candidate:
    recipe: Recipe
    planned: int  # weights, states and activations; only an estimate if there is no run
    run: Run | None = None

    @property
    def measured(self) -> int | None:
        if not self.run or not self.run.curve:
            return None
        return (self.run.peak or 0) + (self.run.mapped or 0)

    @property
    def needs(self) -> int:
        return max(self.planned, self.measured or 0)

    @property
    def error(self) -> str | None:
        return self.run.error if self.run else None

    def __str__(self) -> str:
        extras = ["KV cache" if self.recipe.kv_cache else None, self.recipe.weights or "fp16"]
        return ", ".join(filter(None, [str(self.recipe.shape), *extras]))


def choices(
    static: Static, target: str, trusts_compression: bool
) -> Iterator[tuple[Shape, dict[str, Any]]]:
    layouts: list[tuple[Shape, bool]] = [(static, False)]
    if target >= "iOS18":
        layouts.append((static, True))
        if shorter := [n for n in (static.length // 16, static.length // 4) if n >= 8]:
            layouts.append((Buckets([*shorter, static.length]), False))
    for shape, kv_cache in layouts:
        yield shape, {"kv_cache": kv_cache}
    # Where compression cannot change what fits, one layout shows what it does for the download.
    for shape, kv_cache in layouts if trusts_compression else layouts[:1]:
        for weights, (oldest, _) in COMPRESSION.items():
            if target >= oldest:
                yield shape, {"kv_cache": kv_cache, "weights": weights}


def estimate(recipe: Recipe, compressed: bool = False) -> dict[str, int]:
    """A floor under the plan, in parts, each under the name of what would shrink it."""
    model = recipe.model
    assert isinstance(model, GPT2) and recipe.shape
    length = recipe.shape.longest
    bits = COMPRESSION[recipe.weights][1] if compressed and recipe.weights else 16
    embeddings = model.vocab_size * model.n_embd * (1 if model.tie_word_embeddings else 2)
    positions = model.n_positions * model.n_embd  # a static package keeps only those that it uses
    layers = model.parameters - embeddings - positions
    keys_and_values = 2 * model.n_layer * length * model.n_embd
    scores_and_softmax = 2 * model.n_head * length**2
    return {
        "the embedding (vocab_size or n_embd)": embeddings * bits // 8,
        "the layers (n_layer, n_embd or n_inner)": layers * bits // 8,
        "max_length": 2 * (keys_and_values if recipe.kv_cache else scores_and_softmax),
    }
