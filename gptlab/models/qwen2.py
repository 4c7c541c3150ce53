"""Qwen2 and Qwen2.5 are Llama with biases on queries, keys and values."""

from gptlab.errors import whole_number
from gptlab.models.configs import SLIDING, Config, layers_of_type, read_rope
from gptlab.models.decoder import QKV, Decoder
from gptlab.models.llama import LlamaLike


class Qwen2(LlamaLike, frozen=True):
    FAMILY = "Qwen2"
    MODEL_TYPE = "qwen2"
    ARCHITECTURE = "Qwen2ForCausalLM"
    HEADS_DIVIDE_WIDTH = False
    ASSUMED = LlamaLike.ASSUMED | {
        "vocab_size": 151936,
        "num_key_value_heads": 32,
        "intermediate_size": 22016,
        "max_position_embeddings": 32768,
        "sliding_window": 4096,
        "max_window_layers": 28,
    }

    sliding_window: int | None = None
    windowed_layers: tuple[int, ...] = ()

    @property
    def decoder(self) -> Decoder:
        return self.describe(biased=frozenset(QKV))

    def would_list(self, listed: tuple[int, ...], layer: int) -> bool:
        """Layers that are added are like the last one."""
        return min(layer, self.n_layer - 1) in listed

    @classmethod
    def derived_settings(cls, config: Config) -> Config:
        window = config["sliding_window"] if config.get("use_sliding_window") else None

        def is_windowed(layer: int) -> bool:
            first = config["max_window_layers"]
            return window is not None and layer >= whole_number("max_window_layers", first, least=0)

        return {
            "rope_parameters": read_rope(config),
            "sliding_window": window,
            "windowed_layers": layers_of_type(config, SLIDING, is_windowed),
        }

    def config(self) -> Config:
        return super().config() | {"use_sliding_window": self.sliding_window is not None}
