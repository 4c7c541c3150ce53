"""transformers' model with its matrices at 8 bits, for ExecuTorch. This runs in a worker.

Activations stay in fp32. Rounding them too would cost faithfulness, and would leave a noise in
the logits that no check could tell from a fault.
"""

from collections.abc import Iterator
from typing import Any

import torch
import torch.ao.quantization.fx._decomposed  # declares dequantize_per_channel
from torch import Tensor, nn
from transformers.pytorch_utils import Conv1D

from gptlab.compress import rounding, schemes
from gptlab.compress.drift import Match, Original
from gptlab.models import Decoder, Model, oracle


class Int8Matrix(nn.Module):
    """A weight of [outputs, inputs], with a scale for each row. A tied one is centred too."""

    def __init__(self, weight: Tensor, is_tied: bool) -> None:
        super().__init__()
        rounded = rounding.round_matrix(weight, schemes.Scheme("int8", weight.shape, is_tied))
        self.codes = nn.Buffer(rounded.codes.contiguous())
        self.scales = nn.Buffer(rounded.table.flatten())
        self.zero_points = nn.Buffer(torch.zeros(len(weight), dtype=torch.int8))
        self.is_tied = is_tied
        if is_tied:
            self.column_scales = nn.Buffer(rounded.vectors["column_scales"])
            self.column_means = nn.Buffer(rounded.vectors["column_means"])

    def rows(self, ids: Tensor) -> Tensor:
        codes = nn.functional.embedding(ids, self.codes)
        rows = codes.float() * nn.functional.embedding(ids, self.scales[:, None])
        return rows * self.column_scales + self.column_means if self.is_tied else rows

    def times(self, x: Tensor) -> Tensor:
        """XNNPACK takes the decoding into its kernel, so the matrix is never expanded."""
        decode = torch.ops.quantized_decomposed.dequantize_per_channel
        weight = decode(self.codes, self.scales, self.zero_points, 0, -127, 127, torch.int8)
        if not self.is_tied:
            return nn.functional.linear(x, weight)
        offset = (x * self.column_means).sum(-1, keepdim=True)
        return nn.functional.linear(x * self.column_scales, weight) + offset


class Int8Layer(nn.Module):
    """Takes the place of an embedding, which has a `scale`, or of a linear layer."""

    def __init__(self, matrix: Int8Matrix, bias: Tensor | None, scale: float | None) -> None:
        super().__init__()
        self.matrix = matrix
        self.bias = bias
        self.scale = scale

    def forward(self, x: Tensor) -> Tensor:
        if self.scale:
            return self.matrix.rows(x) * self.scale
        product = self.matrix.times(x)  # ExecuTorch would refuse a bias beside these weights
        return product if self.bias is None else product + self.bias


def matrices(model: Any) -> Iterator[tuple[str, Tensor, Int8Matrix]]:
    """Each layer that is compressed: its name, a view of its weight, and that weight rounded."""
    embedding = model.get_input_embeddings()
    head = model.get_output_embeddings()
    is_tied = embedding.weight is head.weight
    tied = None
    for name, layer in list(model.named_modules()):
        is_matrix = isinstance(layer, nn.Linear | Conv1D) or layer is embedding
        if not is_matrix or layer.weight.numel() < schemes.SMALLEST:
            continue
        weight = layer.weight.detach()
        if isinstance(layer, Conv1D):  # it stores [inputs, outputs]
            weight = weight.T
        if is_tied and layer in (embedding, head):
            tied = tied or Int8Matrix(weight, is_tied=True)
            yield name, weight, tied
        else:
            yield name, weight, Int8Matrix(weight, is_tied=False)


def match(model: Model) -> Match:
    """The model's matrices, rounded as a `.pte` would hold them. The file's own have no names.

    A package that holds other weights then fails on its logits, which must meet fp32's tolerance.
    """
    found = Match(fewest_bits=8)
    for name, original, matrix in matrices(oracle.reference(model)):
        stored = rounding.Packed(original.shape, torch.float32, matrix.rows)
        found.add(name, stored, Original(original))
    return found


def compress(model: Any, decoder: Decoder) -> None:
    """Swap the layers of `model` for ones that hold integers."""
    for name, _, matrix in matrices(model):
        layer = model.get_submodule(name)
        scale = decoder.embedding_scale if isinstance(layer, nn.Embedding) else None
        model.set_submodule(name, Int8Layer(matrix, getattr(layer, "bias", None), scale))
