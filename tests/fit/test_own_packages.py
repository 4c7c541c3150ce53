"""A package from someone's own script: its recipe is read from the file, and it gets steps."""

import math
import re

import numpy as np
import pytest
import torch
from support import FAMILIES, TINY, checkpoint, converted, parses_as_swift, refused
from torch import nn

import gptlab as gl
from gptlab.formats import open_package
from gptlab.spec import Recipe

RECIPE = {"precision": "fp32", "weights": "int8-block"}
SHORT = gl.Range(1, 64, default=16)


class Decoder(nn.Module):
    """One layer, written as Vime writes its own: learned positions, a stored mask, a tied head."""

    def __init__(self):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(200, 64), nn.Embedding(64, 64)
        self.norm, self.attention = nn.LayerNorm(64), nn.Linear(64, 192)
        self.up, self.down = nn.Linear(64, 96), nn.Linear(96, 64)
        self.register_buffer("mask", torch.full((64, 64), -math.inf).triu(1))

    def forward(self, ids):
        length = ids.shape[1]
        x = self.tokens(ids) + self.positions(torch.arange(length))
        heads = self.attention(self.norm(x)).reshape(1, length, 3, 2, 32).permute(2, 0, 3, 1, 4)
        query, key, value = heads.unbind(0)
        scores = query @ key.transpose(-2, -1) / 32**0.5 + self.mask[:length, :length]
        x = x + (scores.softmax(-1) @ value).transpose(1, 2).reshape(1, length, 64)
        hidden = self.up(self.norm(x))
        x = x + self.down(nn.functional.silu(hidden) * nn.functional.gelu(hidden))
        return nn.functional.linear(self.norm(x), self.tokens.weight)


def theirs(path, target="iOS15", default=64, **options):
    import coremltools as ct

    inputs = [ct.TensorType("ids", (1, ct.RangeDim(1, 64, default=default)), np.int32)]
    example = torch.zeros(1, 16, dtype=torch.int32)
    return converted(Decoder(), example, path, target, inputs=inputs, **options)


@pytest.fixture(scope="module")
def as_the_post(tmp_path_factory):
    return theirs(tmp_path_factory.mktemp("post") / "mine.mlpackage")


@pytest.fixture(scope="module")
def as_vime(tmp_path_factory):
    import coremltools as ct
    from coremltools.optimize import coreml as optimize

    path = tmp_path_factory.mktemp("vime") / "mine.mlpackage"
    theirs(path, "iOS18", 16, compute_precision=ct.precision.FLOAT32)
    model = ct.models.MLModel(str(path), skip_model_load=True)
    config = optimize.OpLinearQuantizerConfig(granularity="per_block", block_size=32)
    weights = optimize.get_weights_metadata(model)
    configs = {name: config for name in weights if np.isfinite(weights[name].val).all()}
    model = optimize.linear_quantize_weights(
        model, optimize.OptimizationConfig(None, None, configs)
    )
    model.save(str(path.with_name("small.mlpackage")))
    return path.with_name("small.mlpackage")


def main_of(package):
    return open_package(package).program.functions["main"]


