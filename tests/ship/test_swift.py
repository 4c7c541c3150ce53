"""The exported Swift and the kit, built and run: on Linux against a stand-in for Core ML."""

import shutil
import sys

import numpy as np
import pytest
from support import TINY, ids_for, thrice
from swift_support import App, StandIn, build_stand_in, keystrokes, python_words, swift
from tokenizer_support import CHATML, LINES, seeded_texts, speaking

import gptlab as gl
from gptlab.predict import word_search
from gptlab.ship.swift import package_layout
from gptlab.text import words
from gptlab.text.cursor import cursor_in

pytestmark = pytest.mark.swift
watched = pytest.mark.skipif(sys.platform == "darwin", reason="only the stand-in can be watched")

CACHED = {"kv_cache": True, "prefill": 8, "logits": "last"}
TYPED = (
    "I don’t think that we shuo<<ould leave befroe<<<ore the rain stops, so let us wiat<<<ait at "
    "the café and see. Then we can walk hoem<<me, or take the bus if it is late<<<<dark by then."
)
ODD = [
    "",
    " ",
    "\n",
    "the  ",
    "'tis",
    "dogs'",
    "“th",
    "a,th",
    "😀",
    "I \u2764\ufe0f",
    "e\u0301",
    "中文",
    "q" * 40,
    "a </s> th",
    *"well- well-kn a-b-th wait--th l' l'éc L’E col·le ann@th a.org/th www. /th e.g Hi.Th".split(),
    *['"so"', 'so "', "„so“", "so,", "می\u200cخو", "İ", "I", "dont", "im", "cafe", "é", "lodz"],
    "the café, " * 500 + "th",
]


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    return build_stand_in(tmp_path_factory.mktemp("swift") / "StandIn")


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return speaking(tmp_path_factory.mktemp("model"), "llama", template=CHATML)


@pytest.fixture(scope="module")
def package(model):
    return gl.convert(model, gl.Static(64), **CACHED)


@pytest.fixture(scope="module")
def app(package, flags, tmp_path_factory):
    return App(package, tmp_path_factory.mktemp("app"), flags, with_adapter=True)


def test_it_builds_without_a_warning_and_the_readme_runs(app, model, package):
    assert "warning" not in app.build_log, app.build_log
    done = app.run({"verb": "readme"})
    assert done.results == [True] and f"{model.vocab_size}\n" in done.output
    assert all(word in done.output for word in gl.next_words(model, package, "See you tom"))


def test_its_words_are_pythons_on_odd_texts(app, model, package):
    texts = ODD + keystrokes(TYPED)
    found = app.run(*({"verb": "words", "text": text} for text in texts)).results
    assert found == python_words(model, package, texts) and sum(map(len, found)) > len(texts)


BLOCKED = ["THE", "w*", "café", "a.d", "(x", "#", "*n", "t*e*r", "a-b-this"]


@pytest.mark.parametrize("options", [{}, {"allow_offensive": True}, {"blocked": BLOCKED}], ids=str)
def test_its_words_are_pythons_with_a_lexicon(model, package, flags, options, tmp_path):
    names = thrice("We saw Zoë’s iPhone in London, at the café. I’ll say shit. ΟΔΟΣ straße")
    cases = thrice("We met Bill", "pay the bill", "a well-known bill")
    allowed = "Zoë’s ΟΔΟΣ straße l'école col·lega می\u200cخواهم Łódź".split()
    lexicon = gl.Lexicon([*LINES, *names, *cases, *seeded_texts(500)], "en", allowed)
    options = options | {"lexicon": lexicon}
    typed = keystrokes(
        "We saw zoe’s IPHO<<<<iphone in london, the CAFÉ. I’ll say shi<<<ΟΔΟΣ 😀 Stra We met bi"
    )
    texts = [*ODD, *typed, *keystrokes(TYPED), *seeded_texts(200)]
    app = App(package, tmp_path, flags, **options)
    found = app.run(*({"verb": "words", "text": text} for text in texts)).results
    assert found == python_words(model, package, texts, **options)
    offered = {word for each in found for word in each}
    assert {"Zoë's", "iPhone", "IPHONE", "I'll", "Bill", "col·lega", "Łódź"} < offered
    assert ("shit" in offered) == ("allow_offensive" in options)
    assert ("the" in offered) == ("blocked" not in options)


