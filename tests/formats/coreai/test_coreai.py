"""Core AI: Apple's own kernels against transformers, and the format through each verb."""

import asyncio
import json
import os
import re
import signal
from importlib.util import find_spec

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support import (
    EFFORT,
    FAMILIES,
    TINY,
    TINY_LLAMA,
    checkpoint,
    error,
    expected,
    ids_for,
    is_gone,
    need,
    parses_as_swift,
    portable,
    python,
    refused,
    seeded,
    slow,
    thorough,
    wait_for,
    with_tokenizer,
)

import gptlab as gl
from gptlab import workers
from gptlab.formats import LoadOptions, weights
from gptlab.measurement import verify
from gptlab.models.configs import ACTIVATIONS

CACHED = {"kv_cache": True, "prefill": 4}
EXACT = {"precision": "fp32"}
LABEL = "neither Core ML nor a phone"
# Each config turns on what the family has that the others lack.
CONFIGS = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "llama": {"attention_bias": True, "mlp_bias": True},
    "qwen2": {"use_sliding_window": True, "sliding_window": 3, "max_window_layers": 1},
    "qwen3": {"tie_word_embeddings": True},
    "gemma3_text": {
        "layer_types": ["sliding_attention", "full_attention"],
        "sliding_window": 4,
        "final_logit_softcapping": 2.0,
    },
    "gpt_neox": {"rotary_pct": 0.5},
    **{family: {} for family in ("mistral", "phi3", "olmo2", "smollm3", "granitemoehybrid")},
    "lfm2": {"conv_bias": True},
}


@pytest.fixture(scope="module", autouse=True)
def extra():
    if not find_spec("coreai"):
        need("the coreai extra is not installed")


def convert(model, shape, **options):
    return gl.convert(model, shape, format="coreai", **options)


@pytest.fixture(scope="module")
def cached():
    return convert(TINY_LLAMA, gl.Static(12), **CACHED)


@pytest.mark.thorough
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_through_the_cache(family, tmp_path):
    model = checkpoint(tmp_path, family, **CONFIGS[family])
    loaded = gl.load(convert(model, gl.Static(12), **CACHED, **EXACT))
    assert error(loaded, model, ids_for(model, 11)) < 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_matches_under_each_shape_and_at_int8(family, tmp_path):
    model = checkpoint(tmp_path, family, **CONFIGS[family])
    for shape, options in [(gl.Static(12), {}), (gl.Range(1, 12), {}), (gl.Static(12), CACHED)]:
        for logits in ("all", "last"):
            for precision, tolerance in (("fp16", 0.03), ("fp32", 1e-4)):
                package = convert(model, shape, logits=logits, precision=precision, **options)
                loaded = gl.load(package)
                for length in (1, 7, 12):
                    assert error(loaded, model, ids_for(model, length)) < tolerance

    # These matrices are large enough to be compressed.
    model = checkpoint(tmp_path / "wide", family, hidden_size=64, **CONFIGS[family])
    for shape, options in [(gl.Static(12), {}), (gl.Range(1, 12), {}), (gl.Static(12), CACHED)]:
        (run,) = gl.measure(convert(model, shape, weights="int8", **options)).runs
        assert run.error is None and run.max_logit_error is not None


@pytest.mark.thorough
@settings(seeded, max_examples=4 * EFFORT, deadline=None)
@given(data=st.data())
def test_apples_kernels_the_portable_runtime_and_transformers_agree(tmp_path_factory, data):
    family = data.draw(st.sampled_from(FAMILIES))
    model = checkpoint(tmp_path_factory.mktemp(family), family, **CONFIGS[family])
    longest = data.draw(st.integers(2, 16))
    with_cache = {"kv_cache": True, "prefill": data.draw(st.none() | st.integers(2, 9))}
    kinds = [(gl.Range(1, longest), EXACT), (gl.Static(longest), with_cache)]
    shape, options = data.draw(st.sampled_from([*kinds, (gl.Static(longest), EXACT)]))
    options = options | {"logits": data.draw(st.sampled_from(["all", "last"]))}
    ids = ids_for(model, data.draw(st.integers(1, longest)))

    apples = gl.load(convert(model, shape, **options)).logits(ids)
    ours = portable(gl.convert(model, shape, **options)).logits(ids)
    theirs = expected(model, ids)[-len(ours) :]
    tolerance = 1e-4 if "precision" in options else 0.03
    assert apples.shape == ours.shape
    for one, other in [(apples, ours), (apples, theirs), (ours, theirs)]:
        assert np.abs(one - other).max() < tolerance


