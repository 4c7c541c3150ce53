"""The torch modules that get converted. Runs in a worker."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from gptlab.spec.model import GPT2
from gptlab.spec.recipe import Recipe

TRACE_LENGTH = 64  # never 1: transformers then drops the causal mask, and the trace with it


class Logits(nn.Module):
    """The post's module: token ids [T] to logits [T, vocab]."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.model(input_ids[None]).logits[0]


def reference(model: GPT2) -> Any:
    """A warm worker keeps the last model that it built."""
    return _reference(model, repr(model.fingerprint()))


@lru_cache(maxsize=1)
def _reference(model: GPT2, fingerprint: str) -> Any:
    return model.reference().requires_grad_(False)


def reference_logits(model: GPT2, ids: list[int]) -> Tensor:
    return reference(model)(torch.tensor([ids])).logits[0]


def traced(recipe: Recipe) -> torch.jit.ScriptModule:
    ids = torch.ones(min(TRACE_LENGTH, recipe.model.n_positions), dtype=torch.int32)
    return torch.jit.trace(Logits(reference(recipe.model)).eval(), ids, check_trace=False)
