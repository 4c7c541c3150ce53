"""The LSTM. S is the sequence, B the batch and H the hidden size."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from gptlab.mil.ops.layers import linear
from gptlab.mil.ops.table import op, pick

# MIL also names hard_sigmoid and scaled_tanh here, but does not define their constants.
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "linear": lambda x: x,
    "relu": torch.relu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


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
    gate = pick("recurrent_activation", recurrent_activation.lower(), ACTIVATIONS)
    candidate = pick("cell_activation", cell_activation.lower(), ACTIVATIONS)
    squash = pick("activation", activation.lower(), ACTIVATIONS)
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
    passes = map(scan, reversals, hidden, cells, (front, back))
    return tuple(torch.cat(parts, -1) for parts in zip(*passes, strict=True))