@pytest.mark.slow
@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_each_activation(activation):
    model = TINY.replace(activation_function=activation, initializer_range=1.0)
    ids = ids_for(model, 8)
    assert error(gl.load(convert(model, gl.Static(8), **EXACT)), model, ids) < 1e-3


def test_the_cache_is_a_state_that_both_functions_share(cached):
    loaded, ids = gl.load(cached), ids_for(TINY_LLAMA, 5)
    step = {"input_ids": ids[4:], "position": [4]}
    loaded.predict({"input_ids": ids[:4], "position": [0]})
    (logits,) = loaded.predict(step).values()  # the cache is neither an input nor an output
    assert np.abs(logits - expected(TINY_LLAMA, ids)[4:]).max() < 0.05
    loaded.reset()
    assert np.abs(loaded.predict(step)["output_logits"] - logits).max() > 0.5


@pytest.mark.thorough
def test_int8_is_stored_once_and_held_to_the_rounded_model():
    model = gl.GPT2(128, 1, 2, vocab_size=4000, n_positions=8)
    package = convert(model, gl.Static(4), kv_cache=True, prefill=2, weights="int8")
    estimate = gl.estimate(model, gl.Static(4), format="coreai", weights="int8")
    (run,) = gl.measure(package).runs
    assert run.error is None
    assert run.package_bytes == pytest.approx(estimate.weight_bytes, rel=0.1)
    assert run.package_bytes < 1.2 * model.parameters <= 1.2 * run.mapped
    assert "differs from PyTorch" in gl.measure(package, model=model.replace(seed=1)).runs[0].error


def test_a_fault_in_rounding_is_not_passed_on_to_the_oracle(monkeypatch):
    options = gl.estimate(TINY_LLAMA, gl.Static(4), weights="int8").request.options
    assert weights.match(TINY_LLAMA, options).wrong == []
    monkeypatch.setitem(weights.rounding.BOUNDS, "int8", (-1, 1))
    assert weights.match(TINY_LLAMA, options).wrong


@pytest.mark.slow
def test_pythia_completes_a_prompt_with_transformers_own_tokens():
    try:
        model = gl.from_pretrained("EleutherAI/pythia-14m")
    except gl.GptlabError:
        need("the model hub cannot be reached")
    tokenizer, prompt = model.tokenizer(), "Once upon a time, there was a"
    ids = tokenizer(prompt, return_tensors="pt").input_ids
    wanted = model.reference().generate(ids, do_sample=False, max_new_tokens=12)[0, ids.shape[1] :]
    package = convert(model, gl.Static(32), logits="last", **CACHED)
    assert gl.complete(model, package, prompt, count=12) == tokenizer.decode(wanted)


@pytest.mark.slow
def test_gpt2s_large_logits_survive_the_interpreters_fp16_sums(distilgpt2):
    (run,) = gl.measure(convert(distilgpt2, gl.Static(64), kv_cache=True)).runs
    assert run.error is None and "Only 4 tokens" in run.note


def test_a_large_model_is_verified_on_a_few_tokens(cached, monkeypatch):
    calls = []
    monkeypatch.setattr(verify, "SLOW_WORK", 1)
    monkeypatch.setattr(workers, "notify", calls.append)
    loader = cached.loader(LoadOptions())
    runtime = gl.load(cached)._runtime
    monkeypatch.setattr(type(loader), "load", lambda _: runtime)
    found = verify.verify(loader, TINY_LLAMA, 12)
    assert "error" not in found and "Only 4 tokens" in found["note"]
    assert len(calls) <= 2 + verify.TIMED_CALLS  # all 12 would take 15


def test_the_runtime_lives_and_dies_in_a_worker(cached):
    loaded, other = gl.load(cached), gl.load(cached)
    os.kill(loaded._runtime.worker.pid, signal.SIGABRT)
    with refused("crashed with SIGABRT|vanished"):
        loaded.logits([1])
    with refused("load the package again"):
        loaded.logits([1])
    assert error(other, TINY_LLAMA, [1, 2]) < 0.05
    pid = other._runtime.worker.pid
    del other
    wait_for(lambda: is_gone(pid))


@pytest.mark.thorough
def test_the_users_process_never_imports_apples_library(cached):
    use = f"gl.load({str(cached.path)!r}).logits([1]); gl.check({str(cached.path)!r})"
    python(f"import sys, gptlab as gl; {use}; assert 'coreai' not in sys.modules")


