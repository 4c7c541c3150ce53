"""The forward function as a method of a `.pte`, with a place in memory for each tensor."""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from gptlab.formats.executorch.kernels import INTEGER, Call, Kernels
from gptlab.graph import Forward, Rotation, Tensor, WeightSource, count_bytes
from gptlab.graph.builder import Var
from gptlab.models import Decoder
from gptlab.spec import InputSpec, Request

ALIGNMENT = 64
OVERREAD = 16  # bytes that XNNPACK may read past the end of a tensor


class AndroidForward(Forward):
    mb: Any  # `Kernels`, which has only the ops that these classes use

    def offsets(self, input_ids: Var) -> Var:
        return self.mb.offsets(input_ids)

    def product(self, x: Var, weight: Var, bias: Var, name: str) -> Var:
        return self.mb.linear(x, weight, bias, name)

    def rms_norm(self, x: Var, name: str, gain: np.ndarray, epsilon: Var) -> Var:
        """In fp32 the squares cannot overflow, and this reads a prompt faster than a LayerNorm."""
        mb = self.mb
        squares = mb.reduce_sum(mb.mul(x, x), axes=[-1], keep_dims=True)
        mean = mb.mul(squares, 1 / len(gain))
        normed = mb.mul(x, mb.each("aten::rsqrt.out", mb.add(mean, epsilon)))
        return mb.mul(normed, self.weights.constant(name, gain))


class CachedForward(AndroidForward):
    """As ExecuTorch's LLM runner calls it, and with its kernel for attention.

    That kernel wants heads of [1, T, count, D]. Every layer keeps the whole context, windowed or
    not, so that a prompt can be rewound.
    """

    HEAD_AXIS = 2
    rotates_key_bias_separately = False
    position: Tensor  # of this call's first token
    start: Tensor  # the same, as a plain number

    def __call__(self, input_ids: Var, position: Var = None, *unused: Var) -> Var:
        mb = self.mb
        self.position = position
        self.start = mb.item(position)
        input_ids = mb.reshape(input_ids, [-1])
        offsets = mb.offsets(input_ids)
        last_row = mb.last(offsets) if self.gives_last_row else None
        return self.logits(input_ids, mb.add(offsets, position), last_row)

    @property
    def gives_last_row(self) -> bool:
        return self.request.options.logits == "last"

    def head(self, x: Var) -> Var:
        """The runner takes [1, vocab] or [1, T, vocab]. Reshaping the logits would copy them."""
        if not self.gives_last_row:
            x = self.mb.reshape(x, [1, -1, self.decoder.n_embd])
        return super().head(x)

    def heads(self, x: Var, count: int) -> Var:
        return self.mb.reshape(x, self.shape_of_heads(count))

    def rotation(self, positions: Var, windowed: bool) -> Rotation | None:
        if not (rope := super().rotation(positions, windowed)):
            return None
        shape = self.shape_of_heads(1)
        return Rotation(self.mb.reshape(rope.cos, shape), self.mb.reshape(rope.sin, shape), None)

    def mask(self, positions: Var, key_positions: Var, windowed: bool) -> Var:
        """With no mask, the kernel hides later tokens by itself."""
        return self.computed_mask(positions, key_positions, windowed) if windowed else None

    def attend(self, query: Var, key: Var, value: Var, layer: int, mask: Var) -> Var:
        keys = self.mb.remember(key, self.start, self.request.context)
        values = self.mb.remember(value, self.start, self.request.context)
        dropout = 0.0
        is_causal = mask is None
        settings = (self.start, mask, dropout, is_causal, self.decoder.score_scale(layer))
        return self.mb.each("llama::custom_sdpa.out", query, keys, values, *settings)

    def earlier_inputs(self, inputs: Var, layer: int) -> Var:
        """Only the wanted rows are read, so that a longer context takes no longer."""
        mb, width = self.mb, self.decoder.n_embd
        state = mb.remember(mb.reshape(inputs, [1, -1, 1, width]), self.start, self.request.context)
        wanted = self.earlier_positions(self.position)
        shape = (1, *wanted.shape, 1, width)
        nearest = mb.clip(wanted, 0, None)
        rows = mb.call("aten::index_select.out", shape, state.dtype, state, 1, nearest)
        is_in_text = mb.clip(mb.add(mb.cast(wanted, "fp32"), 1.0), 0.0, 1.0)
        return mb.mul(mb.reshape(rows, [-1, width]), mb.reshape(is_in_text, [-1, 1]))


class Method(NamedTuple):
    inputs: list[Tensor]
    calls: list[Call]
    logits: Tensor
    states: list[Tensor]


def build(
    request: Request, decoder: Decoder, weights: WeightSource, specs: tuple[InputSpec, ...]
) -> Method:
    inputs = [Tensor(spec.name, spec.dtype, spec.at(request.length)) for spec in specs]
    kernels: Any = Kernels()
    forward = CachedForward if request.context else AndroidForward
    unscaled = replace(decoder, residual_scale=1.0)  # only fp16 needs a smaller residual stream
    logits = forward(kernels, request, unscaled, weights)(*inputs)
    return Method(inputs, kernels.calls, logits, kernels.states)


def room_for(dtype: str, shape: tuple[int, ...]) -> int:
    blocks = (count_bytes(dtype, shape) + OVERREAD + ALIGNMENT - 1) // ALIGNMENT
    return blocks * ALIGNMENT


def arena(method: Method) -> dict[Tensor, range]:
    """Place each input and result in the first gap between the tensors that are still in use."""
    last_use = {tensor: call for call in method.calls for tensor in call.tensors()}
    places: dict[Tensor, range] = {}
    live: list[Tensor] = []

    def place(tensor: Tensor) -> None:
        size = room_for(tensor.dtype, tensor.shape)
        start = 0
        for taken in sorted((places[each] for each in live), key=lambda taken: taken.start):
            if start + size <= taken.start:
                break
            start = taken.stop
        places[tensor] = range(start, start + size)
        live.append(tensor)

    for tensor in method.inputs:
        place(tensor)
    for call in method.calls:
        for tensor in call.results:
            if tensor.dtype != INTEGER:
                place(tensor)
        live = [tensor for tensor in live if last_use.get(tensor) is not call]
    return places


def one_after_another(tensors: list[Tensor]) -> dict[Tensor, range]:
    ends = accumulate((room_for(tensor.dtype, tensor.shape) for tensor in tensors), initial=0)
    return {tensor: range(*place) for tensor, place in zip(tensors, pairwise(ends), strict=True)}


def size_of(places: dict[Tensor, range]) -> int:
    return max((place.stop for place in places.values()), default=0)
