"""The torch modules that get converted. Runs in a worker."""

import inspect
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor, nn

from gptlab.errors import GptlabError
from gptlab.export.stateful import Decoder
from gptlab.spec.inputs import describe, example_inputs
from gptlab.spec.interface import LOGITS
from gptlab.spec.model import GPT2
from gptlab.spec.module import Module
from gptlab.spec.recipe import Recipe

TRACE_LENGTH = 64  # never 1: transformers then drops the causal mask, and the trace with it


class Logits(nn.Module):
    """The post's module: token ids [T] to logits [T, vocab]."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.model(input_ids[None]).logits[0]


class Rows(Logits):
    """The same logits, or only the row at `position`: a padded prompt's last is the wrong one.

    The batch axis goes before the head, where dropping it does not copy the largest tensor.
    """

    def forward(self, input_ids: Tensor, position: Tensor | None = None) -> Tensor:
        hidden = self.model.transformer(input_ids[None]).last_hidden_state[0]
        return self.model.lm_head(hidden if position is None else hidden.index_select(0, position))


class Flat(nn.Module):
    """A user's module, taking its inputs in order and giving a flat tuple of tensors."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        is_script = isinstance(model, torch.jit.ScriptModule)
        known = () if is_script else inspect.signature(model.forward).parameters
        self.model, self.keywords = model, names if set(names) <= set(known) else None

    def named(self, *inputs: Tensor) -> dict[str, Tensor]:
        if self.keywords:
            result = self.model(**dict(zip(self.keywords, inputs, strict=True)))
        else:
            result = self.model(*inputs)
        if not (outputs := dict(_tensors("output", result))):
            raise GptlabError(
                "The module returns no tensor: return one, or a tuple or dict of them."
            )
        return outputs

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return tuple(self.named(*inputs).values())


def _tensors(name: str, value: Any) -> Iterator[tuple[str, Tensor]]:
    if isinstance(value, Tensor):
        yield name, value
    elif isinstance(value, Mapping):
        for key, item in value.items():
            yield from _tensors(str(key) if name == "output" else f"{name}_{key}", item)
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from _tensors(f"{name}_{index}", item)


def reference(model: GPT2 | Module) -> Any:
    """A warm worker keeps the last model that it built."""
    return _reference(model, repr(model.fingerprint()))


@lru_cache(maxsize=1)
def _reference(model: GPT2 | Module, fingerprint: str) -> Any:
    built = model.reference()
    for parameter in built.parameters():
        parameter.requires_grad_(False)
    return built


def reference_logits(model: GPT2, ids: list[int]) -> Tensor:
    return reference(model)(torch.tensor([ids]), use_cache=False).logits[0]


def module(recipe: Recipe) -> nn.Module:
    if isinstance(recipe.model, Module):
        return Flat(reference(recipe.model), [spec.name for spec in recipe.inputs]).eval()
    if context := recipe.interface.stamp.context:
        return Decoder(reference(recipe.model), context).eval()
    is_the_posts = (recipe.format, recipe.logits) == ("coreml", "all")
    return (Logits if is_the_posts else Rows)(reference(recipe.model)).eval()


def example(recipe: Recipe) -> tuple[Tensor, ...]:
    """Inputs to trace with."""
    if isinstance(recipe.model, GPT2):
        lengths = [1 if recipe.kv_cache else min(TRACE_LENGTH, recipe.model.n_positions), 1]
        return tuple(torch.zeros(n, dtype=torch.int32) for n in lengths[: len(recipe.inputs)])
    return tuple(map(torch.from_numpy, example_inputs(recipe.inputs, TRACE_LENGTH).values()))


def output_names(recipe: Recipe) -> list[str]:
    graph = module(recipe)
    if not isinstance(graph, Flat):
        return [LOGITS]
    try:
        return list(graph.named(*example(recipe)))
    except (RuntimeError, TypeError, ValueError, IndexError) as error:
        inputs = describe(recipe.inputs)
        raise GptlabError(f"{recipe.model} fails on inputs like {inputs}. {error}") from None


def traced(recipe: Recipe) -> torch.jit.ScriptModule:
    return torch.jit.trace(module(recipe), example(recipe), check_trace=False)
