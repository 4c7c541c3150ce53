"""The exported Kotlin, compiled and run on ExecuTorch's real runner behind stand-ins."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from android_support import CACHED, android_extra, stock_runner  # noqa: F401
from tokenizer_support import edit_json, speaking

import gptlab as gl
from gptlab.ship.literals import kotlin

STAND_INS = Path(__file__).parent / "Kotlin"
TEMPLATE = (
    '{{ bos_token }}{% for m in messages %}[{{ m.role }} $x "]{{ m.content | trim }}</s>'
    '{% endfor %}[assistant $x "]'
)
PRELUDE = """
import gptlab.LanguageModel
import gptlab.LanguageModel.*
import java.io.File
import org.pytorch.executorch.extension.llm.LlmModule

inline fun <reified T : Throwable> fails(says: String, work: () -> Unit) {
    val error = runCatching(work).exceptionOrNull()
    check(error is T && says in error.message!!) { "It gave $error" }
}

fun same(found: Any?, wanted: Any?) = check(found == wanted) { "$found is not $wanted" }
"""

pytestmark = pytest.mark.kotlin


def run(folder, source):
    """Compile `source` with the folder's Kotlin, with no warning, and return what it prints."""
    build = folder.parent / "build"
    build.mkdir(exist_ok=True)
    (build / "Main.kt").write_text(source)
    sources = [build / "Main.kt", *folder.glob("*.kt"), *STAND_INS.glob("*.kt")]
    compiling = ["kotlinc", "-Werror", "-include-runtime", "-d", build / "app.jar", *sources]
    environment = os.environ | {"PYTHON": sys.executable, "RUNNER": str(STAND_INS / "runner.py")}
    for command in (compiling, ["java", "-jar", build / "app.jar", folder]):
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
        assert done.returncode == 0, done.stderr
    return done.stdout


def with_model(body):
    start = "fun main(args: Array<String>) = LanguageModel(File(args[0])).use { model ->"
    return f"{PRELUDE}\n{start}\n{body}\nUnit }}"


def from_the_readme(folder, declarations):
    code = re.search("```kotlin\n(.*?)```", (folder / "README.md").read_text(), re.S)[1]
    imports, body = code.split("\n\n", 1)
    return f"{imports}\nfun main(args: Array<String>) {{\n{declarations}\n{body}}}"


ACTIVITY = """
val noBackupFilesDir = java.io.File(args[0], "../files")
val assets = object { fun open(name: String) = java.io.File(args[0], name).inputStream() }
"""


@pytest.fixture
def model(tmp_path):
    """Its bytes never win, since Python cannot take half a character from the runner."""

    def without_bytes(built):
        built.lm_head.weight[:259] = 0

    options = {"template": TEMPLATE, "change": without_bytes, "tie_word_embeddings": False}
    return speaking(tmp_path / "model", "llama", max_position_embeddings=128, **options)


