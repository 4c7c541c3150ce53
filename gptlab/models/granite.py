"""Granite 4's dense models are Llama with four multipliers, and the gate fused with `up`."""

from gptlab.errors import GptlabError
from gptlab.models.configs import FULL, Config, for_each_layer
from gptlab.models.decoder import Decoder
from gptlab.models.llama import RESIDUAL_SCALE, LlamaLike, biased


class Granite(LlamaLike, frozen=True):
    FAMILY = "Granite 4 (dense)"
    MODEL_TYPE = "granitemoehybrid"
    ARCHITECTURE = "GraniteMoeHybridForCausalLM"
    HEADS_DIVIDE_WIDTH = False
    TENSORS = LlamaLike.TENSORS | {
        "gate": "layers.{}.shared_mlp.input_linear",
        "up": "layers.{}.shared_mlp.input_linear",
        "down": "layers.{}.shared_mlp.output_linear",
    }
    RENAMED = LlamaLike.RENAMED | {"n_inner": "shared_intermediate_size"}
    ASSUMED = LlamaLike.ASSUMED | {
        "shared_intermediate_size": 1024,
        "num_local_experts": 8,
        "position_embedding_type": None,
    }

    attention_bias: bool = False
    position_embedding_type: str | None = "rope"  # any other value means no RoPE
    embedding_multiplier: float = 1.0
    residual_multiplier: float = 1.0
    attention_multiplier: float = 1.0
    logits_scaling: float = 1.0

    @property
    def decoder(self) -> Decoder:
        # Multiplying each branch is the same as dividing the stream, which only norms read.
        multiplier = self.residual_multiplier
        unrotated = () if self.position_embedding_type == "rope" else range(self.n_layer)
        return self.describe(
            biased=biased(self.attention_bias),
            embedding_scale=self.embedding_multiplier / multiplier,
            norm_epsilon=self.rms_norm_eps / multiplier**2,
            residual_scale=RESIDUAL_SCALE * multiplier,
            attention_scale=self.attention_multiplier,
            logit_scale=1 / self.logits_scaling,
            unrotated_layers=frozenset(unrotated),
        )

    @classmethod
    def standardise(cls, config: Config) -> Config:
        """Drop `time_step_limit`: only Mamba reads it, and its infinity has a special format."""
        layer_types = config.get("layers_block_type", config.get("layer_types"))
        return config | {"layer_types": layer_types, "time_step_limit": None}

    @classmethod
    def derived_settings(cls, config: Config) -> Config:
        dense = 'choose a dense Granite, with no "h" in its name'
        if config["num_local_experts"]:
            raise GptlabError(f"num_local_experts must be 0: {dense}.")
        types = config["layer_types"] or ["mamba"]  # as transformers assumes
        if isinstance(types, list) and ("mamba" in types or "linear_attention" in types):
            raise GptlabError(f"layer_types has Mamba layers, which are not supported: {dense}.")
        for_each_layer(config, "layer_types", ("attention", FULL))  # only as a check
        return super().derived_settings(config)

    def config(self) -> Config:
        dense = {"layer_types": [FULL] * self.n_layer, "num_local_experts": 0}
        return super().config() | dense | {"mamba_n_heads": 1}  # unused, but must divide the width