@pytest.mark.thorough
def test_a_study_names_the_interpreter_and_reports_progress(cached, tmp_path):
    stages = []
    job = workers.Job(lambda stage, is_new: stages.append(stage))
    study = job.run(lambda: gl.compare(TINY_LLAMA, [gl.Static(12)], runtime="coreai", **CACHED))
    (run,) = gl.Study.load(study.save(tmp_path / "study.json")).runs
    assert (run.runtime, run.error) == ("coreai", None) and "Verifying: call 2" in stages
    assert LABEL in study.to_html(tmp_path / "study.html").read_text()
    found = gl.check(cached, 48, study=study)
    assert (found.verdict, found.source) == ("may fit", "planned")
    assert gl.check(cached, 0.05).verdict == "does not fit"


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        thorough(gl.Static(12), CACHED | {"logits": "last"}),
        slow(gl.Range(2, 12), EXACT),
        slow(gl.Static(12), {"logits": "last"}),
    ],
)
def test_the_exported_folder(shape, options, tmp_path):
    package = convert(with_tokenizer(tmp_path / "model"), shape, **options)
    folder = package.export(tmp_path / "app", budget_mb=48)
    names = {package.path.name, "tokenizer.json", "report.html", "README.md"}
    assert names <= {path.name for path in folder.iterdir()}
    assert gl.check(folder).verdict == "may fit"
    readme = (folder / "README.md").read_text()
    assert "not yet been compiled" in readme and "#if canImport(CoreAI)" in readme
    assert "neither\nCore ML nor a phone" in readme and "## Measure it on an iPhone" in readme
    swift = re.search(r"```swift\n(.*?)```", readme, re.S)[1]
    assert parses_as_swift(swift)
    assert re.findall(r'"(\w+)": NDArray', swift) == [spec.name for spec in package.layout.inputs]
    assert ('for: "kv_cache"' in swift) == ("kv_cache" in options)


@pytest.mark.slow
def test_a_sweep_and_the_explorer_take_it():
    study = gl.sweep(TINY, shape=[gl.Static(4)], format=["coreml", "coreai"])
    assert [(run.request.options.format, run.error) for run in study.runs] == [
        ("coreml", None),
        ("coreai", None),
    ]
    explorer = gl.Explorer()
    for name, value in {"n_embd": 16, "vocab_size": 100, "runtime": "coreai"}.items():
        explorer._form.fields[name].value = value
    assert "iOS 27" in explorer._verdict.value
    asyncio.run(explorer.run())
    run = explorer.study.runs[-1]
    assert (run.runtime, run.error) == ("coreai", None)


@pytest.mark.parametrize(
    ("shape", "options", "name"),
    [
        (gl.Enumerated([4, 8]), {}, "Enumerated"),
        (gl.Buckets([4, 8]), {}, "Buckets"),
        (gl.Static(8), {"weights": "int4"}, 'weights="int4"'),
        (gl.Static(8), {"weights": "palette4"}, 'weights="palette4"'),
        (gl.Static(8), {"target": "iOS18"}, "target"),
        (gl.Static(8), {"graph": "traced"}, 'graph="traced"'),
        (gl.Static(8), {"print_shapes": True}, "print_shapes"),
    ],
)
def test_other_options_are_refused_by_name(shape, options, name):
    with refused(f"Core AI has no {name}.*use format="):
        convert(TINY, shape, **options)


def test_a_module_is_refused():
    with refused("Core AI has no conversion of your own module"):
        gl.convert(torch.nn.Linear(2, 2), inputs=[gl.InputSpec("x", (1, 2))], format="coreai")


def test_what_reads_only_core_ml_says_so(cached):
    with refused("is for Core AI: this reads Core ML packages alone"):
        gl.audit(cached)
    with refused("has no plan: gl.estimate"):
        gl.plan(cached)


def test_without_the_extra_a_refusal_says_how_to_get_it(cached, monkeypatch):
    monkeypatch.setattr("gptlab.formats.base.find_spec", lambda name: name != "coreai")
    for verb in (gl.load, gl.measure, lambda _: convert(TINY, gl.Static(8))):
        with refused(re.escape("pip install 'gptlab[coreai]'")):
            verb(cached)
    assert gl.check(cached).low_mb == gl.check(cached.path).low_mb > 0


def test_a_damaged_or_foreign_model_is_refused(cached, tmp_path):
    path = cached.save(tmp_path)
    program = path / "main.mlirb"
    program.write_bytes(program.read_bytes()[:-1])
    with refused("cut short or corrupt"):
        gl.load(path)
    (path / "metadata.json").write_text(json.dumps({"assetVersion": "2.0"}))
    with refused("only its own Core AI models"):
        gl.check(path)
