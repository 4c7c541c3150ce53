"""GPT-NeoX, and so Pythia: attention and the MLP side by side, and RoPE on a part of each head."""

from gptlab.models.base import Model
from gptlab.models.configs import Config, Rope, read_rope
from gptlab.models.decoder import ATTENTION, NORMS, QKV, Decoder, Part


class GPTNeoX(Model, frozen=True):
    FAMILY = "GPT-NeoX"
    MODEL_TYPE = "gpt_neox"
    ARCHITECTURE = "GPTNeoXForCausalLM"
    BODY = "gpt_neox"
    TENSORS = {
        "embedding": "embed_in",
        "attention_norm": "layers.{}.input_layernorm",
        **dict.fromkeys(QKV, "layers.{}.attention.query_key_value"),
        "output": "layers.{}.attention.dense",
        "mlp_norm": "layers.{}.post_attention_layernorm",
        "up": "layers.{}.mlp.dense_h_to_4h",
        "down": "layers.{}.mlp.dense_4h_to_h",
        "final_norm": "final_layer_norm",
        "head": "lm_head",
    }
    ASSUMED = {"rotary_emb_base": 10_000, "rotary_pct": 0.25}

    n_embd: int = 6144
    n_layer: int = 44
    n_head: int = 64
    n_inner: int = 24576
    vocab_size: int = 50432
    n_positions: int = 2048
    seed: int = 0
    hidden_act: str = "gelu"
    layer_norm_eps: float = 1e-5
    rope_parameters: Rope = Rope(partial_rotary_factor=0.25)
    use_parallel_residual: bool = True
    attention_bias: bool = True
    initializer_range: float = 0.02
    tie_word_embeddings: bool = False

    @property
    def decoder(self) -> Decoder:
        biased = NORMS | {"up", "down"}
        return Decoder.of(
            self,
            offset_logits=True,  # Pythia's logits lie near 1,000, where fp16 steps by 0.5 or more
            biased=biased | ATTENTION if self.attention_bias else biased,
            norm_epsilon=self.layer_norm_eps,
            parallel_branches=self.use_parallel_residual,
            rotary_dim=int(self.n_embd // self.n_head * self.rope_parameters.fraction),
            ropes=(self.rope_parameters,),
            activation=self.hidden_act,
        )

    @classmethod
    def derived_settings(cls, config: Config) -> Config:
        theta, fraction = config["rotary_emb_base"], config["rotary_pct"]
        renamed = {"rope_theta": theta, "partial_rotary_factor": fraction}
        return {"rope_parameters": read_rope(config | renamed)}

    def checkpoint_names(self, name: str) -> list[str]:
        """Pythia's checkpoints call the head `embed_out`."""
        return [*super().checkpoint_names(name), name.replace("lm_head", "embed_out")]

    def rows(self, part: Part) -> slice | list[int]:
        """One tensor interleaves the queries, keys and values, a head at a time."""
        if part.role not in QKV:
            return slice(None)
        head_dim = self.decoder.head_dim
        place = QKV.index(part.role)
        return [row for row in range(3 * self.n_embd) if row // head_dim % 3 == place]
