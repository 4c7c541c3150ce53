"""Other people's packages: never planned low, and audited in terms that their owner can use."""

import coremltools as ct
import nbformat
import numpy as np
import pytest
import torch
from coremltools.converters.mil import Builder
from coremltools.converters.mil.mil import Function, Program, get_new_symbol, types
from support import ROOT, TINY, build, converted, edited, portable, refused
from torch import nn

import gptlab as gl
from gptlab.files import MB

PICTURE = torch.rand(1, 3, 64, 64)


def convolution(folder, kind, shape):
    inputs = [kind(name="x", shape=shape)]
    return converted(nn.Conv2d(3, 8, 1), PICTURE, folder / "conv.mlpackage", inputs=inputs)


def findings(package):
    return {finding.code: finding for finding in gl.audit(package)}


def test_an_image_is_planned_at_its_largest_size(tmp_path):
    sides = [ct.RangeDim(64, 1024, 64) for _ in range(2)]
    package = convolution(tmp_path, ct.ImageType, (1, 3, *sides))
    assert gl.plan(package).peak_bytes > 16 * MB and "flexible-shape" in findings(package)


@pytest.mark.parametrize("kind", [ct.TensorType, ct.ImageType])
def test_the_listed_shape_that_needs_the_most_is_planned(kind, tmp_path):
    shapes = ct.EnumeratedShapes([(1, 3, 64, 64), (1, 3, 600, 8), (1, 3, 512, 512)])
    assert gl.plan(convolution(tmp_path, kind, shapes)).peak_bytes > 8 * 512 * 512 * 2


def huge(mb, x):
    return mb.reduce_sum(x=mb.tile(x=x, reps=[2**24]), keep_dims=True)  # 64 MB on the way


def branch(mb, x, inner=huge):
    is_positive = mb.squeeze(x=mb.greater(x=x, y=0.0))
    return mb.cond(pred=is_positive, _true_fn=lambda: mb.relu(x=x), _false_fn=lambda: inner(mb, x))


def loop(mb, x):
    def goes_on(value):
        return mb.squeeze(x=mb.less(x=value, y=9.0))

    return mb.while_loop(_cond=goes_on, _body=lambda value: huge(mb, value), loop_vars=(x,))


@pytest.mark.thorough
@pytest.mark.parametrize("body", [branch, loop, lambda mb, x: branch(mb, x, inner=branch)])
def test_nested_blocks_count(body, tmp_path):
    package = build(body, tmp_path, x=(1,))
    assert gl.plan(package).peak_bytes >= 64 * MB
    assert gl.check(package, 48).verdict == "does not fit"
    with refused("lacks (cond|while_loop)"):
        portable(package)


def test_a_weight_inside_a_branch_counts(tmp_path):
    def layer(mb, x):
        return mb.reduce_sum(x=mb.mul(x=x, y=np.arange(9999, dtype="f")), keep_dims=True)

    package = build(lambda mb, x: branch(mb, x, layer), tmp_path, x=(1,))
    assert gl.plan(package).weight_bytes == 4 * 9999


def with_a_list(mb, x):
    empty = mb.make_list(init_length=1000, elem_shape=(2,), dtype="fp32", name="history")
    return mb.list_read(ls=mb.list_write(ls=empty, index=0, value=x), index=0)


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (with_a_list, "the list history"),
        (lambda mb, x: mb.fill(shape=mb.cast(x=x, dtype="int32")), "the input's values"),
    ],
)
def test_what_cannot_be_planned_is_named_and_never_fits(body, named, tmp_path):
    found = gl.check(build(body, tmp_path, x=(2,)), 48)
    assert (found.verdict, found.high_mb) == ("may fit", None) and named in found.reason


def test_a_range_with_no_upper_bound_has_no_high_end(tmp_path):
    def unbound(model):
        model.description.input[0].type.multiArrayType.shapeRange.sizeRanges[0].upperBound = -1

    package = edited(gl.convert(TINY, gl.Range(1, 8)), tmp_path, unbound)
    assert "has no bound" in repr(gl.plan(package)) and gl.check(package, 48).high_mb is None


