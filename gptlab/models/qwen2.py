"""Qwen2 and Qwen2.5 are Llama with biases on queries, keys and values."""

from typing import Any

from gptlab.errors import whole_number
from gptlab.models.base import FAMILY_TABLE
from gptlab.models.configs import Config, read_rope, windowed_layers
from gptlab.models.decoder import QKV, Decoder
from gptlab.models.llama import LlamaLike


class Qwen2(LlamaLike, frozen=True):
    FAMILY = "Qwen2"
    MODEL_TYPE = "qwen2"
    ARCHITECTURE = "Qwen2ForCausalLM"
    HEADS_DIVIDE_WIDTH = False
    ASSUMED = LlamaLike.ASSUMED | FAMILY_TABLE["assumed"]["qwen2"]

    sliding_window: int | None = None
    windowed_layers: tuple[int, ...] = ()

    @property
    def decoder(self) -> Decoder:
        return self.describe(biased=frozenset(QKV))

    @classmethod
    def derived_settings(cls, config: Config) -> dict[str, Any]:
        window = config["sliding_window"] if config.get("use_sliding_window") else None

        def is_windowed(layer: int) -> bool:
            first = config["max_window_layers"]
            return window is not None and layer >= whole_number("max_window_layers", first, least=0)

        return {
            "rope_parameters": read_rope(config),
            "sliding_window": window,
            "windowed_layers": windowed_layers(config, is_windowed),
        }

    def config(self) -> Config:
        return super().config() | {"use_sliding_window": self.sliding_window is not None}
