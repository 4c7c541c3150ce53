"""transformers' own model, against which every package is checked. It runs in a worker."""

import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from gptlab.errors import GptlabError
from gptlab.models.base import Model
from gptlab.models.configs import FULL, SLIDING
from gptlab.models.decoder import Part
from gptlab.models.tensors import MISMATCH, used


def reference(model: Any) -> Any:
    """The PyTorch module for a `Model` or a user's `Module`. A worker keeps the last one built."""
    return _reference(model, repr(model.fingerprint()))


@lru_cache(maxsize=1)
def _reference(model: Any, fingerprint: str) -> Any:
    """`fingerprint` is only part of the cache's key, so that changed weights are read again."""
    built = model.reference()
    for parameter in built.parameters():
        parameter.requires_grad_(False)
    return built


forget = _reference.cache_clear  # for a caller that changes the reference's weights
# For each reference, the last prompt that `remembered_logits` had to run, and its logits.
remembered: WeakKeyDictionary[Any, tuple[list[int], Tensor]] = WeakKeyDictionary()


def logits(model: Model, ids: list[int]) -> Tensor:
    return reference(model)(torch.tensor([ids]), use_cache=False).logits[0]


def remembered_logits(model: Model, ids: list[int]) -> Tensor:
    """A token sees only earlier tokens, so the logits of one prompt serve all its prefixes."""
    module = reference(model)
    known_ids, known = remembered.get(module, ([], torch.empty(0)))
    if known_ids[: len(ids)] != ids:
        known = logits(model, ids)
        remembered[module] = ids, known
    return known[: len(ids)]


def layer(model: Model, part: Part) -> Any:
    """The reference's module that multiplies by a matrix."""
    if part.layer is None:
        return reference(model).get_output_embeddings()
    return reference(model).base_model.get_submodule(model.module_name(part))


def rope_tables(model: Model, length: int, windowed: bool) -> tuple[Tensor, Tensor]:
    """RoPE's cosines and sines, each [length, rotary_dim]. transformers knows every type."""
    architecture = model.architecture()
    name = model.ARCHITECTURE.replace("ForCausalLM", "RotaryEmbedding")
    rotary = getattr(sys.modules[architecture.__module__], name)
    module = rotary(architecture.config_class(**model.config()))
    layer_type = [SLIDING if windowed else FULL] if len(model.decoder.ropes) > 1 else []
    cos, sin = module(torch.empty(0), torch.arange(length)[None], *layer_type)
    return cos[0], sin[0]


def live_tensors(model: Model) -> Callable[[str], Tensor]:
    """A function that gives the reference's own tensor for a name in the family's table."""
    tensors = reference(model).state_dict()
    return lambda name: tensors[_stored_name(model, name, tensors)]


def stored_tensors(model: Model) -> Callable[[str], Tensor]:
    """Like `live_tensors`, but a checkpoint is read a tensor at a time, and no model is built."""
    if not model.checkpoint:
        return live_tensors(model)
    readers = used(model.checkpoint, model.tensor_names())

    def read(name: str) -> Tensor:
        return readers[_stored_name(model, name, readers)]()

    embedding, head = (f"{model.TENSORS[role]}.weight" for role in ("embedding", "head"))
    if model.decoder.tied_head and head in readers:  # some keep a tied pair under the head's name
        readers.setdefault(embedding, readers[head])
    return read


def _stored_name(model: Model, name: str, names: Any) -> str:
    for candidate in model.checkpoint_names(name):
        if candidate in names:
            return candidate
    raise GptlabError(f"{model} lacks the weight {name}, which its config calls for: {MISMATCH}.")
