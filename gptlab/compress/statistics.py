"""Measure how much a rounding error in each weight would change the output. This runs in a worker.

A matrix's hessian is the mean of x·xᵀ over its inputs x, as in GPTQ. In the layers, each token is
weighted by the squared gradient of the loss, for next tokens sampled from the model itself. So an
error's cost is in nats of KL divergence, and a token with huge activations but little effect (an
attention sink) does not dominate.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from gptlab.errors import GptlabError
from gptlab.models import Model, Part
from gptlab.text import prompts

WINDOWS = 32  # passages of text to calibrate on
LENGTH = 128  # tokens in each
LEAST_TOKENS = 128
COMMON_TOKENS = 4000  # the low ids, from which a sampled window starts

Progress = Callable[[float], None]


def windows_of(
    model: Model, reference: Any, text: prompts.Prompt | None, progress: Progress
) -> Tensor:
    """Token ids of [windows, length], from the user's text or else sampled from the model."""
    length = min(LENGTH, model.n_positions)
    tokenizer = model.tokenizer()
    if text is None:
        start_tokens = prompts.start_tokens(tokenizer) if tokenizer else []
        return _sampled(model, reference, start_tokens, length, progress)
    ids = torch.tensor(prompts.encode(text, tokenizer, model.vocab_size))
    if len(ids) < LEAST_TOKENS:
        raise GptlabError(
            f"The calibration text is too short, at {len(ids)} tokens: "
            f"give {LEAST_TOKENS} or more, or leave calibration unset."
        )
    count = min(WINDOWS * LENGTH // length, math.ceil(len(ids) / length))
    starts = torch.linspace(0, len(ids) - length, count).long()
    return ids[starts[:, None] + torch.arange(length)]


def _sampled(
    model: Model, reference: Any, start: list[int], length: int, progress: Progress
) -> Tensor:
    random = torch.Generator().manual_seed(0)
    first = torch.randint(min(COMMON_TOKENS, model.vocab_size), (WINDOWS, 1), generator=random)
    ids = torch.cat([torch.tensor(start, dtype=torch.long).expand(WINDOWS, -1), first], 1)
    new = ids
    cache = None
    while ids.shape[1] < length:
        with torch.no_grad():
            result = reference(new, cache=cache, use_cache=True)
        new = _sample(result.logits[:, -1], random)[:, None]
        cache = result.cache
        ids = torch.cat([ids, new], 1)
        progress(ids.shape[1] / length)
    return ids[:, :length]


def _sample(logits: Tensor, random: torch.Generator) -> Tensor:
    """Sample a token for each row. This is many times quicker than `multinomial`."""
    cumulative = logits.softmax(-1).cumsum(-1)
    uniform = torch.rand(len(cumulative), 1, generator=random) * cumulative[:, -1:]
    return torch.searchsorted(cumulative, uniform)[:, 0]


class Statistics:
    """Sums over all the tokens, for each of transformers' modules that holds a matrix."""

    def __init__(self, model: Model, reference: Any, windows: Tensor, progress: Progress) -> None:
        self.model = model
        self.tokens = windows.numel()
        self.hessians: dict[str, Tensor] = {}
        self.row_sums: dict[str, Tensor] = {}
        random = torch.Generator().manual_seed(0)
        matrices = [part for part in model.decoder.matrices if part.layer is not None]
        for name in dict.fromkeys(map(self.model.module_name, matrices)):
            module = reference.base_model.get_submodule(name)
            module.register_forward_hook(partial(self._watch_layer, name))
        reference.get_input_embeddings().register_forward_hook(self._watch_embedding)
        reference.get_output_embeddings().register_forward_pre_hook(self._watch_head)
        for done, window in enumerate(windows, 1):
            logits = reference(window[None], use_cache=False).logits[0]
            following = _sample(logits.detach(), random)
            torch.nn.functional.cross_entropy(logits, following, reduction="sum").backward()
            progress(done / len(windows))

    def of(self, part: Part) -> tuple[Tensor, Tensor]:
        """A matrix's hessian, and the weight of each row in the loss."""
        rows = self.model.decoder.shape(part)[0]
        if part.layer is None:  # the embedding or the head, whose rows all count equally
            roles = ("embedding", "head") if self.model.decoder.tied_head else (part.role,)
            hessian = torch.stack([self.hessians[role] for role in roles]).sum(0)
            return hessian / self.tokens, torch.full((rows,), 1 / rows)
        sums = self.row_sums[self.model.module_name(part)]
        weights = sums / sums.mean().clamp(min=1e-30)
        return self.hessians[self.model.module_name(part)] / self.tokens, weights[
            self.model.rows(part)
        ]

    def _watch_layer(self, name: str, module: Any, inputs: tuple[Tensor], output: Tensor) -> None:
        x = inputs[0].detach()[0]

        def add(gradient: Tensor) -> None:
            squares = gradient[0].square()
            self.row_sums[name] = self.row_sums.get(name, 0) + squares.sum(0)
            self._add(name, x * squares.mean(1, keepdim=True).sqrt())

        output.register_hook(add)

    def _watch_embedding(self, module: Any, inputs: Any, output: Tensor) -> None:
        scale = getattr(module, "embed_scale", 1)  # which Gemma's module has already applied
        output.requires_grad_()
        output.register_hook(lambda gradient: self._add("embedding", gradient[0] * scale))

    def _watch_head(self, module: Any, inputs: tuple[Tensor]) -> None:
        self._add("head", inputs[0].detach()[0] * self.model.decoder.logit_scale)

    def _add(self, name: str, rows: Tensor) -> None:
        if name not in self.hessians:
            self.hessians[name] = torch.zeros(rows.shape[1], rows.shape[1])
        self.hessians[name].addmm_(rows.T, rows)
