"""Matrix products, attention, normalisation and the LSTM."""

from typing import Any

import torch
from torch import Tensor
from torch.backends import cpu, mkldnn
from torch.nn import functional

from gptlab.formats.coreml.ops.table import Kernel, Weight, op, pick, wide

TILE = 512  # rows of a weight that are held in fp32 at once; fewer slow the product down
MANY_ROWS = 32
PREFERS_ONEDNN = mkldnn.is_available() and cpu.get_cpu_capability() == "AVX512"
# MIL also names hard_sigmoid and scaled_tanh here, but does not define their constants.
LSTM_ACTIVATIONS: dict[str, Kernel] = {
    "linear": lambda x: x,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


@op
def linear(x: Tensor, weight: Weight, bias: Tensor | None = None) -> Tensor:
    """Upcasts `weight` a tile of rows at a time, so that no fp32 copy of it ever exists."""
    outputs, width = weight.shape
    if x.is_meta:
        return x.new_empty(*x.shape[:-1], outputs)
    is_one_row = x.numel() == width
    is_quick_as_stored = x.dtype == weight.dtype and (is_one_row or x.dtype == torch.float32)
    if isinstance(weight, Tensor) and is_quick_as_stored:
        return functional.linear(x, weight, None if bias is None else bias.to(x.dtype))
    rows = x.reshape(-1, width).float()
    result = x.new_empty(len(rows), outputs)
    step = TILE if width <= 1024 else TILE // 2
    scratch = rows.new_empty(step, width)
    for start in range(0, outputs, step):
        tile = slice(start, start + step)
        stored = weight[tile]
        shift = None if bias is None else bias[tile].float()
        result[:, tile] = _product(rows, scratch[: len(stored)].copy_(stored), shift)
    return result.reshape(*x.shape[:-1], outputs)


def _product(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """With AVX-512 and enough to do, oneDNN is up to twice as fast. Without, it is slower."""
    if PREFERS_ONEDNN and len(x) >= MANY_ROWS and weight.numel() >= TILE * 64:
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return functional.linear(x, weight, bias)


@op
def matmul(x: Tensor, y: Tensor, transpose_x: bool = False, transpose_y: bool = False) -> Tensor:
    x = x.mT if transpose_x and x.ndim > 1 else x
    y = y.mT if transpose_y and y.ndim > 1 else y
    if y.ndim == 2 and y.dtype == torch.float16:
        return linear(x, y.T)
    return wide(x) @ wide(y)


@op
def scaled_dot_product_attention(
    query: Tensor, key: Tensor, value: Tensor, attn_mask: Tensor | None = None
) -> Tensor:
    """This avoids torch's fused kernel, which hides the NaN of a row that is masked whole."""
    scores = (wide(query) * query.shape[-1] ** -0.5) @ wide(key).mT
    if attn_mask is not None and attn_mask.dtype == torch.bool:
        scores.masked_fill_(~attn_mask, -torch.inf)
    elif attn_mask is not None:
        scores += attn_mask
    return torch.softmax(scores, -1, out=scores) @ wide(value)


@op
def layer_norm(
    x: Tensor,
    axes: list[int] | None = None,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    axes = sorted(axis % x.ndim for axis in axes or range(x.ndim))
    if axes == [x.ndim - 1] and all(t is None or t.dtype == x.dtype for t in (gamma, beta)):
        return torch.layer_norm(x, x.shape[-1:], gamma, beta, epsilon)  # which sums in fp32 itself
    last = list(range(-len(axes), 0))
    sizes = [x.shape[axis] for axis in axes]
    gamma, beta = (None if t is None else t.float().reshape(sizes) for t in (gamma, beta))
    normal = functional.layer_norm(x.float().movedim(axes, last), sizes, gamma, beta, epsilon)
    return normal.movedim(last, axes)


@op
def batch_norm(
    x: Tensor,
    mean: Tensor,
    variance: Tensor,
    gamma: Tensor | None = None,
    beta: Tensor | None = None,
    epsilon: float = 1e-5,
) -> Tensor:
    gamma, beta = (None if t is None else t.float() for t in (gamma, beta))
    statistics = mean.float(), variance.float()
    return functional.batch_norm(x.float(), *statistics, gamma, beta, eps=epsilon)


@op
def lstm(
    x: Tensor,
    initial_h: Tensor,
    initial_c: Tensor,
    weight_ih: Tensor,
    weight_hh: Tensor,
    bias: Tensor | None = None,
    peephole: Tensor | None = None,
    weight_ih_back: Tensor | None = None,
    weight_hh_back: Tensor | None = None,
    bias_back: Tensor | None = None,
    peephole_back: Tensor | None = None,
    direction: str = "forward",
    output_sequence: bool = False,
    recurrent_activation: str = "sigmoid",
    cell_activation: str = "tanh",
    activation: str = "tanh",
    clip: float = torch.inf,
) -> tuple[Tensor, ...]:
    """S is the sequence, B the batch and H the hidden size."""
    gate = pick("recurrent_activation", recurrent_activation.lower(), LSTM_ACTIVATIONS)
    candidate = pick("cell_activation", cell_activation.lower(), LSTM_ACTIVATIONS)
    squash = pick("activation", activation.lower(), LSTM_ACTIVATIONS)
    directions = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}
    reversals = pick("direction", direction, directions)
    if x.is_meta:
        return x.new_empty(len(x) if output_sequence else 1, *initial_h.shape), initial_h, initial_c

    def scan(backwards: bool, h: Tensor, c: Tensor, weights: tuple[Any, ...]) -> list[Tensor]:
        from_input, from_hidden, shift, peep = weights
        drive = linear(x.float(), from_input, shift)  # [S, B, 4H]
        recur = from_hidden.float().T  # [H, 4H]
        peep_i, peep_f, peep_o = (0, 0, 0) if peep is None else peep.float().chunk(3)
        steps = []
        for step in drive.flip(0) if backwards else drive:
            i, f, o, z = (step + h @ recur).chunk(4, -1)
            c = (gate(f + peep_f * c) * c + gate(i + peep_i * c) * candidate(z)).clamp(-clip, clip)
            h = gate(o + peep_o * c) * squash(c)
            steps.append(h)
        sequence = torch.stack(steps[::-1] if backwards else steps)  # [S, B, H]
        return [sequence if output_sequence else h[None], h, c]

    hidden, cells = (t.float().chunk(len(reversals), -1) for t in (initial_h, initial_c))
    front = (weight_ih, weight_hh, bias, peephole)
    back = (weight_ih_back, weight_hh_back, bias_back, peephole_back)
    passes = map(scan, reversals, hidden, cells, (front, back))  # one direction uses only `front`
    return tuple(torch.cat(parts, -1) for parts in zip(*passes, strict=True))
