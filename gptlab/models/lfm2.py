"""LFM2 is a hybrid: most layers have a short, gated convolution in place of attention."""

import math

from gptlab.errors import GptlabError, positive_number, whole_number
from gptlab.models.configs import FULL, Config, layers_of_type
from gptlab.models.decoder import CONV, Decoder
from gptlab.models.llama import LlamaLike


class LFM2(LlamaLike, frozen=True):
    FAMILY = "LFM2"
    MODEL_TYPE = "lfm2"
    ARCHITECTURE = "Lfm2ForCausalLM"
    TENSORS = LlamaLike.TENSORS | {
        "attention_norm": "layers.{}.operator_norm",
        "query_norm": "layers.{}.self_attn.q_layernorm",
        "key_norm": "layers.{}.self_attn.k_layernorm",
        "output": "layers.{}.self_attn.out_proj",
        **dict.fromkeys(["input_gate", "output_gate", "conv_input"], "layers.{}.conv.in_proj"),
        "conv": "layers.{}.conv.conv",
        "conv_output": "layers.{}.conv.out_proj",
        "mlp_norm": "layers.{}.ffn_norm",
        "gate": "layers.{}.feed_forward.w1",
        "up": "layers.{}.feed_forward.w3",
        "down": "layers.{}.feed_forward.w2",
        "final_norm": "embedding_norm",
    }
    RENAMED = LlamaLike.RENAMED | {"rms_norm_eps": "norm_eps", "conv_width": "conv_L_cache"}
    ASSUMED = LlamaLike.ASSUMED | {
        "vocab_size": 65536,
        "hidden_size": 2560,
        "num_key_value_heads": 8,
        "intermediate_size": 12288,
        "max_position_embeddings": 128000,
        "norm_eps": 1e-5,
        "tie_word_embeddings": True,
        "rope_theta": 1e6,
        "block_auto_adjust_ff_dim": True,
        "block_ffn_dim_multiplier": 1.0,
        "block_multiple_of": 256,
    }

    conv_layers: tuple[int, ...] = ()
    conv_width: int = 3
    conv_bias: bool = False

    @property
    def decoder(self) -> Decoder:
        return self.describe(
            biased=CONV if self.conv_bias else frozenset(),
            query_key_norm="head",
            conv_layers=frozenset(self.conv_layers),
            conv_width=self.conv_width,
            activation="silu",  # whatever the config says
        )

    @classmethod
    def derived_settings(cls, config: Config) -> Config:
        attending = config.get("full_attn_idxs")
        if not isinstance(attending, list | None):
            raise GptlabError(f"full_attn_idxs must be a list of layers, not {attending!r}.")

        def is_conv(layer: int) -> bool:
            return attending is not None and layer not in attending

        return super().derived_settings(config) | {
            "n_inner": _inner_width(config),
            "tie_word_embeddings": config.get("tie_embedding", config["tie_word_embeddings"]),
            "conv_layers": layers_of_type(config, "conv", is_conv),
        }

    def config(self) -> Config:
        types = ["conv" if layer in self.conv_layers else FULL for layer in range(self.n_layer)]
        return super().config() | {"layer_types": types, "block_auto_adjust_ff_dim": False}


def _inner_width(config: Config) -> int:
    """The MLP's real width. Unless told not to, LFM2 takes 2/3 of the config's, and rounds up."""
    width = whole_number("block_ff_dim", config.get("block_ff_dim", config["intermediate_size"]))
    if not config["block_auto_adjust_ff_dim"]:
        return width
    factor = positive_number("block_ffn_dim_multiplier", config["block_ffn_dim_multiplier"])
    step = whole_number("block_multiple_of", config["block_multiple_of"])
    return step * math.ceil(int(factor * (2 * width // 3)) / step)
