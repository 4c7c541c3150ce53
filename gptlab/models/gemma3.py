"""Gemma 3's text models: norms after each branch too, and most layers windowed."""

from gptlab.errors import whole_number
from gptlab.models.configs import FULL, SLIDING, Config, Rope, as_dict, known, layers_of_type
from gptlab.models.decoder import Decoder
from gptlab.models.llama import LlamaLike, biased


class Gemma3(LlamaLike, frozen=True):
    """`attn_logit_softcapping` is not a setting, because transformers ignores it."""

    FAMILY = "Gemma 3 (text)"
    MODEL_TYPE = "gemma3_text"
    ARCHITECTURE = "Gemma3ForCausalLM"
    TENSORS = LlamaLike.TENSORS | {
        "output_norm": "layers.{}.post_attention_layernorm",
        "mlp_norm": "layers.{}.pre_feedforward_layernorm",
        "down_norm": "layers.{}.post_feedforward_layernorm",
    }
    RENAMED = LlamaLike.RENAMED | {"hidden_act": "hidden_activation"}
    ASSUMED = {
        "vocab_size": 262208,
        "hidden_size": 2304,
        "num_hidden_layers": 26,
        "num_attention_heads": 8,
        "num_key_value_heads": 4,
        "head_dim": 256,
        "intermediate_size": 9216,
        "max_position_embeddings": 131072,
        "hidden_activation": "gelu_pytorch_tanh",
        "tie_word_embeddings": True,
        "sliding_window": 4096,
        "sliding_window_pattern": 6,
        "rope_theta": 1e6,
        "rope_local_base_freq": 1e4,
    }

    sliding_window: int | None = None
    windowed_layers: tuple[int, ...] = ()
    local_rope_parameters: Rope = Rope()  # for the windowed layers
    attention_bias: bool = False
    query_pre_attn_scalar: int = 256
    final_logit_softcapping: float | None = None

    @property
    def decoder(self) -> Decoder:
        return self.describe(
            embedding_scale=self.n_embd**0.5,
            logit_cap=self.final_logit_softcapping,
            biased=biased(self.attention_bias),
            ropes=(self.rope_parameters, self.local_rope_parameters),
            gain_offset=1.0,
            query_key_norm="head",
            norms_branches=True,
            attention_scale=self.query_pre_attn_scalar**-0.5,
        )

    def would_list(self, listed: tuple[int, ...], layer: int) -> bool:
        """Layers that are added repeat the pattern, which ends with the first full layer."""
        if layer < self.n_layer:
            return layer in listed
        full = set(range(self.n_layer)).difference(listed)
        period = min(full) + 1 if full else self.ASSUMED["sliding_window_pattern"]
        return (layer + 1) % period != 0

    @classmethod
    def standardise(cls, config: Config) -> Config:
        """transformers wants each cap as a float, even where it is a whole number."""
        caps = ("final_logit_softcapping", "attn_logit_softcapping")
        return config | {cap: float(config[cap]) for cap in caps if type(config.get(cap)) is int}

    @classmethod
    def derived_settings(cls, config: Config) -> Config:
        def is_windowed(layer: int) -> bool:
            period = whole_number("sliding_window_pattern", config["sliding_window_pattern"])
            return (layer + 1) % period != 0

        by_type = as_dict(config.get("rope_parameters"))
        full = as_dict(by_type.get(FULL)) | as_dict(config.get("rope_scaling"))
        sliding = as_dict(by_type.get(SLIDING))
        local_theta = config["rope_local_base_freq"]
        if not by_type:  # transformers then ignores the old "type" key in rope_scaling
            full = {"rope_type": "default"} | full
        return {
            "rope_parameters": known({"rope_theta": config["rope_theta"]} | full),
            "local_rope_parameters": known({"rope_theta": local_theta} | sliding),
            "windowed_layers": layers_of_type(config, SLIDING, is_windowed),
        }

    def config(self) -> Config:
        config = super().config()
        ropes = {FULL: config["rope_parameters"], SLIDING: config.pop("local_rope_parameters")}
        return config | {"rope_parameters": ropes}
