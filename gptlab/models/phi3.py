"""Phi-3 is Mistral with its projections fused into two tensors. It may rotate part of a head."""

from dataclasses import replace

from gptlab.errors import GptlabError
from gptlab.models.configs import Config, read_rope
from gptlab.models.decoder import QKV, Decoder
from gptlab.models.llama import LlamaLike
from gptlab.models.mistral import Mistral


class Phi3(Mistral, frozen=True):
    FAMILY = "Phi-3"
    MODEL_TYPE = "phi3"
    ARCHITECTURE = "Phi3ForCausalLM"
    TENSORS = (
        LlamaLike.TENSORS
        | dict.fromkeys(QKV, "layers.{}.self_attn.qkv_proj")
        | dict.fromkeys(["gate", "up"], "layers.{}.mlp.gate_up_proj")
    )
    ASSUMED = LlamaLike.ASSUMED | {
        "vocab_size": 32064,
        "hidden_size": 3072,
        "intermediate_size": 8192,
        "max_position_embeddings": 4096,
        "rms_norm_eps": 1e-5,
    }

    @property
    def decoder(self) -> Decoder:
        whole = super().decoder
        return replace(whole, rotary_dim=int(whole.head_dim * self.rope_parameters.fraction))

    @classmethod
    def standardise(cls, config: Config) -> Config:
        """Microsoft's checkpoints name their own copy of the code that transformers now has."""
        is_usual = "modeling_phi3.Phi3ForCausalLM" in str(config.get("auto_map"))
        return config | {"auto_map": {}} if is_usual else config

    @classmethod
    def derived_settings(cls, config: Config) -> Config:
        rope = read_rope(config)
        kind = rope.get("rope_type", rope.get("type", "default"))
        if kind != "default":  # here even "yarn" means "longrope"
            raise GptlabError(
                f"rope_type {kind!r} is not supported, since its tables change with the length: "
                "choose a Phi-3 with no rope_scaling, such as the 4k one."
            )
        rope.pop("original_max_position_embeddings", None)
        return {"rope_parameters": {"partial_rotary_factor": 1.0} | rope}
