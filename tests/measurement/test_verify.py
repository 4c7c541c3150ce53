"""Verification must fail for what is wrong, at every compression."""

import shutil

import pandas as pd
import pytest
import torch
from support import TINY, checkpoint, edited, thorough

import gptlab as gl
from gptlab.formats import open_package
from gptlab.formats.base import LoadOptions
from gptlab.formats.coreml.blobs import RECORD
from gptlab.measurement.verify import verify

COMPRESSIONS = [None, "int8", "mixed", "int4", "palette4"]
# At the usual scale of random weights, logits are nearly flat and attention is nearly even.
RANDOM = gl.GPT2(64, 2, 2, vocab_size=300, n_positions=32)


@pytest.fixture(scope="module", params=["random", "checkpoint"])
def model(request, tmp_path_factory):
    if request.param == "random":
        return RANDOM
    sizes = {"hidden_size": 64, "head_dim": 16, "num_key_value_heads": 4}
    return checkpoint(tmp_path_factory.mktemp("llama"), "llama", **sizes)


def verdict(path, model, length=16):
    """What `measure` would put in the row, without the memory pass."""
    return verify(open_package(path).loader(LoadOptions("portable")), model, length, None).get(
        "error"
    )


def spoiled(package, folder, change):
    """A copy in which `change` has edited the bytes. It finds a matrix's by that matrix's name."""
    copy = shutil.copytree(package, folder / "spoiled.mlpackage")
    function, file = open_package(copy).program.functions["main"], next(copy.rglob("weight.bin"))
    data = bytearray(file.read_bytes())

    def place(name):
        operands = function.decoders[name].reads if name in function.decoders else [name]
        largest = max((function.constants[key] for key in operands), key=lambda c: c.nbytes)
        _, _, size, start = RECORD.unpack_from(data, largest.blob[1])
        return memoryview(data)[start : start + size]

    change(place)
    file.write_bytes(data)
    return copy


def zero_one(place):
    view = place("layer_1_query_weight")
    view[:] = bytes(len(view))


