"""A decoder in plain terms. Each family fills this in, and the rest of gptlab reads only this."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from gptlab.errors import GptlabError, whole_number
from gptlab.models.configs import MAX_LAYERS, Rope

Sizes = tuple[int, ...]

MAX_WIDTH = 2**22

# Groups of roles.
QKV = ("query", "key", "value")
ATTENTION = frozenset([*QKV, "output"])
MLP = frozenset(["gate", "up", "down"])
NORMS = frozenset(["attention_norm", "mlp_norm", "final_norm"])


class Part(NamedTuple):
    """A table, a norm or a projection. It has a weight, and perhaps a bias."""

    role: str  # a key of `Decoder.outer_shapes` or of `Decoder.layer_shapes`
    layer: int | None = None

    def __str__(self) -> str:
        return self.role if self.layer is None else f"layer_{self.layer}_{self.role}"


@dataclass(frozen=True, kw_only=True)
class Decoder:
    vocab_size: int
    n_positions: int
    n_embd: int
    n_layer: int
    n_head: int
    n_kv_head: int
    head_dim: int
    n_inner: int

    tied_head: bool
    embedding_scale: float = 1.0
    logit_cap: float | None = None
    # Whether the logits share an offset so large that fp16 cannot tell them apart. The graph then
    # subtracts the head's column means, and adds their contribution back in fp32.
    offset_logits: bool = False
    biased: frozenset[str] = frozenset()  # the roles that have a bias

    norm: Literal["layer", "rms"] = "layer"
    norm_epsilon: float
    gain_offset: float = 0.0  # added to each norm's stored weight
    norms_heads: bool = False  # each head's query and key
    norms_branches: bool = False  # what attention and the MLP add to the residual stream
    parallel_branches: bool = False  # the MLP reads the stream from before attention added to it
    # The graph keeps the residual stream this much smaller, to stay in fp16's range. Only norms
    # read the stream, and they undo any scale.
    residual_scale: float = 1.0

    # RoPE rotates this many of a head's first channels. If it is 0, positions are learned.
    rotary_dim: int
    ropes: tuple[Rope, ...] = ()  # a second one is for the windowed layers
    attention_scale: float
    scales_by_depth: bool = False  # scores are also divided by the layer's number
    window: int | None = None  # how many keys a windowed layer sees
    windowed_layers: tuple[int, ...] = ()

    activation: str
    gated: bool = False

    @classmethod
    def of(cls, model: Any, **description: Any) -> "Decoder":
        """A decoder with the sizes in a model's settings. `description` gives all the rest."""
        head_dim = getattr(model, "head_dim", None) or model.n_embd // model.n_head
        usual = {"rotary_dim": head_dim, "attention_scale": head_dim**-0.5}
        stated = ("vocab_size", "n_positions", "n_embd", "n_layer", "n_head")
        return cls(
            **{name: getattr(model, name) for name in stated},
            n_kv_head=getattr(model, "n_kv_head", None) or model.n_head,
            head_dim=head_dim,
            n_inner=model.n_inner or 4 * model.n_embd,
            tied_head=model.tie_word_embeddings,
            window=getattr(model, "sliding_window", None),
            windowed_layers=getattr(model, "windowed_layers", ()),
            **usual | description,
        )

    def require_consistent(self) -> None:
        whole_number("n_layer", self.n_layer, most=MAX_LAYERS)
        widths = {"n_embd": self.n_embd, "n_head × head_dim": self.n_head * self.head_dim}
        for name, size in (widths | {"n_inner": self.n_inner}).items():
            whole_number(name, size, most=MAX_WIDTH)
        width, rotated = self.head_dim, self.rotary_dim
        if self.ropes and (not rotated or rotated % 2 or width % rotated):
            what = f"RoPE would rotate {rotated} of a head's {width} channels"
            remedy = "change n_embd, n_head, or the config's head_dim or rotary_pct"
            raise GptlabError(f"{what}, but it needs whole pairs that divide the head: {remedy}.")
        if any(int(width * rope.fraction) != rotated for rope in self.ropes):
            raise GptlabError("partial_rotary_factor must be 1: this family rotates whole heads.")
        if self.windowed_layers and not self.window:
            raise GptlabError("layer_types has sliding layers, but sliding_window is off.")

    @property
    def outer_shapes(self) -> dict[str, Sizes]:
        """The weights outside the layers. A matrix is [outputs, inputs]."""
        shapes: dict[str, Sizes] = {"embedding": (self.vocab_size, self.n_embd)}
        if not self.rotary_dim:
            shapes["positions"] = (self.n_positions, self.n_embd)
        shapes["final_norm"] = (self.n_embd,)
        if not self.tied_head:
            shapes["head"] = (self.vocab_size, self.n_embd)
        return shapes

    @property
    def layer_shapes(self) -> dict[str, Sizes]:
        """The weights of one layer."""
        queries = self.n_head * self.head_dim
        keys = self.n_kv_head * self.head_dim
        shapes: dict[str, Sizes] = {
            "attention_norm": (self.n_embd,),
            "query": (queries, self.n_embd),
            "key": (keys, self.n_embd),
            "value": (keys, self.n_embd),
            "output": (self.n_embd, queries),
            "mlp_norm": (self.n_embd,),
            "up": (self.n_inner, self.n_embd),
            "down": (self.n_embd, self.n_inner),
        }
        if self.gated:
            shapes["gate"] = (self.n_inner, self.n_embd)
        if self.norms_heads:
            shapes["query_norm"] = shapes["key_norm"] = (self.head_dim,)
        if self.norms_branches:
            shapes["output_norm"] = shapes["down_norm"] = (self.n_embd,)
        return shapes

    @property
    def head(self) -> Part:
        return Part("embedding" if self.tied_head else "head")

    def score_scale(self, layer: int) -> float:
        return self.attention_scale / (layer + 1 if self.scales_by_depth else 1)

    def shape(self, part: Part) -> Sizes:
        shapes = self.outer_shapes if part.layer is None else self.layer_shapes
        return shapes[part.role]

    @property
    def parts(self) -> list[Part]:
        outer = [Part(role) for role in self.outer_shapes]
        roles = self.layer_shapes
        return outer + [Part(role, layer) for layer in range(self.n_layer) for role in roles]

    @property
    def parameters(self) -> int:
        return self._count(self.outer_shapes) + self.n_layer * self._count(self.layer_shapes)

    def _count(self, shapes: dict[str, Sizes]) -> int:
        weights = sum(math.prod(shape) for shape in shapes.values())
        biases = sum(shape[0] for role, shape in shapes.items() if role in self.biased)
        return weights + biases

    def cache_shape(self, context: int) -> Sizes:
        """Every layer's keys and values, packed into one state."""
        return (2 * self.n_layer, self.n_kv_head, context, self.head_dim)