def test_enumerated_inputs_are_never_paired_anew():
    specs = [
        gl.InputSpec("a", [gl.Enumerated([2, 4])]),
        gl.InputSpec("b", [gl.Enumerated([3, 5], 5)]),
    ]
    with refused("each default at the same place"):
        gl.convert(nn.Bilinear(2, 3, 1), inputs=specs)


def test_functions_that_declare_one_state_share_it(tmp_path):
    program = Program()
    for name in ("main", "read"):
        specs = {"x": Builder.TensorSpec((2,), types.fp16)}
        specs["s"] = Builder.StateTensorSpec((2,), types.fp16)
        if name == "read":
            specs["other"] = specs.pop("x")
        with Function(specs, opset_version=ct.target.iOS18) as function:
            value = Builder.read_state(input=function.inputs["s"])
            value = Builder.add(x=value, y=function.inputs["x" if name == "main" else "other"])
            if name == "main":
                value = Builder.coreml_update_state(state=function.inputs["s"], value=value)
            function.set_outputs([Builder.relu(x=value, name="y")])
        program.add_function(name, function)
    program.export_as_multifunction = program.skip_all_passes = True
    model = ct.convert(program, minimum_deployment_target=ct.target.iOS18, skip_model_load=True)
    model.save(str(tmp_path / "both.mlpackage"))
    loaded = portable(tmp_path / "both.mlpackage")
    loaded.predict({"x": [1, 2]})
    assert loaded.predict({"other": [0, 0]})["y"].tolist() == [1, 2]
    assert gl.plan(tmp_path / "both.mlpackage").state_bytes == 4


def test_logits_start_from_a_clean_state(tmp_path):
    def body(mb, ids, s):
        total = mb.add(x=mb.read_state(input=s), y=mb.cast(x=ids, dtype="fp16"))
        return mb.reshape(x=mb.coreml_update_state(state=s, value=total), shape=[2, 1])

    ids = Builder.TensorSpec((2,), types.int32)
    loaded = portable(build(body, tmp_path, ids=ids, s=Builder.StateTensorSpec((2,), types.fp16)))
    assert loaded.logits([1, 2]).tolist() == loaded.logits([1, 2]).tolist() == [[1], [2]]


def test_an_update_does_not_change_what_was_read_before_it(tmp_path):
    def body(mb, x, s):
        state = mb.read_state(input=s)
        old = mb.slice_by_index(x=state, begin=[0], end=[1])
        new = mb.slice_update(x=state, update=x, begin=[0], end=[1])
        after = mb.coreml_update_state(state=s, value=new)
        return mb.concat(values=[old, after], axis=0, name="y")

    specs = {
        "x": Builder.TensorSpec((1,), types.fp16),
        "s": Builder.StateTensorSpec((2,), types.fp16),
    }
    assert portable(build(body, tmp_path, **specs)).predict({"x": [5]})["y"].tolist() == [0, 5, 0]


def test_a_state_with_a_range_and_a_fixed_input_is_a_finding(tmp_path):
    def body(mb, free, x, s):
        total = mb.add(x=mb.read_state(input=s), y=x)
        return [mb.relu(x=mb.coreml_update_state(state=s, value=total)), mb.relu(x=free)]

    size = ct.RangeDim(1, 8, symbol=f"{get_new_symbol()}_")
    inputs = [ct.TensorType("free", (size,)), ct.TensorType("x", (2,), np.float16)]
    specs = {
        "x": Builder.TensorSpec((2,), types.fp16),
        "s": Builder.StateTensorSpec((2,), types.fp16),
    }
    package = build(body, tmp_path, inputs=inputs, free=(size.symbol,), **specs)
    assert "abort" in findings(package)["state-with-range"].message