def test_without_a_lexicon_it_blocks_by_checksums(model, package, flags, tmp_path):
    options, texts = {"blocked": BLOCKED, "start": "</s>\n"}, keystrokes(TYPED)
    app = App(package, tmp_path, flags, **options)
    found = app.run(*({"verb": "words", "text": text} for text in texts)).results
    assert found == python_words(model, package, texts, **options)
    assert found != python_words(model, package, texts, start=options["start"])


def test_the_readmes_keyboard_replaces_the_typed_word(model, package, flags, tmp_path):
    listed = "ışık iyi için İstanbul'da çok-güzel".split()
    lexicon = gl.Lexicon(thrice('Bu ışık "çok" iyi'), listed)
    wanted = {
        "Bu I": "Bu Işık ",
        "Bu İÇ": "Bu İÇİN ",
        "😀 istanbul’": "😀 İstanbul'da ",
        "Bu cok-g": "Bu çok-güzel ",
        "Bu ic\u0327": "Bu için ",
    }
    app = App(package, tmp_path, flags, lexicon=lexicon)
    texts = [*wanted, 'Bu "çok"']
    *found, quoted = app.run(*({"verb": "type and tap", "text": text} for text in texts)).results
    assert found == list(wanted.values()) and "warning" not in app.build_log
    assert quoted == f"{texts[-1]} {gl.next_words(model, package, texts[-1], lexicon=lexicon)[0]} "


@watched
def test_checking_prefill_leaves_the_cache_as_it_was(app):
    """The fourth token is the first to need that check. Python reads it singly, as the others."""
    prompts = [[4, 5, 6], [4, 5, 6, 7]]
    (step,) = app.run({"verb": "logits", "prompts": prompts}).steps
    calls = [(function, *inputs["input_ids"]) for function, inputs in step.calls]
    assert "prefill" in {call[0] for call in calls}
    assert calls[-4:] == [("main", token) for token in prompts[1]]


def test_another_tokenizer_can_take_the_place_of_the_built_in_one(app, model, package):
    (found,) = app.run({"verb": "words with another tokenizer", "text": "The rain and t"}).results
    assert found == gl.next_words(model, package, "The rain and t")


def test_a_chat_is_pythons_and_is_never_cut(app, model, package):
    def turns(*roles):
        return [{"role": role, "content": f" The {role[0]}\n"} for role in roles]

    chats = [turns("user"), turns("system", "user"), turns("system", "user", "assistant", "user")]
    bad = [turns("user", "assistant") * 9 + turns("user"), turns("user", "system")]
    found = app.run(*({"verb": "chat", "messages": each, "count": 4} for each in chats + bad))
    assert found.results[:3] == [gl.complete(model, package, each, 4) for each in chats]
    assert found.results[3:] == ["threw promptDoesNotFit", 'threw turnsOutOfOrder("user system")']


def test_it_samples_among_the_tokens_that_python_does(app, model, package):
    step = {"verb": "generate", "text": "The rain", "count": 1, "temperature": 1, "topK": 9}
    found = app.run(*[step | {"topP": 0.5}] * 100).results
    loaded, options = gl.load(package), {"temperature": 1, "top_k": 9, "top_p": 0.5}
    wanted = {gl.complete(model, loaded, "The rain", 1, seed=n, **options) for n in range(60)}
    assert set(map("".join, found)) == wanted and 1 < len(wanted) < 9


@pytest.mark.parametrize("name", ["distilgpt2", "smollm2"])
def test_a_real_model_typed_key_by_key(name, flags, request, tmp_path):
    """The text outgrows the context, so the window slides."""
    model, context = request.getfixturevalue(name), 32
    package = gl.convert(model, gl.Static(context), **CACHED)
    texts = keystrokes(TYPED)
    done = App(package, tmp_path, flags).run(*({"verb": "words", "text": text} for text in texts))
    assert done.results == python_words(model, package, texts)
    assert "before" in done.results[texts.index("I don’t think that we should leave bef")]
    if sys.platform == "darwin":
        return
    vocabulary, read = words.vocabulary_of(model), 0
    assert len(vocabulary.encode(texts[-1])) > context
    for text, step in zip(texts, done.steps, strict=True):
        before = vocabulary.encode(cursor_in(text).before)
        seen = len(word_search.window([0], before, context - word_search.MOST_TOKENS))
        for _, inputs in step.calls:  # whatever lies past the text is look-ahead, or padding
            start = inputs["position"][0]
            read += len(range(start, min(seen, start + len(inputs["input_ids"]))))
    calls = sum(len(step.calls) for step in done.steps)
    print(f"{name}: {read / len(texts):.2f} tokens and {calls / len(texts):.1f} calls a key")
    assert 0 < read / len(texts) < 1  # within a word, none of the text is read again


