"""OLMo 2 puts its norms after attention and the MLP, where Llama puts them before."""

from gptlab.models.decoder import Decoder
from gptlab.models.llama import LlamaLike, biased


class OLMo2(LlamaLike, frozen=True):
    FAMILY = "OLMo 2"
    MODEL_TYPE = "olmo2"
    ARCHITECTURE = "Olmo2ForCausalLM"
    HEADS_DIVIDE_WIDTH = False
    TENSORS = LlamaLike.TENSORS | {
        "output_norm": "layers.{}.post_attention_layernorm",
        "down_norm": "layers.{}.post_feedforward_layernorm",
    }
    ASSUMED = LlamaLike.ASSUMED | {"vocab_size": 50304, "rms_norm_eps": 1e-5}

    attention_bias: bool = False

    @property
    def decoder(self) -> Decoder:
        return self.describe(
            biased=biased(self.attention_bias),
            norms_inputs=False,
            norms_branches=True,
            query_key_norm="projection",
            residual_scale=1.0,  # no norm comes before a branch, so nothing would undo a scale
        )
