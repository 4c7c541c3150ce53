"""The packages that advice chooses among: each takes any prompt, in static shapes alone."""

from dataclasses import dataclass
from typing import Any

from gptlab.runtimes.base import on_macos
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


def choices(length: int, target: str) -> list[tuple[Shape, dict[str, Any]]]:
    """The shape and options of each candidate."""
    static = Static(length)
    layouts: list[tuple[Shape, dict[str, Any]]] = [(static, {})]
    if target >= "iOS18":
        layouts.append((static, {"kv_cache": True}))
        if shorter := [n for n in (static.length // 16, static.length // 4) if n >= 8]:
            layouts.append((Buckets([*shorter, length]), {}))
    # Only Core ML can show that compression saves memory. Elsewhere one layout shows the download.
    return layouts + [
        (shape, options | {"weights": weights})
        for shape, options in (layouts if on_macos() else layouts[:1])
        for weights, (oldest, _) in COMPRESSION.items()
        if target >= oldest
    ]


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
