"""The forward pass of every family, as the ops of one function.

T is the tokens in this call, and L the keys that they may see: the context with a KV cache, and
otherwise T. C is the width, H the query heads, K the key-value heads, G is H / K, D the width of
a head, and R the part of it that RoPE rotates. A convolution sees E earlier tokens. Where T is
flexible, a reshape finds it with -1.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from gptlab.graph.builder import Builder, Var, activate
from gptlab.graph.kv_cache import Cache
from gptlab.models import Decoder, Part
from gptlab.spec import Enumerated, Range, Recipe, Request

MASKED = {"fp16": -3e4, "fp32": -1e30}  # finite, so that no sum or product with it is NaN


class StoredMatrix(NamedTuple):
    """A weight of [outputs, inputs], with the vectors that its `Scheme` keeps beside it."""

    values: Var
    row_scales: Var = None
    column_scales: Var = None
    column_means: Var = None


class WeightSource(Protocol):
    """Where a function's constants come from. Constants with one name are stored once."""

    dtype: type[np.floating]

    def matrix(self, part: Part) -> StoredMatrix: ...

    def vector(self, part: Part, kind: str) -> np.ndarray:
        """A norm's or a convolution's "weight", or any part's "bias"."""

    def table(self, kind: str, windowed: bool = False) -> Var:
        """A row for each position: the learned "positions", or a field of `Rotation`."""

    def arange(self, end: int) -> Var: ...

    def constant(self, name: str, values: np.ndarray) -> Var: ...


class Rotation(NamedTuple):
    """RoPE for this call's positions, each [T, D]. The sines hold the signs."""

    cos: Var
    sin: Var
    cos_change: Var  # the change since position 0, if the keys' bias is rotated separately


