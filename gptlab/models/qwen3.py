"""Qwen3 is Qwen2 with a norm on each head's query and key, in place of their biases."""

from gptlab.models.decoder import Decoder
from gptlab.models.llama import biased
from gptlab.models.qwen2 import Qwen2


class Qwen3(Qwen2, frozen=True):
    FAMILY = "Qwen3"
    MODEL_TYPE = "qwen3"
    ARCHITECTURE = "Qwen3ForCausalLM"
    ASSUMED = Qwen2.ASSUMED | {"head_dim": 128}

    attention_bias: bool = False

    @property
    def decoder(self) -> Decoder:
        return self.describe(biased=biased(self.attention_bias), query_key_norm="head")