def zero_some_rows(place):
    view = place("layer_0_up_weight")
    view[: len(view) // 8] = bytes(len(view) // 8)


def swap(place):
    query, key = place("layer_0_query_weight"), place("layer_0_key_weight")
    query[:], key[:] = bytes(key), bytes(query)


@pytest.mark.parametrize("weights", COMPRESSIONS)
@pytest.mark.parametrize("change", [swap, thorough(zero_one), thorough(zero_some_rows)])
def test_zeroed_or_swapped_weights_fail(model, weights, change, tmp_path):
    package = gl.convert(model, gl.Static(16), weights=weights)
    assert verdict(package, model) is None
    assert "are not those of" in verdict(spoiled(package, tmp_path, change), model)


@pytest.mark.parametrize("weights", COMPRESSIONS)
def test_another_models_weights_fail(model, weights):
    other = gl.convert(model.replace(checkpoint=None, seed=1), gl.Static(16), weights=weights)
    assert "are not those of" in verdict(other, model)


@pytest.mark.parametrize("weights", COMPRESSIONS)
def test_the_right_weights_in_a_wrong_graph_fail(model, weights, tmp_path):
    def look_ahead(message):
        main = message.mlProgram.functions["main"]
        for op in main.block_specializations[main.opset].operations:
            if op.type == "greater":
                op.type = "less"

    package = gl.convert(model, gl.Static(16), weights=weights)
    assert "differs from PyTorch" in verdict(edited(package, tmp_path, look_ahead), model)


@pytest.mark.parametrize("weights", [None, "int4"])
def test_a_package_without_a_stamp_is_held_to_a_model_too(weights, tmp_path):
    package = gl.convert(RANDOM, gl.Static(16), weights=weights)
    bare = edited(package, tmp_path, lambda message: message.description.ClearField("metadata"))
    assert verdict(bare, RANDOM) is None
    assert verdict(bare, RANDOM.replace(seed=1))
    if weights:
        assert "are not those of" in verdict(spoiled(bare, tmp_path, zero_one), RANDOM)


@pytest.mark.parametrize(
    ("model", "change", "setting"),
    [
        (RANDOM, {"n_head": 8}, "n_head"),
        (RANDOM, {"scale_attn_weights": False}, "attention_scale"),
        (gl.Llama(32, 1, 2, vocab_size=99), {"rope_parameters": {"rope_theta": 10}}, "ropes"),
    ],
)
def test_other_maths_fails_though_flat_logits_hide_it(model, change, setting):
    package = gl.convert(model.replace(**change), gl.Static(16))
    assert f"another {setting} than" in verdict(package, model)


@pytest.mark.thorough
def test_a_traced_packages_weights_are_checked_too(tmp_path):
    built = RANDOM.reference()
    built.transformer.h[0].attn.c_attn.weight.data[:, :128] = 0  # every query and key
    built.save_pretrained(tmp_path)
    model = gl.from_pretrained(tmp_path)
    package = gl.convert(model, gl.Static(16), graph="traced")
    assert verdict(package, model) is None
    assert verdict(package, RANDOM)


def test_a_norm_folded_into_a_compressed_layer_is_noted():
    torch.manual_seed(0)
    module = torch.nn.Sequential(torch.nn.Conv1d(64, 64, 1), torch.nn.BatchNorm1d(64))
    module[1].running_var.uniform_(0.1, 4)
    package = gl.convert(module, inputs=[gl.InputSpec("x", (1, 64, 4))], weights="int8")
    (run,) = gl.measure(package, "portable").runs
    assert run.error is None and "only checked to within 10%" in run.note


@pytest.mark.thorough
@pytest.mark.parametrize("weights", [None, "int8", "int4", "palette4"])
def test_a_module_is_held_to_its_own_weights(weights, tmp_path):
    torch.manual_seed(0)
    module, other = torch.nn.Linear(64, 64), torch.nn.Linear(64, 64)
    saved = gl.convert(module, inputs=[gl.InputSpec("x", (4, 64))], weights=weights).save(tmp_path)
    right, wrong = (gl.measure(saved, "portable", model=each).runs[0] for each in (module, other))
    assert (right.error, right.note) == (None, None)
    assert ("are not those of" if weights else "differs from PyTorch") in wrong.error


def test_measure_verifies_a_path_against_a_model(tmp_path):
    saved = gl.convert(TINY, gl.Static(16)).save(tmp_path)
    models = [None, TINY, TINY.replace(seed=1), TINY.replace(vocab_size=99)]
    unchecked, right, wrong, unlike = (gl.measure(saved, model=m).table().iloc[0] for m in models)
    assert pd.isna(unchecked.kl_divergence) and pd.isna(unchecked.top1_agreement)
    assert pd.isna(right.error) and right.kl_divergence < 1e-4 and right.top1_agreement > 0.9
    assert "are not those of" in wrong.error and wrong.kl_divergence > 0.1
    assert "vocabulary" in unlike.error


@pytest.mark.parametrize("weights", ["int8", pytest.param("int4", marks=pytest.mark.slow)])
def test_a_pretrained_model_passes_and_fails_with_a_weight_zeroed(weights, distilgpt2, tmp_path):
    package = gl.convert(distilgpt2, gl.Static(16), weights=weights)
    assert verdict(package, distilgpt2) is None
    assert "are not those of" in verdict(spoiled(package, tmp_path, zero_one), distilgpt2)


def test_a_fault_in_one_row_fails_even_where_logits_are_huge():
    import torch

    from gptlab.measurement.distances import distance

    right = 1000 + 3 * torch.randn(500, 5000, generator=torch.Generator().manual_seed(0))
    wrong = right.clone()
    wrong[7, 0] = right[7].max() + 2
    assert distance([(right + 0.3, right)], are_logits=True).is_rounding("fp16")
    assert not distance([(wrong, right)], are_logits=True).is_rounding("fp16")
