"""How far a package's outputs are from PyTorch's. This runs in a worker."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from gptlab.errors import GptlabError

Pairs = list[tuple[Tensor, Tensor]]  # each of the package's outputs, with PyTorch's

ELEMENTS = 2**17  # compared at a time, to stay in the processor's cache
# The fraction by which outputs may differ. Rounding moves them by a third of this at most.
FP16_TOLERANCE = 0.03
FP32_TOLERANCE = 0.003
# The most KL divergence at any one position. Where logits are large, the fractions above would
# miss a fault in a few likely tokens.
MOST_DIVERGENCE = 0.25


@dataclass
class Distance:
    largest: float  # the largest single difference
    over_largest: float  # that difference, as a fraction of the largest value
    over_spread: float  # the root mean square difference, as a fraction of the values' own
    kl_divergence: float | None = None  # this field and those below are only for logits
    worst_divergence: float = 0
    top1_agreement: float | None = None

    def is_rounding(self, precision: str | None) -> bool:
        tolerance = FP32_TOLERANCE if precision == "fp32" else FP16_TOLERANCE
        is_close = max(self.over_largest, self.over_spread) <= tolerance
        return is_close and self.worst_divergence <= MOST_DIVERGENCE


def distance(pairs: Pairs, are_logits: bool) -> Distance:
    """Only `over_spread` centres logits: GPT-2's lie near -100, which would hide an error of 2."""
    errors = [0.0]
    values = [0.0]
    error_squares = 0.0
    value_squares = 0.0
    nats = []
    agrees = []
    for ours, theirs in _tiles(pairs):
        difference = ours - theirs
        errors.append(_largest(difference))
        values.append(_largest(theirs))
        if not math.isfinite(errors[-1]):
            raise GptlabError(
                "The outputs have infinities or NaN: "
                'find the op with gl.trace, or try precision="fp32".'
            )
        if are_logits:
            nats.append(divergences(ours, theirs))
            agrees.append(torch.as_tensor(ours.numpy().argmax(-1) == theirs.numpy().argmax(-1)))
            difference -= difference.mean(-1, keepdim=True)
            theirs = theirs - theirs.mean(-1, keepdim=True)
        error_squares += float(difference.norm()) ** 2
        value_squares += float(theirs.norm()) ** 2
    over_spread = math.sqrt(_fraction(error_squares, value_squares))
    found = Distance(max(errors), _fraction(max(errors), max(values)), over_spread)
    if are_logits:
        found.kl_divergence = float(torch.cat(nats).mean())
        found.worst_divergence = float(torch.cat(nats).max())
        found.top1_agreement = float(torch.cat(agrees).double().mean())
    return found


def divergences(ours: Tensor, theirs: Tensor) -> Tensor:
    """The KL divergence of each row of the package's logits from PyTorch's, in nats."""
    log_ratio = theirs.log_softmax(-1).sub_(ours.log_softmax(-1))
    return log_ratio.mul_(theirs.softmax(-1)).sum(-1).clamp(min=0)


def _largest(values: Tensor) -> float:
    lowest, highest = values.aminmax()
    return float(torch.maximum(-lowest, highest))


def _tiles(pairs: Pairs) -> Iterator[tuple[Tensor, Tensor]]:
    for ours, theirs in pairs:
        if ours.squeeze().shape != theirs.squeeze().shape:
            raise GptlabError(
                f"The package gives {list(ours.shape)} where PyTorch gives {list(theirs.shape)}: "
                "tracing may have fixed a length."
            )
        width = ours.shape[-1] if ours.ndim else 1
        step = max(1, ELEMENTS // width)
        tiles = (tensor.reshape(-1, width).split(step) for tensor in (ours, theirs))
        for our_rows, their_rows in zip(*tiles, strict=True):
            yield our_rows.float(), their_rows.float()


def _fraction(part: float, whole: float) -> float:
    if whole:
        return part / whole
    return math.inf if part else 0.0
