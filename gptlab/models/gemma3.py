"""Gemma 3's text models: norms after each branch too, and most layers windowed."""

from typing import Any

from gptlab.errors import whole_number
from gptlab.models.base import FAMILY_TABLE
from gptlab.models.configs import FULL, SLIDING, Config, Rope, as_dict, known, windowed_layers
from gptlab.models.decoder import ATTENTION, Decoder
from gptlab.models.llama import LlamaLike


class Gemma3(LlamaLike, frozen=True):
    """`attn_logit_softcapping` is not a setting, because transformers ignores it."""

    FAMILY = "Gemma 3"
    MODEL_TYPE = "gemma3_text"
    ARCHITECTURE = "Gemma3ForCausalLM"
    TENSORS = LlamaLike.TENSORS | FAMILY_TABLE["tensors"]["gemma3"]
    RENAMED = LlamaLike.RENAMED | {"hidden_act": "hidden_activation"}
    ASSUMED = FAMILY_TABLE["assumed"]["gemma3"]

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
            biased=ATTENTION if self.attention_bias else frozenset(),
            ropes=(self.rope_parameters, self.local_rope_parameters),
            gain_offset=1.0,
            norms_heads=True,
            norms_branches=True,
            attention_scale=self.query_pre_attn_scalar**-0.5,
        )

    def has_window(self, layer: int) -> bool:
        """Layers that are added repeat the pattern, which ends with the first full layer."""
        if layer < self.n_layer:
            return layer in self.windowed_layers
        full = set(range(self.n_layer)).difference(self.windowed_layers)
        period = min(full) + 1 if full else self.ASSUMED["sliding_window_pattern"]
        return (layer + 1) % period != 0

    @classmethod
    def standardise(cls, config: Config) -> Config:
        """transformers wants each cap as a float, even where it is a whole number."""
        caps = ("final_logit_softcapping", "attn_logit_softcapping")
        return config | {cap: float(config[cap]) for cap in caps if type(config.get(cap)) is int}

    @classmethod
    def derived_settings(cls, config: Config) -> dict[str, Any]:
        def is_windowed(layer: int) -> bool:
            period = whole_number("sliding_window_pattern", config["sliding_window_pattern"])
            return (layer + 1) % period != 0

        by_type = as_dict(config.get("rope_parameters"))
        full = as_dict(by_type.get(FULL)) | as_dict(config.get("rope_scaling"))
        sliding = as_dict(by_type.get(SLIDING))
        local_theta = config["rope_local_base_freq"]
        if not by_type:  # then transformers starts from this type, and never looks at `type`
            full = {"rope_type": "default"} | full
        return {
            "rope_parameters": known({"rope_theta": config["rope_theta"]} | full),
            "local_rope_parameters": known({"rope_theta": local_theta} | sliding),
            "windowed_layers": windowed_layers(config, is_windowed),
        }

    def config(self) -> Config:
        config = super().config()
        ropes = {FULL: config["rope_parameters"], SLIDING: config.pop("local_rope_parameters")}
        return config | {"rope_parameters": ropes}
