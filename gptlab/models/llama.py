"""Llama, and so SmolLM2: RoPE, RMSNorm, grouped key-value heads, and a gated MLP."""

from typing import Any

from gptlab.models.base import FAMILY_TABLE, Model
from gptlab.models.configs import Rope
from gptlab.models.decoder import ATTENTION, MLP, Decoder


class LlamaLike(Model, frozen=True):
    """The tensors and the first settings of Llama, and of the families that grew from it."""

    TENSORS = FAMILY_TABLE["tensors"]["llama"]
    ASSUMED = FAMILY_TABLE["assumed"]["llama"]

    n_embd: int = 256
    n_layer: int = 4
    n_head: int = 8
    n_kv_head: int | None = None  # n_head if unset
    n_inner: int | None = None  # 4 × n_embd if unset
    vocab_size: int = 32000
    n_positions: int = 2048
    seed: int = 0
    head_dim: int | None = None  # n_embd / n_head if unset
    hidden_act: str = "silu"
    rms_norm_eps: float = 1e-6
    rope_parameters: Rope = Rope()
    initializer_range: float = 0.02
    tie_word_embeddings: bool = False

    def describe(self, **differences: Any) -> Decoder:
        """Llama's decoder, with a family's `differences`."""
        llama = {
            "norm": "rms",
            "norm_epsilon": self.rms_norm_eps,
            "residual_scale": 0.25,  # SmolLM2's stream reaches 24,000, and Gemma 3's 104,000
            "ropes": (self.rope_parameters,),
            "activation": self.hidden_act,
            "gated": True,
        }
        return Decoder.of(self, **llama | differences)


class Llama(LlamaLike, frozen=True):
    """Sizes under GPT-2's names, other settings under transformers', and a seed."""

    FAMILY = "Llama"
    MODEL_TYPE = "llama"
    ARCHITECTURE = "LlamaForCausalLM"
    IS_PUBLIC = True

    attention_bias: bool = False
    mlp_bias: bool = False

    @property
    def decoder(self) -> Decoder:
        attention = ATTENTION if self.attention_bias else frozenset()
        return self.describe(biased=attention | MLP if self.mlp_bias else attention)
