"""Mistral is Llama with one sliding window for every layer, if it has any."""

from gptlab.errors import GptlabError
from gptlab.models.configs import Config
from gptlab.models.decoder import Decoder
from gptlab.models.llama import LlamaLike


class Mistral(LlamaLike, frozen=True):
    FAMILY = "Mistral"
    MODEL_TYPE = "mistral"
    ARCHITECTURE = "MistralForCausalLM"
    HEADS_DIVIDE_WIDTH = False
    ASSUMED = LlamaLike.ASSUMED | {
        "num_key_value_heads": 8,
        "intermediate_size": 14336,
        "max_position_embeddings": 131072,
        "sliding_window": 4096,
    }

    sliding_window: int | None = None

    @property
    def decoder(self) -> Decoder:
        windowed = range(self.n_layer) if self.sliding_window else ()
        return self.describe(windowed_layers=frozenset(windowed))

    @classmethod
    def standardise(cls, config: Config) -> Config:
        if "layer_types" in config:
            raise GptlabError(
                "layer_types is not supported: transformers loads a Mistral config that has it "
                "as another family, Ministral, which gptlab cannot convert."
            )
        return config