def storage(function):
    """How each matrix reaches a layer: its op, its integers, and how many share a scale."""
    found = set()
    for op in function.ops_of("linear", "gather"):
        name = function.operand(op, "weight" if op.type == "linear" else "x").name
        if decoder := function.decoders.get(name):
            data, scale = (function.operand(decoder, key) for key in ("data", "scale"))
            found.add((op.type, decoder.type, *decoder.inputs, data.dtype, data.size // scale.size))
    return found


@pytest.mark.thorough
@pytest.mark.parametrize("family", FAMILIES)
def test_the_recipe_converts_for_every_family_into_vimes_ops(family, as_vime, tmp_path):
    sizes = {"hidden_size": 64} | ({} if family == "gpt2" else {"intermediate_size": 96})
    if family == "gemma3_text":
        sizes |= {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
    model = checkpoint(tmp_path, family, **sizes)
    package = gl.convert(model, SHORT, **RECIPE)
    (run,) = gl.measure(package).runs
    assert run.error is None and run.kl_divergence < 0.01
    ours, wanted = main_of(package), main_of(as_vime)
    extra = {op.type for op in ours.ops} - {op.type for op in wanted.ops}
    assert extra <= (set() if family == "gpt2" else {"reverse", "tile"})  # RoPE, and shared keys
    assert storage(ours) == storage(wanted)
    assert package.need().recipe == Recipe.of(package.request) == gl.plan(as_vime).need.recipe
    assert package.need().high == gl.estimate(model, SHORT, **RECIPE).total_bytes


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (gl.Static(8), {}),
        (gl.Static(8), {"logits": "last", "precision": "fp32"}),
        (gl.Range(1, 8), {"logits": "last"}),
        (gl.Buckets([4, 8]), {}),
        (gl.Static(8), {"kv_cache": True, "prefill": 4}),
    ],
)
def test_a_file_tells_the_recipe_that_its_request_does(shape, options):
    package = gl.convert(TINY, shape, **options)
    assert package.need().recipe == Recipe.of(package.request)


def test_a_flexible_package_gets_the_steps_that_it_has_not_taken(as_the_post, as_vime, tmp_path):
    found = gl.check(as_the_post)
    assert (found.verdict, found.changes) == ("may fit", []) and "CPU alone" in found.next_step
    swift, target, precision, ranged, fixed = (step.code for step in found.steps)
    assert parses_as_swift(swift) and ".cpuOnly" in swift and fixed == "shape=[64],"
    assert all(code in found.reason for code in (swift, target, precision, ranged))
    assert gl.check(as_the_post, compute_units="CPU_ONLY").steps == found.steps[1:]
    report = gl.measure(as_the_post).to_html(tmp_path / "report.html", budget_mb=48).read_text()
    assert ranged in report and target in report

    import coremltools as ct

    options = eval(f"dict({target}{precision})", {"ct": ct})
    ((length,),) = eval(f"dict({ranged})", {"ct": ct}).values()
    assert options.pop("minimum_deployment_target") == ct.target.iOS18
    followed = theirs(tmp_path / "next.mlpackage", "iOS18", length.default, **options)
    for package in (followed, as_vime):
        done = gl.check(package)
        assert (done.verdict, done.steps) == ("fits", []) and ".cpuOnly" in done.next_step
        assert "export" not in done.reason.lower()
    assert "aborts on the GPU" in gl.check(as_vime, compute_units="ALL").next_step


def test_a_kit_cannot_vary_someone_elses_package(as_the_post, tmp_path):
    study = gl.measure(as_the_post)
    for option in ({"defaults": [1]}, {"one_at_a_time": True}):
        with refused(re.escape("give gl.compare its checkpoint")):
            study.device_kit(tmp_path, **option)


def test_a_module_can_have_its_weights_in_blocks():
    spec = gl.InputSpec("x", (1, 64))
    package = gl.convert(nn.Linear(64, 64), inputs=[spec], **RECIPE)
    assert package.need().recipe.weights == "int8-block"
    assert gl.measure(package).runs[0].error is None
    assert gl.check(package).compute_units == "ALL"  # the recipe is of language models alone


class Pooled(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.head = nn.Embedding(200, 8), nn.Linear(8, 2)

    def forward(self, ids):
        return self.head(self.tokens(ids).mean(1))


def test_only_a_language_models_own_length_may_vary(as_vime, tmp_path):
    import coremltools as ct

    def made(name, module, shape):
        inputs = [ct.TensorType("ids", shape, np.int32)]
        options = {"inputs": inputs, "compute_precision": ct.precision.FLOAT32}
        ids = torch.zeros(1, 16, dtype=torch.int32)
        return converted(module, ids, tmp_path / f"{name}.mlpackage", "iOS18", **options)

    plain = nn.Sequential(nn.Embedding(200, 8), nn.Linear(8, 200))
    functions = ct.utils.MultiFunctionDescriptor()
    functions.add_function(str(made("static", plain, (1, 16))), "main", "decode")
    functions.add_function(str(made("long", plain, (1, ct.RangeDim(1, 1024)))), "main", "prompt")
    functions.default_function_name = "decode"
    ct.utils.save_multifunction(functions, str(tmp_path / "both.mlpackage"))
    batched = made("batched", plain, (ct.RangeDim(1, 8), 16))
    classifier = made("classifier", Pooled(), (1, ct.RangeDim(1, 64, default=16)))
    for package in (tmp_path / "both.mlpackage", batched, classifier):
        assert gl.check(package, 10_000, compute_units="cpuOnly").high_mb is None
