"""The torch modules that get traced or exported. This runs in a worker."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from gptlab.errors import GptlabError, refusing
from gptlab.models import Decoder, oracle
from gptlab.spec import LOGITS, Module, Request, describe, example_inputs

TRACE_LENGTH = 64  # never 1: transformers then drops the causal mask, and the trace with it


class ChangedBuffer(GptlabError):
    """A module keeps state between calls."""


class Logits(nn.Module):
    """transformers' model as it is: token ids [T] to logits [T, vocab]."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Tensor) -> Tensor:
        return self.model(input_ids[None]).logits[0]


class Rows(nn.Module):
    """Logits for every token, or only for the one at `position`, since padding may follow it."""

    def __init__(self, model: Any, decoder: Decoder) -> None:
        super().__init__()
        self.model = model
        self.scale = decoder.logit_scale
        self.cap = decoder.logit_cap

    def forward(self, input_ids: Tensor, position: Tensor | None = None) -> Tensor:
        # Drop the batch axis here: dropping it from the logits would copy the largest tensor.
        hidden = self.model.base_model(input_ids[None], use_cache=False).last_hidden_state[0]
        if position is not None:
            hidden = hidden.index_select(0, position)
        if self.scale != 1:
            hidden = hidden * self.scale
        logits = self.model.get_output_embeddings()(hidden)
        return torch.tanh(logits / self.cap) * self.cap if self.cap else logits


class Flat(nn.Module):
    """A user's module, taking its inputs in order and giving a flat tuple of tensors."""

    def __init__(self, model: Any, names: list[str]) -> None:
        super().__init__()
        is_script = isinstance(model, torch.jit.ScriptModule)
        known = () if is_script else inspect.signature(model.forward).parameters
        self.model = model
        self.keywords = names if set(names) <= set(known) else None

    def named(self, *inputs: Tensor) -> dict[str, Tensor]:
        if self.keywords:
            result = self.model(**dict(zip(self.keywords, inputs, strict=True)))
        else:
            result = self.model(*inputs)
        if not (outputs := dict(_tensors("output", result))):
            raise GptlabError("The module returns no tensor: return one, or a tuple of them.")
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


def module(request: Request) -> nn.Module:
    reference = oracle.reference(request.model)
    if isinstance(request.model, Module):
        return Flat(reference, [spec.name for spec in request.model.inputs]).eval()
    if request.options.graph == "traced":
        return Logits(reference).eval()
    return Rows(reference, request.model.decoder).eval()


def example(request: Request) -> tuple[Tensor, ...]:
    """Inputs to trace with."""
    if isinstance(request.model, Module):
        arrays = example_inputs(request.model.inputs, TRACE_LENGTH)
        return tuple(map(torch.from_numpy, arrays.values()))
    ids = torch.zeros(min(TRACE_LENGTH, request.model.n_positions), dtype=torch.int32)
    position = torch.zeros(1, dtype=torch.int32)
    return (ids, position) if request.options.logits == "last" else (ids,)


def output_names(request: Request) -> tuple[str, ...]:
    """Run a user's module once to name its outputs. Refuse one that changes its buffers."""
    if not isinstance(request.model, Module):
        return (LOGITS,)
    graph: Any = module(request)
    before = {name: buffer.clone() for name, buffer in graph.model.named_buffers()}
    inputs = describe(request.model.inputs)
    remedy = "Declare only dtypes and sizes that it takes, the smallest included."
    with refusing(Exception, f"{request.model} fails on inputs like {inputs}", remedy):
        names = tuple(graph.named(*example(request)))
    for name, buffer in graph.model.named_buffers():
        if not buffer.nan_to_num().equal(before.get(name, buffer).nan_to_num()):
            raise ChangedBuffer(
                f"{request.model} changes its buffer {name} as it runs, which tracing would lose: "
                "make it an input and an output instead."
            )
    return names


class _Lookups(TorchDispatchMode):
    """Keeps the indices of each embedding lookup, with the size of its table."""

    def __init__(self) -> None:
        super().__init__()
        self.found: list[tuple[Tensor, int]] = []

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.embedding.default:
            self.found.append((args[1].flatten().long(), len(args[0])))
        return func(*args, **kwargs or {})


def vocabularies(module: Module, length: int) -> dict[str, int]:
    """For each integer input that goes straight to an embedding, the embedding's row count."""
    arrays = example_inputs(module.inputs, length)
    inputs = {name: torch.from_numpy(array) for name, array in arrays.items()}
    with _Lookups() as lookups:
        Flat(oracle.reference(module), list(inputs))(*inputs.values())
    sizes: dict[str, int] = {}
    for spec in module.inputs:
        for indices, size in lookups.found:
            if spec.dtype.startswith("int") and indices.equal(inputs[spec.name].flatten().long()):
                sizes[spec.name] = min(size, sizes.get(spec.name, size), np.iinfo(spec.dtype).max)
    return sizes


def traced(request: Request) -> torch.jit.ScriptModule:
    return torch.jit.trace(module(request), example(request), check_trace=False)
