"""SmolLM3 is Llama with no RoPE in some layers. Those layers may have a sliding window."""

from gptlab.errors import whole_number
from gptlab.models.configs import SLIDING, Config, all_layers, for_each_layer, layers_of_type
from gptlab.models.decoder import Decoder
from gptlab.models.llama import LlamaLike, biased


class SmolLM3(LlamaLike, frozen=True):
    FAMILY = "SmolLM3"
    MODEL_TYPE = "smollm3"
    ARCHITECTURE = "SmolLM3ForCausalLM"
    HEADS_DIVIDE_WIDTH = False
    ASSUMED = LlamaLike.ASSUMED | {
        "vocab_size": 128256,
        "hidden_size": 2048,
        "num_hidden_layers": 36,
        "num_attention_heads": 16,
        "num_key_value_heads": 4,
        "max_position_embeddings": 32768,
        "tie_word_embeddings": True,
        "rope_theta": 2e6,
        "no_rope_layer_interval": 4,
    }

    attention_bias: bool = False
    mlp_bias: bool = False
    unrotated_layers: tuple[int, ...] = ()
    sliding_window: int | None = None
    windowed_layers: tuple[int, ...] = ()

    @property
    def decoder(self) -> Decoder:
        return self.describe(
            biased=biased(self.attention_bias, self.mlp_bias),
            unrotated_layers=frozenset(self.unrotated_layers),
        )

    @classmethod
    def derived_settings(cls, config: Config) -> Config:
        layers = all_layers(config)
        if config.get("no_rope_layers") is None:
            period = whole_number("no_rope_layer_interval", config["no_rope_layer_interval"])
            has_rope = [(layer + 1) % period != 0 for layer in layers]
        else:  # despite its name, it has 1 for a layer with RoPE
            has_rope = for_each_layer(config, "no_rope_layers", (0, 1))

        def is_windowed(layer: int) -> bool:
            has_window = config.get("use_sliding_window") and config.get("sliding_window")
            return bool(has_window) and not has_rope[layer]

        return super().derived_settings(config) | {
            "unrotated_layers": tuple(layer for layer in layers if not has_rope[layer]),
            "windowed_layers": layers_of_type(config, SLIDING, is_windowed),
        }

    def config(self) -> Config:
        has_rope = [int(layer not in self.unrotated_layers) for layer in range(self.n_layer)]
        has_window = self.sliding_window is not None
        return super().config() | {"no_rope_layers": has_rope, "use_sliding_window": has_window}
