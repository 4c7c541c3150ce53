"""Llama, and so SmolLM2: RoPE, RMSNorm, grouped key-value heads, and a gated MLP."""

from typing import Any

from gptlab.models.base import Model
from gptlab.models.configs import Rope
from gptlab.models.decoder import ATTENTION, MLP, Decoder

# fp16 ends at 65,504. SmolLM2's residual stream reaches 24,000, and Gemma 3's 104,000.
RESIDUAL_SCALE = 0.25


def biased(attention: bool, mlp: bool = False) -> frozenset[str]:
    roles = ATTENTION if attention else frozenset()
    return roles | MLP if mlp else roles


class LlamaLike(Model, frozen=True):
    """The tensor names and settings that Llama shares with the families that grew from it."""

    TENSORS = {
        "embedding": "embed_tokens",
        "attention_norm": "layers.{}.input_layernorm",
        "query": "layers.{}.self_attn.q_proj",
        "key": "layers.{}.self_attn.k_proj",
        "value": "layers.{}.self_attn.v_proj",
        "query_norm": "layers.{}.self_attn.q_norm",
        "key_norm": "layers.{}.self_attn.k_norm",
        "output": "layers.{}.self_attn.o_proj",
        "mlp_norm": "layers.{}.post_attention_layernorm",
        "gate": "layers.{}.mlp.gate_proj",
        "up": "layers.{}.mlp.up_proj",
        "down": "layers.{}.mlp.down_proj",
        "final_norm": "norm",
        "head": "lm_head",
    }
    ASSUMED = {
        "hidden_size": 4096,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
        "intermediate_size": 11008,
    }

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
            "residual_scale": RESIDUAL_SCALE,
            "ropes": (self.rope_parameters,),
            "activation": self.hidden_act,
            "gated": True,
        }
        return Decoder.of(self, **llama | differences)


class Llama(LlamaLike, frozen=True):
    """A Llama model. Its weights are random, from `seed`, unless it comes from `from_pretrained`.

    Sizes have GPT-2's names, such as `n_embd`. Other settings have transformers' names.
    """

    FAMILY = "Llama"
    MODEL_TYPE = "llama"
    ARCHITECTURE = "LlamaForCausalLM"
    IS_PUBLIC = True

    attention_bias: bool = False
    mlp_bias: bool = False

    @property
    def decoder(self) -> Decoder:
        return self.describe(biased=biased(self.attention_bias, self.mlp_bias))