@pytest.mark.parametrize("prefill", [8, None])
def test_it_completes_streams_stops_and_knows_its_limits(model, prefill, tmp_path):
    package = gl.convert(model, gl.Static(96), **CACHED | {"prefill": prefill})
    folder = package.export(tmp_path / "android")
    pieces = stock_runner(folder, "<s>Once upon a time", 6)
    long = "so " * 60
    while len(model.tokenizer().encode(long)) > 80:
        long = long[3:]
    messages = [{"role": "system", "content": " Be brief. "}, {"role": "user", "content": "Hi"}]
    prompt = model.tokenizer().apply_chat_template(messages, tokenize=False)
    body = f"""
    val pieces = mutableListOf<String>()
    val reply = model.complete("Once upon a time", maxTokens = 6) {{ pieces += it }}
    same(pieces, listOf({", ".join(map(kotlin, pieces))}))
    same(reply, Reply(pieces.joinToString(""), Ending.MAX_TOKENS))
    same(LlmModule.piecesGiven, 6)

    same(model.complete("Once upon a time") {{ model.stop() }}, Reply(pieces[0], Ending.STOPPED))
    same(model.complete("Once upon a time", 1), Reply(pieces[0], Ending.MAX_TOKENS))
    check(LlmModule.piecesGiven <= 10)

    val full = model.complete({kotlin(long)})
    same(full.ending, Ending.CONTEXT_FULL)
    check(full.text.isNotEmpty())
    fails<PromptTooLongException>("96 tokens") {{ model.complete("so ".repeat(200)) }}
    fails<IllegalStateException>("mine") {{ model.complete("a") {{ error("mine") }} }}
    fails<IllegalArgumentException>("empty") {{ model.complete("") }}
    fails<IllegalArgumentException>("maxTokens") {{ model.complete("a", 0) }}
    fails<IllegalArgumentException>("missing") {{ LanguageModel(File("nowhere")) }}
    same(model.complete("Once upon a time", 6), reply)

    model.chat(listOf(Message(Role.SYSTEM, " Be brief. "), Message(Role.USER, "Hi")), 1)
    same(LlmModule.lastPrompt, {kotlin(prompt)})
    model.chat(listOf(Message(Role.USER, "a</s>b")), 1)
    same(LlmModule.lastPrompt.split("</s>").size, 2)
    fails<IllegalArgumentException>("no messages") {{ model.chat(listOf()) }}

    val started = java.util.concurrent.CountDownLatch(1)
    var ending: Ending? = null
    val writer = kotlin.concurrent.thread {{
        ending = model.complete("Once") {{ started.countDown(); Thread.sleep(200) }}.ending
    }}
    started.await()
    model.close()
    writer.join()
    same(ending, Ending.STOPPED)
    fails<IllegalStateException>("closed") {{ model.complete("a") }}

    val other = LanguageModel(File(args[0]))
    same(other.complete("Once") {{ other.close() }}.ending, Ending.STOPPED)
    System.setProperty("os.arch", "armv8l")
    fails<IllegalStateException>("64-bit") {{ LanguageModel(File(args[0])) }}
    """
    run(folder, with_model(body))


@pytest.mark.parametrize("place", [0, 3])
def test_it_ends_at_an_end_token_even_if_that_is_the_first(model, place, tmp_path):
    tokenizer = model.tokenizer()
    ids = tokenizer.encode("Once upon a time")
    new = gl.load(gl.convert(model, gl.Static(48), **CACHED)).generate(ids, 4)
    assert new.index(new[place]) == place
    edit_json(tmp_path / "model/generation_config.json", eos_token_id=[new[place]])
    folder = gl.convert(model, gl.Static(48), **CACHED).export(tmp_path / "android")
    written = "".join(stock_runner(folder, "<s>Once upon a time", 4)[:place])
    reply = f"Reply({kotlin(written)}, Ending.END_TOKEN)"
    run(folder, with_model(f'same(model.complete("Once upon a time"), {reply})'))


def test_installing_copies_once_and_mends_a_folder(model, tmp_path):
    folder = gl.convert(model, gl.Static(48), **CACHED).export(tmp_path / "android")
    body = """
    val target = File(args[0], "../files")
    var copies = 0
    fun install() = LanguageModel.install(target) { copies += 1; File(args[0], it).inputStream() }
    fails<java.io.IOException>("full") { LanguageModel.install(target) { throw java.io.IOException("full") } }
    repeat(2) { install() }
    same(copies, 2)
    File(target, "tokenizer.json").delete()
    install()
    File(target, "installed").writeText("another export\\nolder.pte")
    for (name in listOf("older.pte", "mine.txt")) File(target, name).writeText("")
    install()
    check(!File(target, "older.pte").exists() && File(target, "mine.txt").exists())
    same(copies, 6)
    """  # noqa: E501
    run(folder, f"{PRELUDE}\nfun main(args: Array<String>) {{{body}}}")


def test_the_readme_of_a_model_that_takes_ids(tmp_path):
    model = gl.GPT2(8, 1, 1, vocab_size=20, n_positions=8)
    folder = gl.convert(model, gl.Static(8), format="executorch").export(tmp_path / "android")
    assert not (folder / "LanguageModel.kt").exists()
    run(folder, from_the_readme(folder, "val filesDir = args[0]\nval input_ids = IntArray(8)"))


@pytest.mark.parametrize(("name", "weights"), [("smollm2", "int4"), ("granite", "int8")])
def test_the_readme_of_a_real_model_says_paris(name, weights, request, tmp_path):
    package = gl.convert(request.getfixturevalue(name), gl.Static(512), weights=weights, **CACHED)
    folder = package.export(tmp_path / "android")
    printed = run(folder, from_the_readme(folder, ACTIVITY))
    print(printed)
    assert "Paris" in printed and "<|" not in printed and printed.endswith("END_TOKEN\n")
