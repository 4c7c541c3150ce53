"""The forward function's `Builder`, in Core AI's ops. This runs in a worker."""

from collections.abc import Callable

import numpy as np

from gptlab.formats.coreai.library import authoring as ai
from gptlab.graph.builder import FLOATS, Var

add = ai.broadcasting_add
mul = ai.broadcasting_mul


def _number(value: float, like: Var) -> np.ndarray:
    return np.array(value, like.type.dtype.numpy)


def _transpose(x: Var, perm: list[int]) -> Var:
    return ai.transpose(x, np.array(perm, np.uint32))


def _matmul(x: Var, y: Var, transpose_y: bool = False) -> Var:
    *batch, rows, columns = range(len(y.shape))
    if transpose_y:
        y = _transpose(y, [*batch, columns, rows])
    return ai.broadcasting_batch_matmul(x, y)


def _layer_norm(x: Var, axes: list[int], gamma: Var, epsilon: Var, beta: Var = None) -> Var:
    """Core AI has no such op. The statistics are in fp32, since squares overflow fp16."""
    wide = ai.cast(x, np.float32)
    centred = ai.broadcasting_sub(wide, ai.reduce_mean(wide, axes))
    variance = ai.reduce_mean(mul(centred, centred), axes)
    scale = ai.rsqrt(add(variance, float(epsilon)))
    normed = ai.cast(mul(centred, scale), x.type.dtype)
    scaled = mul(normed, gamma)
    return scaled if beta is None else add(scaled, beta)


def _reduce_sum(x: Var, axes: list[int], keep_dims: bool) -> Var:
    """Sum in fp32. Core AI keeps the axes, which is all that the forward function asks for."""
    total = ai.reduce_sum(ai.cast(x, np.float32), axes)
    return ai.cast(total, x.type.dtype)


def _clip(x: Var, alpha: float, beta: float) -> Var:
    return ai.broadcasting_minimum(ai.broadcasting_maximum(x, _number(alpha, x)), _number(beta, x))


def _gelu(x: Var, mode: str) -> Var:
    if mode == "SIGMOID_APPROXIMATION":
        return mul(x, ai.sigmoid(mul(x, _number(1.702, x))))
    return ai.gelu(x, approximate="none" if mode == "EXACT" else "tanh")


def _softplus(x: Var) -> Var:
    """max(x, 0) + log(1 + exp(-|x|)), which cannot overflow."""
    small = ai.exp(mul(ai.abs_(x), _number(-1, x)))
    return add(ai.relu(x), ai.log(add(small, _number(1, x))))


def _gather(x: Var, indices: Var) -> Var:
    """Rows of `x`, or the one row that a number picks."""
    return ai.gather_nd(x, [indices] if isinstance(indices, int) else ai.expand_dims(indices, [1]))


def _split(x: Var, num_splits: int, axis: int) -> list[Var]:
    return ai.split(x, np.full(num_splits, x.shape[axis] // num_splits, np.uint32), axis)


OPS: dict[str, Callable[..., Var]] = {
    "add": add,
    "sub": ai.broadcasting_sub,
    "mul": mul,
    "equal": lambda x, y: ai.broadcasting_equal(x, y),
    "greater": lambda x, y: ai.broadcasting_greater(x, y),
    "less_equal": lambda x, y: ai.not_(ai.broadcasting_greater(x, y)),
    "logical_or": ai.broadcasting_or,
    "cast": lambda x, dtype: ai.cast(x, np.dtype(FLOATS[dtype]).type),
    "clip": _clip,
    "gelu": _gelu,
    "leaky_relu": lambda x, alpha: ai.maximum(x, mul(x, alpha)),
    "relu6": lambda x: _clip(x, 0, 6),
    "sigmoid_hard": lambda x, alpha, beta: _clip(add(mul(x, alpha), beta), 0, 1),
    "softplus": _softplus,
    **{name: getattr(ai, name) for name in ("relu", "sigmoid", "silu", "tanh", "expand_dims")},
    "linear": lambda x, weight, bias: add(_matmul(x, weight, True), bias),
    "matmul": _matmul,
    "softmax": ai.softmax,
    "layer_norm": _layer_norm,
    "reduce_sum": _reduce_sum,
    "concat": lambda values, axis: ai.concat(axis, values),
    "gather": _gather,
    "range_1d": lambda start, end, step: ai.range_(start, end, step),
    "reshape": lambda x, shape: ai.reshape(x, shape),
    "reverse": lambda x, axes: ai.reverse(x, axes),
    "shape": lambda x: ai.cast(ai.get_shape(x), np.int32),
    "slice_by_index": lambda x, begin, end: ai.slice_(x, begin, end, [1] * len(end)),
    "split": _split,
    "tile": lambda x, reps: ai.tile(x, np.array(reps, np.uint32)),
    "transpose": _transpose,
    "slice_update": lambda x, update, begin, end, stride, **masks: ai.slice_update(
        x, begin, end, list(stride), update
    ),
    # A state is a value like any other, until `make_state` ties an output to it.
    "read_state": lambda input: input,
    "coreml_update_state": lambda state, value: value,
}


class Builder:
    def __getattr__(self, op: str) -> Callable[..., Var]:
        """Core AI's ops have no names, so the `name` is dropped."""
        return lambda name="", **operands: OPS[op](**operands)
