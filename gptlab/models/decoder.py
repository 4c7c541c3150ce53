"""A decoder in plain terms. Each family fills this in, and the rest of gptlab reads only this."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, NamedTuple

from gptlab.errors import GptlabError, whole_number
from gptlab.models.configs import MAX_LAYERS, Rope

Sizes = tuple[int, ...]

MAX_WIDTH = 2**22

# Groups of roles. A role is what a weight is for, whatever a checkpoint calls it.
QKV = ("query", "key", "value")
ATTENTION = frozenset([*QKV, "output"])
MLP = frozenset(["gate", "up", "down"])
CONV = frozenset(["input_gate", "output_gate", "conv_input", "conv", "conv_output"])
NORMS = frozenset(["attention_norm", "mlp_norm", "final_norm"])


class Part(NamedTuple):
    """A table, a norm or a projection. It has a weight, and perhaps a bias."""

    role: str  # a key of `Decoder.shapes`
    layer: int | None = None

    def __str__(self) -> str:
        return self.role if self.layer is None else f"layer_{self.layer}_{self.role}"


class LayerKind(NamedTuple):
    """Layers of one kind have the same ops, and weights of the same shapes."""

    is_conv: bool = False
    is_windowed: bool = False
    is_unrotated: bool = False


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
    logit_scale: float = 1.0
    logit_cap: float | None = None
    # Whether the logits share an offset so large that fp16 cannot tell them apart. The graph then
    # subtracts the head's column means, and adds their contribution back in fp32.
    offset_logits: bool = False
    biased: frozenset[str] = frozenset()  # the roles that have a bias

    norm: Literal["layer", "rms"] = "layer"
    norm_epsilon: float
    gain_offset: float = 0.0  # added to each norm's stored weight
    norms_inputs: bool = True  # whether attention and the MLP each have a norm before them
    query_key_norm: Literal["head", "projection"] | None = None  # a norm per head, or over all
    norms_branches: bool = False  # whether attention and the MLP each have a norm after them
    parallel_branches: bool = False  # the MLP reads the stream from before attention added to it
    # The graph keeps the residual stream this much smaller, to stay in fp16's range. Only norms
    # read the stream, and they undo any scale.
    residual_scale: float = 1.0

    # RoPE rotates this many of a head's first channels. If it is 0, positions are learned.
    rotary_dim: int
    ropes: tuple[Rope, ...] = ()  # a second one is for the windowed layers
    unrotated_layers: frozenset[int] = frozenset()  # which have no RoPE
    attention_scale: float
    scales_by_depth: bool = False  # scores are also divided by the layer's number
    window: int | None = None  # how many keys a windowed layer sees
    windowed_layers: frozenset[int] = frozenset()

    conv_layers: frozenset[int] = frozenset()  # which have a convolution in place of attention
    conv_width: int = 1  # how many tokens it sees

    activation: str
    gated: bool = False

    @classmethod
    def of(cls, model: Any, **description: Any) -> "Decoder":
        """A decoder with the sizes in a model's settings. `description` gives all the rest."""
        head_dim = getattr(model, "head_dim", None) or model.n_embd // model.n_head
        usual = {
            "vocab_size": model.vocab_size,
            "n_positions": model.n_positions,
            "n_embd": model.n_embd,
            "n_layer": whole_number("n_layer", model.n_layer, most=MAX_LAYERS),
            "n_head": model.n_head,
            "n_kv_head": getattr(model, "n_kv_head", None) or model.n_head,
            "head_dim": head_dim,
            "n_inner": model.n_inner or 4 * model.n_embd,
            "tied_head": model.tie_word_embeddings,
            "rotary_dim": head_dim,
            "attention_scale": head_dim**-0.5,
            "window": getattr(model, "sliding_window", None),
            "windowed_layers": frozenset(getattr(model, "windowed_layers", ())),
        }
        return cls(**usual | description)

    def require_consistent(self) -> None:
        widths = {"n_embd": self.n_embd, "n_head × head_dim": self.n_head * self.head_dim}
        for name, size in (widths | {"n_inner": self.n_inner}).items():
            whole_number(name, size, most=MAX_WIDTH)
        width, rotated = self.head_dim, self.rotary_dim
        if self.ropes and (not rotated or rotated % 2 or width % rotated):
            raise GptlabError(
                f"RoPE would rotate {rotated} of a head's {width} channels, but it needs whole "
                "pairs that divide the head: change n_embd, n_head, or the config's head_dim or "
                "rotary_pct."
            )
        if any(int(width * rope.fraction) != rotated for rope in self.ropes):
            raise GptlabError("partial_rotary_factor must be 1: this family rotates whole heads.")
        if self.windowed_layers and not self.window:
            raise GptlabError("layer_types has sliding layers, but sliding_window is off.")
        if self.conv_layers and self.n_head * self.head_dim != self.n_embd:
            raise GptlabError("With convolutions, head_dim must be n_embd / n_head: leave it out.")

    def kind(self, layer: int) -> LayerKind:
        is_conv = layer in self.conv_layers
        return LayerKind(is_conv, layer in self.windowed_layers, layer in self.unrotated_layers)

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
    def common_shapes(self) -> dict[str, Sizes]:
        """The weights that every layer has."""
        shapes: dict[str, Sizes] = {
            "up": (self.n_inner, self.n_embd),
            "down": (self.n_embd, self.n_inner),
        }
        if self.gated:
            shapes["gate"] = (self.n_inner, self.n_embd)
        if self.norms_inputs:
            shapes["attention_norm"] = shapes["mlp_norm"] = (self.n_embd,)
        if self.norms_branches:
            shapes["output_norm"] = shapes["down_norm"] = (self.n_embd,)
        return shapes

    @property
    def attention_shapes(self) -> dict[str, Sizes]:
        queries = self.n_head * self.head_dim
        keys = self.n_kv_head * self.head_dim
        shapes: dict[str, Sizes] = {
            "query": (queries, self.n_embd),
            "key": (keys, self.n_embd),
            "value": (keys, self.n_embd),
            "output": (self.n_embd, queries),
        }
        if self.query_key_norm == "head":
            shapes["query_norm"] = shapes["key_norm"] = (self.head_dim,)
        if self.query_key_norm == "projection":
            shapes |= {"query_norm": (queries,), "key_norm": (keys,)}
        return shapes

    @property
    def conv_shapes(self) -> dict[str, Sizes]:
        square = (self.n_embd, self.n_embd)
        return dict.fromkeys(sorted(CONV), square) | {"conv": (self.n_embd, 1, self.conv_width)}

    @cached_property
    def shapes(self) -> dict[str, Sizes]:
        """The shape of each role's weight, which is the same in every layer that has it."""
        return self.outer_shapes | self.attention_shapes | self.conv_shapes | self.common_shapes

    def roles(self, layer: int | None) -> list[str]:
        if layer is None:
            return list(self.outer_shapes)
        mixing = self.conv_shapes if layer in self.conv_layers else self.attention_shapes
        return [*mixing, *self.common_shapes]

    @property
    def groups(self) -> int:
        """How many query heads share a key."""
        return self.n_head // self.n_kv_head

    @property
    def head(self) -> Part:
        return Part("embedding" if self.tied_head else "head")

    def score_scale(self, layer: int) -> float:
        return self.attention_scale / (layer + 1 if self.scales_by_depth else 1)

    def shape(self, part: Part) -> Sizes:
        return self.shapes[part.role]

    @property
    def parts(self) -> list[Part]:
        layers = [None, *range(self.n_layer)]
        return [Part(role, layer) for layer in layers for role in self.roles(layer)]

    @property
    def matrices(self) -> list[Part]:
        return [part for part in self.parts if len(self.shape(part)) == 2]

    @property
    def counts(self) -> dict[Part, int]:
        """How many parts have each role. `Part(role, 0)` stands for that role in all layers."""
        convs = len(self.conv_layers)
        counts = {Part(role): 1 for role in self.outer_shapes}
        counts |= {Part(role, 0): self.n_layer - convs for role in self.attention_shapes}
        counts |= {Part(role, 0): convs for role in self.conv_shapes}
        return counts | {Part(role, 0): self.n_layer for role in self.common_shapes}

    @property
    def parameters(self) -> int:
        total = 0
        for part, count in self.counts.items():
            shape = self.shape(part)
            biases = shape[0] if part.role in self.biased else 0
            total += count * (math.prod(shape) + biases)
        return total

    def slabs_before(self, layer: int) -> int:
        """Where a layer starts in the KV cache, a stack of [n_kv_head, context, head_dim] slabs.

        Attention takes two slabs, for keys and values. A convolution's inputs take `groups` slabs.
        """
        convs = sum(each < layer for each in self.conv_layers)
        return 2 * (layer - convs) + self.groups * convs

    def cache_shape(self, context: int) -> Sizes:
        return (self.slabs_before(self.n_layer), self.n_kv_head, context, self.head_dim)
