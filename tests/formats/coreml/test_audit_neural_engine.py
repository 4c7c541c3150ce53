"""Each rule at its limit and just inside it, and the rules that gptlab's own packages miss."""

from dataclasses import replace

import numpy as np
import pytest
from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil import types
from support import TINY, TINY_LLAMA, build, checkpoint, python

import gptlab as gl
from gptlab.files import MB
from gptlab.formats import open_package
from gptlab.formats.coreml import audit
from gptlab.formats.coreml.audit.neural_engine import ALL
from gptlab.graph.program import Constant, Op, Program, Var


def half(*shape):
    return Builder.TensorSpec(shape, types.fp16)


def whole(*shape):
    return Builder.TensorSpec(shape, types.int32)


def ones(*shape):
    return np.ones(shape, np.float16)


def findings(package):
    program = package if isinstance(package, Program) else open_package(package).program
    return audit.Rules(rule for rule in ALL if rule.code.startswith("ane-")).apply(program)


def codes(package):
    return [finding.code for finding in findings(package)]


def relu(mb, x):
    return mb.relu(x=x)


def with_changes(package, **changes):
    """For what coremltools refuses to write, or would take too long to."""
    program = open_package(package).program
    return Program({"main": replace(program.functions["main"], **changes)}, program.layout)


def fp32(folder, fault):
    if fault:
        return build(relu, folder, x=(4,))
    return build(lambda mb, x: mb.cast(x=mb.relu(x=x), dtype="fp32"), folder, x=half(4))


def int32(folder, fault):
    return build(lambda mb, x: mb.add(x=x, y=x), folder, x=whole(9 if fault else 8))


def linear(folder, fault):
    if fault:
        return build(lambda mb, x: mb.linear(x=x, weight=ones(4, 4)), folder, x=half(1, 4))
    return build(lambda mb, x: mb.conv(x=x, weight=ones(4, 4, 1, 1)), folder, x=half(1, 4, 1, 1))


def padding(folder, fault):
    return build(relu, folder, x=half(256, 256, 1) if fault else half(1, 256, 256))


def rank(folder, fault):
    result = Var("y", "float16", (1,) * (6 if fault else 5))
    return with_changes(build(relu, folder, x=half(1)), ops=(Op("relu", {"x": ("x",)}, (result,)),))


def rank_of_linear(folder, fault):
    shape = (1,) * (5 if fault else 4)
    return build(lambda mb, x: mb.linear(x=x, weight=ones(1, 1)), folder, x=half(*shape))


def long_axis(folder, fault):
    return build(relu, folder, x=half(1, 16_384 + fault))


def long_axis_of_channels(folder, fault):
    return build(relu, folder, x=half(1, 65_536 + fault, 1, 32))


def argmax(folder, fault):
    return build(lambda mb, x: mb.reduce_argmax(x=x, axis=0), folder, x=half(2048 + fault, 4000))


def offset_slice(folder, fault):
    begin = [0, 2] if fault else [2, 0]
    return build(
        lambda mb, x: mb.slice_by_size(x=x, begin=begin, size=[2, 2]), folder, x=half(4, 4)
    )


def offset_slice_of_masked_begin(folder, fault):
    def body(mb, x):
        return mb.slice_by_index(x=x, begin=[0, 2], end=[2, 4], begin_mask=[False, not fault])

    return build(body, folder, x=half(4, 4))


def offset_slice_of_split(folder, fault):
    return build(lambda mb, x: mb.split(x=x, num_splits=2, axis=1)[fault], folder, x=half(4, 4))


def gather(folder, fault):
    def body(mb, x, ids):
        return mb.add(x=x, y=mb.gather(x=ones(4, 4), indices=ids if fault else [1]))

    return build(body, folder, x=half(4), ids=whole(1))


def dynamic_slice(folder, fault):
    def body(mb, x, start):
        return mb.slice_by_size(x=x, begin=start if fault else [0], size=[2])

    return build(body, folder, x=half(4), start=whole(1))


def sort(folder, fault):
    def body(mb, x):
        return mb.topk(x=x, k=1)[0] if fault else mb.reduce_max(x=x, keep_dims=True)

    return build(body, folder, x=half(4))


def sine(folder, fault):
    return build(lambda mb, x: mb.add(x=x, y=mb.sin(x=x if fault else ones(4))), folder, x=half(4))