@pytest.mark.parametrize("name", ["smollm2", "granite"])
def test_a_real_model_answers_from_messages_and_stops(name, flags, request, tmp_path):
    model = request.getfixturevalue(name)
    package = gl.convert(model, gl.Static(256), **CACHED)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    app = App(package, tmp_path, flags)
    (answer,) = app.run({"verb": "chat", "messages": question, "count": 100}).results
    assert "Paris" in answer and answer == gl.complete(model, package, question, 100)
    print(answer)


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (gl.Static(16), {}),
        (gl.Static(16), {"logits": "last"}),
        (gl.Range(2, 16), {}),
        (gl.Enumerated([4, 16]), {"logits": "last"}),
        (gl.Buckets([4, 16]), {}),
        (gl.Static(16), {"kv_cache": True}),
        (gl.Static(16), {"kv_cache": True, "prefill": 5}),
        (gl.Static(16), {"kv_cache": True, "prefill": 5, "logits": "last"}),
    ],
)
def test_the_predictor_is_the_sessions_twin(app, shape, options):
    package, ids = gl.convert(TINY, shape, **options), ids_for(TINY, 16)
    prompts = [ids[:1], ids[:7], ids, ids, ids[:9], [*ids[:3], 5, 6], ids[::-1], ids[:2]]
    step = {"verb": "logits", "path": str(package.path), "layout": package_layout(package.layout)}
    bad = [[], [*ids, 1], [TINY.vocab_size]]
    found, *errors = app.run(
        *(step | {"prompts": p} for p in [prompts, *([b] for b in bad)])
    ).results
    loaded = gl.load(package)
    wanted = [loaded.logits(prompt)[-1] for prompt in prompts]
    np.testing.assert_allclose(found, wanted, atol=0.02)
    assert errors == [f"threw {e}" for e in [*["promptDoesNotFit"] * 2, "tokenOutsideVocabulary"]]


def test_generate_streams_samples_ends_and_cancels(app, model, package):
    step = {"verb": "generate", "text": "The rain", "count": 12}
    ids = gl.load(package).generate(model.tokenizer().encode("The rain"), 12)
    hot = step | {"temperature": 5}
    greedy, one, first, second, ended, cancelled, long, nothing = app.run(
        step,
        step | {"temperature": 1e-45},
        hot,
        hot,
        step | {"endToken": ids[0]},
        step | {"stopAfter": 2},
        step | {"count": 120, "endToken": -1},
        {"verb": "cancelled words", "text": "The r"},
    ).steps
    assert "".join(greedy.result) == gl.complete(model, package, "The rain", 12)
    assert len(greedy.result) > 3 and one.result == greedy.result
    assert greedy.result != first.result != second.result
    assert (ended.result, cancelled.result) == ([], greedy.result[:2])
    assert long.result[:3] == greedy.result[:3] and len(long.result) > 64
    assert (nothing.result, nothing.calls) == ("threw CancellationError()", [])
    assert len(cancelled.calls) <= len(one.calls) / 2 and len(long.calls) < 150


@watched
def test_it_loads_what_it_uses_off_the_main_thread_and_unloads(app):
    short, long = ({"verb": "words", "text": text} for text in ("", "The rain and the wind and t"))
    idle, first, second, unloaded, again = app.run(
        {"verb": "fallbacks"}, short, long, {"verb": "unload"}, long
    ).steps
    assert (idle.loads, first.loads) == ([], [("main", "ALL", False)])
    assert second.loads == [("prefill", "ALL", False)]
    assert (second.held, unloaded.held, again.result) == (3, 0, second.result)