@dataclass
class Forward:
    """Calling this adds one function's ops to `mb`, and returns the logits."""

    HEAD_AXIS: ClassVar[int] = 1  # of a query, key or value

    mb: Builder
    request: Request
    decoder: Decoder
    weights: WeightSource
    cache: Cache | None = None

    def __call__(
        self, input_ids: Var, position: Var = None, row: Var = None, kv_cache: Var = None
    ) -> Var:
        """With a cache, `position` is the first token's. Without, it picks the row of logits."""
        if kv_cache is None:
            return self.logits(input_ids, self.offsets(input_ids), wanted_row=position)
        self.cache = Cache(self.mb, kv_cache, position)
        positions = self.mb.add(x=self.offsets(input_ids), y=position)
        return self.logits(input_ids, positions, wanted_row=row)

    def logits(self, input_ids: Var, positions: Var, wanted_row: Var) -> Var:
        """A row for each token, or only the wanted one."""
        mb, decoder, context = self.mb, self.decoder, self.request.context
        key_positions = self.weights.arange(context) if context else positions  # [L]
        attending = [layer for layer in range(decoder.n_layer) if layer not in decoder.conv_layers]
        # One mask and one rotation serve all the windowed layers (True), and one the rest (False).
        masked = {layer in decoder.windowed_layers for layer in attending}
        masks = {each: self.mask(positions, key_positions, each) for each in sorted(masked)}
        rotating = set(attending) - decoder.unrotated_layers
        rotated = {layer in decoder.windowed_layers for layer in rotating}
        ropes = {each: self.rotation(positions, each) for each in sorted(rotated)}

        x = self.embed(input_ids, positions)  # [T, C]
        for layer in range(decoder.n_layer):
            kind = decoder.kind(layer)
            read = self.read_stream(x, Part("attention_norm", layer))
            if kind.is_conv:
                mixed = self.convolution(read, layer)
            else:
                rope = None if kind.is_unrotated else ropes[kind.is_windowed]
                mixed = self.attention(read, layer, masks[kind.is_windowed], rope)
            y = mb.add(x=x, y=mixed)
            read = self.read_stream(x if decoder.parallel_branches else y, Part("mlp_norm", layer))
            x = mb.add(x=y, y=self.mlp(read, layer))
        if wanted_row is not None:
            x = mb.gather(x=x, indices=wanted_row)  # [1, C]
        return self.head(self.norm(x, Part("final_norm"), gain_scale=decoder.logit_scale))

    def embed(self, input_ids: Var, positions: Var) -> Var:
        mb, decoder = self.mb, self.decoder
        matrix = self.weights.matrix(Part("embedding"))
        x = mb.gather(x=matrix.values, indices=input_ids)
        if matrix.row_scales is not None:
            scales = mb.gather(x=matrix.row_scales, indices=input_ids)
            x = mb.mul(x=x, y=mb.expand_dims(x=scales, axes=[1]))
        if matrix.column_scales is not None:
            x = mb.mul(x=x, y=matrix.column_scales)
        if matrix.column_means is not None:
            x = mb.add(x=x, y=matrix.column_means)
        x = self.scale(x, decoder.embedding_scale)
        if not decoder.rotary_dim:
            x = mb.add(x=x, y=mb.gather(x=self.weights.table("positions"), indices=positions))
        return self.scale(x, decoder.residual_scale)

    def attention(self, x: Var, layer: int, mask: Var, rope: Rotation | None) -> Var:
        mb, decoder = self.mb, self.decoder
        query = self.project(x, Part("query", layer), decoder.n_head)  # [1, H, T, D]
        key = self.project(x, Part("key", layer), decoder.n_kv_head)  # [1, K, T, D]
        value = self.heads(self.linear(x, Part("value", layer)), decoder.n_kv_head)
        if rope:
            query = self.rotate(query, rope)
            key = self.rotate(key, rope)
            if self.rotates_key_bias_separately:
                key = mb.add(x=key, y=self.key_bias(layer, rope))
        mixed = self.attend(query, key, value, layer, mask)
        mixed = mb.reshape(x=mixed, shape=[-1, decoder.n_head * decoder.head_dim])  # [T, H × D]
        return self.join_stream(self.scale(mixed, self.branch_scale), Part("output", layer))

    def attend(self, query: Var, key: Var, value: Var, layer: int, mask: Var) -> Var:
        """Each query's mix of the values: [1, T, H, D]."""
        mb, decoder = self.mb, self.decoder
        if self.cache:
            first = decoder.slabs_before(layer)
            self.cache.write(mb.concat(values=[key, value], axis=0), first)
            key, value = self.cache.read(first), self.cache.read(first + 1)  # [1, K, L, D]
        # Scaling the query, and not the scores, keeps the product inside fp16's range.
        query = self.scale(query, decoder.score_scale(layer))
        # The G heads that share a key become more rows, so the keys are never repeated.
        query = self.regroup(query, decoder.n_kv_head)  # [1, K, G × T, D]
        scores = mb.matmul(x=query, y=key, transpose_y=True, name=f"layer_{layer}_scores")
        scores = mb.add(x=scores, y=mask, name=f"layer_{layer}_masked")  # [1, K, G × T, L]
        probabilities = mb.softmax(x=scores, axis=-1, name=f"layer_{layer}_probabilities")
        mixed = self.regroup(mb.matmul(x=probabilities, y=value), decoder.n_head)  # [1, H, T, D]
        return mb.transpose(x=mixed, perm=[0, 2, 1, 3])

    def convolution(self, x: Var, layer: int) -> Var:
        """Each channel is mixed with its own last few values, between two gates."""
        mb, decoder, weights = self.mb, self.decoder, self.weights
        gate = self.linear(x, Part("input_gate", layer))
        inputs = mb.mul(x=gate, y=self.linear(x, Part("conv_input", layer)))  # [T, C]
        earlier = self.earlier_inputs(inputs, layer)
        padded = mb.concat(values=[earlier, inputs], axis=0)  # [E + T, C]
        part = Part("conv", layer)
        *earlier_taps, own_tap = weights.vector(part, "weight")[:, 0].T
        mixed = mb.mul(x=inputs, y=weights.constant(f"{part}_own_tap", own_tap))
        for start, tap in enumerate(earlier_taps):
            end = [start - len(earlier_taps), decoder.n_embd]
            shifted = mb.slice_by_index(x=padded, begin=[start, 0], end=end)  # [T, C]
            term = mb.mul(x=shifted, y=weights.constant(f"{part}_tap_{start}", tap))
            mixed = mb.add(x=mixed, y=term)
        if part.role in decoder.biased:
            mixed = mb.add(
                x=mixed, y=weights.constant(f"{part}_bias", weights.vector(part, "bias"))
            )
        gate = self.linear(x, Part("output_gate", layer))
        mixed = mb.mul(x=gate, y=self.scale(mixed, self.branch_scale))
        return self.join_stream(mixed, Part("conv_output", layer))

    def earlier_inputs(self, inputs: Var, layer: int) -> Var:
        """Remember a convolution's inputs, and give the E from before this call: [E, C]."""
        mb, decoder = self.mb, self.decoder
        if not self.cache:
            zeros = np.zeros((decoder.conv_width - 1, decoder.n_embd))
            return self.weights.constant("before_the_start", zeros)
        first = decoder.slabs_before(layer)
        slabs = [decoder.groups, decoder.n_kv_head, -1, decoder.head_dim]
        self.cache.write(mb.reshape(x=self.heads(inputs, decoder.n_head), shape=slabs), first)
        remembered = self.cache.read(first, decoder.groups)  # [G, K, L, D]
        rows = mb.matmul(x=self.earlier_picks, y=remembered)  # [G, K, E, D]
        return mb.reshape(x=mb.transpose(x=rows, perm=[2, 0, 1, 3]), shape=[-1, decoder.n_embd])

    @cached_property
    def earlier_picks(self) -> Var:
        """For each earlier token, 1 at its position and 0 elsewhere: [E, L].

        A product with this reads the state as attention does, where a gather would be a new op for
        the Neural Engine to refuse. It also gives the zeros from before the text's start.
        """
        assert self.cache
        mb = self.mb
        wanted = mb.expand_dims(x=self.earlier_positions(self.cache.position), axes=[1])
        is_wanted = mb.equal(x=self.weights.arange(self.request.context), y=wanted)
        return mb.cast(x=is_wanted, dtype=str(self.request.options.precision))

    def earlier_positions(self, position: Var) -> Var:
        count = self.decoder.conv_width - 1
        return self.mb.sub(x=self.mb.add(x=position, y=self.weights.arange(count)), y=count)

    def mlp(self, x: Var, layer: int) -> Var:
        mb, name = self.mb, self.decoder.activation
        hidden = self.linear(x, Part("up", layer))  # [T, inner]
        if self.decoder.gated:
            gate = activate(mb, name, self.linear(x, Part("gate", layer)), self.number)
            hidden = mb.mul(x=gate, y=self.scale(hidden, self.branch_scale))
        else:
            hidden = self.scale(activate(mb, name, hidden, self.number), self.branch_scale)
        return self.join_stream(hidden, Part("down", layer))

    def head(self, x: Var) -> Var:
        mb, cap = self.mb, self.decoder.logit_cap
        logits = self.linear(x, self.decoder.head)  # [T or 1, vocab]
        if cap:
            logits = self.scale(mb.tanh(x=self.scale(logits, 1 / cap)), cap)
        options = self.request.options
        is_fp16 = options.precision == "fp16" and not self.decoder.offset_logits
        if is_fp16 and options.target == "iOS15":  # iOS 15 has no fp16 outputs
            logits = mb.cast(x=logits, dtype="fp32")
        return logits

    # The parts of a layer.

    def linear(self, x: Var, part: Part, bias_scale: float = 1.0) -> Var:
        mb = self.mb
        matrix = self.weights.matrix(part)
        bias = None
        is_added_later = part.role == "key" and self.rotates_key_bias_separately
        if part.role in self.decoder.biased and not is_added_later:
            values = self.weights.vector(part, "bias") * bias_scale
            bias = self.weights.constant(f"{part}_bias", values)
        name = "head" if part.layer is None else str(part)
        scaled = x if matrix.column_scales is None else mb.mul(x=x, y=matrix.column_scales)
        if matrix.row_scales is None:
            y = self.product(scaled, matrix.values, bias, name)
        else:
            y = mb.mul(x=self.product(scaled, matrix.values, None, name), y=matrix.row_scales)
            y = y if bias is None else mb.add(x=y, y=bias)
        if matrix.column_means is not None:
            y = self.add_offset(y, mb.mul(x=x, y=matrix.column_means))
        return y

    def add_offset(self, y: Var, terms: Var) -> Var:
        """Add the sum of each row of `terms` to that row of `y`."""
        mb = self.mb
        if self.decoder.offset_logits and self.request.options.precision == "fp16":
            y = mb.cast(x=y, dtype="fp32")
            terms = mb.cast(x=terms, dtype="fp32")
        return mb.add(x=y, y=mb.reduce_sum(x=terms, axes=[-1], keep_dims=True))

    def product(self, x: Var, weight: Var, bias: Var, name: str) -> Var:
        if bias is None:  # left to itself, coremltools would store zeros for each op
            outputs = weight.shape[0]
            bias = self.weights.constant(f"zeros_{outputs}", np.broadcast_to(0.0, outputs))
        return self.mb.linear(x=x, weight=weight, bias=bias, name=name)

    @property
    def branch_scale(self) -> float:
        """The factor before a branch's last projection. It is 1 if a norm after that scales it."""
        return 1.0 if self.decoder.norms_branches else self.decoder.residual_scale

    def read_stream(self, x: Var, norm: Part) -> Var:
        return self.norm(x, norm) if self.decoder.norms_inputs else x

    def join_stream(self, x: Var, part: Part) -> Var:
        """A branch's last projection, at the scale of the residual stream."""
        x = self.linear(x, part, self.branch_scale)
        if self.decoder.norms_branches:
            norm = Part(f"{part.role}_norm", part.layer)
            x = self.norm(x, norm, of_stream=False, gain_scale=self.decoder.residual_scale)
        return x

    def norm(self, x: Var, part: Part, of_stream: bool = True, gain_scale: float = 1.0) -> Var:
        mb, decoder, weights = self.mb, self.decoder, self.weights
        gain = (weights.vector(part, "weight") + decoder.gain_offset) * gain_scale
        epsilon = decoder.norm_epsilon * (decoder.residual_scale**2 if of_stream else 1)
        epsilon = self.number(max(epsilon, float(np.finfo(weights.dtype).smallest_subnormal)))
        if decoder.norm == "layer":
            gamma = weights.constant(f"{part}_weight", gain)
            beta = weights.constant(f"{part}_bias", weights.vector(part, "bias"))
            return mb.layer_norm(x=x, axes=[-1], gamma=gamma, beta=beta, epsilon=epsilon)
        return self.rms_norm(x, f"{part}_weight", gain, epsilon)

    def rms_norm(self, x: Var, name: str, gain: np.ndarray, epsilon: Var) -> Var:
        """Squares overflow fp16 from 256. But [x, -x] has mean 0, so its LayerNorm is the same."""
        mb = self.mb
        both = mb.concat(values=[x, self.scale(x, -1)], axis=-1)
        gamma = self.weights.constant(name, np.tile(gain, 2))
        normed = mb.layer_norm(x=both, axes=[-1], gamma=gamma, epsilon=epsilon)
        return mb.split(x=normed, num_splits=2, axis=-1)[0]

    def project(self, x: Var, part: Part, count: int) -> Var:
        """The heads of the queries or of the keys, with their norm if they have one."""
        norm = Part(f"{part.role}_norm", part.layer)
        x = self.linear(x, part)
        if self.decoder.query_key_norm == "projection":
            x = self.norm(x, norm, of_stream=False)
        x = self.heads(x, count)
        return self.norm(x, norm, of_stream=False) if self.decoder.query_key_norm == "head" else x

    def heads(self, x: Var, count: int) -> Var:
        x = self.mb.reshape(x=x, shape=[1, -1, count, self.decoder.head_dim])
        return self.mb.transpose(x=x, perm=[0, 2, 1, 3])  # [1, count, T, D]

    def shape_of_heads(self, count: int) -> list[int]:
        shape = [1, -1, self.decoder.head_dim]
        shape.insert(self.HEAD_AXIS, count)
        return shape

    def regroup(self, x: Var, count: int) -> Var:
        if self.decoder.n_head == self.decoder.n_kv_head:
            return x
        return self.mb.reshape(x=x, shape=self.shape_of_heads(count))

    def rotate(self, x: Var, rope: Rotation) -> Var:
        """RoPE, which pairs channel i with i + R / 2. Past R, the tables leave a channel as it is.

        The halves swap on an axis of their own: older Neural Engines are reported to overflow in a
        slice that starts partway along the last.
        """
        mb = self.mb
        count = x.shape[self.HEAD_AXIS]
        half = self.decoder.rotary_dim // 2
        halves = mb.reshape(x=x, shape=[count, -1, 2, half])  # [count, T × D / R, 2, R / 2]
        swapped = mb.reshape(x=mb.reverse(x=halves, axes=[2]), shape=self.shape_of_heads(count))
        return mb.add(x=mb.mul(x=x, y=rope.cos), y=mb.mul(x=swapped, y=rope.sin))

    @property
    def rotates_key_bias_separately(self) -> bool:
        """Whether `linear` leaves out the keys' bias, for `key_bias` to add after RoPE.

        A layer with no RoPE never adds it, as softmax ignores what all keys share.
        """
        decoder = self.decoder
        return "key" in decoder.biased and bool(decoder.rotary_dim) and not decoder.query_key_norm

    def key_bias(self, layer: int, rope: Rotation) -> Var:
        """The rotated bias, less its value at position 0. Softmax ignores what all keys share.

        Qwen2's biases can be huge in channels that barely rotate, where fp16 would lose the keys.
        """
        mb = self.mb
        part = Part("key", layer)
        width = self.decoder.head_dim
        bias = self.weights.vector(part, "bias").reshape(1, -1, 1, width)
        straight = self.weights.constant(f"{part}_bias", bias)
        halves = bias.reshape(-1, 2, self.decoder.rotary_dim // 2)
        swapped = self.weights.constant(f"{part}_bias_swapped", halves[:, ::-1].reshape(bias.shape))
        return mb.add(x=mb.mul(x=straight, y=rope.cos_change), y=mb.mul(x=swapped, y=rope.sin))

    # What every layer shares.

    def offsets(self, input_ids: Var) -> Var:
        """The numbers from 0 to T - 1."""
        if not isinstance(self.request.shape, Range | Enumerated):
            return self.weights.arange(input_ids.shape[0])
        end = self.mb.gather(x=self.mb.shape(x=input_ids), indices=0)
        return self.mb.range_1d(start=0, end=end, step=1)

    def mask(self, positions: Var, key_positions: Var, windowed: bool) -> Var:
        """0 for each key that a query sees, and MASKED for the rest: [G × T, L]."""
        recipe = Recipe.of(self.request)
        if recipe and recipe.is_cpu_recipe and recipe.has_short_range:
            mask = self.stored_mask(positions, windowed)
        else:
            mask = self.computed_mask(positions, key_positions, windowed)
        groups = self.decoder.groups
        return mask if groups == 1 else self.mb.tile(x=mask, reps=[groups, 1])

    def stored_mask(self, positions: Var, windowed: bool) -> Var:
        """Slice the mask from a stored table, as the graph that iPhones were measured with does."""
        mb, longest = self.mb, self.request.length
        ages = np.arange(longest)[:, None] - np.arange(longest)  # of each key, for each query
        is_seen = (ages >= 0) & (ages < (self.decoder.window if windowed else longest))
        table = np.where(is_seen, 0, MASKED["fp32"])
        stored = self.weights.constant("local_mask" if windowed else "mask", table)
        length = mb.shape(x=positions)
        end = mb.concat(values=[length, length], axis=0)
        return mb.slice_by_index(x=stored, begin=[0, 0], end=end)  # [T, T]

    def computed_mask(self, positions: Var, key_positions: Var, windowed: bool) -> Var:
        """Computed even where T is fixed, as storing it would add T² to each bucket."""
        mb, decoder = self.mb, self.decoder
        queries = mb.expand_dims(x=positions, axes=[1])  # [T, 1]
        hidden = mb.greater(x=key_positions, y=queries)  # [T, L]
        if windowed:
            too_old = mb.less_equal(x=key_positions, y=mb.sub(x=queries, y=decoder.window))
            hidden = mb.logical_or(x=hidden, y=too_old)
        precision = str(self.request.options.precision)
        return self.scale(mb.cast(x=hidden, dtype=precision), MASKED[precision])

    def rotation(self, positions: Var, windowed: bool) -> Rotation | None:
        def rows(kind: str) -> Var:
            return self.mb.gather(x=self.weights.table(kind, windowed), indices=positions)

        if not self.decoder.rotary_dim:
            return None
        cos_change = rows("cos_change") if self.rotates_key_bias_separately else None
        return Rotation(rows("cos"), rows("sin"), cos_change)

    def scale(self, x: Var, factor: float) -> Var:
        return x if factor == 1 else self.mb.mul(x=x, y=self.number(factor))

    def number(self, value: float) -> Any:
        return self.weights.dtype(value)
