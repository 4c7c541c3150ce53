"""GPT-2 one token at a time, with its keys and values kept as state. Runs in a worker.

Only attention is written here. Every other layer is the reference's own, settings and all.
H is the number of heads, L the longest length and D the width of a head.
"""

from typing import Any

import torch
from torch import Tensor, nn

MASKED = -3e4  # finite in fp16


class Decoder(nn.Module):
    def __init__(self, model: Any, length: int) -> None:
        super().__init__()
        self.model, self.length, config = model, length, model.config
        self.heads, self.width = config.n_head, config.n_embd // config.n_head
        for layer in range(config.n_layer):
            for kind in ("keys", "values"):
                self.register_buffer(f"{kind}_{layer}", torch.zeros(self.heads, length, self.width))

    def forward(self, input_ids: Tensor, position: Tensor) -> Tensor:
        body, config = self.model.transformer, self.model.config
        ahead = torch.arange(self.length, dtype=torch.int32) - position  # [L]
        here, mask = (ahead == 0).float()[:, None], (ahead > 0).float() * MASKED
        hidden = body.wte(input_ids) + body.wpe(position)  # [1, H × D]
        for layer, block in enumerate(body.h):
            scale = self.width**-0.5 if config.scale_attn_weights else 1.0
            scale /= layer + 1 if config.scale_attn_by_inverse_layer_idx else 1
            mixed = block.attn.c_attn(block.ln_1(hidden)).reshape(3 * self.heads, 1, self.width)
            query, key, value = mixed.split(self.heads)  # [H, 1, D]
            keys = self.remember(f"keys_{layer}", key, here)  # [H, L, D]
            values = self.remember(f"values_{layer}", value, here)
            weights = ((query * scale) @ keys.transpose(1, 2) + mask).softmax(-1)  # [H, 1, L]
            hidden = hidden + block.attn.c_proj((weights @ values).reshape(1, -1))
            hidden = hidden + block.mlp(block.ln_2(hidden))
        return self.model.lm_head(body.ln_f(hidden))  # [1, vocab]

    def remember(self, name: str, new: Tensor, here: Tensor) -> Tensor:
        """A blend keeps every shape static. Only a slice write becomes a `write_state`."""
        state = self.get_buffer(name)
        state[:] = state * (1 - here) + new * here
        return state