@watched
@pytest.mark.parametrize("stage", ["load", "predict", "keep"])
@pytest.mark.parametrize(
    ("refused", "working", "notice"),
    [
        ({("prefill", "ALL")}, {"main"}, "a token at a time"),
        ({("main", "ALL"), ("prefill", "ALL")}, {"main", "prefill"}, "the CPU and GPU"),
        ({("main", "ALL"), ("main", "CPU_AND_GPU")}, {"main", "prefill"}, "the CPU alone"),
    ],
)
def test_it_falls_back_and_says_so(app, model, package, stage, refused, working, notice):
    text = "The rain and the wind and t"
    done = app.run(
        {"verb": "words", "text": text},
        {"verb": "fallbacks"},
        {"verb": "words", "text": "Another text, which is long"},
        refuses=lambda verb, *which: verb == stage and which in refused,
    )
    found, notices, _ = done.results
    assert found == gl.next_words(model, package, text)
    assert notice in notices[-1] and notice in done.output
    assert {function for function, _ in done.steps[2].calls} == working


@watched
def test_the_model_is_compiled_at_the_first_launch_alone(app):
    shutil.rmtree(app.folder / "caches", ignore_errors=True)
    launches = [app.run({"verb": "words", "text": "a"}).steps[0] for _ in range(2)]
    assert [launch.compiles for launch in launches] == [1, 0]


@watched
def test_what_nothing_can_run_throws_core_mls_own_error(app):
    (found,) = app.run({"verb": "words", "text": "a"}, refuses=lambda *_: True).results
    assert found.startswith("threw Refused")


@watched
def test_the_recipe_stays_on_the_cpu_and_measures_itself(model, flags, tmp_path):
    package = gl.convert(model, gl.Range(1, 64, default=16), precision="fp32", weights="int8-block")
    app = App(package, tmp_path, flags, budget_mb=2000)
    texts = keystrokes(TYPED)[::5]
    done = app.run({"verb": "memory"}, *({"verb": "words", "text": text} for text in texts))
    reading, *found = done.results
    assert found == python_words(model, package, texts)
    refused = app.run({"verb": "words", "text": "a"}, refuses=lambda *_: True)
    assert {load[1] for step in done.steps for load in step.loads} == {"CPU_ONLY"}
    assert refused.results[0].startswith("threw") and "tried on" not in refused.output
    (tmp_path / "readings.csv").write_text(reading.replace('"x86_64', '"iPhone17,1'))
    verdict = gl.check(app.exported, study=gl.read_readings(tmp_path / "readings.csv"))
    assert verdict.source == "reported" and "confirmed" in verdict.next_step


def test_the_predictor_works_alone_in_an_app(flags, tmp_path):
    """As the first release exported it: one file, and the model among the app's resources."""
    package = gl.convert(TINY, gl.Static(8))
    exported, code = package.export(tmp_path / "exported"), tmp_path / "Sources/App"
    code.mkdir(parents=True)
    (exported / "Predictor.swift").rename(code / "Predictor.swift")
    (code / "main.swift").write_text("print(try Predictor().logits(after: [4, 5]))")
    (tmp_path / "Package.swift").write_text(
        "// swift-tools-version: 6.0\nimport PackageDescription\n"
        'let package = Package(name: "App", platforms: [.macOS(.v13)], '
        'targets: [.executableTarget(name: "App")])'
    )
    swift("build", *flags, cwd=tmp_path)
    package.save(tmp_path / ".build/release")
    with StandIn(tmp_path) as stand_in:
        output = swift("run", "--skip-build", *flags, cwd=tmp_path, env=stand_in.environment)
    found = np.array(output[output.index("[") + 1 : output.index("]")].split(","), float)
    np.testing.assert_allclose(found, gl.load(package).logits([4, 5])[-1], atol=0.02)


def test_the_kit_measures_each_trial_and_records_a_refusal(flags, tmp_path):
    study = gl.compare(TINY, [gl.Static(16)], **CACHED)
    kit = study.device_kit(tmp_path / "kit")
    with StandIn(tmp_path, lambda verb, function, units: units == "CPU_AND_NE") as stand_in:
        swift("run", *flags, "measure", cwd=kit, env=stand_in.environment)
    runs = (study + gl.read_readings(kit / "readings.csv")).runs[1:]
    units = [run.settings["compute_units"] for run in runs]
    assert units == ["CPU_ONLY", "CPU_AND_GPU", "ALL", "CPU_AND_NE"]
    assert all(run.error is None and run.load_ms > 0 and run.planned_weights for run in runs[:3])
    assert [phase.name for phase in runs[0].curve][:3] == ["compile", "baseline", "load"]
    assert sys.platform == "darwin" or "refused" in runs[3].error
