"""Every op against NumPy or torch, through programs that coremltools builds, for every opset."""

import math

import numpy as np
import pytest
import torch
from support import build, portable, refused
from torch.nn import functional

import gptlab as gl
from gptlab.formats import open_package
from gptlab.formats.coreml import ops
from gptlab.formats.coreml.blobs import WeightFiles
from gptlab.formats.coreml.ops.table import OPS

random = np.random.default_rng(0)


def noise(*shape):
    return random.standard_normal(shape).astype(np.float32)


X, Y, IMAGE, SEQUENCE = noise(2, 3, 4), noise(3, 4), noise(1, 4, 7, 8), noise(5, 2, 3)
UNIT = random.uniform(0.1, 0.9, (2, 3, 4)).astype(np.float32)
INDICES = random.integers(3, size=(2, 2, 4)).astype(np.int32)
W, B, KERNEL, STATE = noise(5, 4), noise(5), noise(6, 2, 2, 3), noise(2, 4)
MASK = np.tri(3, dtype=bool)
T = torch.from_numpy
CASES = []  # (op, its arguments, the expected outputs, the first opset)


def case(op, expected, since=15, **arguments):
    CASES.append((op, arguments, expected if isinstance(expected, tuple) else (expected,), since))


def softmax(x, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


erf = np.vectorize(math.erf)
for name in [
    "abs",
    "ceil",
    "cos",
    "cosh",
    "exp",
    "exp2",
    "floor",
    "round",
    "sign",
    "sin",
    "sinh",
    "square",
    "tan",
    "tanh",
]:
    case(name, getattr(np, name)(X), x=X)
for name in ("acos", "asin", "atan", "atanh", "log", "sqrt"):
    case(name, getattr(np, name)(UNIT), x=UNIT)
for name in [
    "add",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "equal",
    "not_equal",
    "maximum",
    "minimum",
    "mod",
]:
    case(
        name,
        getattr(np, name)(X.round(), Y.round() + 9 * (name == "mod")),
        x=X.round(),
        y=Y.round() + 9 * (name == "mod"),
    )
for name, oracle in {"sub": X - Y, "mul": X * Y, "real_div": X / Y, "floor_div": X // Y}.items():
    case(name, oracle, x=X, y=Y)
for name in ("logical_and", "logical_or", "logical_xor"):
    case(name, getattr(np, name)(X > 0, Y > 0), x=X > 0, y=Y > 0)
case("logical_not", X <= 0, x=X > 0)
case("pow", UNIT**Y, x=UNIT, y=Y)
case("erf", erf(X), x=X)
case("relu", X.clip(0), x=X)
case("relu6", (X * 9).clip(0, 6), x=X * 9)
case("sigmoid", 1 / (1 + np.exp(-X)), x=X)
case("silu", X / (1 + np.exp(-X)), x=X)
case("softplus", np.log1p(np.exp(X)), x=X)
case("softsign", X / (1 + abs(X)), x=X)
case("cast", (X * 3).astype(np.int32), x=X * 3, dtype="int32")
case("select", np.where(X > 0, X, Y), cond=X > 0, a=X, b=Y)
case("clip", X.clip(-0.5, 0.2), x=X, alpha=-0.5, beta=0.2)
case("threshold", X.clip(0.3), x=X, alpha=0.3)
case("inverse", 1 / (UNIT + 0.5), x=UNIT, epsilon=0.5)
case("rsqrt", (UNIT + 0.5) ** -0.5, x=UNIT, epsilon=0.5)
case("gelu", X * (1 + erf(X / 2**0.5)) / 2, x=X)
cubic = (2 / np.pi) ** 0.5 * (X + 0.044715 * X**3)
case("gelu", X * (1 + np.tanh(cubic)) / 2, x=X, mode="TANH_APPROXIMATION")
case("gelu", X / (1 + np.exp(-1.702 * X)), x=X, mode="SIGMOID_APPROXIMATION")
case("leaky_relu", np.where(X > 0, X, X / 4), x=X, alpha=0.25)
case("elu", np.where(X > 0, X, 2 * np.expm1(X)), x=X, alpha=2.0)
case("sigmoid_hard", (X / 2 + 0.25).clip(0, 1), x=X, alpha=0.5, beta=0.25)
case("thresholded_relu", X * (X >= 0.5), x=X, alpha=0.5)

case("identity", X, x=X)
case("shape", np.array(X.shape), x=X)
case("fill", np.full((2, 3), 1.5), shape=[2, 3], value=1.5)
case("fill_like", np.full(X.shape, 7), 16, ref_tensor=X, value=7)
case("range_1d", np.arange(9, -2, -4), start=9, end=-2, step=-4)
case("reshape", X.reshape(2, 2, 6), x=X, shape=[0, 2, -1])
case("expand_dims", X[None, ..., None], x=X, axes=[0, -1])
case("squeeze", IMAGE[0], x=IMAGE)
case("squeeze", IMAGE[0, :1], x=IMAGE[:, :1], axes=[0])
case("transpose", X.transpose(2, 0, 1), x=X, perm=[-1, 0, 1])
case("reverse", X[::-1, :, ::-1], x=X, axes=[0, 2])
case("tile", np.tile(X, (1, 2, 3)), x=X, reps=[1, 2, 3])
case("concat", np.concatenate([X, UNIT], 1), values=(X, UNIT), axis=1)
case("concat", np.stack([X, UNIT], 2).reshape(2, 6, 4), values=(X, UNIT), axis=-2, interleave=True)
case("stack", np.stack([X, UNIT], -1), values=(X, UNIT), axis=-1)
case("split", (X[..., :2], X[..., 2:]), x=X, num_splits=2, axis=-1)
case("split", (X[:, :1], X[:, 1:]), x=X, split_sizes=[1, 2], axis=1)
case("band_part", np.tril(np.triu(X, -1), 1), x=X, lower=1, upper=1)

case("gather", X.take(INDICES, 1), x=X, indices=INDICES, axis=1)
case("gather", Y[INDICES], x=Y, indices=INDICES)
batched = np.stack([x[i] for x, i in zip(X, INDICES, strict=True)])
case("gather", batched, 16, x=X, indices=INDICES, axis=1, batch_dims=1)
case("gather_along_axis", np.take_along_axis(X, INDICES, 1), x=X, indices=INDICES, axis=1)
case("gather_nd", Y[INDICES[..., 0], INDICES[..., 1]], x=Y, indices=INDICES[..., :2])
case("gather_nd", batched[:, :, 0], 16, x=X, indices=INDICES[..., :1], batch_dims=1)
window = {"begin": [1, 0, -1], "end": [0, 0, 0], "stride": [1, 2, -2]}
window |= {"end_mask": [False, True, True], "squeeze_mask": [True, False, False]}
case("slice_by_index", X[1, ::2, ::-2], x=X, **window)
case("slice_by_index", Y[:2, 1:-1], x=Y, begin=[9, 1], end=[2, -1], begin_mask=[True, False])
case("slice_by_size", X[1:, :2, 1:], x=X, begin=[1, 0, 1], size=[1, 2, -1])
updated = X.copy()
updated[1, ::2, ::-2] = Y[:2, :2]
case("slice_update", updated, 18, x=X, update=Y[:2, :2], **window)

for name, oracle in {
    **{name: getattr(np, name) for name in ("max", "mean", "min", "prod", "sum")},
    "l1_norm": lambda x, **k: abs(x).sum(**k),
    "l2_norm": lambda x, **k: (x**2).sum(**k) ** 0.5,
    "log_sum": lambda x, **k: np.log(x.sum(**k)),
    "log_sum_exp": lambda x, **k: np.log(np.exp(x).sum(**k)),
    "sum_square": lambda x, **k: (x**2).sum(**k),
}.items():
    case(f"reduce_{name}", oracle(UNIT, axis=(0, -1)), x=UNIT, axes=[0, -1])
    case(f"reduce_{name}", oracle(UNIT, keepdims=True), x=UNIT, keep_dims=True)
case("reduce_argmax", X.argmax(1), x=X, axis=1)
case("reduce_argmin", X.argmin(-1, keepdims=True), x=X, keep_dims=True)
case("cumsum", X.cumsum(1), x=X, axis=1)
case("cumsum", X.sum(-1, keepdims=True) - X.cumsum(-1), x=X, axis=-1, exclusive=True, reverse=True)
case("topk", (np.sort(X)[..., :2], X.argsort()[..., :2]), x=X, k=2, ascending=True)

case("linear", X @ W.T + B, x=X, weight=W, bias=B)
case("matmul", X.mT @ W[:, :3].T, x=X, y=W[:, :3], transpose_x=True, transpose_y=True)
case("softmax", softmax(X, 1), x=X, axis=1)
normal = (X - X.mean(1, keepdims=True)) / (X.var(1, keepdims=True) + 0.1) ** 0.5
scaled = normal * B[:3, None] + B[2:, None]
case("layer_norm", scaled, x=X, axes=[1], gamma=B[:3], beta=B[2:], epsilon=0.1)
mean, variance, gamma, beta = UNIT[0].T
scaled = (X - mean[:, None]) / (variance[:, None] + 0.1) ** 0.5 * gamma[:, None] + beta[:, None]
case("batch_norm", scaled, x=X, mean=mean, variance=variance, gamma=gamma, beta=beta, epsilon=0.1)
for mask in (MASK, Y[:, :3]):
    attended = functional.scaled_dot_product_attention(T(X), T(UNIT), T(-X), T(mask))
    case("scaled_dot_product_attention", attended, 18, query=X, key=UNIT, value=-X, attn_mask=mask)

for mode, theirs in {"constant": "constant", "reflect": "reflect", "replicate": "edge"}.items():
    case("pad", np.pad(X, [(0, 0), (1, 2), (3, 0)], theirs), x=X, pad=[1, 2, 3, 0], mode=mode)
case("pad", np.pad(Y, [(0, 0), (1, 0)], constant_values=2), x=Y, pad=[1, 0], constant_val=2.0)
for pad_type, margins, since in [
    ("valid", [0, 0, 0, 0], 15),
    ("custom", [0, 3, 2, 1], 15),
    ("same", [0, 1, 1, 1], 15),
    ("same_lower", [1, 0, 1, 1], 16),
]:
    padded = functional.pad(T(IMAGE), margins)
    convolved = functional.conv2d(padded, T(KERNEL), T(X.ravel()[:6]), 2, 0, (2, 1), 2)
    options = {"pad": margins[2:] + margins[:2]} if pad_type == "custom" else {}
    options |= {"strides": [2, 2], "dilations": [2, 1], "groups": 2, "pad_type": pad_type}
    case("conv", convolved, since, x=IMAGE, weight=KERNEL, bias=X.ravel()[:6], **options)
case("conv", functional.conv1d(T(X), T(UNIT[..., :2])), x=X, weight=UNIT[..., :2])
case(
    "conv", functional.conv3d(T(IMAGE[None]), T(X[None, None])), x=IMAGE[None], weight=X[None, None]
)
for ceil in (False, True):
    pool = {"x": IMAGE, "kernel_sizes": [2, 3], "strides": [2, 2], "ceil_mode": ceil}
    pool |= {"pad_type": "custom", "pad": [1, 1, 1, 1]}
    case("max_pool", functional.max_pool2d(T(IMAGE), (2, 3), 2, 1, ceil_mode=ceil), **pool)
    for exclude in (False, True):
        averaged = functional.avg_pool2d(T(IMAGE), (2, 3), 2, 1, ceil, not exclude)
        case("avg_pool", averaged, exclude_padding_from_average=exclude, **pool)
pooled = functional.lp_pool1d(T(X), 2, 2, 1)
case("l2_pool", pooled, x=X, kernel_sizes=[2], strides=[1], pad_type="valid")


def lstm_weights(layer, theirs, ours):
    def gates(name):
        i, f, z, o = getattr(layer, f"{name}_l0{theirs}").detach().chunk(4)
        return torch.cat([i, f, o, z]).numpy()

    weights = {f"{name}{ours}": gates(name) for name in ("weight_ih", "weight_hh")}
    return weights | {f"bias{ours}": gates("bias_ih") + gates("bias_hh")}


with torch.no_grad():
    start = {"x": SEQUENCE, "initial_h": STATE, "initial_c": -STATE}
    layer = torch.nn.LSTM(3, 2, bidirectional=True)
    halves = T(STATE).reshape(2, 2, 2).transpose(0, 1)
    steps, finals = layer(T(SEQUENCE), (halves, -halves))
    both = lstm_weights(layer, "", "") | lstm_weights(layer, "_reverse", "_back")
    outputs = (steps, *(torch.cat(list(final), -1) for final in finals))
    case("lstm", outputs, direction="bidirectional", output_sequence=True, **start, **both)
    layer = torch.nn.LSTM(3, 4)
    _, (h, c) = layer(T(SEQUENCE).flip(0), (T(STATE)[None], -T(STATE)[None]))
    case("lstm", (h, h[0], c[0]), direction="reverse", **start, **lstm_weights(layer, "", ""))

# One step by hand, for what torch's LSTM lacks.
plain = lstm_weights(layer, "", "")
i, f, o, z = np.split(
    SEQUENCE[0] @ plain["weight_ih"].T + STATE @ plain["weight_hh"].T + plain["bias"], 4, 1
)
c = (np.tanh(f - STATE * Y[1]) * -STATE + np.tanh(i - STATE * Y[0]) * z.clip(0)).clip(-0.3, 0.3)
h = np.tanh(o + c * Y[2]) * c
unusual = {"recurrent_activation": "tanh", "cell_activation": "relu", "activation": "linear"}
start |= {"x": SEQUENCE[:1], "peephole": Y.ravel(), "clip": 0.3}
case("lstm", (h[None], h, c), **start, **plain, **unusual)

FED = {
    "x",
    "y",
    "a",
    "b",
    "cond",
    "values",
    "indices",
    "query",
    "key",
    "value",
    "attn_mask",
    "update",
}


TWICE = {"x": IMAGE, "scale_factor_height": 2, "scale_factor_width": 2}
SIZED = {"x": IMAGE, "target_size_height": 14, "target_size_width": 16}
case("upsample_nearest_neighbor", IMAGE.repeat(2, -2).repeat(2, -1), **TWICE)
case("resize_nearest_neighbor", IMAGE.repeat(2, -2).repeat(2, -1), **SIZED)
case("pixel_shuffle", functional.pixel_shuffle(T(IMAGE), 2), x=IMAGE, upscale_factor=2)
for aligned, mode in ((True, "STRICT_ALIGN_CORNERS"), (False, "UNALIGN_CORNERS")):
    smooth = functional.interpolate(T(IMAGE), (14, 16), mode="bilinear", align_corners=aligned)
    case("upsample_bilinear", smooth, **TWICE, align_corners=aligned)
    case("resize_bilinear", smooth, **SIZED, sampling_mode=mode)


@pytest.fixture(scope="module", params=[15, 16, 17, 18])
def program(request, tmp_path_factory):
    """One package with all the cases that the opset has, and what it gives for each."""
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil.mil import types

    feeds, names = {}, {}
    cases = {i: item for i, item in enumerate(CASES) if item[3] <= request.param}

    def fed(arguments):
        groups = (v if isinstance(v, tuple) else [v] for k, v in arguments.items() if k in FED)
        return [array for group in groups for array in group if isinstance(array, np.ndarray)]

    for _, arguments, _, _ in cases.values():
        feeds |= {f"in_{id(array)}": array for array in fed(arguments)}

    def body(mb, **inputs):
        def variable(value):
            if isinstance(value, tuple):
                return list(map(variable, value))
            found = inputs.get(f"in_{id(value)}", value)
            return (
                mb.cast(x=found, dtype="bool")
                if found is not value and value.dtype == bool
                else found
            )

        outputs = []
        for index, (op, arguments, _, _) in cases.items():
            made = getattr(mb, op)(
                **{k: variable(v) if k in FED else v for k, v in arguments.items()}
            )
            made = [
                mb.cast(x=v, dtype="fp32")
                for v in (made if isinstance(made, tuple | list) else [made])
            ]
            names[index] = [variable.name for variable in made]
            outputs += made
        return outputs

    specs = {
        k: mb.TensorSpec(v.shape, types.int32 if v.dtype == np.int32 else types.fp32)
        for k, v in feeds.items()
    }
    package = build(body, tmp_path_factory.mktemp("ops"), f"iOS{request.param}", **specs)
    results = portable(package).predict(feeds)
    return package, {index: [results[name] for name in names[index]] for index in names}


def test_each_op_matches_its_oracle(program, subtests):
    for index, actual in program[1].items():
        with subtests.test(CASES[index][0], case=index):
            for ours, theirs in zip(actual, CASES[index][2], strict=True):
                np.testing.assert_allclose(ours, np.asarray(theirs, "f"), 1e-4, 1e-5, strict=True)


def test_each_op_gives_the_planner_its_declared_shape(program):
    function = open_package(program[0]).program.functions["main"]
    values = {name: WeightFiles().value(constant) for name, constant in function.constants.items()}
    for name, var in function.variables.items():
        values[name] = torch.empty(var.fixed, dtype=ops.DTYPES[var.dtype], device="meta")
    for op in function.ops:
        with torch.device("meta"):
            shapes = [each.shape for each in ops.Call(op, {}, shapes_only=True)(values).values()]
        assert shapes == [var.fixed for var in op.outputs], op.type


def test_no_op_lacks_a_case():
    elsewhere = {name for name in OPS if name.startswith("constexpr_") or name.endswith("_state")}
    assert {item[0] for item in CASES} == set(OPS) - elsewhere


def test_missing_ops_are_all_named_at_load(tmp_path):
    package = build(lambda mb, x: [mb.non_zero(x=x), mb.argsort(x=x)], tmp_path, x=(4,))
    with refused("lacks argsort, non_zero"):
        portable(package)


def test_an_unsupported_parameter_raises(tmp_path):
    def body(mb, x):
        return mb.lstm(**start | {"x": x}, **plain, activation="hard_sigmoid")[0]

    with refused("activation='hard_sigmoid' is not supported"):
        portable(build(body, tmp_path, x=(1, 2, 3))).predict({"x": SEQUENCE[:1]})


def test_a_state_persists_until_reset(tmp_path):
    from coremltools.converters.mil import Builder as mb
    from coremltools.converters.mil.mil import types

    def body(mb, x, total):
        before = mb.read_state(input=total)
        after = mb.coreml_update_state(state=total, value=mb.add(x=before, y=x))
        return [mb.identity(x=before, name="before"), mb.identity(x=after, name="after")]

    specs = {"x": mb.TensorSpec((2,), types.fp16), "total": mb.StateTensorSpec((2,), types.fp16)}
    package = build(body, tmp_path, **specs)
    loaded = portable(package)
    loaded.predict({"x": [1, 2]})
    assert {k: v.tolist() for k, v in loaded.predict({"x": [1, 2]}).items()} == {
        "before": [1, 2],
        "after": [2, 4],
    }
    loaded.reset()
    assert loaded.predict({"x": [5, 5]})["after"].tolist() == [5, 5]
    assert gl.plan(package).state_bytes == 4
