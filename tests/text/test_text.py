"""From text to ids and back: start and end tokens, chat, sampling, and what people type."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support import TINY, checkpoint, ids_for, refused, with_tokenizer
from tokenizer_support import CHATML, edit_json, make_tokenizer, speaking

import gptlab as gl
from gptlab.predict.session import Sampling
from gptlab.text import chat, prompts, words

CACHED = {"kv_cache": True, "prefill": 8, "logits": "last"}
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return speaking(tmp_path_factory.mktemp("model"), "llama", template=CHATML)


@pytest.fixture(scope="module")
def loaded(model):
    return gl.load(gl.convert(model, gl.Static(64), **CACHED))


def test_any_end_token_from_any_file_ends_the_text(tmp_path):
    model = speaking(tmp_path, "qwen")
    tokenizer, loaded = model.tokenizer(), gl.load(gl.convert(model, gl.Static(16)))
    new = loaded.generate(tokenizer.encode("The rain"), 6)
    assert new[3] not in new[:3]
    edit_json(tmp_path / "generation_config.json", eos_token_id=[7, new[3], 10**6, -1])
    edit_json(tmp_path / "config.json", eos_token_id=9)
    assert prompts.end_tokens(model, tokenizer) == [tokenizer.eos_token_id, 7, new[3], 9]
    assert gl.complete(model, loaded, "The rain", 6) == tokenizer.decode(new[:3])


def test_a_prompt_has_one_start_token_and_no_end_token():
    tokenizer = make_tokenizer("llama")
    tokenizer.add_eos_token = True
    assert tokenizer.encode("rain")[-1] == tokenizer.eos_token_id
    for text in ("rain", "<s>rain"):
        ids = prompts.encode(text, tokenizer)
        assert ids[0] == tokenizer.bos_token_id and not {*tokenizer.all_special_ids} & {*ids[1:]}


@pytest.mark.parametrize("kind", ["Unigram", "llama"])
def test_a_bare_tokenizer_file_is_the_users_own(kind, tmp_path):
    own = make_tokenizer(kind).backend_tokenizer
    model = checkpoint(tmp_path, "gpt2", vocab_size=own.get_vocab_size())
    own.save(str(tmp_path / "tokenizer.json"))
    assert model.tokenizer().encode("The rain came") == own.encode("The rain came").ids


def test_a_checkpoint_with_no_tokenizer_is_told_to_save_one(tmp_path):
    model = checkpoint(tmp_path / "model", "llama")
    package = gl.convert(model, gl.Static(8))
    for call in (gl.complete, gl.next_words):
        with refused(f"no tokenizer: save one in {tmp_path}/model"):
            call(model, package, "Hello")
    with pytest.warns(UserWarning, match="takes token ids and not text"):
        folder = package.export(tmp_path / "app")
    assert "The checkpoint has no tokenizer" in (folder / "README.md").read_text()
    for known in (package, gl.convert(TINY, gl.Static(8)), package.path):
        with refused("no tokenizer: give the prompt as ids"):
            gl.measure(known, prompt="hello")


def test_messages_go_through_the_template(model, loaded):
    tokenizer = model.tokenizer()
    ids = tokenizer.apply_chat_template(HELLO, add_generation_prompt=True)["input_ids"]
    wanted = prompts.continuation(tokenizer, ids, loaded.generate(ids, 5))
    assert gl.complete(model, loaded, HELLO, 5) == wanted != gl.complete(model, loaded, "Hello", 5)
    assert gl.complete(model, loaded, HELLO[0], 5) == wanted
    with refused("Each message must be like"):
        gl.complete(model, loaded, [{"user": "Hello"}])


@pytest.mark.parametrize("system", [[], [{"role": "system", "content": "Be kind."}]])
def test_a_long_chat_is_told_the_least_that_it_must_drop(system, model, loaded):
    messages = [*system, *[*HELLO, {"role": "assistant", "content": "Hi"}] * 9, *HELLO]
    with refused("drop the oldest turns, and pass messages") as refusal:
        gl.complete(model, loaded, messages, 5)
    kept = eval(str(refusal.value).partition(" pass ")[2].rstrip("."))
    assert kept[: len(system) + 1] == system + HELLO
    gl.complete(model, loaded, kept, 5)
    with refused("drop the oldest"):
        gl.complete(model, loaded, system + messages[len(system) - len(kept) - 2 :], 5)
    with refused(r"lower count to \d+") as refusal:
        gl.complete(model, loaded, HELLO, 64)
    gl.complete(model, loaded, HELLO, int(str(refusal.value).split()[-1].rstrip(".")))
    with refused("shorten the last message"):
        gl.complete(model, loaded, {"role": "user", "content": "Hello " * 99})


def test_a_path_stands_for_its_text(model, tmp_path):
    (path := tmp_path / "text.txt").write_text(prompts.passage(), "utf-16")
    package = gl.convert(model, gl.Static(64))
    assert gl.quality(model, package, path) == gl.quality(model, package, prompts.passage())
    with refused("pass Path"):
        gl.quality(model, package, str(path))
    with refused("No such file"):
        gl.quality(model, package, tmp_path / "typo.txt")
    of_path, of_text = (
        gl.estimate(model, gl.Static(8), weights="int4", calibration=each).request
        for each in (path, prompts.passage())
    )
    assert of_path == of_text


def test_messages_need_a_template(tmp_path):
    model = with_tokenizer(tmp_path)
    with refused("no chat template"):
        gl.complete(model, gl.convert(model, gl.Static(16)), HELLO)


def test_a_template_becomes_a_table_only_if_that_says_it_all():
    tokenizer = make_tokenizer("qwen")
    tokenizer.chat_template = CHATML
    assert chat.joints(tokenizer)["start user"] == "<s>system\nBe brief.</s>\n<s>user\n"
    assert chat.trimmed_roles(tokenizer) == ["system", "user", "assistant"]
    tokenizer.chat_template = "{% for m in messages %}{{ loop.index }}. {{ m.content }}{% endfor %}"
    assert chat.joints(tokenizer) == {} and chat.trimmed_roles(tokenizer) == []


@pytest.mark.parametrize(
    ("options", "chances"),
    [
        ({}, [0.1, 0.5, 0.15, 0.25]),
        ({"top_k": 2}, [0, 2 / 3, 0, 1 / 3]),
        ({"top_p": 0.8}, [0, 5 / 9, 1 / 6, 5 / 18]),
        ({"top_k": 2, "top_p": 0.6}, [0, 1, 0, 0]),
        ({"temperature": 1e-45}, [0, 1, 0, 0]),
        ({"temperature": 5e-324}, [0, 1, 0, 0]),
    ],
)
def test_sampling_draws_from_what_is_kept(options, chances):
    sampling, random = Sampling(**{"temperature": 1} | options), np.random.default_rng(0)
    logits = np.log([0.1, 0.5, 0.15, 0.25], dtype=np.float32) - 100
    drawn = Counter(sampling.pick(logits, random) for _ in range(3000))
    assert [drawn[token] / 3000 for token in range(4)] == pytest.approx(chances, rel=0.2)


@pytest.mark.parametrize("options", [{"top_k": 0}, {"top_p": 90}, {"top_p": 0}, {"topk": 3}])
def test_bad_sampling_is_refused_by_name(options, model, loaded):
    with refused(next(iter(options))):
        gl.complete(model, loaded, "Hello", **options)


def test_both_apostrophes_give_the_same_words(model, loaded):
    texts = ["I don'", "It's the r", "we'l", "It's "]
    found = [gl.next_words(model, loaded, text) for text in texts]
    assert any(found)
    assert found == [gl.next_words(model, loaded, text.replace("'", "’")) for text in texts]


def test_a_typed_control_token_is_plain_text(model):
    tokenizer = model.tokenizer()
    assert tokenizer.eos_token_id not in words.vocabulary_of(model).encode("a </s> b")
    assert tokenizer.eos_token_id in prompts.encode("a </s> b", tokenizer)


def test_a_token_that_the_model_lacks_and_a_dropped_newline_still_give_words(tmp_path):
    from tokenizers import normalizers

    tokenizer = make_tokenizer("llama 3")
    model = checkpoint(tmp_path, "llama", vocab_size=len(tokenizer))
    tokenizer.backend_tokenizer.normalizer = normalizers.Replace("\n", "")
    tokenizer.add_tokens(["zebra"])
    tokenizer.save_pretrained(tmp_path)
    package = gl.convert(model, gl.Static(16))
    assert gl.next_words(model, package, "a zebra and ") and gl.next_words(model, package, "")
    with refused("outside the vocabulary"):
        gl.complete(model, package, "a zebra", 2)


@pytest.mark.parametrize("text", ["the rain " * 600_000, "é" * 2_500_000, "\ud83d the r"], ids=len)
def test_only_the_end_of_a_long_text_is_read(text, model, loaded, monkeypatch):
    vocabulary, read = words.vocabulary_of(model), []
    encode = vocabulary.encode
    monkeypatch.setattr(vocabulary, "encode", lambda text: read.append(text) or encode(text))
    gl.next_words(model, loaded, text)
    assert read and max(map(len, read)) <= 16 * 64


def test_calibration_texts_that_differ_in_spacing_are_two_requests(model):
    one, other = (
        gl.estimate(model, gl.Static(8), weights="int4", calibration=text).request.options
        for text in ("the rain\nand the wind", "the rain and  the wind")
    )
    assert one != other


def test_two_threads_can_share_a_cache(model, loaded):
    asked = [ids_for(model, 20, seed) for seed in range(12)]
    wanted = [loaded.logits(ids) for ids in asked]
    with ThreadPoolExecutor(4) as pool:
        np.testing.assert_allclose(list(pool.map(loaded.logits, asked)), wanted, atol=0.02)


def test_smollm2_answers_and_stops(smollm2):
    package = gl.convert(smollm2, gl.Static(256), kv_cache=True, prefill=32)
    question = [{"role": "user", "content": "What is the capital of France?"}]
    answer = gl.complete(smollm2, package, question, 100)
    assert "Paris" in answer and "<|" not in answer and len(answer) < 200
