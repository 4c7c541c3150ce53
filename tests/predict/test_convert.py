import tempfile

import numpy as np
import pytest
from support import (
    POST,
    POST_SHAPES,
    SETTINGS,
    TINY,
    error,
    expected,
    ids_for,
    portable,
    python,
    refused,
)

import gptlab as gl
from gptlab import workers
from gptlab.files import DATA
from gptlab.formats import DEFAULT, base


@pytest.mark.thorough
@pytest.mark.parametrize("shape", POST_SHAPES, ids=str)
def test_the_posts_packages_match_transformers(shape):
    loaded = portable(gl.convert(POST, shape))
    for length in {1, shape.lengths[0], shape.longest}:
        assert error(loaded, POST, ids_for(POST, length)) < 0.01


def test_packages_keep_the_posts_interface_and_names(tmp_path):
    import coremltools as ct

    saved = gl.convert(POST, gl.Range(1, 512)).save(tmp_path)
    assert saved.name == "gpt2_n_embd_192_n_layer_1_n_head_6_n_inner_768_dynamic_512.mlpackage"
    description = ct.utils.load_spec(str(saved)).description
    (tokens,), (logits,) = description.input, description.output
    array = tokens.type.multiArrayType
    assert (tokens.name, logits.name) == ("input_ids", "output_logits")
    assert (list(array.shape), array.dataType) == ([512], array.INT32)


@pytest.mark.parametrize("target", ["iOS15", "iOS16", "iOS17", "iOS18"])
@pytest.mark.parametrize(("precision", "tolerance"), [("fp16", 0.03), ("fp32", 1e-4)])
def test_targets_and_precisions(target, precision, tolerance):
    loaded = portable(gl.convert(TINY, gl.Range(1, 64), target=target, precision=precision))
    assert max(error(loaded, TINY, ids_for(TINY, length)) for length in (1, 64)) < tolerance


@pytest.mark.parametrize("setting", SETTINGS)
def test_every_setting_that_changes_the_maths_is_honoured(setting):
    model = TINY.replace(n_layer=2, **{setting: SETTINGS[setting]})
    loaded = portable(gl.convert(model, gl.Static(128), precision="fp32"))
    assert error(loaded, model, ids_for(model, 128)) < 1e-3


def test_ids_past_16_bits_find_their_rows():
    model = TINY.replace(vocab_size=50257)
    loaded = portable(gl.convert(model, gl.Static(3), target="iOS17"))
    assert error(loaded, model, [32767, 32768, 50256]) < 0.03


def test_distilgpt2_agrees_with_transformers(distilgpt2):
    passage = (DATA / "passage.txt").read_text()
    ids = distilgpt2.tokenizer().encode(passage)[:128]
    ours = portable(gl.convert(distilgpt2, gl.Static(128), target="iOS18")).logits(ids)
    assert np.mean(ours.argmax(-1) == expected(distilgpt2, ids).argmax(-1)) >= 0.97


@pytest.mark.parametrize(
    ("shape", "options", "message"),
    [
        (gl.Range(1, 129), {}, "128 positions"),
        (64, {}, "like gl.Static"),
        (gl.Static(8), {"target": "iOS14"}, "'iOS15'"),
        (gl.Static(8), {"precison": "fp32"}, "no option 'precison'"),
    ],
)
def test_bad_requests_are_refused_before_converting(shape, options, message, empty_cache):
    with refused(message):
        gl.convert(TINY, shape, **options)
    assert not empty_cache.exists()


@pytest.mark.thorough
def test_converting_leaves_nothing_in_the_temporary_folder(tmp_path, empty_cache, monkeypatch):
    (scratch := tmp_path / "tmp").mkdir()
    environment = (*base.WORKER_ENVIRONMENT, ("TMPDIR", str(scratch)))
    monkeypatch.setattr(base, "WORKER_ENVIRONMENT", environment)
    assert workers.call(DEFAULT.worker, tempfile.gettempdir) == str(scratch)
    before = set(scratch.rglob("*"))
    for length in range(1, 4):
        gl.convert(TINY, gl.Static(length))
    assert set(scratch.rglob("*")) == before


@pytest.mark.thorough
def test_the_caller_stays_light_and_hears_no_noise(empty_cache):
    done = python(
        "import sys, gptlab as gl\n"
        "gl.compare(gl.GPT2(16, 1, 2, vocab_size=100), [gl.Static(4)]).table()\n"
        "assert not {'torch', 'coremltools', 'transformers'} & set(sys.modules)"
    )
    assert done.stdout == done.stderr == ""