def block_palette(folder, fault):
    def body(mb, x):
        indices = np.zeros((4, 4), np.uint8)
        weight = mb.constexpr_lut_to_dense(indices=indices, lut=ones(4, 1 + fault, 256, 1))
        return mb.matmul(x=x, y=weight)

    return build(body, folder, x=half(1, 4))


def size(folder, fault):
    weight = Constant("int8", (1024 * MB + fault,), blob=(folder / "weight.bin", 64))
    return with_changes(build(relu, folder, x=half(1)), constants={"a": weight, "tied": weight})


def state_width(folder, fault):
    state = Builder.StateTensorSpec((2, 32 + fault), types.fp16)
    return build(lambda mb, x, s: mb.add(x=x, y=mb.read_state(input=s)), folder, x=half(1), s=state)


CASES = [
    *(fp32, int32, linear, padding, rank, rank_of_linear, long_axis, long_axis_of_channels, argmax),
    *(offset_slice, offset_slice_of_masked_begin, offset_slice_of_split, gather, dynamic_slice),
    *(sort, sine, block_palette, size, state_width),
]


def code_of(case):
    return "ane-" + case.__name__.partition("_of_")[0].replace("_", "-")


@pytest.mark.thorough
@pytest.mark.parametrize("fault", [True, False], ids=["with", "without"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.__name__)
def test_each_rule_fires_with_its_fault_alone(case, fault, tmp_path):
    assert codes(case(tmp_path, fault)).count(code_of(case)) == fault


def test_every_rule_has_a_case_and_can_be_named_to_the_command():
    assert set(map(code_of, CASES)) == {code for code in ALL.codes if code.startswith("ane-")}


def test_a_block_palette_is_not_also_said_to_suit_the_neural_engine(tmp_path):
    assert [finding.code for finding in gl.audit(block_palette(tmp_path, True))] == [
        "ane-block-palette"
    ]


def test_the_remedy_is_one_that_the_packages_owner_can_apply(tmp_path):
    ours = findings(gl.convert(TINY, gl.Static(8), precision="fp32"))[0]
    theirs = findings(fp32(tmp_path, True))[0]
    assert ours.code == theirs.code == "ane-fp32"
    assert 'precision="fp16"' in ours.remedy and "precision=" not in theirs.remedy


ALWAYS = {"ane-linear", "ane-gather"}
CACHED = ALWAYS | {"ane-int32", "ane-dynamic-slice", "ane-state-width"}  # its heads are 16 wide
STATIC = gl.Static(16)


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("model", "shape", "options", "missed"),
    [
        (TINY, STATIC, {}, ALWAYS),
        (TINY.replace(vocab_size=16_385), STATIC, {}, ALWAYS | {"ane-long-axis"}),
        (TINY, STATIC, {"graph": "traced"}, ALWAYS | {"ane-offset-slice"}),
        (TINY_LLAMA, STATIC, {}, ALWAYS),
        (TINY_LLAMA, STATIC, {"logits": "last"}, ALWAYS),
        (TINY_LLAMA, gl.Buckets([4, 16]), {}, ALWAYS),
        (TINY_LLAMA, STATIC, {"kv_cache": True}, CACHED),
        (TINY_LLAMA, STATIC, {"kv_cache": True, "prefill": 4, "logits": "last"}, CACHED),
        (TINY_LLAMA, STATIC, {"weights": "palette4", "target": "iOS18"}, ALWAYS),
        *((TINY_LLAMA, STATIC, {"weights": w}, ALWAYS) for w in ("int8", "int4", "mixed")),
        (TINY_LLAMA, STATIC, {"weights": "palette4"}, ALWAYS),
    ],
)
def test_what_our_own_packages_miss(model, shape, options, missed):
    assert sorted(codes(gl.convert(model, shape, **options))) == sorted(missed)


@pytest.mark.parametrize("family", ["qwen2", "qwen3", "gemma3_text"])
def test_the_other_families_miss_no_more(family, tmp_path):
    assert set(codes(gl.convert(checkpoint(tmp_path, family), STATIC))) == ALWAYS


def test_the_rules_do_not_bring_torch_into_the_kernel():
    path = str(gl.convert(TINY, STATIC).path)
    python(
        "import sys; from gptlab.formats import open_package\n"
        f"assert 'Neural Engine' in open_package({path!r}).remark() and 'torch' not in sys.modules"
    )
