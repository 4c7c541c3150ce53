"""GPT-2: learned positions, LayerNorm, biases everywhere, and an MLP without a gate."""

from gptlab.models.base import Model
from gptlab.models.configs import Config
from gptlab.models.decoder import NORMS, QKV, Decoder

PROJECTIONS = (*QKV, "output", "up", "down")
DEFAULTS = {"n_embd": 768, "n_layer": 12, "n_head": 12}
ALIASES = {  # the other names that GPT-2's configs use
    "hidden_size": "n_embd",
    "num_hidden_layers": "n_layer",
    "num_attention_heads": "n_head",
    "max_position_embeddings": "n_positions",
    "n_vocab": "vocab_size",
}


class GPT2(Model, frozen=True):
    """Hyperparameters under transformers' names, and a seed for random weights."""

    FAMILY = "GPT-2"
    MODEL_TYPE = "gpt2"
    ARCHITECTURE = "GPT2LMHeadModel"
    BODY = "transformer"
    IS_PUBLIC = TRACES = True
    TRANSPOSED = PROJECTIONS
    RENAMED = {}
    TENSORS = {
        "embedding": "wte",
        "positions": "wpe",
        "attention_norm": "h.{}.ln_1",
        **dict.fromkeys(QKV, "h.{}.attn.c_attn"),
        "output": "h.{}.attn.c_proj",
        "mlp_norm": "h.{}.ln_2",
        "up": "h.{}.mlp.c_fc",
        "down": "h.{}.mlp.c_proj",
        "final_norm": "ln_f",
        "head": "lm_head",
    }

    n_embd: int = 192
    n_layer: int = 1
    n_head: int = 6
    n_inner: int | None = None  # 4 × n_embd if unset
    vocab_size: int = 50257
    n_positions: int = 1024
    seed: int = 0
    activation_function: str = "gelu_new"
    layer_norm_epsilon: float = 1e-5
    initializer_range: float = 0.02
    scale_attn_weights: bool = True
    scale_attn_by_inverse_layer_idx: bool = False
    reorder_and_upcast_attn: bool = False  # the same maths, in another order
    tie_word_embeddings: bool = True

    @property
    def decoder(self) -> Decoder:
        head_dim = self.n_embd // self.n_head
        return Decoder.of(
            self,
            biased=NORMS.union(PROJECTIONS),
            norm_epsilon=self.layer_norm_epsilon,
            rotary_dim=0,
            attention_scale=head_dim**-0.5 if self.scale_attn_weights else 1.0,
            scales_by_depth=self.scale_attn_by_inverse_layer_idx,
            activation=self.activation_function,
        )

    @classmethod
    def reads(cls, config: Config) -> bool:
        """Old configs have no model_type, and fine-tunes invent their own."""
        model_type = config.get("model_type")
        if model_type is None and "n_embd" in config:
            return True
        architectures = str(config.get("architectures"))
        return str(model_type).startswith("gpt2") or cls.ARCHITECTURE in architectures

    @classmethod
    def standardise(cls, config: Config) -> Config:
        assumed = DEFAULTS | {"n_positions": config.get("n_ctx", 1024)}
        plain = {name: value for name, value in config.items() if name not in ALIASES}
        aliased = {name: config[alias] for alias, name in ALIASES.items() if alias in config}
        return assumed | plain | aliased | {"model_type": cls.MODEL_TYPE}

    def config(self) -> Config:
        last = self.vocab_size - 1
        return super().config() | {"bos_token_id": last, "eos_token_id": last}