@pytest.mark.thorough
@pytest.mark.parametrize(("classes", "is_found"), [(5000, True), (16, False)])
def test_logits_are_known_by_their_shape_and_the_remedies_are_coremltools(
    classes, is_found, tmp_path
):
    module = nn.Sequential(nn.Embedding(99, 16), nn.Linear(16, classes))
    options = {"outputs": [ct.TensorType(dtype=np.float32)]}
    ids = torch.zeros(1, 64, dtype=torch.int32)
    found = findings(converted(module, ids, tmp_path / "a.mlpackage", **options))
    assert ("all-logits" in found) == is_found
    remedies = " ".join(finding.remedy for finding in found.values())
    assert "np.float16" in remedies and "logits=" not in remedies and "iOS16" not in remedies


def test_a_traces_rows_name_their_layers():
    layers = gl.trace(gl.convert(TINY, gl.Static(4)), [1, 2]).set_index("name").layer
    assert (layers["layer_0_up"], layers["layer_0_scores"]) == ("layer_0_up", "layer_0_value")


def least_16(folder):
    inputs = [ct.TensorType("x", (1, ct.RangeDim(16, 64)), np.int32)]
    ids = torch.zeros(1, 16, dtype=torch.int32)
    return converted(nn.Embedding(9, 4), ids, folder / "a.mlpackage", inputs=inputs)


def audio(folder):
    inputs = [ct.TensorType("x", (1, 1, ct.RangeDim(1, 160_000, 1000)))]
    samples = torch.zeros(1, 1, 1000)
    return converted(nn.Conv1d(1, 2, 400), samples, folder / "a.mlpackage", inputs=inputs)


def test_lengths_that_cannot_run_are_skipped_and_a_trace_takes_the_default_shape(tmp_path):
    package = audio(tmp_path)
    lengths = gl.plan(package).plot("lengths").data[0].x
    assert min(lengths) > 400 and max(lengths) == 160_000
    assert gl.trace(package)["shape"].iloc[-1] == (1, 2, 601)


def classifier(folder):
    module = nn.Sequential(nn.Conv2d(3, 2, 64), nn.Flatten(), nn.Softmax(1))
    options = {"inputs": [ct.ImageType("x", PICTURE.shape)]}
    options["classifier_config"] = ct.ClassifierConfig(["cat", "dog"])
    return converted(module, PICTURE, folder / "a.mlpackage", **options)


def upsampler(folder):
    layers = [nn.Upsample(scale_factor=2, mode=mode) for mode in ("nearest", "bilinear")]
    module = nn.Sequential(nn.Conv2d(3, 4, 1), nn.PixelShuffle(2), *layers)
    return converted(module, PICTURE, folder / "a.mlpackage")


def pipeline(folder):
    stages = []
    for name, following in (("x", "middle"), ("middle", "y")):
        options = {"inputs": [ct.TensorType(name, (1, 64))], "outputs": [ct.TensorType(following)]}
        layer = nn.Linear(64, 64, bias=False)
        nn.init.constant_(layer.weight, 0.5)
        path = converted(layer, torch.ones(1, 64), folder / f"{name}.mlpackage", **options)
        stages.append(ct.models.MLModel(str(path), skip_model_load=True))
    ct.utils.make_pipeline(*stages).save(str(folder / "a.mlpackage"))
    return folder / "a.mlpackage"


@pytest.mark.thorough
def test_a_pipeline_is_its_stages_in_turn(tmp_path):
    package = pipeline(tmp_path)
    assert gl.plan(package).weight_bytes == 2 * 2 * (64 * 64 + 64)
    assert portable(package).predict({"x": np.ones((1, 64))})["y"][0, 0] == 1024


@pytest.mark.thorough
@pytest.mark.parametrize("make", [least_16, audio, classifier, upsampler, pipeline])
def test_notebook_03_takes_it(make, tmp_path):
    path, names = str(make(tmp_path)), {}
    for cell in nbformat.read(ROOT / "notebooks/03_inside_a_package.ipynb", 4).cells:
        if "Bring your own model" in cell.source:
            break
        if cell.cell_type == "code":
            exec(cell.source.replace('PATH = ""', f"PATH = {path!r}"), names)
    assert names["plan"].peak_bytes and "overflows fp16" in gl.trace(path)._repr_html_()
